package lnetctl

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// The other bits of "peer state" that have a meaning here.
const (
	peerMultiRail  = 1 << 0
	peerDiscovered = 1<<4 | 1<<8 // and its NIDs are up to date
)

type peerLayout struct {
	layout
	config    *config.Summary
	level     int
	withState bool
}

func (l peerLayout) render(peers []lnet.PeerInfo) string {
	section := listing("peer")
	for _, p := range peers {
		item := []entry{scalar("primary nid", p.Primary), l.boolean("Multi-Rail", p.MultiRail)}
		if l.withState {
			item = append(item, scalar("peer state", peerState(&p)))
		}
		rails := listing("peer ni")
		for _, ni := range p.NIs {
			rails.items = append(rails.items, l.peerNI(&ni))
		}
		section.items = append(section.items, append(item, rails))
	}
	return l.or(wide).render(section)
}

func peerState(p *lnet.PeerInfo) (state int) {
	for bits, set := range map[int]bool{peerMultiRail: p.MultiRail, config.PeerConfigured: p.Configured, peerDiscovered: p.Discovered} {
		if set {
			state |= bits
		}
	}
	return state
}

func (l peerLayout) peerNI(ni *lnet.PeerNIInfo) []entry {
	fields := []entry{scalar("nid", ni.NID)}
	if l.level == levelBackup {
		return fields
	}
	if l.level >= levelRules {
		fields = append(fields, ruleInfo(ni.Priorities, l.preferences(ni)...))
	}
	state := scalar("state", "NA") // lnetctl tracks only gateways, and a router's peers
	if ni.Gateway || l.config.Settings["routing"] != 0 {
		state = upOrDown("state", !ni.Down)
	}
	if fields = append(fields, state); l.level >= levelCounters {
		c, r := ni.Credits, ni.RouterCredits
		fields = append(fields, scalar("max_ni_tx_credits", c.Max), scalar("available_tx_credits", c.Available), scalar("min_tx_credits", c.Min),
			scalar("tx_q_num_of_buf", ni.QueuedBytes), scalar("available_rtr_credits", r.Available), scalar("min_rtr_credits", r.Min),
			scalar("refcount", 1+c.Max-c.Available), // the table's, and one for each message
			trafficTotals(ni.Traffic))
	}
	if l.level >= levelHealth {
		fields = append(append(fields, trafficByType(ni.Traffic)...), peerHealth(ni.Health))
	}
	return fields
}

func (l peerLayout) preferences(ni *lnet.PeerNIInfo) (lists []entry) {
	var gateways []nid.NID
	seen := map[nid.NID]bool{}
	for _, rule := range l.config.Rules {
		for _, route := range l.config.Routes {
			if g := route.Gateway; !seen[g] && rule.Gateway.Contains(g) && rule.Destination.Contains(ni.NID) {
				gateways, seen[g] = append(gateways, g), true
			}
		}
	}
	if len(gateways) > 0 {
		lists = append(lists, mapping("Preferred gateway NIDs", numbered("NID-", gateways...)...))
	}
	if len(ni.Preferred) > 0 {
		lists = append(lists, mapping("Preferred source NIDs", numbered("NID-", ni.Preferred...)...))
	}
	return lists
}
