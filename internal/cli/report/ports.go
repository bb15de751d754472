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
func (h *HeatMap) markOddities(nodes []nid.NID) {
	for t, name := range traitNames {
		var values []string
		having, known := map[string][]string{}, 0
		for i, row := range h.Rows {
			if text := row.Traits[t].Text; text != "" {
				if having[text] == nil {
					values = append(values, text)
				}
				having[text], known = append(having[text], nodes[i].String()), known+1
			}
		}
		isOdd := func(text string) bool { return text != "" && 2*len(having[text]) <= known }
		for i := range h.Rows {
			h.Rows[i].Traits[t].IsOdd = isOdd(h.Rows[i].Traits[t].Text)
		}
		for _, text := range values {
			if isOdd(text) {
				h.Oddities = append(h.Oddities, fmt.Sprintf("%s is %s on %s, unlike on %d other nodes", name, text, JoinAbridged(hostlist.Fold(having[text])), known-len(having[text])))
			}
		}
	}
}
