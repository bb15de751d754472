package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/nid"
)

// The rules that are not thresholds of single results.
const (
	nothingStandsOut = "no node or link stands out"
	ranToItsEnd      = "ran to its end"
	likeTheBaseline  = "no worse than the baseline"
)

// Evidence is all that a verdict rests on.
type Evidence struct {
	Records []Record
	// Damage names the lines of results that could not be read.
	Damage []string
	// Comparisons are with the baseline, if there is one.
	Comparisons []Comparison
}

// Assessment is the one verdict that the table, the page, a matrix's summary and the exit status show.
type Assessment struct {
	Evidence
	Verdict  verdict.Verdict
	Tallies  []*tally
	HeatMaps []heatMap
	// Suspects are the matrices' findings. Failures and Unknowns say why the other claims did not pass, and Notes change no verdict.
	Suspects, Failures, Unknowns, Notes []string
}

// tally counts the claims of one rule by their verdicts.
type tally struct {
	Rule                    string
	Passed, Failed, Unknown int
}

// Verdict sums them up.
func (t *tally) Verdict() verdict.Verdict {
	if t.Failed == 0 && t.Unknown > 0 {
		return verdict.Unknown
	}
	return passIf(t.Failed == 0)
}

// Assess judges the evidence. It reads nothing else, so saved results get the verdict that their run had.
func Assess(e Evidence) *Assessment {
	a := &Assessment{Evidence: e, HeatMaps: heatMapsOf(e.Records)}
	a.countThresholds()
	a.countRuns()
	a.countFindings()
	for _, line := range e.Damage {
		a.count(ranToItsEnd, verdict.Unknown, line)
	}
	for _, c := range e.Comparisons {
		a.count(likeTheBaseline, verdictOf(c.Verdict), c.finding())
	}
	var verdicts []verdict.Verdict
	for _, t := range a.Tallies {
		verdicts = append(verdicts, t.Verdict())
	}
	a.Verdict = verdict.Sum(verdicts...)
	a.keepSavedVerdicts()
	a.takeNotes()
	return a
}

func (a *Assessment) tally(rule string) *tally {
	if i := slices.IndexFunc(a.Tallies, func(t *tally) bool { return t.Rule == rule }); i >= 0 {
		return a.Tallies[i]
	}
	t := &tally{Rule: rule}
	a.Tallies = append(a.Tallies, t)
	return t
}

// count adds a claim to its rule's tally. If the claim has not passed, why is listed, unless it is empty.
func (a *Assessment) count(rule string, v verdict.Verdict, why string) {
	t, list := a.tally(rule), &a.Unknowns
	switch v {
	case verdict.Pass:
		t.Passed++
		return
	case verdict.Fail:
		t.Failed, list = t.Failed+1, &a.Failures
	case verdict.Unknown:
		t.Unknown++
	}
	if why != "" {
		*list = append(*list, why)
	}
}

func (a *Assessment) countThresholds() {
	var untested []remark
	for i := range a.Records {
		r := &a.Records[i]
		for _, t := range r.Thresholds {
			if t.Finding == "" || t.Finding == r.Untested {
				a.count(t.Name, t.verdict(), "")
			} else {
				a.count(t.Name, t.verdict(), r.Name()+": "+t.Finding)
			}
		}
		if r.Untested != "" && (r.Is(bench.KindTotal) || r.IsOfPair()) {
			untested = append(untested, remark{r.Untested, r})
		}
	}
	a.Unknowns = append(a.Unknowns, sayOnce(untested)...)
}

// countRuns finds the runs that lack results, as after a kill.
func (a *Assessment) countRuns() {
	var firsts []*Record
	found := map[string]int{}
	for i := range a.Records {
		r := &a.Records[i]
		if _, isKnown := found[r.Run]; !isKnown && r.Planned > 0 {
			firsts, found[r.Run] = append(firsts, r), 0
		}
		if r.Is(bench.KindTotal) || r.Is(bench.KindPair) {
			found[r.Run]++
		}
		if r.Summary != nil && r.Summary.Stopped != "" {
			a.count(ranToItsEnd, verdict.Unknown, "the run did not finish: "+r.Summary.Stopped)
		}
	}
	for _, r := range firsts {
		missing, what := max(r.Planned-found[r.Run], 0), "cases"
		if r.IsOfPair() {
			what = "pairs"
		}
		if missing > 0 {
			a.Unknowns = append(a.Unknowns, fmt.Sprintf("%d of the %d %s that the run had planned have no result", missing, r.Planned, what))
			a.tally(noFailedRPC).Unknown += missing
			a.tally(movedData).Unknown += missing
		}
	}
	// Version 2 of the format has no Planned. There, only its summary shows that a matrix has finished.
	if pairs := ofKind(a.Records, bench.KindPair); len(pairs) > 0 {
		if last := &pairs[len(pairs)-1]; last.Version != "" && last.Planned == 0 && last.Summary == nil {
			a.count(ranToItsEnd, verdict.Unknown, "the matrix has no summary, so its run did not finish")
		}
	}
}

