package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/lnetd/lnetd/bench"
)

const (
	benchRow = "%-9s  %-5s  %7s  %4s  %-6s  %9s  %9s  %9s  %9s  %9s  %9s  %5s  %6s\n"
	toStdout = "-"
	// mostListed bounds a list of failures or suspects, of which a matrix can have thousands.
	mostListed = 10
)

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
	flags.Var((*durationFlag)(&f.maxP99), "max-p99", "fail if a case's 99th percentile of latency is above this, such as 500us")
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
	switch {
	case json && (f.csv == toStdout || f.html == toStdout), f.csv != "" && f.csv == f.html:
		return usagef("two formats would go to one place: name a file, as in --html=bench.html")
	case f.maxP99 > 0 && (plan.Matrix || len(plan.From) > 0):
		return usagef("--max-p99 needs this node as the client, since others report no latency")
	case !(f.minBandwidth >= 0):
		return usagef("--min-bandwidth must be 0 or more")
	}
	for _, path := range []string{f.csv, f.html} {
		if path == "" || path == toStdout {
			continue
		}
		_, missing := os.Stat(path)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err == nil {
			if err = file.Close(); missing != nil {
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

func (b *benchReport) printsText() bool { return !b.json && b.csv != toStdout && b.html != toStdout }

func (b *benchReport) draw(text string) {
	if b.live && (b.drawn || text != "") {
		_, _ = fmt.Fprintf(b.log, "\r%-72s\r", text) // progress may be lost
		b.drawn = text != ""
	}
}

func caseName(c bench.Case) string {
	return strings.Replace(fmt.Sprintf("%s %s x%d", c.Op, formatSize(c.Size), c.Concurrency), " - ", " ", 1)
}

func resultName(r *bench.Result) string {
	if r.From.IsValid() {
		return fmt.Sprintf("%s, %v to %v", caseName(r.Case), r.From, r.To)
	}
	return caseName(r.Case)
}

func (b *benchReport) progress(r bench.Result) {
	if nodes := len(b.plan.To); b.plan.Matrix {
		b.draw(fmt.Sprintf("%s: %d of %d pairs done", caseName(r.Case), len(b.results), nodes*(nodes-1)*len(b.plan.Cases)))
		return
	}
	b.draw(fmt.Sprintf("%s: %.1f s, %s MiB/s, %s RPC/s", caseName(r.Case), r.Seconds, figure(r.MiBPerS), figure(r.OpsPerS)))
}

// figure shows at least three digits.
func figure(v float64) string {
	switch {
	case v == 0:
		return "-"
	case v < 10:
		return strconv.FormatFloat(v, 'f', 2, 64)
	case v < 100:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}

func latencyOf(r *bench.Result) bench.Latency { return *cmp.Or(r.Latency, &bench.Latency{}) }

func (b *benchReport) judge(r *bench.Result) {
	fail := func(why string) { b.failures = append(b.failures, resultName(r)+": "+why) }
	if r.Errors > 0 {
		fail(fmt.Sprintf("%d RPCs failed, the first with: %s", r.Errors, r.FirstError))
	}
	if r.Op != bench.Ping && r.MiBPerS < b.minBandwidth {
		fail(fmt.Sprintf("%.1f MiB/s is below --min-bandwidth %v", r.MiBPerS, b.minBandwidth))
	}
	if p99 := time.Duration(latencyOf(r).P99 * 1e3); b.maxP99 > 0 && p99 > b.maxP99 {
		fail(fmt.Sprintf("a p99 of %v is above --max-p99 %v", p99, b.maxP99))
	}
}

func (b *benchReport) result(r bench.Result) {
	b.draw("")
	b.judge(&r)
	b.results = append(b.results, r)
	if b.json {
		printJSON(b.app, r)
	} else if r.Retries > 0 {
		defer b.notef("%s: %d RPCs were made again because their path was lost", resultName(&r), r.Retries)
	}
	if !b.printsText() || r.From.IsValid() {
		return
	}
	if len(b.results) == 1 {
		b.printf(benchRow, "TRANSPORT", "OP", "SIZE", "CONC", "CHECK", "MiB/s", "RPC/s", "p50 us", "p99 us", "p99.9 us", "max us", "CPU s", "ERRORS")
	}
	l := latencyOf(&r)
	b.printf(benchRow, r.Transport, r.Op, formatSize(r.Size), strconv.Itoa(r.Concurrency), r.Check, figure(r.MiBPerS), figure(r.OpsPerS),
		figure(l.P50), figure(l.P99), figure(l.P999), figure(l.Max), figure(r.CPUSeconds), strconv.FormatUint(r.Errors, 10))
}

// table aligns rows of cells.
func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		_, _ = io.WriteString(w, strings.Join(cells, "\t")+"\n") // to memory
	}
	_ = w.Flush()
	return text.String()
}

// asText keeps a spreadsheet from running a cell as a formula.
func asText(cell string) string {
	if cell != "" && strings.ContainsRune("=+-@\t\r", rune(cell[0])) {
		return "'" + cell
	}
	return cell
}

func writeCSV(w io.Writer, results []bench.Result) error {
	records := [][]string{strings.Fields("transport op size concurrency check seconds ops bytes mib_per_s ops_per_s p50_us p99_us p999_us max_us cpu_seconds errors keys from to first_error retries")}
	decimal := func(v float64) string { return strconv.FormatFloat(v, 'f', 3, 64) }
	for _, r := range results {
		latencies := make([]string, 4)
		if l := r.Latency; l != nil {
			latencies = []string{decimal(l.P50), decimal(l.P99), decimal(l.P999), decimal(l.Max)}
		}
		from, _ := r.From.MarshalText()
		to, _ := r.To.MarshalText()
		record := append([]string{
			r.Transport, string(r.Op), fmt.Sprint(r.Size), fmt.Sprint(r.Concurrency), string(r.Check), decimal(r.Seconds),
			fmt.Sprint(r.Ops), fmt.Sprint(r.Bytes), decimal(r.MiBPerS), decimal(r.OpsPerS),
		}, latencies...)
		records = append(records, append(record, decimal(r.CPUSeconds), fmt.Sprint(r.Errors), r.Keys, string(from), string(to), asText(r.FirstError), fmt.Sprint(r.Retries)))
	}
	return csv.NewWriter(w).WriteAll(records)
}

func (b *benchReport) save(path string, write func(io.Writer, []bench.Result) error) error {
	if path == "" || len(b.results) == 0 {
		return nil
	}
	var text bytes.Buffer
	if err := write(&text, b.results); err != nil || path == toStdout {
		b.printf("%s", &text)
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o666)
}

func abridge(lines []string) []string {
	if len(lines) <= mostListed {
		return lines
	}
	return append(lines[:mostListed:mostListed], fmt.Sprintf("and %d more", len(lines)-mostListed))
}

// finish writes what has been measured, also after a failure. It returns what stopped the run, or else what failed in it.
func (b *benchReport) finish(err error) error {
	b.draw("")
	for _, m := range bench.Matrices(b.results) {
		if h := newHeatMap(m); b.printsText() {
			b.printf("%s\n", h.text())
		} else {
			for _, suspect := range h.Suspects {
				b.notef("%s: %s", caseName(m.Case), suspect)
			}
		}
	}
	if err == nil && len(b.failures) > 0 {
		err = errors.New(strings.Join(abridge(b.failures), "\n"))
	}
	return errors.Join(err, b.save(b.csv, writeCSV), b.save(b.html, writeHTML))
}
