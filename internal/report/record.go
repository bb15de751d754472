package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/nid"
)

// The verdicts.
const (
	Pass = "PASS"
	Fail = "FAIL"
)

// Record is a result with what its reader needs to know of the run. Early releases saved only the result.
type Record struct {
	bench.Result
	Version  string `json:"version,omitempty"`
	Command  string `json:"command,omitempty"`
	FromHost string `json:"from_host,omitempty"`
	Host     string `json:"host,omitempty"` // of To
	// LineShare is the payload's share of the speed of this node's link.
	LineShare float64 `json:"line_share,omitempty"`
	// MeanLatency follows from the rate and the RPCs in flight, so it is known for other clients too.
	MeanLatency float64     `json:"mean_latency_us,omitempty"`
	Verdict     string      `json:"verdict,omitempty"`
	Thresholds  []Threshold `json:"thresholds,omitempty"`
	// Summary is on the last result of a matrix.
	Summary *Summary `json:"summary,omitempty"`
}

// Threshold is one thing that was asked of a result.
type Threshold struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Finding says how it was missed.
	Finding string `json:"finding,omitempty"`
}

// Summary is the verdict on a whole matrix.
type Summary struct {
	Verdict   string   `json:"verdict"`
	Suspects  []string `json:"suspects"`
	SlowBelow float64  `json:"slow_below,omitempty"` // percent, if it was given
}

// VerdictOf returns [Pass] or [Fail].
func VerdictOf(ok bool) string {
	if ok {
		return Pass
	}
	return Fail
}

// NewRecord adds the figures that follow from a result.
func NewRecord(r bench.Result) Record {
	record := Record{Result: r}
	if r.Link != nil && r.Link.MbitPerS > 0 {
		record.LineShare = r.MiBPerS * (8 << 20) / 1e6 / float64(r.Link.MbitPerS)
	}
	if r.OpsPerS > 0 && max(r.Clients, r.Servers) <= 1 && r.Kind != bench.KindServer {
		record.MeanLatency = 1e6 * float64(r.Concurrency) / r.OpsPerS
	}
	return record
}

func (r *Record) require(name string, ok bool, finding string) {
	if ok {
		finding = ""
	}
	r.Thresholds = append(r.Thresholds, Threshold{name, ok, finding})
	r.Verdict = VerdictOf(ok && r.Verdict != Fail)
}

// Limits are the thresholds of a run. Those that are 0 are not set.
type Limits struct {
	MinBandwidth float64 // MiB/s
	MaxP99       time.Duration
	SlowBelow    float64 // percent of the typical rate
}

// Judge gives a verdict on a total or a pair.
func (l Limits) Judge(r *Record) {
	r.require("no failed RPC", r.Errors == 0, fmt.Sprintf("%d RPCs failed, the first with: %s", r.Errors, r.FirstError))
	if l.MinBandwidth > 0 && r.Op != bench.Ping {
		name := fmt.Sprint("--min-bandwidth ", l.MinBandwidth)
		r.require(name, r.MiBPerS >= l.MinBandwidth, fmt.Sprintf("%.1f MiB/s is below %s", r.MiBPerS, name))
	}
	if l.MaxP99 > 0 && r.Latency != nil {
		name, p99 := fmt.Sprint("--max-p99 ", l.MaxP99), time.Duration(r.Latency.P99*1e3)
		r.require(name, p99 <= l.MaxP99, fmt.Sprintf("a p99 of %v is above %s", p99, name))
	}
}

// JudgeNodes compares each node's part of one case with the upper quartile of the nodes in its role.
func (l Limits) JudgeNodes(parts []Record) {
	if l.SlowBelow == 0 {
		return
	}
	rates := map[bench.Kind][]float64{}
	for _, r := range parts {
		rates[r.Kind] = append(rates[r.Kind], r.OpsPerS)
	}
	for _, own := range rates {
		slices.Sort(own)
	}
	name := fmt.Sprint("--slow-below ", l.SlowBelow)
	for i := range parts {
		own := rates[parts[i].Kind]
		percent := 100 * parts[i].OpsPerS / cmp.Or(own[len(own)*3/4], 1)
		parts[i].require(name, percent >= l.SlowBelow, fmt.Sprintf("%.0f%% of the typical rate is below %s", percent, name))
	}
}

func endName(id nid.NID, host string, count int) string {
	name := id.String()
	if host != "" {
		name = fmt.Sprintf("%s (%s)", name, host)
	}
	if count > 1 {
		name = fmt.Sprintf("%s and %d more", name, count-1)
	}
	return name
}

// Client names the client, with its host name if that is known.
func (r *Record) Client() string { return endName(r.From, r.FromHost, r.Clients) }

// Server names the server likewise.
func (r *Record) Server() string { return endName(r.To, r.Host, r.Servers) }

// Part says which part of its case the record is of. It is empty for a total.
func (r *Record) Part() string {
	switch {
	case r.Is(bench.KindPair):
		return r.Client() + " to " + r.Server()
	case r.Is(bench.KindClient):
		return "client " + r.Client()
	case r.Is(bench.KindServer):
		return "server " + r.Server()
	case r.Is(bench.KindInterval):
		return "until " + r.Time.Format(time.TimeOnly)
	}
	return ""
}

// Name names the record by its case and its part.
func (r *Record) Name() string {
	if part := r.Part(); part != "" {
		return CaseName(r.Case) + ", " + part
	}
	return CaseName(r.Case)
}

// Failures lists the thresholds that records have missed.
func Failures(records []Record) (lines []string) {
	for _, r := range records {
		for _, t := range r.Thresholds {
			if !t.OK {
				lines = append(lines, r.Name()+": "+t.Finding)
			}
		}
	}
	return lines
}

func ofKind(records []Record, kinds ...bench.Kind) []Record {
	return slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !slices.ContainsFunc(kinds, r.Is) })
}
