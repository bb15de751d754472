package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lnetd/lnetd/internal/base/plain"
)

const (
	maxFindings      = 200 // of each kind
	maxMessageLength = 600 // messages quote their input
)

// Position is a place in a file. It is zero for the command line.
type Position struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Position) String() string {
	switch {
	case p.File == "":
		return "the command line"
	case p.Line == 0:
		return plain.Line(p.File)
	}
	return fmt.Sprintf("%s: line %d", plain.Line(p.File), p.Line)
}

// Finding is something to tell the administrator.
type Finding struct {
	Position
	Message string `json:"message"`
	cause   error
}

func (f Finding) Error() string {
	if f.File == "" {
		return f.Message
	}
	return fmt.Sprintf("%v: %s", f.Position, f.Message)
}

func (f Finding) Unwrap() error { return f.cause }

// Report collects findings.
type Report struct {
	// Errors keep the configuration from being used.
	Errors []Finding `json:"errors"`
	// Warnings are about likely mistakes, and about what stock Lustre would refuse or misread.
	Warnings []Finding `json:"warnings"`
	// Notes say what was chosen, and what has no effect.
	Notes []Finding `json:"notes"`
}

func record(list *[]Finding, at Position, format string, args ...any) {
	if len(*list) > maxFindings {
		return
	}
	cause := fmt.Errorf(format, args...)
	f := Finding{at, cause.Error(), cause}
	if len(f.Message) > maxMessageLength {
		f.Message = f.Message[:maxMessageLength/2] + "..." + f.Message[len(f.Message)-maxMessageLength/2:]
	}
	f.Message = plain.Line(strings.ToValidUTF8(f.Message, string(utf8.RuneError)))
	if len(*list) == maxFindings {
		f.Message = "there is more from here on, which is not listed"
	}
	if !slices.ContainsFunc(*list, func(g Finding) bool { return g.Position == at && g.Message == f.Message }) {
		*list = append(*list, f)
	}
}

func (r *Report) errorf(at Position, format string, args ...any) {
	record(&r.Errors, at, format, args...)
}

func (r *Report) warnf(at Position, format string, args ...any) {
	record(&r.Warnings, at, format, args...)
}

func (r *Report) notef(at Position, format string, args ...any) {
	record(&r.Notes, at, format, args...)
}

// check records err, and reports whether there was none.
func (r *Report) check(at Position, err error) bool {
	if err != nil {
		r.errorf(at, "%w", err)
	}
	return err == nil
}

// Merge adds another report's findings, and puts each file's in the order of its lines.
func (r *Report) Merge(other Report) {
	merge := func(a, b []Finding) []Finding {
		all := append(append([]Finding{}, a...), b...) // never nil, since JSON's readers expect a list
		slices.SortStableFunc(all, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
		return all
	}
	*r = Report{merge(r.Errors, other.Errors), merge(r.Warnings, other.Warnings), merge(r.Notes, other.Notes)}
}

// Err joins the errors.
func (r *Report) Err() error {
	var all []error
	for _, f := range r.Errors {
		all = append(all, f)
	}
	return errors.Join(all...)
}
