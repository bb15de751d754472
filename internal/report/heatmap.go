package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lnetd/lnetd/bench"
)

// mostNodesWithFigures is the largest heat map whose cells have room for their rates.
const mostNodesWithFigures = 12

// Shade is how a pair's rate compares with the typical one.
type Shade struct {
	Class, Meaning string
	glyph          string
	least          float64 // share of the typical rate
}

var (
	failedShade = Shade{"dead", "failed", "x", 0}
	rateShades  = []Shade{
		{"q5", "90% or more", "█", 0.9}, {"q4", "75 to 90%", "▓", 0.75}, {"q3", "50 to 75%", "▒", 0.5}, {"q2", "25 to 50%", "░", 0.25}, {"q1", "under 25%", "·", 0},
	}
)

// HeatMap is a matrix ready to draw.
type HeatMap struct {
	Case, Unit string
	Typical    float64
	Rows       []heatRow
	Suspects   []string
	Errors     []string // the distinct ones
}

type heatRow struct {
	Node  string
	Cells []heatCell
	// AsClient and AsServer are the medians of the node's pairs that moved data.
	AsClient, AsServer float64
	Failed             int // pairs, in either role
}

// heatCell is zero for a pair that was not run.
type heatCell struct {
	Text  string
	Shade Shade
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// NewHeatMap shades each pair of a matrix by its rate.
func NewHeatMap(m *bench.Matrix) HeatMap {
	unit, perRPC := "MiB/s", float64(m.Case.Size)/(1<<20)
	if m.Case.Op == bench.Ping {
		unit, perRPC = "RPC/s", 1
	}
	h := HeatMap{Case: CaseName(m.Case), Unit: unit, Typical: m.Typical() * perRPC, Suspects: Abridge(m.Suspects()), Rows: make([]heatRow, len(m.Nodes))}
	if len(h.Suspects) > mostListed {
		h.Suspects[mostListed] += "; if the pairs share a link or a host, measure fewer at once with --parallel"
	}
	asClient, asServer := make([][]float64, len(m.Nodes)), make([][]float64, len(m.Nodes))
	for i, from := range m.Nodes {
		h.Rows[i].Node, h.Rows[i].Cells = from.String(), make([]heatCell, len(m.Nodes))
		for j, to := range m.Nodes {
			r, ok := m.Pair(from, to)
			if !ok {
				continue
			}
			switch rate := r.OpsPerS * perRPC; {
			case r.Ops == 0 || r.Errors > 0:
				h.Rows[i].Cells[j] = heatCell{failedShade.Meaning, failedShade}
				h.Errors = append(h.Errors, cmp.Or(r.FirstError, "no RPC ended in time"))
				h.Rows[i].Failed++
				h.Rows[j].Failed++
			default:
				h.Rows[i].Cells[j] = heatCell{Figure(rate), rateShades[slices.IndexFunc(rateShades, func(s Shade) bool { return rate >= s.least*h.Typical })]}
				asClient[i] = append(asClient[i], rate)
				asServer[j] = append(asServer[j], rate)
			}
		}
	}
	for i := range h.Rows {
		h.Rows[i].AsClient, h.Rows[i].AsServer = median(asClient[i]), median(asServer[i])
	}
	slices.Sort(h.Errors)
	h.Errors = Abridge(slices.Compact(h.Errors))
	return h
}

// Shades is for the legend.
func (HeatMap) Shades() []Shade { return append(slices.Clone(rateShades), failedShade) }

// HasFigures reports whether the cells show their rates.
func (h HeatMap) HasFigures() bool { return len(h.Rows) <= mostNodesWithFigures }

// Text draws the map for a terminal. A large one has a character for each pair.
func (h HeatMap) Text() string {
	rows := [][]string{{"", ruler(len(h.Rows))}}
	if h.HasFigures() {
		rows[0] = rows[0][:1]
		for i := range h.Rows {
			rows[0] = append(rows[0], strconv.Itoa(i+1))
		}
	}
	for i, row := range h.Rows {
		var cells, glyphs []string
		for _, cell := range row.Cells {
			cells = append(cells, cell.Shade.glyph+" "+cell.Text)
			glyphs = append(glyphs, cmp.Or(cell.Shade.glyph, " "))
		}
		if !h.HasFigures() {
			cells = []string{strings.Join(glyphs, "")}
		}
		rows = append(rows, append([]string{fmt.Sprintf("%*d %s", len(strconv.Itoa(len(h.Rows))), i+1, row.Node)}, cells...))
	}
	var legend []string
	for _, s := range h.Shades() {
		legend = append(legend, s.glyph+" "+s.Meaning)
	}
	return fmt.Sprintf("%s in %s; each row is a client, each column a server\n%sof the typical %s %[2]s: %[5]s\n%s\n", h.Case, h.Unit, Table(rows),
		Figure(h.Typical), strings.Join(legend, "  "), cmp.Or(strings.Join(h.Suspects, "\n"), "no node or link stands out"))
}

// ruler numbers every tenth of so many columns.
func ruler(columns int) (marks string) {
	for column := 1; column <= columns; column += 10 {
		marks += fmt.Sprintf("%-10d", column)
	}
	return strings.TrimSpace(marks)
}
