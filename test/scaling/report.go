package main

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// The targets, apart from each workload's own.
const (
	minTwoFlows = 0.95
	maxGrowth   = 1.05
	maxHoldUs   = 1000
	// timerTakes allows for the clock's ticks, which take a partition's lock too.
	timerTakes = 0.05
)

// report is the line of JSON.
type report struct {
	LongestHoldUs     float64 `json:"longest_hold_us"`
	LongestHoldOnceUs float64 `json:"longest_hold_once_us"` // in CPU time, in any round
	LongestHoldRawUs  float64 `json:"longest_hold_raw_us"`  // by the wall clock, in any round

	Cores  int              `json:"cores"`
	Missed []string         `json:"missed"`
	Speeds map[string]speed `json:"speeds"` // by workload
	lockFigures
}

func newReport(speeds map[string]speed, locks lockFigures) *report {
	r := &report{Cores: runtime.GOMAXPROCS(0), Missed: []string{}, Speeds: speeds, lockFigures: locks}
	for _, h := range locks.Holds {
		r.LongestHoldUs = max(r.LongestHoldUs, h.RepeatedUs)
		r.LongestHoldOnceUs = max(r.LongestHoldOnceUs, h.MaxUs)
		r.LongestHoldRawUs = max(r.LongestHoldRawUs, h.MaxWallUs)
	}

	for _, w := range append(driverWorkloads(), freeWorkloads...) {
		r.require(w.sharesNoMoreThanItMay(locks.Sharing[w.name]), fmt.Sprintf("%s: a message may take shared locks %v times", w.name, w.maxSharedTakes))
		s, isTimed := speeds[w.name]
		r.require(w.maxInstructions == 0 || s.Instructions <= w.maxInstructions, fmt.Sprintf("%s: a message may take %v instructions", w.name, w.maxInstructions))
		r.require(!isTimed || w.maxSharedTakes > 0 || s.TwoFlows >= minTwoFlows, fmt.Sprintf("%s: two_flows must be at least %v", w.name, minTwoFlows))
	}
	r.require(speeds[manyPeers.name].Instructions <= maxGrowth*speeds[fewPeers.name].Instructions, fmt.Sprint("instructions may grow with the peers by a factor of ", maxGrowth))
	r.require(len(locks.Control.Shared) > 0, "the control must show a shared lock")
	r.require(r.Cores > 1, "two_flows needs two cores")
	r.require(r.LongestHoldUs < maxHoldUs, fmt.Sprint("longest_hold_us must be under ", maxHoldUs))
	return r
}

func (w workload) sharesNoMoreThanItMay(s sharing) bool {
	return len(s.Shared) == 0 || (w.maxSharedTakes > 0 && s.Takes <= w.maxSharedTakes+timerTakes)
}

func (r *report) require(met bool, target string) {
	if !met {
		r.Missed = append(r.Missed, target)
	}
}

func (r *report) print() {
	lines := slices.Concat(r.speedTable(), r.curveTable(), r.sharingTable(), r.holdTable())
	for _, target := range r.Missed {
		lines = append(lines, "MISSED: "+target)
	}
	if len(r.Missed) == 0 {
		lines = append(lines, "All targets are met.")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	must(fmt.Fprintln(table, strings.Join(lines, "\n")))
	check(table.Flush())
}

func (r *report) speedTable() []string {
	lines := []string{"A message, on a driver that costs nothing\tinstructions\tlocked\tns\ttwo flows"}
	for _, w := range append(timedWorkloads(), fewPeers, manyPeers) {
		s := r.Speeds[w.name]
		line := fmt.Sprintf("%s\t%.0f\t%.1f\t%.0f\t", w.name, s.Instructions, s.Locked, s.NsPerMessage)
		if s.TwoFlows > 0 {
			line += fmt.Sprintf("%.3f", s.TwoFlows)
		}
		lines = append(lines, line)
	}
	return append(lines, "")
}

func (r *report) curveTable() []string {
	lines := []string{"Million messages a second, and the gain over one flow", "flows"}
	for _, w := range timedWorkloads() {
		lines[1] += "\t" + w.name
	}
	for i, flows := range flowCounts() {
		line := fmt.Sprint(flows)
		for _, w := range timedWorkloads() {
			curve := r.Speeds[w.name].Curve
			line += fmt.Sprintf("\t%.2f (%.2fx)", curve[i].MessagesPerS/1e6, curve[i].MessagesPerS/curve[0].MessagesPerS)
		}
		lines = append(lines, line)
	}
	return append(lines, "")
}

func (r *report) sharingTable() []string {
	row := func(name string, s sharing) string {
		return fmt.Sprintf("%s\t%d\t%.2f\t%s", name, len(s.Shared), s.Takes, strings.Join(slices.Compact(slices.Clone(s.Shared)), ", "))
	}
	lines := []string{"Locks that flows share\tcount\ttakes a message\twhere"}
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
