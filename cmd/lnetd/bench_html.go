package main

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"slices"

	"github.com/lnetd/lnetd/bench"
)

// The plots are bars in CSS. A plotting library would double the time of a first build.
//
//go:embed bench.html
var pageSource string

type page struct {
	Results  []bench.Result
	Plots    []plot
	HeatMaps []heatMap
}

type plot struct {
	Title  string
	Legend []string
	Rows   []plotRow
}

type plotRow struct {
	Name string
	Bars []bar
}

type bar struct {
	Text    string
	Percent float64
}

// newPlot draws the cases that have values. With logarithmic, each tenfold step is equally long.
func newPlot(title string, legend []string, logarithmic bool, results []bench.Result, valuesOf func(*bench.Result) []float64) plot {
	scale := func(v float64) float64 {
		if logarithmic {
			return math.Log10(max(v, 1))
		}
		return v
	}
	p, longest := plot{Title: title, Legend: legend}, 0.0
	for _, r := range results {
		longest = max(longest, scale(slices.Max(valuesOf(&r))))
	}
	for _, r := range results {
		row := plotRow{Name: resultName(&r)}
		for _, v := range valuesOf(&r) {
			if v > 0 && longest > 0 {
				row.Bars = append(row.Bars, bar{figure(v), math.Round(850*scale(v)/longest) / 10})
			}
		}
		if len(row.Bars) > 0 {
			p.Rows = append(p.Rows, row)
		}
	}
	return p
}

func writeHTML(w io.Writer, results []bench.Result) error {
	p := page{Results: results, Plots: []plot{
		newPlot("Bandwidth, MiB/s", nil, false, results, func(r *bench.Result) []float64 { return []float64{r.MiBPerS} }),
		newPlot("Rate, RPC/s", nil, false, results, func(r *bench.Result) []float64 { return []float64{r.OpsPerS} }),
		newPlot("Latency, µs, on a logarithmic scale", []string{"median", "99th percentile", "maximum"}, true, results, func(r *bench.Result) []float64 {
			l := latencyOf(r)
			return []float64{l.P50, l.P99, l.Max}
		}),
	}}
	for _, m := range bench.Matrices(results) {
		p.HeatMaps = append(p.HeatMaps, newHeatMap(m))
	}
	layout, err := template.New("").Funcs(template.FuncMap{
		"figure":  figure,
		"name":    func(r bench.Result) string { return resultName(&r) },
		"latency": func(r bench.Result) bench.Latency { return latencyOf(&r) },
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	return layout.Execute(w, p)
}
