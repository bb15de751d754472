package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

const (
	// MaxFileSize is the size of the largest file that is read.
	MaxFileSize = 16 << 20
	// maxItems bounds the NIDs, routes and interfaces in one reading, which ranges can multiply.
	maxItems   = 1 << 19
	maxUnknown = 1 << 14
)

// File is a configuration file's content.
type File struct {
	Name    string `json:"name"`
	Content []byte `json:"content"`
}

// loadFile reads a file from r, unless it is too large.
func loadFile(name string, r io.Reader) (File, error) {
	content, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if len(content) > MaxFileSize {
		return File{}, fmt.Errorf("%s is larger than 16 MiB: split it, or export with --backup, which leaves out the counters", name)
	}
	return File{name, content}, err
}

// openFile reads the file at path.
func openFile(path string) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer func() { _ = f.Close() }() // closing a file that was only read loses nothing
	return loadFile(path, f)
}

// reader adds files to a document.
type reader struct {
	Document
	Report
	file    string
	items   int
	unknown int
	// idle lists the file's settings that have no effect, from idleAt on.
	idle   []string
	idleAt Position
	// gateways are those of the YAML routes so far.
	gateways map[nid.NID]bool
	// options are the module options that hold text, of which only the last value counts.
	options map[string]Word
	// private are the lines that begin with [Private].
	private map[Position]bool
	// nodeOptions are the node's settings that module options give, by name.
	nodeOptions map[string]Setting
	lookup      Lookup
}

func newReader(lookup Lookup) *reader {
	return &reader{
		Document: Document{Sections: map[string]bool{}}, lookup: lookup,
		gateways: map[nid.NID]bool{}, options: map[string]Word{}, private: map[Position]bool{}, nodeOptions: map[string]Setting{},
	}
}

// Read reads lnet.conf, modprobe.d and lnet_routes.conf files, which it tells apart by content.
// The document is complete only if the report has no errors.
func Read(lookup Lookup, files ...File) (*Document, Report) {
	r := newReader(lookup)
	for _, f := range files {
		r.file, r.idle = f.Name, nil
		r.readFile(f.Content)
		if len(r.idle) > 0 {
			r.notef(r.idleAt, "no effect in lnetd: %s", strings.Join(r.idle, ", "))
		}
	}
	r.readTextOptions()
	r.addDefaultPort()
	if d := &r.Document; len(files) > 0 && len(r.Errors) == 0 && !d.NamesNets() && !d.DefaultNet && len(d.Routes)+len(d.Peers)+len(d.Rules)+len(d.Settings)+len(d.Pings)+len(d.Discoveries) == 0 {
		r.notef(r.at(0), "nothing was configured")
	}
	r.Merge(Report{})
	return &r.Document, r.Report
}

var (
	modprobeStart = regexp.MustCompile(`(?i)^(options?|alias|install|remove|blacklist|softdep|weakdep)\s+[^\s:]`)
	routesStart   = regexp.MustCompile(`(?i)^([a-z0-9]+)\s*:\s*["']?\{`)
)

func (r *reader) readFile(content []byte) {
	text, ok := r.decode(content)
	if !ok {
		return
	}
	first, number := "", 0
	for line := range strings.Lines(text) {
		number++
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			first = line
			break
		}
	}
	switch {
	case strings.HasPrefix(first, "```"):
		r.errorf(r.at(number), "this is the fence of a Markdown code block: remove both of them")
		return
	case modprobeStart.MatchString(first):
		r.readModprobe(text)
	case isRoutesLine(first):
		r.readRoutesFile(text)
	default:
		r.readYAML(r.uncoverPrivate(text))
		return
	}
	r.DefaultNet = true
	if bytes.HasPrefix(content, []byte("\ufeff")) || bytes.ContainsRune(content, '\r') {
		r.warnf(r.at(1), "stock tools take this file's byte order mark or carriage returns for text: convert it with dos2unix")
	}
}

func isRoutesLine(line string) bool {
	start := routesStart.FindStringSubmatch(line)
	if start == nil {
		return false
	}
	_, isSection := spelling(start[1], sectionKeys.known)
	return !isSection && strings.Contains(strings.ToLower(line), "gateway")
}

// pasted undoes what word processors and web pages do to text.
var pasted = strings.NewReplacer("\u00a0", " ", "\u202f", " ", "\u200b", "", "\ufeff", "", "“", `"`, "”", `"`, "‘", "'", "’", "'")

