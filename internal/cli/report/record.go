package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/nid"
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

// Summary is the verdict on a whole matrix.
type Summary struct {
	Verdict     string   `json:"verdict"`
	Suspects    []string `json:"suspects"`
	SlowBelow   float64  `json:"slow_below,omitempty"` // percent, if it was given
	MixedSpeeds bool     `json:"mixed_speeds,omitempty"`
	// Stopped says why the run did not finish, and Untested what it left unknown.
	Stopped  string   `json:"stopped,omitempty"`
	Untested []string `json:"untested,omitempty"`
}

// NewRecord adds the figures that follow from a result.
func NewRecord(r bench.Result) Record {
	record := Record{Result: r}
	if r.Link != nil && r.Link.MbitPerS > 0 {
		record.LineShare = r.LineShare(r.Link.MbitPerS)
	}
	if r.OpsPerS > 0 && max(r.Clients, r.Servers) <= 1 && r.Kind != bench.KindServer {
		record.MeanLatency = 1e6 * float64(r.Concurrency) / r.OpsPerS
	}
	return record
}

func endName(id nid.NID, host string, count int) string {
	name := id.String()
	if host != "" {
		name = fmt.Sprintf("%s (%s)", name, host)
	}
	return firstOf(name, count)
}

// firstOf names so many things by the first.
func firstOf(name string, count int) string {
	if count > 1 {
		return fmt.Sprintf("%s and %d more", name, count-1)
	}
	return name
}

// client names the client, with its host name if that is known.
func (r *Record) client() string { return endName(r.From, r.FromHost, r.Clients) }

func (r *Record) server() string { return endName(r.To, r.Host, r.Servers) }

// part says which part of its case the record is of. It is empty for a total.
func (r *Record) part() string {
	switch {
	case r.IsOfPair():
		return r.client() + " to " + r.server()
	case r.Is(bench.KindClient):
		return "client " + r.client()
	case r.Is(bench.KindServer):
		return "server " + r.server()
	case r.Is(bench.KindInterval):
		return "until " + r.Time.Format(time.TimeOnly)
	}
	return ""
}

// Name names the record by its case and its part.
func (r *Record) Name() string {
	if part := r.part(); part != "" {
		return CaseName(r.Case) + ", " + part
	}
	return CaseName(r.Case)
}

func ofKind(records []Record, kinds ...bench.Kind) []Record {
	return slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !slices.ContainsFunc(kinds, r.Is) })
}

// GroupBy puts together the items that have one key. The groups are in the order of their first items.
func GroupBy[T any, Key comparable](items []T, keyOf func(T) Key) (groups [][]T) {
	place := map[Key]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, isKnown := place[key]; !isKnown {
			place[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[place[key]] = append(groups[place[key]], item)
	}
	return groups
}
