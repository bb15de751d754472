package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"time"

	"github.com/lnetd/lnetd/bench"
)

//go:embed bench.html
var pageSource string

type page struct {
	Verdict     string // empty if the records have none
	Facts       []fact
	Thresholds  []tally
	Failures    []string
	Comparisons []Comparison
	HeatMaps    []HeatMap
	Charts      []chart
	Rows        []*Record // the totals, and the nodes' parts
}

// fact is something about the run, with each value that the records have for it.
type fact struct {
	Name   string
	Values []string
}

// tally counts the results that were held against a threshold.
type tally struct {
	Name           string
	Passed, Failed int
}

func (t tally) Verdict() string { return VerdictOf(t.Failed == 0) }

func factsOf(records []Record) (facts []fact) {
	add := func(name string, of []Record, value func(*Record) string) {
		f, seen := fact{Name: name}, map[string]bool{"": true}
		for i := range of {
			if text := value(&of[i]); !seen[text] {
				f.Values, seen[text] = append(f.Values, text), true
			}
		}
		if f.Values = Abridge(f.Values); len(f.Values) > 0 {
			facts = append(facts, f)
		}
	}
	if dated := slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return r.Time.IsZero() }); len(dated) > 0 {
		slices.SortFunc(dated, func(a, b Record) int { return a.Time.Compare(b.Time) })
		began := dated[0].Time.Add(-time.Duration(dated[0].Seconds * float64(time.Second)))
		facts = append(facts, fact{"Time", []string{began.Format(time.DateTime) + " to " + dated[len(dated)-1].Time.Format(time.DateTime+" -07:00")}})
	}
	add("Command", records, func(r *Record) string { return r.Command })
	add("lnetd", records, func(r *Record) string { return r.Version })
	ends := slices.DeleteFunc(ofKind(records, bench.KindTotal), func(r Record) bool { return !r.To.IsValid() })
	add("Client", ends, (*Record).Client)
	add("Server", ends, (*Record).Server)
	add("Client's link", records, describeLink)
	add("Key mode", records, func(r *Record) string { return r.Keys })
	return facts
}

func describeLink(r *Record) string {
	l, speed := r.Link, "speed unknown"
	if l == nil {
		return ""
	}
	if l.MbitPerS > 0 {
		speed = fmt.Sprintf("%g Gbit/s", float64(l.MbitPerS)/1000)
	}
	text := fmt.Sprintf("%s, MTU %d, %s; credits %d, peer_credits %d, conns_per_peer %d", l.Interface, l.MTU, speed, l.Credits, l.PeerCredits, l.ConnsPerPeer)
	if l.BusyPoll {
		text += "; busy polling"
	}
	return text
}

func (p *page) count(name string, ok bool) {
	at := slices.IndexFunc(p.Thresholds, func(t tally) bool { return t.Name == name })
	if at < 0 {
		at, p.Thresholds = len(p.Thresholds), append(p.Thresholds, tally{Name: name})
	}
	if ok {
		p.Thresholds[at].Passed++
	} else {
		p.Thresholds[at].Failed++
	}
	p.Verdict = VerdictOf(ok && p.Verdict != Fail)
}

func (p *page) judge(records []Record) {
	for _, r := range records {
		for _, t := range r.Thresholds {
			p.count(t.Name, t.OK)
		}
		if s := r.Summary; s != nil && s.SlowBelow > 0 {
			p.count(fmt.Sprint("--slow-below ", s.SlowBelow), len(s.Suspects) == 0)
		}
	}
	for _, c := range p.Comparisons {
		p.count("no worse than the baseline", c.Verdict == Pass)
	}
}

// WriteHTML writes one page that needs no other file.
func WriteHTML(w io.Writer, records []Record, comparisons ...Comparison) error {
	p := page{Facts: factsOf(records), Failures: Abridge(Failures(records)), Comparisons: comparisons, HeatMaps: HeatMaps(records)}
	p.judge(records)
	for _, r := range ofKind(records, bench.KindTotal, bench.KindClient, bench.KindServer) {
		p.Rows = append(p.Rows, &r)
	}
	sweeps, err := sweepCharts(ofKind(records, bench.KindTotal))
	if err != nil {
		return err
	}
	series, err := timeCharts(ofKind(records, bench.KindInterval))
	if err != nil {
		return err
	}
	p.Charts = slices.Concat(series, sweeps)
	layout, err := template.New("").Funcs(template.FuncMap{
		"figure": Figure, "micros": FormatMicros, "latency": latencyOf, "share": formatShare,
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	return layout.Execute(w, p)
}