func provenIf(hasProof bool, v verdict.Verdict) verdict.Verdict {
	if hasProof {
		return v
	}
	return verdict.Unknown
}

// countFindings passes a matrix only if all its pairs were seen.
func (a *Assessment) countFindings() {
	isWhole := len(a.Unknowns) == 0
	for i, h := range a.HeatMaps {
		a.HeatMaps[i].isWhole = isWhole
		for _, f := range h.Findings {
			a.Suspects = append(a.Suspects, h.Case+": "+f.Text)
			a.count(nothingStandsOut, provenIf(f.IsProven, verdict.Fail), "")
		}
		if len(h.Findings) == 0 && !h.MixedSpeeds {
			a.count(nothingStandsOut, provenIf(isWhole, verdict.Pass), "")
		}
	}
}

// keepSavedVerdicts lets nothing pass that its run did not, as when a spreadsheet has lost the column with the reason.
func (a *Assessment) keepSavedVerdicts() {
	for i := range a.Records {
		r := &a.Records[i]
		for _, word := range []string{r.Verdict, cmp.Or(r.Summary, &Summary{}).Verdict} {
			if saved := verdictOf(word); word != "" && verdict.Sum(a.Verdict, saved) != a.Verdict {
				a.count("passed when it ran", saved, fmt.Sprintf("%s: it was saved with the verdict %s", r.Name(), word))
				a.Verdict = saved
			}
		}
	}
}

func (a *Assessment) takeNotes() {
	var notes []remark
	for i := range a.Records {
		r := &a.Records[i]
		if r.CPULimit.IsValid() {
			notes = append(notes, remark{r.cpuLimit(), r})
		}
		if r.Rails != "" {
			notes = append(notes, remark{r.railsNote(), r})
		}
	}
	a.Notes = append(a.Notes, sayOnce(notes)...)
	for i, h := range a.HeatMaps {
		if i == 0 || !slices.Equal(h.Oddities, a.HeatMaps[i-1].Oddities) { // the cases of a run have the same ports
			a.Notes = append(a.Notes, h.Oddities...)
		}
	}
}

func (r *Record) railsNote() string {
	var nets []string
	for word := range strings.FieldsSeq(r.Rails) {
		if id, err := nid.Parse(word); err == nil && !slices.Contains(nets, id.Net().String()) {
			nets = append(nets, id.Net().String())
		}
	}
	slices.Sort(nets)
	if r.RailsSeen {
		return "the client could not be held to one rail, and the data went over " + strings.Join(nets, " and ")
	}
	return "the client could not be held to one rail, so the data may have gone through any port that both ends have on " + strings.Join(nets, " and ")
}

// remark is a sentence about a result.
type remark struct {
	text  string
	about *Record
}

// sayOnce returns one line for all the remarks that have the same text.
func sayOnce(remarks []remark) (lines []string) {
	for _, same := range GroupBy(remarks, func(r remark) string { return r.text }) {
		lines = append(lines, firstOf(same[0].about.Name(), len(same))+": "+same[0].text)
	}
	return lines
}

// Summarized writes the verdict on the whole into the summary of a matrix's last record, and returns the records.
func (a *Assessment) Summarized() []Record {
	for i := range slices.Backward(a.Records) {
		if r := &a.Records[i]; r.IsOfPair() {
			s := cmp.Or(r.Summary, &Summary{})
			s.Verdict, s.Suspects, s.Untested = wordOf(a.Verdict), append([]string{}, a.Suspects...), Abridge(a.Unknowns)
			r.Summary = s
			break
		}
	}
	return a.Records
}

// Conclusion is one line with the verdict, and the rules that it is due to.
func (a *Assessment) Conclusion() string {
	if a.Verdict == verdict.Unknown {
		return wordOf(a.Verdict) + ": nothing failed, but not everything could be tested"
	}
	var rules []string
	for _, t := range a.Tallies {
		if a.Verdict == verdict.Pass {
			rules = append(rules, t.Rule)
		} else if t.Failed > 0 {
			rules = append(rules, fmt.Sprintf("%q does not hold", t.Rule))
		}
	}
	return wordOf(a.Verdict) + ": " + strings.Join(rules, ", ")
}
