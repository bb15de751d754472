package report

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/nid"
)

// pairs is a whole matrix of nodes numbered from 1.
func pairs(nodes int, rate func(from, to int) float64) (records []Record) {
	for i := range nodes * nodes {
		if from, to := 1+i/nodes, 1+i%nodes; from != to {
			r := fullRecord(rate(from, to), 0)
			r.Kind, r.Link, r.Ops, r.Run, r.Planned = bench.KindPair, nil, uint64(r.OpsPerS), "R", nodes*(nodes-1)
			r.From, r.To = nid.MustParse(fmt.Sprintf("192.0.2.%d@o2ib", from)), nid.MustParse(fmt.Sprintf("192.0.2.%d@o2ib", to))
			Limits{}.Judge(&r)
			records = append(records, r)
		}
	}
	return records
}

func withNode(node int, rate float64) func(from, to int) float64 {
	return func(from, to int) float64 {
		return map[bool]float64{true: rate, false: 100}[from == node || to == node]
	}
}

func linesOf(t *testing.T, records []Record) string {
	t.Helper()
	var text strings.Builder
	for _, r := range records {
		must(t, json.NewEncoder(&text).Encode(r))
	}
	return text.String()
}

func TestEveryFormatShowsOneVerdict(t *testing.T) {
	sound := func() []Record { return pairs(4, withNode(0, 0)) }
	changed := func(change func(*Record)) []Record {
		records := sound()
		change(&records[11])
		return records
	}
	for name, c := range map[string]struct {
		records []Record
		want    verdict.Verdict
		says    string
	}{
		"sound":              {sound(), verdict.Pass, "no node or link stands out"},
		"a cross":            {pairs(4, withNode(2, 60)), verdict.Fail, "the node 192.0.2.2@o2ib is slow"},
		"nothing moved":      {changed(func(r *Record) { r.Ops = 0 }), verdict.Fail, "no RPC ended"},
		"killed":             {sound()[:7], verdict.Unknown, "5 of the 12 pairs"},
		"stopped":            {changed(func(r *Record) { r.Summary = &Summary{Stopped: "hangup"} }), verdict.Unknown, "hangup"},
		"busy":               {changed(func(r *Record) { r.Ops, r.Untested = 0, "it is busy" }), verdict.Unknown, "it is busy"},
		"an unconfirmed one": {changed(func(r *Record) { r.OpsPerS = 40 }), verdict.Unknown, "not confirmed"},
		"a saved failure":    {changed(func(r *Record) { r.Summary = &Summary{Verdict: "FAIL"} }), verdict.Fail, "saved with"},
		"an odd port":        {changed(func(r *Record) { r.FromPort, r.ToPort = &bench.Port{MTU: 1500}, &bench.Port{MTU: 9000} }), verdict.Pass, `"odd">1500`},
	} {
		for format, text := range map[string]string{"json": linesOf(t, c.records), "csv": sheetOf(t, c.records)} {
			records := read(t, text).Records
			a, page := Assess(Evidence{Records: records}), pageOf(t, records)
			summary := a.Summarized()[len(records)-1].Summary
			if a.Verdict != c.want || summary.Verdict != wordOf(c.want) || !strings.HasPrefix(a.Conclusion(), wordOf(c.want)) ||
				!strings.Contains(page, ">"+wordOf(c.want)+"<") || strings.Contains(page, "PASS") != (c.want == verdict.Pass) || !strings.Contains(page, c.says) {
				t.Errorf("%s as %s: got %q and %+v, want %v everywhere, and %q on the page", name, format, a.Conclusion(), summary, c.want, c.says)
			}
		}
	}
}

func TestAResultThatIsCutIsReportedWhereverItEnds(t *testing.T) {
	records := pairs(2, withNode(0, 0))
	for _, text := range []string{linesOf(t, records), sheetOf(t, records)} {
		for end := strings.LastIndex(text[:len(text)-1], "\n") + 2; end < len(text)-1; end++ {
			if f := read(t, text[:end]); len(f.Records) != 1 || len(f.Damaged)+len(f.Skipped) != 1 {
				t.Fatalf("cut after %q: got %d results, and the lines %v and %v", text[end-20:end], len(f.Records), f.Damaged, f.Skipped)
			}
		}
	}
}

func TestARackIsComparedByItsNodes(t *testing.T) {
	other := read(t, strings.ReplaceAll(linesOf(t, pairs(6, withNode(0, 0))), "192.0.2.", "198.51.100.")).Records
	for name, baseline := range map[string][]Record{"itself": pairs(4, withNode(0, 0)), "another rack": other} {
		got, err := Compare(pairs(4, withNode(3, 60)), baseline, 10)
		must(t, err)
		if len(got) != 4 || got[0].Name != "write 1M x8, node 192.0.2.3@o2ib" || got[0].Verdict != "FAIL" || got[1].Verdict != "PASS" {
			t.Errorf("against %s: got %+v, want the slow node first, and the other three passed", name, got)
		}
	}
}

func TestWhatOneSideLacksIsNoPass(t *testing.T) {
	write, ping, eight := fullRecord(100, 0), fullRecord(100, 0), fullRecord(800, 0)
	ping.Op, eight.Servers, write.Servers = bench.Ping, 8, 1
	for name, c := range map[string][2][]Record{
		"a case": {{write}, {write, ping}}, "a baseline": {{write, ping}, {write}}, "a node": {pairs(3, withNode(0, 0)), pairs(4, withNode(0, 0))},
	} {
		got, err := Compare(c[0], c[1], 10)
		if a := Assess(Evidence{Records: c[0], Comparisons: got}); err != nil || a.Verdict != verdict.Unknown {
			t.Errorf("without %s: got %+v and %v, want unknown", name, got, err)
		}
	}
	if got, err := Compare([]Record{eight}, []Record{write}, 10); err == nil {
		t.Errorf("eight servers against one give %+v, want an error", got)
	}
	kernel := write
	kernel.Stack, write.Stack = bench.StackKernel, bench.StackLnetd
	if got, err := Compare([]Record{kernel}, []Record{write}, 10); err == nil {
		t.Errorf("the kernel against lnetd gives %+v, want an error", got)
	}
}

func TestResultsOfEachReleaseAreABaselineForTodays(t *testing.T) {
	for _, name := range []string{"bench-results.json", "bench-results.csv", "bench-results-2.json", "bench-results-2.csv"} {
		text, err := os.ReadFile("testdata/" + name)
		must(t, err)
		old := read(t, string(text))
		today := slices.Clone(old.Records)
		for i := range today {
			today[i].Stack = bench.StackLnetd
			if r := &today[i]; r.Kind == "" {
				r.Kind, r.Clients, r.Servers = map[bool]bench.Kind{true: bench.KindPair, false: bench.KindTotal}[r.IsOfPair()], 1, 1
			}
		}
		got, err := Compare(today, old.Records, 0)
		must(t, err)
		if len(old.Skipped)+len(old.Damaged) > 0 || slices.ContainsFunc(got, func(c Comparison) bool { return c.Baseline > 0 && c.Verdict != "PASS" }) {
			t.Errorf("%s: the lines %v and %v were left out, and the comparison is %+v", name, old.Skipped, old.Damaged, got)
		}
	}
}
