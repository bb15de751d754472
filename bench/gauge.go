package bench

import (
	"cmp"
	"context"
	"time"

	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	// fullShare of a core, or of a link's speed, is as much as traffic gets out of it.
	fullShare = 0.85
	// shortestGauge is the least time over which CPU time can be judged.
	shortestGauge = 200 * time.Millisecond
)

// gauge finds what the lnetd nodes of a case spend on it, from their ports' counters before and after.
type gauge struct {
	nodes    []nid.NID
	partners map[nid.NID][]nid.NID
	read     func(ctx context.Context, node, peer nid.NID) (wire.Port, error)

	before []wire.Port
	began  time.Time
}

func (g *gauge) connect(client, server nid.NID) {
	if g.partners == nil {
		g.partners = map[nid.NID][]nid.NID{}
	}
	for _, p := range []pair{{client, server}, {server, client}} {
		if g.partners[p.from] == nil {
			g.nodes = append(g.nodes, p.from)
		}
		g.partners[p.from] = append(g.partners[p.from], p.to)
	}
}

// readAll leaves a node's port empty if it does not answer, which shows in the case's own RPCs.
func (g *gauge) readAll(ctx context.Context) []wire.Port {
	ports := make([]wire.Port, len(g.nodes))
	_ = selftest.Each(g.nodes, func(i int, node nid.NID) (err error) {
		ports[i], err = g.read(ctx, node, g.partners[node][0])
		return err
	})
	return ports
}

func (g *gauge) begin(ctx context.Context) { g.before, g.began = g.readAll(ctx), time.Now() }

// end adds to a result what has been counted since begin.
func (g *gauge) end(ctx context.Context, r *Result) {
	elapsed, after := time.Since(g.began), g.readAll(ctx)
	fillsLink := func(i int) bool {
		carriesAll := len(g.partners[g.nodes[i]]) == len(g.nodes)-1
		return carriesAll && after[i].MbitPerS > 0 && r.LineShare(int(after[i].MbitPerS)) >= fullShare
	}
	var cpuBound nid.NID // the first
	isLinkBound := false
	for i, node := range g.nodes {
		was, is := &g.before[i], &after[i]
		if was.Cores == 0 || is.Cores == 0 {
			continue
		}
		// A count falls if a connection has been replaced.
		if packets, losses := int32(is.Packets-was.Packets), int32(is.Losses-was.Losses); packets > 0 && losses >= 0 {
			r.Packets, r.Losses = r.Packets+uint64(packets), r.Losses+uint64(losses)
		}
		if elapsed >= shortestGauge && isCPUBound(was, is, len(g.partners[node]), elapsed) {
			cpuBound = cmp.Or(cpuBound, node)
		}
		isLinkBound = isLinkBound || fillsLink(i)
	}
	if cpuBound.IsValid() && !isLinkBound {
		r.CPULimit = cpuBound
	}
}

// isCPUBound reports whether a process has used all its cores, or all that its connections can.
// The time set aside is by the clock, so it also shows cores that the host shares with others.
func isCPUBound(before, after *wire.Port, partners int, elapsed time.Duration) bool {
	cores := func(was, is uint32) float64 { return float64(int32(is-was)) / float64(elapsed.Milliseconds()) }
	busy, aside := cores(before.BusyMillis, after.BusyMillis), cores(before.AsideMillis, after.AsideMillis)
	return max(busy, aside) >= fullShare*float64(after.Cores) || busy-aside >= fullShare*float64(max(int(after.Lanes), 1)*partners)
}
