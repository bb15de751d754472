package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/nid"
)

const (
	// mostNodesWithFigures is the largest heat map whose cells have room for their rates.
	mostNodesWithFigures = 12
	// mostCellsForAPair is how empty a larger map may be. Beyond it only the nodes are listed.
	mostCellsForAPair = 4
)

// shade is how a pair's rate compares with the typical one.
type shade struct {
	Class, Meaning string
	glyph          string
	least          float64 // share of the typical rate
}

var (
	failedShade   = shade{"dead", "failed", "x", 0}
	untestedShade = shade{"untested", "not tested", "?", 0}
	rateShades    = []shade{
		{"q5", "90% or more", "█", 0.9}, {"q4", "75 to 90%", "▓", 0.75}, {"q3", "50 to 75%", "▒", 0.5}, {"q2", "25 to 50%", "░", 0.25}, {"q1", "under 25%", "·", 0},
	}
)

// heatMap is a matrix ready to draw.
type heatMap struct {
	Case, Unit  string
	Typical     float64
	Rows        []nodeRow
	Findings    []bench.Finding
	MixedSpeeds bool
	Errors      []string // the distinct ones
	Oddities    []string // of the ports
	HasCells    bool
	isWhole     bool // each pair that was planned was tested
}

// nodeRow is one node of a [heatMap].
type nodeRow struct {
	Node      string
	IsSuspect bool
	Cells     []heatCell
	// AsClient and AsServer are the medians of the node's pairs that moved data.
	AsClient, AsServer float64
	Latency            float64 // the mean time of an RPC at the lower of those rates, in microseconds
	Failed             int     // pairs, in either role
	Loss               string  // the median share of packets in the worse role, or else of pings that were late
	Traits             [len(traitNames)]trait
}

// heatCell is zero for a pair that was not run.
type heatCell struct {
	Text  string
	Shade shade
}

// heatMapsOf returns one for each case that the records have pairs of.
func heatMapsOf(records []Record) (maps []heatMap) {
	var results []bench.Result
	hosts, summaries := map[nid.NID]string{}, map[string]*Summary{}
	for _, r := range ofKind(records, bench.KindPair, bench.KindRecheck) {
		results = append(results, r.Result)
		hosts[r.From], hosts[r.To], summaries[r.Run] = r.FromHost, r.Host, cmp.Or(r.Summary, summaries[r.Run])
	}
	for _, m := range bench.Matrices(results) {
		settings := cmp.Or(summaries[m.Run], &Summary{})
		m.SlowShare, m.MixedSpeeds = settings.SlowBelow/100, settings.MixedSpeeds
		maps = append(maps, newHeatMap(m, hosts))
	}
	return maps
}

// samples holds a figure of each of a node's pairs, as a client and as a server.
type samples [2][]float64

func newHeatMap(m *bench.Matrix, hosts map[nid.NID]string) heatMap {
	unit, perRPC := "MiB/s", float64(m.Case.Size)/(1<<20)
	if m.Case.Op == bench.Ping {
		unit, perRPC = "RPC/s", 1
	}
	pairs, nodes := slices.Collect(m.All()), len(m.Nodes)
	h := heatMap{Case: CaseName(m.Case), Unit: unit, Typical: m.Typical() * perRPC, Findings: m.Findings(), MixedSpeeds: m.MixedSpeeds, Rows: make([]nodeRow, nodes)}
	h.HasCells = h.HasFigures() || nodes*nodes <= mostCellsForAPair*len(pairs)
	place := map[nid.NID]int{}
	for i, n := range m.Nodes {
		place[n], h.Rows[i].Node = i, endName(n, hosts[n], 1)
		if h.HasCells {
			h.Rows[i].Cells = make([]heatCell, nodes)
		}
	}
	for _, f := range h.Findings {
		if i, isNode := place[f.Node]; isNode {
			h.Rows[i].IsSuspect = true
		}
	}
	rates, losses := make([]samples, nodes), make([]samples, nodes)
	for _, r := range pairs {
		ends := [2]int{place[r.From], place[r.To]}
		cell := h.cellOf(&r, r.OpsPerS*perRPC)
		for role, i := range ends {
			switch cell.Shade {
			case untestedShade:
			case failedShade:
				h.Rows[i].Failed++
			default:
				rates[i][role] = append(rates[i][role], r.OpsPerS*perRPC)
			}
			if r.Packets > 0 {
				losses[i][role] = append(losses[i][role], r.LossShare())
			}
		}
		if h.HasCells {
			h.Rows[ends[0]].Cells[ends[1]] = cell
		}
	}
	ports := m.Ports()
	for i, n := range m.Nodes {
		h.Rows[i].describe(rates[i], losses[i], ports[n], float64(m.Case.Concurrency)*perRPC)
	}
	h.markOddities(m.Nodes)
	slices.Sort(h.Errors)
	h.Errors = Abridge(slices.Compact(h.Errors))
	return h
}

