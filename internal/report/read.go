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
	"github.com/lnetd/lnetd/internal/plain"
)

const (
	maxFileSize = 256 << 20
	// rateColumn is the name by which a CSV header is known.
	rateColumn = "mib_per_s"
)

var (
	jsonStart = regexp.MustCompile(`(?m)^\s*[\[{]\s*["{\n]`)
	csvHeader = regexp.MustCompile(`(?im)^.*?([,;|\t])[ "]*mib[_ -]per[_ -]s\b`)
)

// Read reads what 'bench --json' or 'bench --csv' of any release has written.
func Read(from io.Reader) (records []Record, err error) {
	content, err := io.ReadAll(io.LimitReader(from, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxFileSize {
		return nil, errors.New("the file is larger than 256 MiB: split it")
	}
	text := plain.Decode(content)
	if start := jsonStart.FindStringIndex(text); start != nil {
		records, err = readJSON(text, start[0])
	} else if at := csvHeader.FindStringSubmatchIndex(text); at != nil {
		records, err = readCSV(text[at[0]:], rune(text[at[2]]), 1+strings.Count(text[:at[0]], "\n"))
	}
	if err == nil && len(records) == 0 {
		err = errors.New("it has no results: save them with 'lnetd bench --json' or --csv")
	}
	return records, err
}

// readJSON takes objects one after another, or a list of them.
func readJSON(text string, start int) (records []Record, err error) {
	values := json.NewDecoder(strings.NewReader(text[start:]))
	if strings.TrimSpace(text[start:])[0] == '[' {
		_, _ = values.Token() // it is that bracket
	}
	for values.More() {
		var (
			value  json.RawMessage
			fields map[string]json.RawMessage
			r      Record
		)
		begin := start + int(values.InputOffset())
		err := values.Decode(&value)
		if err == nil {
			err = errors.Join(json.Unmarshal(value, &fields), json.Unmarshal(value, &r))
		}
		if err == nil {
			err = r.complete(func(name string) bool { return fields[name] != nil && string(fields[name]) != "null" })
		}
		if err != nil {
			begin = len(text) - len(strings.TrimLeft(text[begin:], ", \t\n"))
			return nil, fmt.Errorf("line %d: %w", 1+strings.Count(text[:begin], "\n"), err)
		}
		records = append(records, r)
	}
	return records, nil
}

// complete refuses a record that lacks a field on which a verdict rests, and mends the letter case of its words.
func (r *Record) complete(has func(field string) bool) error {
	for _, name := range []string{"transport", "op", "size", "concurrency", "ops", "mib_per_s", "ops_per_s", "errors"} {
		if !has(name) {
			return fmt.Errorf("the result has no %s", name)
		}
	}
	r.Transport, r.Op, r.Check = strings.ToLower(r.Transport), bench.Op(strings.ToLower(string(r.Op))), bench.Check(strings.ToLower(string(r.Check)))
	r.Kind, r.Verdict = bench.Kind(strings.ToLower(string(r.Kind))), strings.ToUpper(r.Verdict)
	switch {
	case !slices.Contains([]bench.Op{bench.Write, bench.Read, bench.Ping}, r.Op):
		return fmt.Errorf("the op is %q, and not write, read or ping", r.Op)
	case min(r.MiBPerS, r.OpsPerS, r.Spread, float64(r.Size)) < 0:
		return errors.New("a figure is negative")
	case r.Is(bench.KindPair) && (!r.From.IsValid() || !r.To.IsValid()):
		return errors.New("a pair needs both from and to")
	}
	return nil
}
