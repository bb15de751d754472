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
	*Assessment
	Facts  []fact
	Charts []chart
	Rows   []Record // the totals, and the nodes' parts
}

// fact is something about the run, with each value that the records have for it.
type fact struct {
	Name   string
	Values []string
}

func factsOf(records []Record) (facts []fact) {
	add := func(name string, of []Record, value func(*Record) string) {
		var values []string
		seen := map[string]bool{"": true}
		for i := range of {
			if text := value(&of[i]); !seen[text] {
				values, seen[text] = append(values, text), true
			}
		}
		if len(values) > 0 {
			facts = append(facts, fact{name, Abridge(values)})
		}
	}
	if dated := slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return r.Time.IsZero() }); len(dated) > 0 {
		slices.SortFunc(dated, func(a, b Record) int { return a.Time.Compare(b.Time) })
		began := dated[0].Time.Add(-time.Duration(dated[0].Seconds * float64(time.Second)))
		facts = append(facts, fact{"Time", []string{began.Format(time.DateTime) + " to " + dated[len(dated)-1].Time.Format(time.DateTime+" -07:00")}})
	}
	add("Command", records, func(r *Record) string { return r.Command })
	add("lnetd", records, func(r *Record) string { return r.Version })
	add("Stack", records, func(r *Record) string { return string(r.Stack) })
	ends := slices.DeleteFunc(ofKind(records, bench.KindTotal), func(r Record) bool { return !r.To.IsValid() })
	add("Client", ends, (*Record).client)
	add("Server", ends, (*Record).server)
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
		speed = formatSpeed(l.MbitPerS)
	}
	text := fmt.Sprintf("%s, MTU %d, %s; credits %d, peer_credits %d, conns_per_peer %d", l.Interface, l.MTU, speed, l.Credits, l.PeerCredits, l.ConnsPerPeer)
	if l.BusyPoll {
		text += "; busy polling"
	}
	return text
}

// WriteHTML writes one page that needs no other file. Only its heading has a verdict in capitals, so that none is taken for the whole.
func WriteHTML(w io.Writer, assessment *Assessment) error {
	records := assessment.Records
	p := page{Assessment: assessment, Facts: factsOf(records), Rows: ofKind(records, bench.KindTotal, bench.KindClient, bench.KindServer)}
	p.Charts = slices.Concat(timeCharts(ofKind(records, bench.KindInterval)), sweepCharts(ofKind(records, bench.KindTotal)))
	layout := template.New("").Funcs(template.FuncMap{
		"figure": Figure, "micros": formatMicros, "latency": latencyOf, "share": formatShare,
		"word": wordOf, "verdict": verdictOf, "abridge": Abridge,
	})
	return template.Must(layout.Parse(pageSource)).Execute(w, p)
}
