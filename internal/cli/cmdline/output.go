package cmdline

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/config"
)

// Notef prints a line on standard error, after the program's name.
func (a *App) Notef(format string, args ...any) {
	_, _ = fmt.Fprintf(a.Log, "%s: %s\n", a.name, plain.Line(fmt.Sprintf(format, args...))) // there is nowhere to report this failure
}

// Complain prints each line of an error as a note.
func (a *App) Complain(err error) {
	for line := range strings.Lines(err.Error()) {
		a.Notef("%s", strings.TrimRight(line, "\n"))
	}
}

// Printf prints results, with escapes for control characters. If that fails, so does the command, once it ends.
func (a *App) Printf(format string, args ...any) {
	if _, err := io.WriteString(a.Out, plain.Lines(fmt.Sprintf(format, args...))); err != nil && a.outErr == nil {
		a.outErr = fmt.Errorf("cannot write the results: %w", err)
	}
}

// OutputFailed reports whether a result could not be written.
func (a *App) OutputFailed() bool { return a.outErr != nil }

// PrintJSON prints each value as a line of JSON.
func PrintJSON[T any](a *App, values ...T) {
	for _, v := range values {
		line, err := json.Marshal(v)
		a.outErr = errors.Join(a.outErr, err)
		a.Printf("%s\n", line)
	}
}

// Present prints text, or with --json the values.
func Present[T any](a *App, text string, values ...T) {
	if a.JSON {
		PrintJSON(a, values...)
	} else {
		a.Printf("%s", text)
	}
}

// Conclude prints a report's warnings and notes, and returns its errors.
func (a *App) Conclude(report config.Report, err error) error {
	err = errors.Join(report.Err(), err)
	for _, f := range report.Warnings {
		a.Notef("warning: %v", f)
	}
	for _, f := range report.Notes {
		if err == nil {
			a.Notef("note: %v", f)
		}
	}
	return err
}
