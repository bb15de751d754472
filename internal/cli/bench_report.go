package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/term"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/nid"
)

// benchReport prints each result as it comes, progress on a terminal, and the rest in the end.
type benchReport struct {
	*app
	reportFlags
	live, drawn bool
	plan        *bench.Plan
	hosts       map[nid.NID]string
	records     []report.Record
	// printed counts the records that have been printed. The others wait for later results, on which their verdicts depend.
	printed int
	// underWay has the figures so far of the results that have not come yet.
	underWay map[resultKey]bench.Result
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

// resultKey tells apart the results that are under way at one time.
type resultKey struct {
	kind     bench.Kind
	from, to nid.NID
}

func (b *benchReport) progress(r bench.Result) {
	b.underWay[resultKey{r.Kind, r.From, r.To}] = r
	switch name := report.CaseName(r.Case); {
	case r.Is(bench.KindRecheck):
		b.draw(name + ": measuring the suspects again")
	case r.Is(bench.KindPair):
		b.draw(fmt.Sprintf("%s: %d of %d pairs done", name, min(len(b.records), r.Planned), r.Planned))
	case r.Is(bench.KindTotal):
		b.flush()
		b.draw(fmt.Sprintf("%s: %.1f s, %s MiB/s, %s RPC/s", name, r.Seconds, report.Figure(r.MiBPerS), report.Figure(r.OpsPerS)))
	}
}

func isNodesPart(r *bench.Result) bool { return r.Is(bench.KindClient) || r.Is(bench.KindServer) }

func (b *benchReport) result(r bench.Result) {
	delete(b.underWay, resultKey{r.Kind, r.From, r.To})
	record := report.NewRecord(r)
	record.Version, record.Command, record.FromHost, record.Host = b.version, b.CommandLine, b.hosts[r.From], b.hosts[r.To]
	if !isConsole(b.plan) {
		record.FromHost, _ = os.Hostname() // the NID is enough without it
	}
	if !isNodesPart(&r) {
		b.flush()
	}
	b.Judge(&record)
	b.records = append(b.records, record)
	if !isNodesPart(&r) && !r.IsOfPair() { // a pair waits, since the last one carries the summary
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

// keepWhatWasCut records what was under way when the run ended, and each case that was not reached.
// Unless the run was stopped from outside, the case in which it ended fails.
func (b *benchReport) keepWhatWasCut(cause error, wasStopped bool) {
	totals := slices.DeleteFunc(slices.Clone(b.records), func(r report.Record) bool { return !r.Is(bench.KindTotal) })
	cut := slices.SortedFunc(maps.Values(b.underWay), func(x, y bench.Result) int {
		place := map[bench.Kind]int{bench.KindClient: 1, bench.KindServer: 2} // parts follow their total
		return cmp.Or(place[x.Kind]-place[y.Kind], x.From.Compare(y.From), x.To.Compare(y.To))
	})
	isAccountedFor := wasStopped
	if last := len(totals) - 1; last >= 0 && len(cut) == 0 {
		isAccountedFor = wasStopped || totals[last].Errors > 0 || totals[last].Untested != ""
	}
	done := len(totals)
	keep := func(r bench.Result) {
		r.Untested = "cut short: " + cause.Error()
		if r.Is(bench.KindTotal) {
			done++
			if !isAccountedFor {
				r.Errors, r.FirstError, r.Untested, isAccountedFor = max(r.Errors, 1), cause.Error(), "", true
			}
		}
		b.result(r)
	}
	for _, r := range cut {
		if isNodesPart(&r) && done == len(totals) { // its total has come already
			continue
		}
		keep(r)
	}
	like := slices.IndexFunc(b.records, func(r report.Record) bool { return r.Is(bench.KindTotal) })
	for like >= 0 && done < len(b.plan.Cases) {
		r := b.records[like]
		keep(bench.Result{
			Transport: r.Transport, Case: b.plan.Cases[done], Kind: r.Kind, Time: time.Now(), From: r.From, To: r.To,
			Clients: r.Clients, Servers: r.Servers, Stack: r.Stack, Run: r.Run, Planned: r.Planned,
		})
	}
}

// assess also gives the last pair of a matrix the verdict on all. A matrix's own error only repeats what its results say.
func (b *benchReport) assess(err error, wasStopped bool) *report.Assessment {
	if !b.plan.Matrix {
		b.flush()
		return report.Assess(report.Evidence{Records: b.records})
	}
	last := &b.records[len(b.records)-1]
	last.Summary = &report.Summary{SlowBelow: b.SlowBelow, MixedSpeeds: b.plan.MixedSpeeds}
	if allPass := !slices.ContainsFunc(b.records, func(r report.Record) bool { return r.Failed() || r.Untested != "" }); wasStopped || (err != nil && allPass) {
		last.Summary.Stopped = err.Error()
	}
	assessment := report.Assess(report.Evidence{Records: b.records})
	b.records = assessment.Summarized()
	return assessment
}

// finish keeps what has been measured, however the run has ended. It returns what gives the command its exit status.
func (b *benchReport) finish(ctx context.Context, err error) error {
	b.draw("")
	wasStopped := err != nil && ctx.Err() != nil
	if err != nil {
		b.keepWhatWasCut(err, wasStopped)
	}
	if len(b.records) == 0 && wasStopped {
		b.Complain(err)
		return cmdline.EndWith(verdict.Unknown)
	}
	if len(b.records) == 0 {
		return err
	}
	assessment := b.assess(err, wasStopped)
	unsaved := errors.Join(
		b.save(b.csv, func(w io.Writer) error { return report.WriteCSV(w, b.records) }),
		b.save(b.html, func(w io.Writer) error { return report.WriteHTML(w, assessment) }))
	b.flush()
	if err != nil && !wasStopped {
		b.Complain(err)
	}
	b.present(assessment, b.printsText(), err == nil || wasStopped)
	if err != nil && !wasStopped && assessment.Verdict == verdict.Pass { // all was measured, and then a session could not be removed
		return cmp.Or(unsaved, cmdline.ErrReported)
	}
	return cmp.Or(unsaved, cmdline.EndWith(assessment.Verdict))
}

// present prints an assessment's heat maps and conclusion if the output is text, and its reasons on standard error.
func (a *app) present(assessment *report.Assessment, asText, withFailures bool) {
	reasons := report.Abridge(assessment.Suspects)
	if asText {
		reasons = nil
		for _, h := range assessment.HeatMaps {
			a.Printf("%s\n", h.Text())
		}
	}
	if withFailures {
		reasons = slices.Concat(reasons, report.Abridge(assessment.Failures))
	}
	for _, note := range report.Abridge(assessment.Notes) {
		a.Notef("note: %s", note)
	}
	for _, reason := range slices.Concat(reasons, report.Abridge(assessment.Unknowns)) {
		a.Notef("%s", reason)
	}
	if asText {
		a.Printf("%s\n", plain.Line(assessment.Conclusion()))
	}
}
