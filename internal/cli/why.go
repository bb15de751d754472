package cli

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/diag/why"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

const (
	defaultSince = time.Hour
	// defaultAround is on each side of --at.
	defaultAround = 15 * time.Minute
	// unitRecording is where the packaged lnetd-kernel.service records.
	unitRecording = "/var/lib/lnetd-kernel"
)

type whyFlags struct {
	since  cmdline.Duration
	at     cmdline.Moment
	record string
}

// period returns zero for an end that is open. A time of day is the last one up to latest.
func (f *whyFlags) period(now, latest time.Time) (from, to time.Time) {
	since := time.Duration(f.since)
	if f.at.IsSet() {
		at, around := f.at.Before(latest), cmp.Or(since, defaultAround)
		return at.Add(-around), at.Add(around)
	}
	if since > 0 {
		from = now.Add(-since)
	}
	return from, to
}

func (a *app) whyCommand() *cobra.Command {
	var f whyFlags
	cmd := &cobra.Command{
		Use: "why [FILE...]", Short: "Explain what has gone wrong with the kernel's LNet and Lustre",
		Long: `Join the kernel's log, each target's history and two seconds of LNet's counters into incidents, each with its
evidence, cause and advice. It covers the last hour, only reads, and needs root. If a daemon records, it reads that too.

With FILEs it reads saved logs instead: dmesg, journalctl or syslog, from any number of hosts. '-' is standard input,
a name that ends in .gz is unpacked, and a folder is read as a recording.

It exits with 1 if it finds an incident, and with 3 if it finds none but could not see everything.`,
		Example: "  lnetd why\n  lnetd why --at 03:00\n  journalctl -k --since yesterday | lnetd why -\n  lnetd why /var/log/nodes/*.log",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if cmd.Flags().Changed("since") && f.since == 0 {
				return cmdline.Usagef("--since must be above 0")
			}
			if len(paths) > 0 {
				return a.whyOfFiles(cmd.Context(), &f, paths)
			}
			return a.whyOfHost(cmd.Context(), &f)
		},
	}
	cmd.Flags().Var(&f.since, "since", "how far to look back, or with --at to each side (default: an hour, 15 minutes with --at, and all of a FILE)")
	cmd.Flags().Func("at", "look around a `TIME`, such as 03:00 or '2027-01-02 03:00'", f.at.Set)
	cmd.Flags().StringVar(&f.record, "record", "", "the `DIR` of 'serve --record' (default: the daemon's)")
	return cmd
}

func (a *app) whyOfHost(ctx context.Context, f *whyFlags) error {
	if f.since == 0 && !f.at.IsSet() {
		f.since = cmdline.Duration(defaultSince)
	}
	inquiry := why.NewInquiry(time.Now())
	from, to := f.period(inquiry.Now, inquiry.Now)
	h := why.Host{Kernel: kernel.FromContext(ctx), Recording: f.record, From: from}
	h.Name, _ = os.Hostname() // it is only a label
	if h.Recording == "" {
		h.Recording = a.findRecording(ctx)
	}
	blind, err := inquiry.ReadHost(ctx, h)
	if err != nil && f.record != "" {
		return err
	}
	if off := why.SwitchedOff(h.Kernel); off != "" {
		a.Notef("note: this host's LNet has switched off %s", off)
	}
	return a.presentIncidents(inquiry, from, to, errors.Join(append(blind, err)...))
}

// findRecording returns nothing if no daemon records.
func (a *app) findRecording(ctx context.Context) string {
	if folder, _ := askBriefly(ctx, a, control.Recording); folder != "" {
		return folder
	}
	if _, err := os.Stat(unitRecording); err == nil {
		return unitRecording
	}
	return ""
}

func (a *app) whyOfFiles(ctx context.Context, f *whyFlags, paths []string) error {
	inquiry := why.NewInquiry(time.Now())
	if f.record != "" {
		paths = append(paths, f.record)
	}
	var blind, failed error
	hosts := hostsOf(paths)
	for i, path := range paths {
		switch err := a.readLog(ctx, inquiry, path, hosts[i]); {
		case errors.Is(err, why.ErrTooMany), ctx.Err() != nil:
			return errors.Join(err, context.Cause(ctx))
		case errors.Is(err, why.ErrNoLog):
			blind = errors.Join(blind, fmt.Errorf("%s: %w", path, err))
		case err != nil:
			failed = errors.Join(failed, err)
		}
	}
	if failed != nil && inquiry.Lines == 0 {
		return failed
	}
	from, to := f.period(inquiry.Now, inquiry.Latest.Add(defaultAround).In(inquiry.Now.Location()))
	if err := a.presentIncidents(inquiry, from, to, errors.Join(blind, failed)); failed == nil {
		return err
	}
	return cmdline.ErrReported
}

// hostsOf names a host for the lines that do not: the file's name, or its path if that is not unique.
func hostsOf(paths []string) []string {
	hosts, uses := make([]string, len(paths)), map[string]int{}
	for i, path := range paths {
		hosts[i] = strings.TrimSuffix(filepath.Base(path), ".gz")
		if ending := filepath.Ext(hosts[i]); slices.Contains([]string{".log", ".txt", ".dmesg", ".out"}, ending) {
			hosts[i] = strings.TrimSuffix(hosts[i], ending)
		}
		uses[hosts[i]]++
	}
	for i, path := range paths {
		if len(paths) == 1 {
			hosts[i] = ""
		} else if uses[hosts[i]] > 1 {
			hosts[i] = path
		}
	}
	return hosts
}

func (a *app) readLog(ctx context.Context, inquiry *why.Inquiry, path, host string) (err error) {
	if path == "-" {
		return inquiry.ReadLog(ctx, a.In, host)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return inquiry.ReadRecording(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it is only read
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		text, err = gzip.NewReader(file)
	}
	if err == nil {
		err = inquiry.ReadLog(ctx, text, host)
	}
	if err != nil && !errors.Is(err, why.ErrNoLog) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}

// presentIncidents shows those of the period, and those without a date. blind says what could not be seen.
func (a *app) presentIncidents(inquiry *why.Inquiry, from, to time.Time, blind error) error {
	incidents := slices.DeleteFunc(inquiry.Incidents(), func(i why.Incident) bool {
		return !i.Start.IsZero() && (i.End.Before(from) || (!to.IsZero() && i.Start.After(to)))
	})
	for _, i := range incidents {
		cmdline.Present(a.App, report.Incident(&i), i)
	}
	if blind != nil {
		a.Complain(blind)
	}
	a.Notef("%s", report.Findings(len(incidents), &inquiry.Tally))
	switch {
	case len(incidents) > 0:
		return cmdline.EndWith(verdict.Fail)
	case blind != nil:
		return cmdline.EndWith(verdict.Unknown)
	}
	return nil
}
