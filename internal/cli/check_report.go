package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/naming/hostlist"
)

// maxUnfolded is the most results with equal details that each keep a line.
const maxUnfolded = 8

func isVerdict(r check.Result) bool { return r.FileSystem != "" }

// partition separates the items that match from the others, and keeps their order.
func partition[T any](items []T, matches func(T) bool) (matching, others []T) {
	for _, item := range items {
		if matches(item) {
			matching = append(matching, item)
		} else {
			others = append(others, item)
		}
	}
	return matching, others
}

// presentChecks prints what has passed, then what has not, then the notes that several results share, and last the verdicts.
func (a *app) presentChecks(all []check.Result, failuresOnly bool) {
	shown := slices.DeleteFunc(slices.Clone(all), func(r check.Result) bool {
		return failuresOnly && (r.OK || r.Optional) && r.Stage != check.StageFileSystem
	})
	if a.JSON {
		cmdline.PrintJSON(a.App, shown...)
		return
	}
	verdicts, tests := partition(shown, isVerdict)
	shared := takeSharedNotes(tests)
	good, others := partition(tests, func(r check.Result) bool { return outcomeOf(r) == passed })
	for _, r := range good {
		a.printGroup([]check.Result{r})
	}
	for _, group := range report.GroupBy(others, detailsOf) {
		a.printGroup(group)
	}
	for _, note := range shared {
		a.Printf("note: %s\n", note)
	}
	if tested := slices.DeleteFunc(slices.Clone(all), isVerdict); len(tested) > 1 || failuresOnly {
		a.Printf("%s\n", countChecks(tested))
	}
	for _, v := range verdicts {
		a.Printf("%s: %s\n", v.FileSystem, v.Cause)
		if !strings.HasSuffix(v.Cause, v.Evidence) {
			a.printDetail("evidence", v.Evidence)
		}
		a.printDetail("remedy", v.Advice)
		a.printDetail("note", v.Notes...)
	}
}

// takeSharedNotes removes the notes that several results have, and returns each once.
func takeSharedNotes(results []check.Result) (shared []string) {
	counts := map[string]int{}
	for _, r := range results {
		for _, note := range r.Notes {
			counts[note]++
			if counts[note] == 2 {
				shared = append(shared, note)
			}
		}
	}
	for i, r := range results {
		results[i].Notes = slices.DeleteFunc(slices.Clone(r.Notes), func(note string) bool { return counts[note] > 1 })
	}
	for i, note := range shared {
		if counts[note] < len(results) {
			shared[i] = fmt.Sprintf("%s (%d of %d results)", note, counts[note], len(results))
		}
	}
	return shared
}

// outcome is how a test has ended, from best to worst.
type outcome uint8

const (
	passed outcome = iota
	skipped
	warned
	unknown
	failed
)

func outcomeOf(r check.Result) outcome {
	switch {
	case r.OK && len(r.Warnings) > 0:
		return warned
	case r.OK:
		return passed
	case r.Optional:
		return skipped
	case r.Skipped:
		return unknown
	}
	return failed
}

// String gives the words that come before the stage.
func (o outcome) String() string {
	return [...]string{passed: "ok up to", skipped: "skipped at", warned: "ok up to", unknown: "UNKNOWN at", failed: "FAILED at"}[o]
}

// generalize takes a result's own NID and address out of its details, so that equal failures read alike.
func generalize(r check.Result) check.Result {
	address, _, _ := strings.Cut(r.NID, "@")
	replacer := strings.NewReplacer(r.NID, "NID", " "+address+"'", " ADDRESS'", " "+address+" ", " ADDRESS ", " "+address+":", " ADDRESS:")
	r.Evidence, r.Cause, r.Advice = replacer.Replace(r.Evidence), replacer.Replace(r.Cause), replacer.Replace(r.Advice)
	return r
}

// detailsOf is the same for results that can be printed as one group.
func detailsOf(r check.Result) string {
	r = generalize(r)
	return fmt.Sprintf("%q", []string{outcomeOf(r).String(), string(r.Stage), r.Gateway.String(), r.Source.String(), r.Evidence, r.Cause, r.Advice, fmt.Sprint(r.Warnings, r.Notes)})
}

