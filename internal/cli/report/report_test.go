package report

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

var must = testnet.Must

// keptResults opens the sample of --json, and fails if a field is lost on the way in or out.
// The samples are what users have stored: add to them, but never change a line.
func keptResults(t *testing.T) (results []Record) {
	t.Helper()
	text, err := os.ReadFile("testdata/bench-results.json")
	must(t, err)
	for line := range strings.Lines(string(text)) {
		var r Record
		var kept, again map[string]json.RawMessage
		must(t, json.Unmarshal([]byte(line), &r))
		must(t, json.Unmarshal([]byte(line), &kept))
		written, err := json.Marshal(r)
		must(t, err)
		must(t, json.Unmarshal(written, &again))
		for field, value := range kept {
			if string(again[field]) != string(value) {
				t.Errorf("%s was %s, and is now %s", field, value, again[field])
			}
		}
		results = append(results, r)
	}
	return results
}

func TestKeptResultsOpenWhole(t *testing.T) {
	results := keptResults(t)
	text, err := os.ReadFile("testdata/bench-results.csv")
	must(t, err)
	kept, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	must(t, err)
	var sheet strings.Builder
	must(t, WriteCSV(&sheet, results))
	now, err := csv.NewReader(strings.NewReader(sheet.String())).ReadAll()
	must(t, err)
	for i := range now {
		now[i] = now[i][:min(len(now[i]), len(kept[0]))] // new columns may follow
	}
	if diff := cmp.Diff(kept, now); diff != "" {
		t.Errorf("the CSV of the same runs has changed:\n%s", diff)
	}
	if suspects := heatMapsOf(results)[0].Suspects(); suspects[0] != "the node 127.0.0.5@tcp was lost, and 6 of its pairs with it" {
		t.Errorf("the kept matrix now gives %q, want first that 127.0.0.5@tcp was lost with 6 pairs", suspects)
	}
}

func pageOf(t *testing.T, results []Record) string {
	t.Helper()
	var page strings.Builder
	must(t, WriteHTML(&page, Assess(Evidence{Records: results})))
	if bad := regexp.MustCompile(`NaN|Inf\b|ZgotmplZ|src=|href=`).FindString(page.String()); bad != "" {
		t.Errorf("the page has %s", bad)
	}
	return page.String()
}

func TestASweepHasABarForEachCase(t *testing.T) {
	var results []Record
	for _, concurrency := range []int{8, 1} {
		for i, size := range []int{1 << 20, 4 << 10, 64 << 10} {
			results = append(results, NewRecord(bench.Result{
				Transport: "tcp", Case: bench.Case{Op: bench.Read, Size: size, Concurrency: concurrency}, MiBPerS: []float64{512, 103, 257}[i],
				Latency: &bench.Latency{P50: 13, P99: 1.3e6},
			}))
		}
	}
	_, _, rate := rateOf(bench.Read)
	if got := fmt.Sprint(newSweep(results, rate)); got != "{[4096 65536 1048576] [1 8] [[103 257 512] [103 257 512]]}" {
		t.Errorf("the sweep is %s", got)
	}
	page := pageOf(t, append(results, NewRecord(bench.Result{Case: bench.Case{Op: bench.Write, Size: 8, Concurrency: 1}, Errors: 1})))
	for text, want := range map[string]int{"<svg": 3, ">257</text>": 2, ">13 µs</text>": 6, ">1.3 s</text>": 6} {
		if got := strings.Count(page, text); got < want {
			t.Errorf("the page has %q %d times, want %d", text, got, want)
		}
	}
	if page := pageOf(t, keptResults(t)); !strings.Contains(page, "ping on tcp: RPC/s") || !strings.Contains(page, "connection refused") {
		t.Errorf("want the ping chart and the refused connection in:\n%s", page)
	}
}

func TestASampleOfManyNodesListsTheSlowest(t *testing.T) {
	const nodes = 2000
	var results []Record
	for n := range nodes {
		r := bench.Result{Case: bench.Case{Op: bench.Ping, Concurrency: 1}, Ops: 1, OpsPerS: float64(50000 + n)}
		r.From, r.To = nid.MustParse(fmt.Sprint(n+1, "@gni")), nid.MustParse(fmt.Sprint((n+1)%nodes+1, "@gni"))
		results = append(results, NewRecord(r))
	}
	text := heatMapsOf(results)[0].Text()
	if !regexp.MustCompile(`\n1@gni +50000 +51999 +20 µs`).MatchString(text) || len(text) > 2000 || len(pageOf(t, results)) > 400<<10 {
		t.Errorf("want a short list, with the slowest first, and a page under 400 KiB:\n%s", text)
	}
}

func TestALargeMatrixFitsATerminalAndAPage(t *testing.T) {
	const nodes, slow = 64, 20
	node := func(n int) nid.NID { return nid.MustParse("192.0.2." + strconv.Itoa(n) + "@o2ib") }
	var results []Record
	for from := nodes; from > 0; from-- {
		for to := 1; to <= nodes; to++ {
			r := bench.Result{Case: bench.Case{Op: bench.Write, Size: 1 << 20, Concurrency: 8}, From: node(from), To: node(to), Ops: 1, OpsPerS: 1000}
			if to == slow {
				r.OpsPerS = 300
			}
			if from != to {
				results = append(results, NewRecord(r))
			}
		}
	}
	text := heatMapsOf(results)[0].Text()
	for _, want := range []string{
		fmt.Sprintf(" 1 192.0.2.1@o2ib    %s░%s\n", strings.Repeat("█", slow-2), strings.Repeat("█", nodes-slow)),
		"\nthe node 192.0.2.20@o2ib is slow as a server to every peer: 30% of the typical rate\n",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
	page := pageOf(t, results)
	if strings.Count(page, `<td class="q2"`) != nodes-1 || !strings.Contains(page, `title="192.0.2.1@o2ib to 192.0.2.20@o2ib: 300"`) || len(page) > 400<<10 {
		t.Errorf("the page has %d bytes, want at most 400 KiB, with the slow column", len(page))
	}
}

func TestTextFromPeersStaysText(t *testing.T) {
	var page, sheet strings.Builder
	results := []Record{{Result: bench.Result{Errors: 1, Transport: "<script>", MiBPerS: 1, FirstError: `=cmd("<script>")`}, Host: "<script>", Command: "<script>"}}
	results = append(results, pairs(3, func(_, _ int) float64 { return 1 })...)
	results[1].Untested, results[1].FromPort = "<script>", &bench.Port{Firmware: "<script>"}
	must(t, errors.Join(WriteHTML(&page, Assess(Evidence{Records: results})), WriteCSV(&sheet, results)))
	if strings.Contains(page.String(), "<script") ||
		!strings.Contains(page.String(), "&lt;script&gt;") || !strings.Contains(sheet.String(), `,"'=cmd(""<script>"")"`) {
		t.Errorf("want the error escaped in the page and quoted in the CSV:\n%s\n%s", &page, &sheet)
	}
}
