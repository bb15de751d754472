package report

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"slices"

	"github.com/lnetd/lnetd/bench"
)

//go:embed bench.html
var pageSource string

// longestBar is in percent of its table cell.
const longestBar = 85

type page struct {
	HeatMaps []HeatMap
	Plots    []plot
	Results  []bench.Result // without a matrix's pairs
}

// Bar returns the length of a result's bandwidth bar.
func (p page) Bar(r bench.Result) float64 {
	most := 0.0
	for _, other := range p.Results {
		most = max(most, other.MiBPerS)
	}
	return math.Round(10*longestBar*r.MiBPerS/most) / 10
}

// Frame returns the edges of every plot.
func (page) Frame() (frame struct{ Left, Right, Top, Bottom float64 }) {
	frame.Left, frame.Right, frame.Top, frame.Bottom = plotLeft, plotRight, plotTop, plotBottom
	return frame
}

// WriteHTML writes one page that needs no other file.
func WriteHTML(w io.Writer, results []bench.Result) error {
	p := page{Results: slices.DeleteFunc(slices.Clone(results), func(r bench.Result) bool { return r.From.IsValid() })}
	p.Plots = plotsOf(p.Results)
	for _, m := range bench.Matrices(results) {
		p.HeatMaps = append(p.HeatMaps, NewHeatMap(m))
	}
	layout, err := template.New("").Funcs(template.FuncMap{
		"figure":  Figure,
		"name":    CaseName,
		"latency": func(r bench.Result) bench.Latency { return latencyOf(&r) },
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	return layout.Execute(w, p)
}
