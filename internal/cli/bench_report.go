package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/report"
)

// toStdout is the value of --csv or --html when no file is named.
const toStdout = "-"

// reportFlags say what to do with the results.
type reportFlags struct {
	csv, html    string
	minBandwidth float64
	maxP99       time.Duration
}

func (f *reportFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.csv, "csv", "", "print CSV, or write it to a `FILE` as well")
	flags.StringVar(&f.html, "html", "", "print one self-contained page with plots, or write it to a `FILE` as well")
	flags.Lookup("csv").NoOptDefVal, flags.Lookup("html").NoOptDefVal = toStdout, toStdout
	flags.Float64Var(&f.minBandwidth, "min-bandwidth", 0, "fail if a read or write case is below this many `MiB/s`")
	flags.Var((*cmdline.Duration)(&f.maxP99), "max-p99", "fail if a case's 99th percentile of latency is above this, such as 500us")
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
	case f.maxP99 > 0 && (plan.Matrix || len(plan.From) > 0):
		return cmdline.Usagef("--max-p99 needs this node as the client, since others report no latency")
	case !(f.minBandwidth >= 0):
		return cmdline.Usagef("--min-bandwidth must be 0 or more")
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
	results     []bench.Result
	failures    []string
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
	if nodes := len(b.plan.To); b.plan.Matrix {
		b.draw(fmt.Sprintf("%s: %d of %d pairs done", report.CaseName(r.Case), len(b.results), nodes*(nodes-1)*len(b.plan.Cases)))
		return
	}
	b.draw(fmt.Sprintf("%s: %.1f s, %s MiB/s, %s RPC/s", report.CaseName(r.Case), r.Seconds, report.Figure(r.MiBPerS), report.Figure(r.OpsPerS)))
}

func (b *benchReport) judge(r *bench.Result) {
	fail := func(why string) { b.failures = append(b.failures, report.ResultName(r)+": "+why) }
	if r.Errors > 0 {
		fail(fmt.Sprintf("%d RPCs failed, the first with: %s", r.Errors, r.FirstError))
	}
	if r.Op != bench.Ping && r.MiBPerS < b.minBandwidth {
		fail(fmt.Sprintf("%.1f MiB/s is below --min-bandwidth %v", r.MiBPerS, b.minBandwidth))
	}
	if r.Latency == nil {
		return
	}
	if p99 := time.Duration(r.Latency.P99 * 1e3); b.maxP99 > 0 && p99 > b.maxP99 {
		fail(fmt.Sprintf("a p99 of %v is above --max-p99 %v", p99, b.maxP99))
	}
}

func (b *benchReport) result(r bench.Result) {
	b.draw("")
	b.judge(&r)
	b.results = append(b.results, r)
	if b.JSON {
		cmdline.PrintJSON(b.App, r)
	} else if r.Retries > 0 {
		defer b.Notef("%s: %d RPCs were made again because their path was lost", report.ResultName(&r), r.Retries)
	}
	if !b.printsText() || r.From.IsValid() {
		return
	}
	if len(b.results) == 1 {
		b.Printf("%s", report.BenchHeader())
	}
	b.Printf("%s", report.BenchRow(&r))
}

func (b *benchReport) save(path string, write func(io.Writer, []bench.Result) error) error {
	if path == "" || len(b.results) == 0 {
		return nil
	}
	var text bytes.Buffer
	if err := write(&text, b.results); err != nil || path == toStdout {
		b.Printf("%s", &text)
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o666)
}

// finish writes what has been measured, also after a failure. It returns what stopped the run, or else what failed in it.
func (b *benchReport) finish(err error) error {
	b.draw("")
	for _, m := range bench.Matrices(b.results) {
		if h := report.NewHeatMap(m); b.printsText() {
			b.Printf("%s\n", h.Text())
		} else {
			for _, suspect := range h.Suspects {
				b.Notef("%s: %s", report.CaseName(m.Case), suspect)
			}
		}
	}
	if err == nil && len(b.failures) > 0 {
		err = errors.New(strings.Join(report.Abridge(b.failures), "\n"))
	}
	return errors.Join(err, b.save(b.csv, report.WriteCSV), b.save(b.html, report.WriteHTML))
}
