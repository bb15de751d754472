package bench

import (
	"context"
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// isHeld reports whether a pair's data can be held to the rail between its two NIDs.
func (m *matrixRun) isHeld(p pair) bool {
	return m.members[p.from].isLnetd && p.from.Net() == p.to.Net()
}

// onNetsOf returns those of some NIDs that share a net with one of the others.
func onNetsOf(some, others []nid.NID) []nid.NID {
	return slices.DeleteFunc(slices.Clone(some), func(n nid.NID) bool {
		return !slices.ContainsFunc(others, func(other nid.NID) bool { return other.Net() == n.Net() })
	})
}

// watchRails returns what tells a pair's result which ports its data has gone through, if it could take others than the named ones.
// Only an lnetd server says which of its own have carried any.
func (m *matrixRun) watchRails(ctx context.Context, p pair) (tell func(*Result)) {
	client, server := m.members[p.from], m.members[p.to]
	shared := onNetsOf(server.nids, client.nids)
	ports := func() []nid.NID { return slices.Concat(onNetsOf(client.nids, shared), shared) }
	if m.isHeld(p) || len(shared) == 0 || slices.Equal(ports(), []nid.NID{p.from, p.to}) {
		return func(*Result) {}
	}
	if !server.isLnetd {
		return func(r *Result) { r.Rails = spaced(ports()) }
	}
	before, _ := m.askPorts(ctx, shared)
	return func(r *Result) {
		after, errs := m.askPorts(ctx, shared)
		var carried []nid.NID
		stray := (r.Bytes + r.Ops*2*wire.SelftestSize) / 20 // discovery and the console send on any rail, but under 5% of that
		for i, port := range shared {
			if errs[i] == nil && before[i].Cores > 0 && after[i].Bytes-before[i].Bytes > stray {
				carried = append(carried, port)
			}
		}
		r.RailsSeen = len(carried) > 0 && !r.Failed()
		if r.RailsSeen {
			shared = carried
		}
		r.Rails = spaced(ports())
		if r.RailsSeen && !slices.Contains(carried, p.to) {
			r.Untested = fmt.Sprintf("clients that cannot be held to one rail sent no data to %v, but to other NIDs of its node", p.to)
		}
	}
}
