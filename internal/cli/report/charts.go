package report

import (
	"cmp"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-analyze/charts"

	"github.com/lnetd/lnetd/bench"
)

const (
	chartWidth, chartHeight = 520, 290
	// mostLabelledBars is how many bars have room for their figures.
	mostLabelledBars = 12
	// mostPoints keeps the page of a long soak small.
	mostPoints = 500
)

// chart is a drawing of figures.
type chart struct {
	Title string
	paint func(*charts.Painter) error
}

// SVG draws the chart. Only numbers and fixed words go into it, so it is safe in a page.
func (c chart) SVG() (template.HTML, error) {
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: chartWidth, Height: chartHeight})
	if err := c.paint(painter); err != nil {
		return "", fmt.Errorf("cannot draw %s: %w", c.Title, err)
	}
	svg, err := painter.Bytes()
	return template.HTML(svg), err
}

func formatFigure(v float64) string {
	if v == 0 {
		return "0"
	}
	return Figure(v)
}

// formatMicros writes microseconds in the unit that suits them.
func formatMicros(us float64) string {
	switch {
	case us == 0:
		return "0"
	case us >= 1e6:
		return fmt.Sprintf("%.3g s", us/1e6)
	case us >= 999.5:
		return fmt.Sprintf("%.3g ms", us/1e3)
	}
	return fmt.Sprintf("%.3g µs", us)
}

// sweep has a group of bars for each size, with a bar for each concurrency. Bars cannot hide each other, as equal lines do.
type sweep struct {
	sizes, concurrencies []int
	values               [][]float64 // by concurrency, then size
}

// newSweep takes the mean of repeated results, and leaves out those with no figure.
func newSweep(records []Record, figure func(*Record) float64) (s sweep) {
	groups, sizes, concurrencies := map[[2]int][]Record{}, map[int]bool{}, map[int]bool{}
	for _, r := range records {
		if key := [2]int{r.Concurrency, r.Size}; figure(&r) > 0 {
			groups[key] = append(groups[key], r)
			sizes[r.Size], concurrencies[r.Concurrency] = true, true
		}
	}
	s.sizes, s.concurrencies = slices.Sorted(maps.Keys(sizes)), slices.Sorted(maps.Keys(concurrencies))
	for _, concurrency := range s.concurrencies {
		row := slices.Repeat([]float64{charts.GetNullValue()}, len(s.sizes))
		for i, size := range s.sizes {
			if repeats := groups[[2]int{concurrency, size}]; repeats != nil {
				row[i], _ = estimate(repeats, figure)
			}
		}
		s.values = append(s.values, row)
	}
	return s
}

func (s sweep) chart(title string, format charts.ValueFormatter) chart {
	option := charts.NewBarChartOptionWithData(s.values)
	option.ValueAxis = []charts.ValueAxisOption{{Min: new(0.0), ValueFormatter: format, PreferNiceIntervals: new(true)}}
	for _, size := range s.sizes {
		option.CategoryAxis.Labels = append(option.CategoryAxis.Labels, FormatSize(size))
	}
	for i, concurrency := range s.concurrencies {
		option.Legend.SeriesNames = append(option.Legend.SeriesNames, fmt.Sprint(concurrency, " in flight"))
		option.SeriesList[i].Label = charts.SeriesLabel{Show: new(len(s.sizes)*len(s.concurrencies) <= mostLabelledBars), ValueFormatter: format}
	}
	if len(s.sizes) == 1 { // the library would put a single label at the edge
		option.CategoryAxis.Show, title = new(false), strings.Replace(title, " on ", strings.TrimSuffix(" "+FormatSize(s.sizes[0]), " -")+" on ", 1)
	}
	option.BarSize = min(0.25*float64(len(s.concurrencies)*len(s.sizes)), 0.85)
	option.Legend.Padding = charts.NewBox(0, 0, 0, 14)
	return chart{title, func(p *charts.Painter) error { return p.BarChart(option) }}
}

// sweepCharts returns one of the speed and two of the latency, for each transport and operation.
func sweepCharts(totals []Record) (list []chart) {
	type key struct {
		transport string
		op        bench.Op
	}
	for _, group := range GroupBy(totals, func(r Record) key { return key{r.Transport, r.Op} }) {
		_, unit, rate := rateOf(group[0].Op)
		for _, m := range []struct {
			name   string
			figure func(*Record) float64
			format charts.ValueFormatter
		}{
			{unit, rate, formatFigure},
			{"median latency", func(r *Record) float64 { return latencyOf(r).P50 }, formatMicros},
			{"p99 latency", func(r *Record) float64 { return latencyOf(r).P99 }, formatMicros},
		} {
			s := newSweep(group, m.figure)
			if len(s.values) > 0 {
				list = append(list, s.chart(fmt.Sprintf("%s on %s: %s", group[0].Op, group[0].Transport, m.name), m.format))
			}
		}
	}
	return list
}

// timeCharts returns one for each case that has intervals. Where they are merged the lowest is kept, since a soak looks for dips.
func timeCharts(intervals []Record) (list []chart) {
	for len(intervals) > 0 {
		first := intervals[0]
		count := slices.IndexFunc(intervals, func(r Record) bool { return r.Case != first.Case })
		if count < 0 {
			count = len(intervals)
		}
		_, unit, rate := rateOf(first.Op)
		var (
			rates []float64
			times []string
		)
		for merged := range slices.Chunk(intervals[:count], (count+mostPoints-1)/mostPoints) {
			lowest := slices.MinFunc(merged, func(a, b Record) int { return cmp.Compare(rate(&a), rate(&b)) })
			rates, times = append(rates, rate(&lowest)), append(times, merged[0].Time.Format(time.TimeOnly))
		}
		option := charts.NewLineChartOptionWithData([][]float64{rates})
		option.XAxis.Labels, option.XAxis.LabelCount = times, min(len(times), 5)
		option.YAxis = []charts.YAxisOption{{Min: new(0.0), ValueFormatter: formatFigure, PreferNiceIntervals: new(true)}}
		title := fmt.Sprintf("%s over time: %s", CaseName(first.Case), unit)
		list = append(list, chart{title, func(p *charts.Painter) error { return p.LineChart(option) }})
		intervals = intervals[count:]
	}
	return list
}
