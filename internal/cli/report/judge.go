package report

// The claims of one result.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/verdict"
)

// What is asked of every result but an interval's.
const noFailedRPC, movedData = "no failed RPC", "moved data"

// wordOf returns a verdict as results have it: PASS, FAIL or UNKNOWN.
func wordOf(v verdict.Verdict) string { return strings.ToUpper(v.String()) }

// verdictOf takes any other word for UNKNOWN.
func verdictOf(word string) (v verdict.Verdict) {
	_ = v.UnmarshalText([]byte(strings.ToLower(word)))
	return v
}

func passIf(ok bool) verdict.Verdict {
	if ok {
		return verdict.Pass
	}
	return verdict.Fail
}

// Threshold is one thing that was asked of a result.
type Threshold struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Unknown says that it could not be tested.
	Unknown bool `json:"unknown,omitempty"`
	// Finding says how it was missed, or why it is unknown.
	Finding string `json:"finding,omitempty"`
}

func (t Threshold) verdict() verdict.Verdict {
	if t.Unknown {
		return verdict.Unknown
	}
	return passIf(t.OK)
}

// claim replaces any threshold of that name. The record's verdict can only get worse.
func (r *Record) claim(name string, v verdict.Verdict, finding string) {
	if v == verdict.Pass {
		finding = ""
	}
	t := Threshold{Name: name, OK: v == verdict.Pass, Unknown: v == verdict.Unknown, Finding: finding}
	if i := slices.IndexFunc(r.Thresholds, func(t Threshold) bool { return t.Name == name }); i >= 0 {
		r.Thresholds[i] = t
	} else {
		r.Thresholds = append(r.Thresholds, t)
	}
	if r.Verdict != "" {
		v = verdict.Sum(v, verdictOf(r.Verdict))
	}
	r.Verdict = wordOf(v)
}

// require is for a threshold that only a whole measurement can meet or miss.
func (r *Record) require(name string, ok bool, finding string) {
	if r.Untested != "" {
		r.claim(name, verdict.Unknown, r.Untested)
	} else {
		r.claim(name, passIf(ok), finding)
	}
}

// judgeFigures makes the claims that need no flag, and so also holds the results of earlier releases to them.
func (r *Record) judgeFigures() {
	switch {
	case r.Is(bench.KindInterval):
	case r.Errors > 0:
		r.claim(noFailedRPC, verdict.Fail, fmt.Sprintf("%d RPCs failed, the first with: %s", r.Errors, r.FirstError))
		r.claim(movedData, passIf(r.Ops > 0), "")
	default:
		r.require(noFailedRPC, true, "")
		r.require(movedData, r.Ops > 0, "no RPC ended in the time that was measured")
	}
}

// Limits are the thresholds of a run. Those that are 0 are not set.
type Limits struct {
	MinBandwidth float64 // MiB/s
	MaxP99       time.Duration
	SlowBelow    float64 // percent of the typical rate
}

// Judge gives a result its verdict.
func (l Limits) Judge(r *Record) {
	r.judgeFigures()
	if !r.Is(bench.KindTotal) && !r.IsOfPair() {
		return
	}
	if l.MinBandwidth > 0 && r.Op != bench.Ping {
		name := fmt.Sprintf("--min-bandwidth %.6g", l.MinBandwidth)
		finding := fmt.Sprintf("%.1f MiB/s is below %s", r.MiBPerS, name)
		if r.CPULimit.IsValid() {
			finding += ", but " + r.cpuLimit()
		}
		r.require(name, r.MiBPerS >= l.MinBandwidth, finding)
	}
	switch name := fmt.Sprint("--max-p99 ", l.MaxP99); {
	case l.MaxP99 == 0:
	case r.Latency == nil:
		r.claim(name, verdict.Unknown, cmp.Or(r.Untested, "no latency was measured, which "+name+" needs"))
	default:
		p99 := time.Duration(r.Latency.P99 * 1e3)
		r.require(name, p99 <= l.MaxP99, fmt.Sprintf("a p99 of %v is above %s", p99, name))
	}
}

func (r *Record) cpuLimit() string {
	return fmt.Sprintf("lnetd's CPU on %v was the limit, and not the link", r.CPULimit)
}

// JudgeNodes compares each node's part of one case with the upper quartile of the nodes in its role.
func (l Limits) JudgeNodes(parts []Record) {
	if l.SlowBelow == 0 {
		return
	}
	typical := map[bench.Kind]float64{}
	for _, role := range GroupBy(parts, func(r Record) bench.Kind { return r.Kind }) {
		slices.SortFunc(role, byRate)
		typical[role[0].Kind] = role[len(role)*3/4].OpsPerS
	}
	name := fmt.Sprint("--slow-below ", l.SlowBelow)
	for i := range parts {
		percent := 100 * parts[i].OpsPerS / cmp.Or(typical[parts[i].Kind], 1)
		parts[i].require(name, percent >= l.SlowBelow, fmt.Sprintf("%.0f%% of the typical rate is below %s", percent, name))
	}
}