// decode returns plain text whose lines end in a line feed.
func (r *reader) decode(content []byte) (text string, ok bool) {
	text = plain.Decode(content)
	if i := strings.IndexByte(text, 0); i >= 0 {
		r.errorf(r.at(1+strings.Count(text[:i], "\n")), "this is not text, or it is UTF-16 with no byte order mark: save it as UTF-8")
		return "", false
	}
	if bytes.ContainsRune(content, 0) {
		r.warnf(r.at(1), "the file is in UTF-16, which stock tools may refuse: save it as UTF-8")
	}
	var clean strings.Builder
	number := 0
	for line := range strings.Lines(text) {
		number++
		typed := pasted.Replace(line)
		if code, _, _ := strings.Cut(line, "#"); typed != line && pasted.Replace(code) != code {
			r.warnf(r.at(number), "stock tools misread typographic quotes and spaces: type plain ones")
		}
		clean.WriteString(typed)
	}
	return clean.String(), true
}

func (r *reader) at(line int) Position { return Position{r.file, line} }

func (r *reader) noEffect(at Position, name string) {
	if len(r.idle) == 0 {
		r.idleAt = at
	}
	if !slices.Contains(r.idle, name) {
		r.idle = append(r.idle, name)
	}
}

// spend reports whether there is room for n more items.
func (r *reader) spend(at Position, n int) bool {
	had := r.items <= maxItems
	r.items += n
	if had && r.items > maxItems {
		r.errorf(at, "the configuration has more than %d NIDs, routes and interfaces: narrow the ranges", maxItems)
	}
	return r.items <= maxItems
}

// tolerates counts an unknown name. Each costs a search for what was meant.
func (r *reader) tolerates(at Position) bool {
	r.unknown++
	if r.unknown == maxUnknown+1 {
		r.errorf(at, "more than %d names are unknown: check that this is an LNet configuration", maxUnknown)
	}
	return r.unknown <= maxUnknown
}

func (r *reader) givesUp() bool { return r.unknown > maxUnknown || len(r.Errors) > maxFindings }

// lowered returns a net or NID in the letter case that Lustre reads.
func (r *reader) lowered(w Word) string {
	text := strings.TrimSpace(w.Text)
	if net := text[strings.LastIndex(text, "@")+1:]; net != strings.ToLower(net) {
		r.warnf(w.At, "write %q: stock Lustre knows nets only in lower case", strings.ToLower(text))
	}
	return strings.ToLower(text)
}

func (r *reader) net(w Word) (nid.Net, bool) {
	net, err := nid.ParseNet(r.lowered(w))
	return net, r.check(w.At, err)
}

// nids expands a list of NIDs and ranges.
func (r *reader) nids(w Word) (all []nid.NID) {
	text := naming.WithoutPID(r.lowered(w))
	ranges, err := nid.ParseRanges(text)
	if err != nil {
		if named, ok := r.namedNIDs(w.At, text); ok {
			return named
		}
	}
	r.check(w.At, err)
	for _, each := range ranges {
		if !r.spend(w.At, 0) {
			return nil
		}
		if !strings.Contains(each.String(), "@") {
			r.warnf(w.At, "%s names no net, so it is on tcp: write %[1]s@tcp, since lnetctl 2.17 refuses this", each)
		}
		more, err := each.Expand()
		if !r.check(w.At, err) {
			r.items += nid.MaxExpansion // failing took as long as that
		}
		if r.spend(w.At, len(more)) {
			all = append(all, more...)
		}
	}
	return all
}

// readSetting parses a value for the knob of this name, which the file may have written in another way.
func readSetting[T any](r *reader, knobs table[T], name, written string, w Word) (Setting, bool) {
	value, err := ParseValue(written, w.Text)
	if name == "keys" {
		var mode o2ib.KeyMode
		err = mode.UnmarshalText([]byte(w.Text))
		value = int64(mode)
	}
	s := Setting{w.At, name, value, written}
	if knobs.isKept(name) {
		r.noEffect(w.At, written)
	}
	return s, r.check(w.At, err) && r.check(w.At, knobs.check(s))
}

// OpenFiles loads the files at paths, of which "-" is stdin.
func OpenFiles(paths []string, stdin io.Reader) (files []File, report Report) {
	for _, path := range paths {
		open := openFile
		if path == "-" {
			path, open = "standard input", func(name string) (File, error) { return loadFile(name, stdin) }
		}
		file, err := open(path)
		if err != nil {
			report.Errors = append(report.Errors, Finding{Position: Position{File: path}, Message: err.Error()})
		}
		files = append(files, file)
	}
	return files, report
}

// ReadFiles is [OpenFiles] and then [Read].
func ReadFiles(paths []string, stdin io.Reader) (*Document, Report) {
	files, report := OpenFiles(paths, stdin)
	document, reading := Read(SystemLookup(), files...)
	report.Merge(reading)
	return document, report
}
