package recording

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func record(t *testing.T, folder string, texts ...string) {
	t.Helper()
	w, err := NewWriter(folder, "c1")
	testnet.Must(t, err)
	var entries []Entry
	for _, text := range texts {
		entries = append(entries, Entry{Log: &kernel.LogLine{Text: text}})
	}
	testnet.Must(t, w.Write(entries))
	testnet.Must(t, w.Close())
}

func texts(folder string) string {
	var all []string
	damaged, err := Read(folder, func(e *Entry) { all = append(all, strings.TrimSpace(e.Log.Text)) })
	return fmt.Sprint(all, damaged, err)
}

func TestAKillCostsOnlyTheEntryThatWasBeingWritten(t *testing.T) {
	folder := t.TempDir()
	record(t, folder, "first", "second")
	file := filepath.Join(folder, "events.jsonl")
	info, err := os.Stat(file)
	testnet.Must(t, err)
	testnet.Must(t, os.Truncate(file, info.Size()-5))
	record(t, folder, "third")
	if got, want := texts(folder), "[first third] 1 <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheOldestEntriesGo(t *testing.T) {
	folder := t.TempDir()
	for i := range files + 2 {
		record(t, folder, fmt.Sprint(i, strings.Repeat(" ", fileMiB<<19)))
	}
	testnet.Eventually(t, "only the last files are left", func() bool { return texts(folder) == "[2 3 4 5 6 7 8 9] 0 <nil>" })
}

func TestAFullDiskIsAnError(t *testing.T) {
	folder := t.TempDir()
	testnet.Must(t, os.Symlink("/dev/full", filepath.Join(folder, "events.jsonl")))
	if _, err := NewWriter(filepath.Join(folder, "events.jsonl", "below"), "c1"); !strings.Contains(fmt.Sprint(err), "cannot record in") {
		t.Errorf("a folder that cannot be made gave %v", err)
	}
	w, err := NewWriter(folder, "c1")
	testnet.Must(t, err)
	if err := w.Write([]Entry{{Log: new(kernel.LogLine)}}); !strings.Contains(fmt.Sprint(err), "no space") {
		t.Errorf("got %v", err)
	}
	testnet.Must(t, w.Close())
}

func TestALaterFormatIsRefused(t *testing.T) {
	folder := t.TempDir()
	if got := texts(folder); !strings.Contains(got, "has no recording") {
		t.Errorf("an empty folder gave %s", got)
	}
	testnet.Must(t, os.WriteFile(filepath.Join(folder, "events.jsonl"), []byte(`{"version":2,"log":7}`), 0o600))
	if got := texts(folder); !strings.Contains(got, "format version 2") {
		t.Errorf("got %s", got)
	}
}
