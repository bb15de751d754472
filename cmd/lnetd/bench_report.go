package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/term"

	"github.com/lnetd/lnetd/bench"
)

const benchRow = "%-9s  %-5s  %7s  %4s  %-6s  %9s  %9s  %9s  %9s  %9s  %9s  %5s  %6s\n"

// benchReport prints each result as it comes, and progress on a terminal.
type benchReport struct {
	*app
	live, drawn, headed bool
	failure             error
}

func (a *app) newBenchReport() *benchReport {
	file, isFile := a.log.(*os.File)
	return &benchReport{app: a, live: isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (b *benchReport) draw(text string) {
	if b.live && (b.drawn || text != "") {
		_, _ = fmt.Fprintf(b.log, "\r%-72s\r", text) // progress may be lost
		b.drawn = text != ""
	}
}

func (b *benchReport) progress(r bench.Result) {
	b.draw(fmt.Sprintf("%s %s x%d: %.1f s, %s MiB/s, %s RPC/s", r.Op, formatSize(r.Size), r.Concurrency, r.Seconds, figure(r.MiBPerS), figure(r.OpsPerS)))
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

func (b *benchReport) result(r bench.Result) {
	b.draw("")
	if r.Errors > 0 && r.FirstError != "" {
		b.failure = errors.Join(b.failure, fmt.Errorf("%s %s: %d RPCs failed, the first with: %s", r.Op, formatSize(r.Size), r.Errors, r.FirstError))
	}
	if b.json {
		printJSON(b.app, r)
		return
	}
	if !b.headed {
		b.headed = true
		b.printf(benchRow, "TRANSPORT", "OP", "SIZE", "CONC", "CHECK", "MiB/s", "RPC/s", "p50 us", "p99 us", "p99.9 us", "max us", "CPU s", "ERRORS")
	}
	var latency bench.Latency
	if r.Latency != nil {
		latency = *r.Latency
	}
	b.printf(benchRow, r.Transport, r.Op, formatSize(r.Size), strconv.Itoa(r.Concurrency), r.Check, figure(r.MiBPerS), figure(r.OpsPerS),
		figure(latency.P50), figure(latency.P99), figure(latency.P999), figure(latency.Max), figure(r.CPUSeconds), strconv.FormatUint(r.Errors, 10))
}

// finish returns the command's error: what stopped the run, or else the RPCs that failed.
func (b *benchReport) finish(err error) error {
	b.draw("")
	if err != nil {
		return err
	}
	return b.failure
}
