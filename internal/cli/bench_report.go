package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/report"
	"github.com/lnetd/lnetd/nid"
)

// toStdout is the value of --csv or --html when no file is named.
const toStdout = "-"

// reportFlags say what to do with the results.
type reportFlags struct {
	csv, html string
	report.Limits
}

func (f *reportFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.csv, "csv", "", "print CSV, or write it to a `FILE` as well")
	flags.StringVar(&f.html, "html", "", "print one self-contained page with plots, or write it to a `FILE` as well")
	flags.Lookup("csv").NoOptDefVal, flags.Lookup("html").NoOptDefVal = toStdout, toStdout
	flags.Float64Var(&f.MinBandwidth, "min-bandwidth", 0, "fail if a read or write case is below this many `MiB/s`")
	flags.Var((*cmdline.Duration)(&f.MaxP99), "max-p99", "fail if a case's 99th percentile of latency is above this, such as 500us")
	flags.Float64Var(&f.SlowBelow, "slow-below", 0, "with --matrix or --per-node, fail if a node or pair has less than this `PERCENT` of the typical rate")
}

// takeFiles lets "--html out.html" mean "--html=out.html", and returns the other arguments.
func (f *reportFlags) takeFiles(args []string) (targets []string) {
	for _, arg := range args {
		switch {
		case f.csv == toStdout && strings.HasSuffix(arg, ".csv"):
			f.csv = arg
		case f.html == toStdout && strings.HasSuffix(arg, ".html"):
			f.html = arg
		default:
			targets = append(targets, arg)
		}
	}
	return targets
}

// check finds, before a long run, what would make its results go to waste.
func (f *reportFlags) check(json bool, plan *bench.Plan) error {
	toOutput := f.csv == toStdout || f.html == toStdout
	sameFile := f.csv != "" && f.csv == f.html
	switch {
	case json && toOutput, sameFile:
		return cmdline.Usagef("two formats would go to one place: name a file, as in --html=bench.html")
	case f.MaxP99 > 0 && (plan.Matrix || len(plan.From) > 0):
		return cmdline.Usagef("--max-p99 needs this node as the client, since others report no latency")
	case !(f.MinBandwidth >= 0):
		return cmdline.Usagef("--min-bandwidth must be 0 or more")
	case f.SlowBelow != 0 && !plan.Matrix && !plan.PerNode:
		return cmdline.Usagef("--slow-below compares nodes, so it needs --matrix or --per-node")
	}
	for _, path := range []string{f.csv, f.html} {
		if path == "" || path == toStdout {
			continue
		}
		_, missing := os.Stat(path)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err == nil {
			err = file.Close()
			if missing != nil {
				err = os.Remove(path)
			}
		}
		if err != nil {
			return fmt.Errorf("cannot write the results: %w", err)
		}
	}
	return nil
}

// benchReport prints each result as it comes, progress on a terminal, and the rest in the end.
type benchReport struct {
	*app
	reportFlags
	live, drawn bool
	plan        *bench.Plan
	version     string
	hosts       map[nid.NID]string
	records     []report.Record
	// printed counts the records that have been printed. The others wait for later results, on which their verdicts depend.
	printed int
}

func isTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func (b *benchReport) printsText() bool { return !b.JSON && b.csv != toStdout && b.html != toStdout }

func (b *benchReport) draw(text string) {
	if b.live && (b.drawn || text != "") {
		_, _ = fmt.Fprintf(b.Log, "\r%-72s\r", text) // progress may be lost
		b.drawn = text != ""
	}
}

func (b *benchReport) progress(r bench.Result) {
	if nodes := len(b.plan.To); b.plan.Matrix && b.plan.Pairs == bench.AllPairs {
		b.draw(fmt.Sprintf("%s: %d of %d pairs done", report.CaseName(r.Case), len(b.records), nodes*(nodes-1)*len(b.plan.Cases)))
		return
	}
	if b.plan.Matrix {
		b.draw(fmt.Sprintf("%s: %d pairs done", report.CaseName(r.Case), len(b.records)))
		return
	}
	b.flush()
	b.draw(fmt.Sprintf("%s: %.1f s, %s MiB/s, %s RPC/s", report.CaseName(r.Case), r.Seconds, report.Figure(r.MiBPerS), report.Figure(r.OpsPerS)))
}

