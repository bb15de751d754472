package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/plain"
)

const (
	maxFileSize = 256 << 20
	// maxDamage bounds the results that are cut or garbled, each of which can cost a pass over the rest of the file.
	maxDamage = 20
	// rateColumn is the name by which a CSV header is known.
	rateColumn = "mib_per_s"
)

var (
	jsonRate    = regexp.MustCompile(`(?i)"mib_per_s"\s*:`)
	objectStart = regexp.MustCompile(`\{\s*"`)
	csvHeader   = regexp.MustCompile(`(?im)^.*?([,;|\t])[ "]*mib[_ -]per[_ -]s\b`)
)

// File is what a file of results holds.
type File struct {
	Records []Record
	// Damaged and Skipped number the lines that have a result that is cut or garbled, and those that have none.
	Damaged, Skipped []int
}

// Read reads what 'bench --json' or 'bench --csv' of any release has written, also among the other output of a batch job.
func Read(from io.Reader) (f File, err error) {
	content, err := io.ReadAll(io.LimitReader(from, maxFileSize+1))
	if err != nil {
		return f, err
	}
	if len(content) > maxFileSize {
		return f, errors.New("the file is larger than 256 MiB: split it")
	}
	text := plain.Decode(content)
	if at := csvHeader.FindStringSubmatchIndex(text); at != nil && !jsonRate.MatchString(text) {
		line := f.skip(text[:at[0]], 1)
		err = f.readCSV(text[at[0]:], rune(text[at[2]]), line)
	} else {
		err = f.readJSON(text)
	}
	switch {
	case err != nil || len(f.Records) > 0:
		return f, err
	case len(f.Damaged) > 0:
		return f, fmt.Errorf("line %d: the result is cut or garbled, and there is no other", f.Damaged[0])
	}
	return f, errors.New("it has no results: save them with 'lnetd bench --json' or --csv")
}

// skip passes over text that begins on a line, and returns the line on which it ends.
func (f *File) skip(text string, line int) int {
	for part := range strings.SplitSeq(text, "\n") {
		if hasText := strings.Trim(part, "[],;|\" \t") != ""; hasText && !slices.Contains(f.Skipped[max(len(f.Skipped)-1, 0):], line) {
			f.Skipped = append(f.Skipped, line)
		}
		line++
	}
	return line - 1
}

func (f *File) damage(line int) error {
	f.Damaged = append(f.Damaged, line)
	if len(f.Damaged) > maxDamage {
		return fmt.Errorf("line %d: the result is cut or garbled, as are %d before it", line, maxDamage)
	}
	return nil
}

// readJSON takes objects wherever they begin, so also in lists, and after a job's labels.
func (f *File) readJSON(text string) error {
	for line := 1; ; {
		start := objectStart.FindStringIndex(text)
		if start == nil {
			f.skip(text, line)
			return nil
		}
		if before := text[:start[0]]; strings.Contains(before, "\n") {
			line = f.skip(before[:strings.LastIndex(before, "\n")+1], line)
		}
		text = text[start[0]:]
		var value json.RawMessage
		var err error
		if json.NewDecoder(strings.NewReader(text)).Decode(&value) == nil {
			err = f.readObject(value, line)
		} else {
			rest, _, _ := strings.Cut(text, "\n")
			value, err = json.RawMessage(rest), f.passOver(rest, line)
		}
		if err != nil {
			return err
		}
		line, text = line+strings.Count(text[:len(value)], "\n"), text[len(value):]
	}
}

// passOver takes the rest of a line that is no JSON. Unless that is cut short or has a result's field, it is a note with a brace in it.
func (f *File) passOver(rest string, line int) error {
	err := json.NewDecoder(strings.NewReader(rest)).Decode(new(json.RawMessage))
	if errors.Is(err, io.ErrUnexpectedEOF) || strings.Contains(rest, `"transport"`) || jsonRate.MatchString(rest) {
		return f.damage(line)
	}
	f.skip(rest, line)
	return nil
}

// readObject skips one that is no result, such as a line of a log.
func (f *File) readObject(value json.RawMessage, line int) error {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(value, &fields) // it has been decoded as an object already
	has := func(name string) bool { return fields[name] != nil && string(fields[name]) != "null" }
	if !has("ops_per_s") && !jsonRate.Match(value) {
		f.skip("{", line)
		return nil
	}
	var r Record
	err := json.Unmarshal(value, &r)
	if err == nil {
		err = r.complete(has)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	f.Records = append(f.Records, r)
	return nil
}

// complete refuses a record that lacks a field on which a verdict rests, mends the letter case of its words, and judges it.
func (r *Record) complete(has func(field string) bool) error {
	for _, name := range []string{"transport", "op", "size", "concurrency", "ops", "mib_per_s", "ops_per_s", "errors"} {
		if !has(name) {
			return fmt.Errorf("the result has no %s", name)
		}
	}
	r.Transport, r.Op, r.Check = strings.ToLower(r.Transport), lower(r.Op), lower(r.Check)
	r.Kind, r.Stack, r.Verdict = lower(r.Kind), lower(r.Stack), strings.ToUpper(r.Verdict)
	switch {
	case !slices.Contains([]bench.Op{bench.Write, bench.Read, bench.Ping}, r.Op):
		return fmt.Errorf("the op is %q, and not write, read or ping", r.Op)
	case !slices.ContainsFunc([]bench.Kind{bench.KindTotal, bench.KindPair, bench.KindRecheck, bench.KindClient, bench.KindServer, bench.KindInterval}, r.Is):
		return fmt.Errorf("the kind is %q, which this release does not know", r.Kind)
	case min(r.MiBPerS, r.OpsPerS, r.Spread, float64(r.Size)) < 0:
		return errors.New("a figure is negative")
	case r.IsOfPair() && (!r.From.IsValid() || !r.To.IsValid()):
		return errors.New("a pair needs both from and to")
	}
	r.judgeFigures()
	return nil
}

func lower[T ~string](word T) T { return T(strings.ToLower(string(word))) }