// cellOf also collects the pair's error.
func (h *heatMap) cellOf(r *bench.Result, rate float64) heatCell {
	switch {
	case r.Untested != "" && r.Errors == 0:
		return heatCell{"untested", untestedShade}
	case r.Failed():
		h.Errors = append(h.Errors, cmp.Or(r.FirstError, "no RPC ended in time"))
		return heatCell{failedShade.Meaning, failedShade}
	}
	at := slices.IndexFunc(rateShades, func(s shade) bool { return rate >= s.least*h.Typical })
	return heatCell{Figure(rate), rateShades[max(at, 0)]}
}

// describe fills in a node's figures. inFlight is in MiB or RPCs, as the rates are.
func (r *nodeRow) describe(rates, losses samples, port bench.Port, inFlight float64) {
	r.AsClient, r.AsServer, r.Traits = container.Median(rates[0]), container.Median(rates[1]), traitsOf(port)
	if r.lowerRate() > 0 {
		r.Latency = 1e6 * inFlight / r.lowerRate()
	}
	if port.Pings > 0 {
		r.Loss = fmt.Sprintf("%d of %d pings late", port.Late, port.Pings)
	} else if len(losses[0])+len(losses[1]) > 0 {
		r.Loss = fmt.Sprintf("%.2f%%", 100*max(container.Median(losses[0]), container.Median(losses[1])))
	}
}

func (r nodeRow) lowerRate() float64 { return min(r.AsClient, r.AsServer) }

func (r nodeRow) urgency() int {
	switch {
	case r.IsSuspect:
		return 2
	case slices.ContainsFunc(r.Traits[:], func(t trait) bool { return t.IsOdd }):
		return 1
	}
	return 0
}

// WorstFirst has the suspects first, then the odd ports, and then the others by the lower of their two rates.
func (h heatMap) WorstFirst() []nodeRow {
	return slices.SortedStableFunc(slices.Values(h.Rows), func(a, b nodeRow) int {
		return cmp.Or(b.urgency()-a.urgency(), cmp.Compare(a.lowerRate(), b.lowerRate()))
	})
}

// Suspects returns the first of the findings.
func (h heatMap) Suspects() (texts []string) {
	for _, f := range h.Findings {
		texts = append(texts, f.Text)
	}
	return Abridge(texts)
}

// Acquittal says how much a map without findings proves.
func (h heatMap) Acquittal() string {
	switch {
	case h.MixedSpeeds:
		return "the nodes were not held against each other"
	case !h.isWhole:
		return "not every pair was tested, so a fault may have gone unseen"
	}
	return nothingStandsOut
}

func (h heatMap) verdict() string { return cmp.Or(strings.Join(h.Suspects(), "\n"), h.Acquittal()) }

// worstNodes is the text of a map that has no cells.
func (h heatMap) worstNodes() string {
	rows := [][]string{{"NODE", "AS CLIENT", "AS SERVER", "RPC TIME", "FAILED PAIRS"}}
	for _, r := range h.WorstFirst()[:mostListed] {
		rows = append(rows, []string{r.Node, Figure(r.AsClient), Figure(r.AsServer), formatMicros(r.Latency), strconv.Itoa(r.Failed)})
	}
	return fmt.Sprintf("%s in %s; a typical pair has %s, and these are the worst of %d nodes\n%s%s\n", h.Case, h.Unit, Figure(h.Typical), len(h.Rows), Table(rows), h.verdict())
}

// Shades is for the legend.
func (heatMap) Shades() []shade { return append(slices.Clone(rateShades), failedShade, untestedShade) }

// HasFigures reports whether the cells show their rates.
func (h heatMap) HasFigures() bool { return len(h.Rows) <= mostNodesWithFigures }

// Text draws the map for a terminal. A large one has a character for each pair.
func (h heatMap) Text() string {
	if !h.HasCells {
		return h.worstNodes()
	}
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
		Figure(h.Typical), strings.Join(legend, "  "), h.verdict())
}

// ruler numbers every tenth of so many columns.
func ruler(columns int) (marks string) {
	for column := 1; column <= columns; column += 10 {
		marks += fmt.Sprintf("%-10d", column)
	}
	return strings.TrimSpace(marks)
}
