package report

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/nid"
)

func sheetOf(t *testing.T, records []Record) string {
	t.Helper()
	var sheet strings.Builder
	must(t, WriteCSV(&sheet, records))
	return sheet.String()
}

func read(t *testing.T, text string) File {
	t.Helper()
	f, err := Read(strings.NewReader(text))
	must(t, err)
	return f
}

func TestSavedResultsAreReadHoweverTheyWereSaved(t *testing.T) {
	kept := keptResults(t)
	for i := range kept {
		kept[i].judgeFigures()
	}
	want := sheetOf(t, kept)
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for format, changes := range map[string][]func(string) string{
		"csv": {
			replace(), replace("\n", "\r\n\r\n"), replace("mib_per_s", "MiB per s", "tcp,", "TCP,"),
			func(s string) string { return "\ufeffAcceptance, rack 4\n,,,\n" + s },
			func(s string) string { return replace(", and", ", and", "; ", "; ", ",", ";")(s) },
			func(s string) string {
				return regexp.MustCompile(`;(\d+)\.(\d{3})\b`).ReplaceAllString(replace(", and", ", and", ",", ";")(s), ";$1,$2")
			},
			replace("\ntcp,ping", "\nlnetd: note: a \"note\", and more\nGPUS=0,1,2,3\ntcp,ping"),
		},
		"json": {replace(), replace("\n", "\r\n"), replace("}\n{", "}]\nlnetd: {\"a\" note}\n{\"concurrency\":1}\n 3: [{"), func(s string) string { return "[" + strings.ReplaceAll(strings.TrimSpace(s), "\n", ",\n") + "]" }},
	} {
		text, err := os.ReadFile("testdata/bench-results." + format)
		must(t, err)
		for i, change := range changes {
			if diff := cmp.Diff(want, sheetOf(t, read(t, change(string(text))).Records)); diff != "" {
				t.Errorf("%s, change %d:\n%s", format, i, diff)
			}
		}
	}
}

func TestBadResultsNameTheLine(t *testing.T) {
	const header = "transport;op;size;concurrency;ops;mib_per_s;ops_per_s;errors\n"
	for text, want := range map[string]string{
		"": "no results", header: "no results",
		"title\n" + header + "tcp;write;8;1;9;1,500;2.5;0\n": `line 3: mib_per_s is "1,500": write only a number, with no marks`,
		header + "tcp;write;8;1;9,000;1;2;0\n":               `line 2: ops is "9,000"`,
		header + "tcp;write;8;1;9;NaN;2;0\n":                 "line 2: mib_per_s",
		header + "tcp;write;8;1;9;;2;0\n":                    "line 2: the result has no mib_per_s",
		header + "tcp;copy;8;1;9;1;2;0\n":                    `line 2: the op is "copy"`,
		"\n{\"mib_per_s\":1}\n":                              "line 2: the result has no transport",
		"{\"transport\":\"tcp\",":                            "line 1: the result is cut",
	} {
		if _, err := Read(strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func fullRecord(rate, spread float64) Record {
	return NewRecord(bench.Result{
		Transport: "o2ib", Case: bench.Case{Op: bench.Write, Size: 1 << 20, Concurrency: 8}, Kind: bench.KindTotal, Ops: 1, MiBPerS: rate, OpsPerS: rate, Spread: spread,
		From: nid.MustParse("192.0.2.1@o2ib"), To: nid.MustParse("192.0.2.2@o2ib"), Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Keys: "window",
		Link: &bench.Link{Interface: "ib0", MTU: 4092, MbitPerS: 100000, Credits: 256, PeerCredits: 32, ConnsPerPeer: 1, BusyPoll: true},
	})
}

func TestAPageAndASheetSayWhatWasRun(t *testing.T) {
	r := fullRecord(10000, 0)
	r.Version, r.Command, r.Host = "v9", "-lnetd bench oss1", "oss1"
	Limits{MinBandwidth: 11000}.Judge(&r)
	page := pageOf(t, read(t, sheetOf(t, []Record{r})).Records)
	for _, want := range []string{
		`<span class="fail">FAIL`, "2026-01-02 03:04:05", "v9", "<div>-lnetd bench oss1", "192.0.2.2@o2ib (oss1)", "ib0, MTU 4092, 100 Gbit/s; credits 256, peer_credits 32",
		"window", "84%", "no failed RPC: 1 passed, 0 failed", "--min-bandwidth 11000: 0 passed, 1 failed",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestABaselineAllowsForTheSpread(t *testing.T) {
	failing := fullRecord(1000, 0)
	failing.Errors = 1
	for _, c := range []struct {
		now, baseline []Record
		want          string
	}{
		{[]Record{fullRecord(910, 0)}, []Record{fullRecord(1000, 0)}, "PASS"},
		{[]Record{fullRecord(850, 0)}, []Record{fullRecord(1000, 0)}, "FAIL"},
		{[]Record{fullRecord(850, 0.04)}, []Record{fullRecord(1000, 0)}, "PASS"},
		{[]Record{fullRecord(850, 0)}, []Record{fullRecord(950, 0), fullRecord(1050, 0)}, "PASS"},
		{[]Record{fullRecord(500, 0.9)}, []Record{fullRecord(1000, 0.9)}, "FAIL"},
		{[]Record{failing}, []Record{fullRecord(1000, 0)}, "FAIL"},
	} {
		comparisons, err := Compare(c.now, c.baseline, 10)
		must(t, err)
		if comparisons[len(comparisons)-1].Verdict != c.want {
			t.Errorf("got %+v, want %s", comparisons, c.want)
		}
	}
}

func TestANodeAt60PercentIsNamed(t *testing.T) {
	var parts []Record
	for _, rate := range []float64{100, 60, 98, 101} {
		parts = append(parts, Record{Result: bench.Result{Kind: bench.KindServer, OpsPerS: rate}})
	}
	Limits{SlowBelow: 70}.JudgeNodes(parts)
	if failures := Assess(Evidence{Records: parts}).Failures; len(failures) != 1 || parts[1].Verdict != "FAIL" {
		t.Errorf("got %q, want only the second node", failures)
	}
}

func FuzzRead(f *testing.F) {
	line, _ := json.Marshal(fullRecord(1, 0))
	f.Add(string(line))
	f.Add("transport,op,size,concurrency,ops,mib_per_s,ops_per_s,errors,from,to\ntcp,ping,0,1,1,0,1,0,1.1.1.1@tcp,1.1.1.2@tcp\n")
	f.Fuzz(func(t *testing.T, text string) {
		if f, err := Read(strings.NewReader(text)); err == nil {
			comparisons, _ := Compare(f.Records, f.Records, 0)
			if maps := Assess(Evidence{Records: f.Records, Comparisons: comparisons}).HeatMaps; len(maps) > 0 && maps[0].Text() == "" {
				t.Error("a heat map is empty")
			}
		}
	})
}
