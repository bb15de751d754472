// Package recording keeps a host's history in a folder, as lines of JSON in files that are rotated.
// Events and counters have files of their own, so that a busy host's counters cannot push out its events.
package recording

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// formatVersion is in every entry, since the oldest files go first.
const formatVersion = 1

// KernelFailure is the name of the connection event that sums up a failed connection of the kernel's LNet. All others are the daemon's.
const KernelFailure = "KERNEL_FAILURE"

// Each of the two kinds has up to 8 files of 4 MiB.
const fileMiB, files = 4, 8

// Entry is one line. It has one of the last four fields.
type Entry struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Host    string    `json:"host"`

	Log        *kernel.LogLine  `json:"log,omitempty"`
	Change     *Change          `json:"change,omitempty"`
	Connection *lnd.Event       `json:"connection,omitempty"`
	Counters   *activity.Sample `json:"counters,omitempty"`
}

// Change is something that the kernel's state or counters have shown.
type Change struct {
	Kind string `json:"kind"`
	// Found marks a fault that was not seen to begin.
	Found     bool    `json:"found,omitempty"`
	Peer      nid.NID `json:"peer,omitzero"`
	Interface nid.NID `json:"interface,omitzero"`
	Net       nid.Net `json:"net,omitzero"`
	Target    string  `json:"target,omitempty"`
	Text      string  `json:"text"`
}

// Writer adds to a recording.
type Writer struct {
	host             string
	events, counters stream
}

type stream struct {
	lumberjack.Logger
	// isWhole is false while the file may end in half a line, as after a crash or on a full disk.
	isWhole bool
}

// NewWriter makes the folder if it is missing. Only its owner may read the files, as only root may read the kernel's log.
func NewWriter(folder, host string) (*Writer, error) {
	w := &Writer{host: host}
	for name, s := range map[string]*stream{"events.jsonl": &w.events, "counters.jsonl": &w.counters} {
		s.Filename, s.MaxSize, s.MaxBackups = filepath.Join(folder, name), fileMiB, files-1
	}
	if _, err := w.events.Write(nil); err != nil && !errors.Is(err, syscall.ENOSPC) { // a full disk must not keep the node from starting
		return nil, fmt.Errorf("cannot record in %s: %w", folder, err)
	}
	return w, nil
}

// Write returns once the entries are on the disk.
func (w *Writer) Write(entries []Entry) (err error) {
	written := map[*stream]bool{}
	for _, e := range entries {
		s := &w.events
		if e.Counters != nil {
			s = &w.counters
		}
		written[s] = true
		e.Version, e.Host = formatVersion, w.host
		if failure := s.add(&e); failure != nil {
			err = failure
		}
	}
	for s := range written {
		err = errors.Join(err, s.sync())
	}
	return err
}

func (s *stream) add(e *Entry) error {
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if !s.isWhole {
		line = append([]byte{'\n'}, line...)
	}
	_, err = s.Write(append(line, '\n'))
	s.isWhole = err == nil
	return err
}

func (s *stream) sync() error {
	file, err := os.Open(s.Filename)
	if err != nil {
		return errors.Join(err, s.Close()) // it has been deleted, and the next write makes another
	}
	return errors.Join(file.Sync(), file.Close())
}

// Close closes the files.
func (w *Writer) Close() error { return errors.Join(w.events.Close(), w.counters.Close()) }

// Read visits the events of a recording, the oldest first, and counts the lines that were cut short.
func Read(folder string, visit func(*Entry)) (damaged int, err error) {
	all, err := os.ReadDir(folder) // a rotated file's name has its time, and sorts before the current one
	if err != nil {
		return 0, fmt.Errorf("cannot read the recording: %w", err)
	}
	err = fmt.Errorf("%s has no recording of 'lnetd serve --record'", folder)
	for _, file := range all {
		if name := file.Name(); strings.HasPrefix(name, "events") && strings.HasSuffix(name, ".jsonl") {
			if err = readFile(filepath.Join(folder, name), visit, &damaged); err != nil {
				break
			}
		}
	}
	return damaged, err
}

func readFile(path string, visit func(*Entry), damaged *int) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) { // it has just been rotated away
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot read the recording: %w", err)
	}
	defer func() { _ = file.Close() }() // it was only read
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, fileMiB<<20+1)
	for lines.Scan() {
		var e Entry
		switch err := json.Unmarshal(lines.Bytes(), &e); {
		case strings.TrimSpace(lines.Text()) == "":
		case e.Version > formatVersion:
			return fmt.Errorf("%s has format version %d, and this lnetd reads up to %d: use a later one", path, e.Version, formatVersion)
		case err != nil, e.Version < 1:
			*damaged++
		default:
			visit(&e)
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	return nil
}