func (a *app) printGroup(group []check.Result) {
	r := group[0]
	if len(group) > 1 {
		r = generalize(r)
	}
	if len(group) > maxUnfolded {
		a.printFolded(group)
	} else {
		for _, each := range group {
			a.Printf("%s\n", headline(each))
		}
	}
	a.printDetail("evidence", r.Evidence)
	if r.Cause != r.Evidence {
		a.printDetail("cause", r.Cause)
	}
	a.printDetail("could be", r.Candidates...)
	a.printDetail("remedy", r.Advice)
	a.printDetail("warning", r.Warnings...)
	a.printDetail("note", r.Notes...)
}

func (a *app) printFolded(group []check.Result) {
	var nids, hosts, targets []string
	for _, r := range group {
		nids, targets = append(nids, r.NID), append(targets, r.Targets...)
		if r.Host != "" {
			hosts = append(hosts, r.Host)
		}
	}
	r := group[0]
	a.Printf("%d NIDs: %s %s", len(group), outcomeOf(r), r.Stage)
	if r.Fault == check.FaultLocalPort {
		a.Printf(", from %v", r.Source)
	}
	if r.Gateway.IsValid() {
		a.Printf(", through %v", r.Gateway)
	}
	if r.Port != 0 {
		a.Printf(", to port %d", r.Port)
	}
	a.Printf("\n")
	a.printDetail("NIDs", strings.Join(hostlist.Fold(nids), ","))
	a.printDetail("hosts", strings.Join(hostlist.Fold(hosts), ","))
	a.printDetail("targets", strings.Join(targets, ","))
}

func headline(r check.Result) string {
	text := r.NID
	if r.Host != "" && r.Stage != check.StageResolve {
		text += " (" + r.Host + ")"
	}
	text += fmt.Sprintf(": %s %s, %v", outcomeOf(r), r.Stage, time.Duration(r.Seconds*float64(time.Second)).Round(100*time.Microsecond))
	if r.Source.IsValid() {
		text += fmt.Sprint(", from ", r.Source)
	}
	switch {
	case r.SourcePort != 0:
		text += fmt.Sprintf(" port %d to port %d", r.SourcePort, r.Port)
	case r.Port != 0:
		text += fmt.Sprintf(" to port %d", r.Port)
	}
	if r.Gateway.IsValid() {
		text += fmt.Sprint(", through ", r.Gateway)
	}
	for _, ni := range r.FarSide {
		text += fmt.Sprintf(" (its %v is %s)", ni.NID, map[bool]string{true: "up", false: "down"}[ni.Up])
	}
	if r.AdvertisedBy.IsValid() {
		text += fmt.Sprintf(" (advertised by %v)", r.AdvertisedBy)
	}
	if len(r.Targets) > 0 {
		text += ", serves " + strings.Join(r.Targets, ",")
	}
	return text
}

// countChecks counts NIDs. One that has several gateways fails if any of them does.
func countChecks(results []check.Result) string {
	worst := map[string]outcome{}
	for _, r := range results {
		worst[r.NID] = max(worst[r.NID], outcomeOf(r))
	}
	var counts [failed + 1]int
	for _, o := range worst {
		counts[o]++
	}
	text := fmt.Sprintf("%d NIDs: %d ok, %d failed, %d skipped", len(worst), counts[passed]+counts[warned], counts[failed], counts[skipped])
	if len(worst) == 1 {
		text = strings.Replace(text, "NIDs", "NID", 1)
	}
	if counts[unknown] > 0 {
		text += fmt.Sprintf(", %d unknown", counts[unknown])
	}
	if counts[warned] > 0 {
		text += fmt.Sprintf("; %d with warnings", counts[warned])
	}
	return text
}

// printDetail prints lines under a finding, the first with a label.
func (a *app) printDetail(label string, lines ...string) {
	if text := strings.Join(lines, "\n"); text != "" {
		a.Printf("    %-9s %s\n", label+":", strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", 14)))
	}
}
