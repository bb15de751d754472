package report

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/testnet"
	"github.com/lnetd/lnetd/nid"
)

var must = testnet.Must

// keptResults opens the sample of --json, and fails if a field is lost on the way in or out.
// The samples are what users have stored: add to them, but never change a line.
func keptResults(t *testing.T) (results []bench.Result) {
	t.Helper()
	text, err := os.ReadFile("testdata/bench-results.json")
	must(t, err)
	for line := range strings.Lines(string(text)) {
		var r bench.Result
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
	if suspects := bench.Matrices(results)[0].Suspects(); !slices.Equal(suspects, []string{"the node 127.0.0.5@tcp was lost, and 6 of its pairs with it"}) {
		t.Errorf("the kept matrix now gives %q, want only that 127.0.0.5@tcp was lost with 6 pairs", suspects)
	}
}

func pageOf(t *testing.T, results []bench.Result) string {
	t.Helper()
	var page strings.Builder
	must(t, WriteHTML(&page, results))
	if bad := regexp.MustCompile(`NaN|Inf\b|ZgotmplZ|src=|href=`).FindString(page.String()); bad != "" {
		t.Errorf("the page has %s", bad)
	}
	return page.String()
}

func TestASweepIsPlottedToScale(t *testing.T) {
	var results []bench.Result
	for _, concurrency := range []int{1, 8} {
		for i, size := range []int{1 << 20, 4 << 10, 64 << 10} {
			results = append(results, bench.Result{
				Case: bench.Case{Op: bench.Read, Size: size, Concurrency: concurrency}, MiBPerS: []float64{500, 100, 250}[i],
				Latency: &bench.Latency{P50: 10, P99: 100},
			})
		}
	}
	plots := plotsOf(append(results, bench.Result{Case: bench.Case{Op: bench.Write, Size: 8, Concurrency: 1}, Errors: 1}))
	if len(plots) != 2 || len(plots[0].Lines) != 2 || len(plots[1].Lines) != 4 {
		t.Fatalf("want 2 plots, of 2 and 4 lines, got %+v", plots)
	}
	// 64K is halfway from 4K to 1M, 250 from 0 to 500, and 100 from 10 to 1000.
	middle := plotPoint{(plotLeft + plotRight) / 2, (plotTop + plotBottom) / 2, "read 64K x8: 250 MiB/s"}
	if line := plots[0].Lines[1]; line.Name != "8 in flight" || line.Points[1] != middle || line.Points[2].Y != plotTop {
		t.Errorf("got %+v, want the line of 8 in flight, through %+v to the top", line, middle)
	}
	if p99 := plots[1].Lines[1]; !p99.Dashed || p99.Points[0].Y != middle.Y {
		t.Errorf("got %+v, want a dashed line from the height %v", p99, middle.Y)
	}
	if page := pageOf(t, results); strings.Count(page, "<polyline") != 6 || strings.Count(page, "<circle") != 18 {
		t.Errorf("want 6 lines and 18 points in:\n%s", page)
	}
	if page := pageOf(t, keptResults(t)); !strings.Contains(page, "ping rate, RPC/s") || !strings.Contains(page, "connection refused") {
		t.Errorf("want the ping plot and the refused connection in:\n%s", page)
	}
}

func TestALargeMatrixFitsATerminalAndAPage(t *testing.T) {
	const nodes, slow = 64, 20
	node := func(n int) nid.NID { return nid.MustParse("192.0.2." + strconv.Itoa(n) + "@o2ib") }
	var results []bench.Result
	for from := nodes; from > 0; from-- {
		for to := 1; to <= nodes; to++ {
			r := bench.Result{Case: bench.Case{Op: bench.Write, Size: 1 << 20, Concurrency: 8}, From: node(from), To: node(to), Ops: 1, OpsPerS: 1000}
			if to == slow {
				r.OpsPerS = 300
			}
			if from != to {
				results = append(results, r)
			}
		}
	}
	text := NewHeatMap(bench.Matrices(results)[0]).Text()
	for _, want := range []string{
		fmt.Sprintf(" 1 192.0.2.1@o2ib    %s░%s\n", strings.Repeat("█", slow-2), strings.Repeat("█", nodes-slow)),
		"\nthe node 192.0.2.20@o2ib is slow as a server to every peer\n",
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
	results := []bench.Result{{Errors: 1, FirstError: `=cmd("<script>")`}}
	must(t, errors.Join(WriteHTML(&page, results), WriteCSV(&sheet, results)))
	if strings.Contains(page.String(), "<script") ||
		!strings.Contains(page.String(), "&lt;script&gt;") || !strings.Contains(sheet.String(), `,"'=cmd(""<script>"")"`) {
		t.Errorf("want the error escaped in the page and quoted in the CSV:\n%s\n%s", &page, &sheet)
	}
}