func isNodesPart(r *bench.Result) bool { return r.Is(bench.KindClient) || r.Is(bench.KindServer) }

func (b *benchReport) result(r bench.Result) {
	record := report.NewRecord(r)
	record.Version, record.Command, record.FromHost, record.Host = b.version, b.CommandLine, b.hosts[r.From], b.hosts[r.To]
	if !b.plan.Matrix && len(b.plan.From) == 0 {
		record.FromHost, _ = os.Hostname() // the NID is enough without it
	}
	if !isNodesPart(&r) {
		b.flush()
	}
	if r.Is(bench.KindTotal) || r.Is(bench.KindPair) {
		b.Judge(&record)
	}
	b.records = append(b.records, record)
	if !isNodesPart(&r) && !r.Is(bench.KindPair) { // a pair waits, since the last one carries the summary
		b.flush()
	}
}

// flush prints the records that wait.
func (b *benchReport) flush() {
	waiting := b.records[b.printed:]
	if len(waiting) == 0 {
		return
	}
	b.draw("")
	if isNodesPart(&waiting[0].Result) {
		b.JudgeNodes(waiting)
	}
	if b.printsText() && b.printed == 0 && !b.plan.Matrix {
		b.Printf("%s", report.BenchHeader())
	}
	b.printed = len(b.records)
	for _, r := range waiting {
		if b.JSON {
			cmdline.PrintJSON(b.App, r)
			continue
		}
		if b.printsText() && !b.plan.Matrix {
			b.Printf("%s", report.BenchRow(&r))
		}
		if r.Retries > 0 && !r.Is(bench.KindInterval) {
			b.Notef("%s: %d RPCs were made again because their path was lost", r.Name(), r.Retries)
		}
	}
}

// concludeMatrix gives the last pair the verdict on all, and returns the suspects if they fail the run.
func (b *benchReport) concludeMatrix(ranThrough bool) (failures []string) {
	summary := &report.Summary{Suspects: []string{}, SlowBelow: b.SlowBelow}
	b.records[len(b.records)-1].Summary = summary
	for _, h := range report.HeatMaps(b.records) {
		if b.printsText() {
			b.Printf("%s\n", h.Text())
		}
		for _, suspect := range h.Suspects {
			summary.Suspects = append(summary.Suspects, h.Case+": "+suspect)
			if !b.printsText() {
				b.Notef("%s: %s", h.Case, suspect)
			}
		}
	}
	if b.SlowBelow > 0 && len(summary.Suspects) > 0 {
		failures = []string{fmt.Sprint("not all nodes and links pass --slow-below ", b.SlowBelow)}
	}
	summary.Verdict = report.VerdictOf(ranThrough && len(failures)+len(report.Failures(b.records)) == 0)
	return failures
}

// save writes to the file at path, if one is named.
func (a *app) save(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var text bytes.Buffer
	if err := write(&text); err != nil || path == toStdout {
		a.Printf("%s", &text)
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o666)
}

// finish writes what has been measured, also after a failure. It returns what stopped the run, or else what failed in it.
func (b *benchReport) finish(err error) error {
	b.draw("")
	if len(b.records) == 0 {
		return err
	}
	var slowness []string
	if b.plan.Matrix {
		slowness = b.concludeMatrix(err == nil)
	}
	b.flush()
	if failures := append(report.Abridge(report.Failures(b.records)), slowness...); err == nil && len(failures) > 0 {
		err = errors.New(strings.Join(failures, "\n"))
	}
	return errors.Join(err,
		b.save(b.csv, func(w io.Writer) error { return report.WriteCSV(w, b.records) }),
		b.save(b.html, func(w io.Writer) error { return report.WriteHTML(w, b.records) }))
}
