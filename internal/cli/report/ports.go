package report

import (
	"fmt"
	"strconv"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/naming/hostlist"
	"github.com/lnetd/lnetd/nid"
)

// trait is something in which the ports of a rack should agree. It is empty where it is not known.
type trait struct {
	Text  string
	IsOdd bool
}

var traitNames = [...]string{"the MTU", "the speed", "the firmware"}

func traitsOf(p bench.Port) (traits [len(traitNames)]trait) {
	if p.MTU > 0 {
		traits[0].Text = strconv.Itoa(p.MTU)
	}
	if p.MbitPerS > 0 {
		traits[1].Text = formatSpeed(p.MbitPerS)
	}
	traits[2].Text = p.Firmware
	return traits
}

func formatSpeed(mbitPerS int) string { return fmt.Sprintf("%g Gbit/s", float64(mbitPerS)/1000) }

// markOddities marks each trait that not more than half of the nodes share, and says so once for each value.
func (h *heatMap) markOddities(nodes []nid.NID) {
	for t, name := range traitNames {
		var known []int // the rows
		for i, row := range h.Rows {
			if row.Traits[t].Text != "" {
				known = append(known, i)
			}
		}
		textOf := func(row int) string { return h.Rows[row].Traits[t].Text }
		for _, alike := range GroupBy(known, textOf) {
			if 2*len(alike) > len(known) {
				continue
			}
			var names []string
			for _, i := range alike {
				h.Rows[i].Traits[t].IsOdd = true
				names = append(names, nodes[i].String())
			}
			h.Oddities = append(h.Oddities, fmt.Sprintf("%s is %s on %s, unlike on %d other nodes", name, textOf(alike[0]), JoinAbridged(hostlist.Fold(names)), len(known)-len(alike)))
		}
	}
}
