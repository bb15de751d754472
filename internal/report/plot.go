package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/lnetd/lnetd/bench"
)

// The edges of a plot's frame, in the units of its SVG. A plotting library would double the time of a first build.
const (
	plotLeft, plotRight = 62.0, 470.0
	plotTop, plotBottom = 12.0, 222.0
	plotInset           = 20.0 // keeps the first and last points off the frame
	labelWidth          = 34.0
	plotColours         = 8
)

// plot has a line for each concurrency over the sizes, or else one line over the concurrencies.
type plot struct {
	Title, XTitle  string
	XTicks, YTicks []tick
	Lines          []plotLine
}

type tick struct {
	At   float64
	Text string
}

type plotLine struct {
	Name   string
	Colour int
	Dashed bool
	Points []plotPoint
}

type plotPoint struct {
	X, Y float64
	Hint string
}

// measure is a figure of a result. One that is 0 was not measured.
type measure struct {
	name string
	of   func(*bench.Result) float64
}

// axis puts values between two positions.
type axis struct {
	low, high, from, to float64
	logarithmic         bool
}

func (a axis) at(v float64) float64 {
	share := (v - a.low) / (a.high - a.low)
	switch {
	case a.low == a.high:
		share = 0.5
	case a.logarithmic:
		share = math.Log(v/a.low) / math.Log(a.high/a.low)
	}
	return math.Round(10*(a.from+share*(a.to-a.from))) / 10
}

func tickText(v float64) string {
	switch {
	case v >= 1e6:
		return fmt.Sprintf("%.4gM", v/1e6)
	case v >= 1e4:
		return fmt.Sprintf("%.4gk", v/1e3)
	}
	return fmt.Sprintf("%.4g", v)
}

// valueAxis spans values, which are above 0, from one round number to another.
func valueAxis(values []float64, logarithmic bool) (a axis, ticks []tick) {
	least, most := slices.Min(values), slices.Max(values)
	var marks []float64
	if logarithmic {
		for power := math.Floor(math.Log10(least)); power <= math.Floor(math.Log10(most))+1; power++ {
			marks = append(marks, math.Pow(10, power))
		}
	} else {
		const mostSteps = 5
		steps := []float64{1, 2, 5, 10}
		unit := math.Pow(10, math.Floor(math.Log10(most/mostSteps)))
		step := unit * steps[slices.IndexFunc(steps, func(s float64) bool { return s == 10 || s*unit*mostSteps >= most })]
		for i := range int(math.Ceil(most/step)) + 1 {
			marks = append(marks, float64(i)*step)
		}
	}
	a = axis{marks[0], marks[len(marks)-1], plotBottom, plotTop, logarithmic}
	for _, mark := range marks {
		ticks = append(ticks, tick{a.at(mark), tickText(mark)})
	}
	return a, ticks
}

// sweepAxis spans sizes or concurrencies, and labels those that have room.
func sweepAxis(values []int, format func(int) string) (a axis, ticks []tick) {
	a = axis{float64(values[0]), float64(values[len(values)-1]), plotLeft + plotInset, plotRight - plotInset, true}
	for _, v := range values {
		if at := a.at(float64(v)); len(ticks) == 0 || at-ticks[len(ticks)-1].At >= labelWidth {
			ticks = append(ticks, tick{at, format(v)})
		}
	}
	return a, ticks
}

func distinctOf(results []bench.Result, field func(bench.Result) int) (values []int) {
	for _, r := range results {
		values = append(values, field(r))
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func sizeOf(r bench.Result) int        { return r.Size }
func concurrencyOf(r bench.Result) int { return r.Concurrency }

// newPlot draws the results of one operation. A second measure is dashed. With nothing to draw, it has no lines.
func newPlot(title string, logarithmic bool, results []bench.Result, measures ...measure) plot {
	p := plot{Title: title, XTitle: "size"}
	results = slices.DeleteFunc(slices.Clone(results), func(r bench.Result) bool {
		return slices.ContainsFunc(measures, func(m measure) bool { return m.of(&r) <= 0 })
	})
	if len(results) == 0 {
		return p
	}
	swept, format, fixed, lineName := sizeOf, FormatSize, concurrencyOf, func(n int) string { return fmt.Sprint(n, " in flight") }
	if len(distinctOf(results, sizeOf)) == 1 {
		p.XTitle, swept, format, fixed, lineName = "RPCs in flight", concurrencyOf, strconv.Itoa, sizeOf, FormatSize
	}
	if results[0].Op == bench.Ping {
		lineName = func(int) string { return "" }
	}
	slices.SortStableFunc(results, func(a, b bench.Result) int { return swept(a) - swept(b) })
	var values []float64
	for _, r := range results {
		for _, m := range measures {
			values = append(values, m.of(&r))
		}
	}
	var x, y axis
	x, p.XTicks = sweepAxis(distinctOf(results, swept), format)
	y, p.YTicks = valueAxis(values, logarithmic)
	for i, own := range distinctOf(results, fixed) {
		for j, m := range measures {
			line := plotLine{Name: lineName(own), Colour: i % plotColours, Dashed: j > 0}
			for _, r := range results {
				if v := m.of(&r); fixed(r) == own {
					line.Points = append(line.Points, plotPoint{x.at(float64(swept(r))), y.at(v), fmt.Sprintf("%s: %s %s", CaseName(r.Case), Figure(v), m.name)})
				}
			}
			p.Lines = append(p.Lines, line)
		}
	}
	return p
}

// plotsOf returns a plot of speed and one of latency for each operation.
func plotsOf(results []bench.Result) (plots []plot) {
	for _, op := range []bench.Op{bench.Write, bench.Read, bench.Ping} {
		own := slices.DeleteFunc(slices.Clone(results), func(r bench.Result) bool { return r.Op != op })
		title, speed := "bandwidth, MiB/s", measure{"MiB/s", func(r *bench.Result) float64 { return r.MiBPerS }}
		if op == bench.Ping {
			title, speed = "rate, RPC/s", measure{"RPC/s", func(r *bench.Result) float64 { return r.OpsPerS }}
		}
		plots = append(plots,
			newPlot(fmt.Sprint(op, " ", title), false, own, speed),
			newPlot(fmt.Sprint(op, " latency, µs: median, and p99 dashed"), true, own,
				measure{"µs median", func(r *bench.Result) float64 { return latencyOf(r).P50 }},
				measure{"µs p99", func(r *bench.Result) float64 { return latencyOf(r).P99 }}))
	}
	return slices.DeleteFunc(plots, func(p plot) bool { return len(p.Lines) == 0 })
}
