package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// The targets. That of shared_locks is 0.
const (
	maxSerialShare = 0.01
	minTwoFlows    = 0.95
	maxHoldUs      = 1000
)

// report is the line of JSON. SharedLocks is a total, and the other four figures are those of the worst workload or scenario.
type report struct {
	SharedLocks   int     `json:"shared_locks"`
	SerialShare   float64 `json:"serial_share"`
	TwoFlows      float64 `json:"two_flows"`
	LongestHoldUs float64 `json:"longest_hold_us"`
	NsPerMessage  float64 `json:"ns_per_message"`

	LongestHoldOnceUs float64          `json:"longest_hold_once_us"` // in CPU time, in any round
	LongestHoldRawUs  float64          `json:"longest_hold_raw_us"`  // by the wall clock, in any round
	Cores             int              `json:"cores"`
	Missed            []string         `json:"missed"`
	Speeds            map[string]speed `json:"speeds"` // by workload
	lockFigures
}

func newReport(speeds map[string]speed, locks lockFigures) *report {
	r := &report{TwoFlows: math.Inf(1), Cores: runtime.GOMAXPROCS(0), Missed: []string{}, Speeds: speeds, lockFigures: locks}
	for name, s := range speeds {
		r.SerialShare = max(r.SerialShare, r.serialShare(name))
		r.TwoFlows = min(r.TwoFlows, s.TwoFlows)
		r.NsPerMessage = max(r.NsPerMessage, s.NsPerMessage)
	}
	for _, s := range locks.Sharing {
		r.SharedLocks += len(s.Shared)
	}
	for _, h := range locks.Holds {
		r.LongestHoldUs = max(r.LongestHoldUs, h.RepeatedUs)
		r.LongestHoldOnceUs = max(r.LongestHoldOnceUs, h.MaxUs)
		r.LongestHoldRawUs = max(r.LongestHoldRawUs, h.MaxWallUs)
	}
	r.require(r.SharedLocks == 0, "shared_locks must be 0")
	r.require(len(locks.Control.Shared) > 0, "the control must show a shared lock")
	r.require(r.SerialShare < maxSerialShare, fmt.Sprint("serial_share must be under ", maxSerialShare))
	r.require(r.Cores > 1, "two_flows needs two cores")
	r.require(r.TwoFlows >= minTwoFlows, fmt.Sprint("two_flows must be at least ", minTwoFlows))
	r.require(r.LongestHoldUs < maxHoldUs, fmt.Sprint("longest_hold_us must be under ", maxHoldUs))
	return r
}

func (r *report) require(met bool, target string) {
	if !met {
		r.Missed = append(r.Missed, target)
	}
}

func (r *report) serialShare(workload string) float64 {
	return r.Sharing[workload].GlobalNs / r.Speeds[workload].NsPerMessage
}

func (r *report) print(out io.Writer) {
	lines := slices.Concat(r.speedTable(), r.curveTable(), r.sharingTable(), r.holdTable())
	for _, target := range r.Missed {
		lines = append(lines, "MISSED: "+target)
	}
	if len(r.Missed) == 0 {
		lines = append(lines, "The targets for many cores are met. The cost of a message is not judged.")
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	_, err := fmt.Fprintln(table, strings.Join(lines, "\n"))
	check(err)
	check(table.Flush())
}

func (r *report) speedTable() []string {
	lines := []string{"On a driver that costs nothing\tns a message\tchannel messages\ttwo flows\tserial share"}
	for _, w := range freeWorkloads {
		s := r.Speeds[w.name]
		lines = append(lines, fmt.Sprintf("%s\t%.0f\t%.1f\t%.3f\t%.5f", w.name, s.NsPerMessage, s.OfChannel, s.TwoFlows, r.serialShare(w.name)))
	}
	return append(lines, "")
}

func (r *report) curveTable() []string {
	lines := []string{"Million messages a second, and the gain over one flow", "flows"}
	for _, w := range freeWorkloads {
		lines[1] += "\t" + w.name
	}
	for i, flows := range flowCounts() {
		line := fmt.Sprint(flows)
		for _, w := range freeWorkloads {
			curve := r.Speeds[w.name].Curve
			line += fmt.Sprintf("\t%.2f (%.2fx)", curve[i].MessagesPerS/1e6, curve[i].MessagesPerS/curve[0].MessagesPerS)
		}
		lines = append(lines, line)
	}
	return append(lines, "")
}

func (r *report) sharingTable() []string {
	row := func(name string, s sharing) string {
		return fmt.Sprintf("%s\t%d\t%s", name, len(s.Shared), strings.Join(slices.Compact(slices.Clone(s.Shared)), ", "))
	}
	lines := []string{"Locks that two flows share\tcount\twhere"}
	for _, name := range slices.Sorted(maps.Keys(r.Sharing)) {
		lines = append(lines, row(name, r.Sharing[name]))
	}
	return append(lines, row("control: send, with one partition", r.Control), "")
}

func (r *report) holdTable() []string {
	lines := []string{"Longest hold of a lock, in µs\tCPU, every round\tCPU, max\twall, max\twhere"}
	for _, h := range r.Holds {
		lines = append(lines, fmt.Sprintf("%s\t%.0f\t%.0f\t%.0f\t%s", h.Scenario, h.RepeatedUs, h.MaxUs, h.MaxWallUs, h.Place))
	}
	return append(lines, "")
}
