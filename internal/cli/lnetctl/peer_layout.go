package lnetctl

import (
	"slices"
	"strings"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// The other bits of "peer state" that have a meaning here.
const (
	peerMultiRail  = 1 << 0
	peerDiscovered = 1<<4 | 1<<8 // and its NIDs are up to date
)

// peerLayout renders the section "peer".
type peerLayout struct {
	layout
	section   longList
	level     int
	withState bool
	routing   bool
	// preferred has an entry for each rule that prefers gateways. Only levelRules shows them.
	preferred []gatewayRule
}

type gatewayRule struct {
	destination nid.Pattern
	gateways    []nid.NID // the routes' gateways that the rule matches
}

func newPeerLayout(release layout, s *config.Summary, level int, withState bool) *peerLayout {
	section := longList{indentation: release.or(wide), key: "peer"}
	l := &peerLayout{layout: release, section: section, level: level, withState: withState, routing: s.Settings["routing"] != 0}
	if level < levelRules {
		return l
	}
	for _, rule := range s.Rules {
		var gateways []nid.NID
		for _, route := range s.Routes {
			if rule.Gateway.Contains(route.Gateway) {
				gateways = append(gateways, route.Gateway)
			}
		}
		if len(gateways) > 0 {
			l.preferred = append(l.preferred, gatewayRule{rule.Destination, container.Distinct(gateways)})
		}
	}
	return l
}

// next returns the text of some more peers.
func (l *peerLayout) next(page []lnet.PeerInfo) string {
	var text strings.Builder
	for _, p := range page {
		text.WriteString(l.section.next(l.peer(&p)...))
	}
	return text.String()
}

func (l *peerLayout) peer(p *lnet.PeerInfo) []entry {
	item := []entry{scalar("primary nid", p.Primary), l.boolean("Multi-Rail", p.MultiRail)}
	if l.withState {
		item = append(item, scalar("peer state", peerState(p)))
	}
	rails := listing("peer ni")
	for _, ni := range byNet(p.NIs) {
		rails.items = append(rails.items, l.peerNI(&ni))
	}
	return append(item, rails)
}

// byNet puts the NIDs of each net together, as a kernel keeps them.
func byNet(nis []lnet.PeerNIInfo) []lnet.PeerNIInfo {
	first := func(ni lnet.PeerNIInfo) int {
		return slices.IndexFunc(nis, func(other lnet.PeerNIInfo) bool { return other.NID.Net() == ni.NID.Net() })
	}
	return slices.SortedStableFunc(slices.Values(nis), func(a, b lnet.PeerNIInfo) int { return first(a) - first(b) })
}

func peerState(p *lnet.PeerInfo) (state int) {
	if p.MultiRail {
		state |= peerMultiRail
	}
	if p.Configured {
		state |= config.PeerConfigured
	}
	if p.Discovered {
		state |= peerDiscovered
	}
	return state
}

func (l *peerLayout) peerNI(ni *lnet.PeerNIInfo) []entry {
	fields := []entry{scalar("nid", ni.NID)}
	if l.level == levelBackup {
		return fields
	}
	if l.level >= levelRules {
		fields = append(fields, ruleInfo(ni.Priorities, l.preferences(ni)...))
	}
	state := "NA" // lnetctl tracks only gateways, and a router's peers
	if ni.Gateway || l.routing {
		state = upOrDown(!ni.Down)
	}
	fields = append(fields, scalar("state", state))
	if l.level >= levelCounters {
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

func (l *peerLayout) preferences(ni *lnet.PeerNIInfo) (lists []entry) {
	var gateways []nid.NID
	for _, rule := range l.preferred {
		if rule.destination.Contains(ni.NID) {
			gateways = append(gateways, rule.gateways...)
		}
	}
	if len(gateways) > 0 {
		lists = append(lists, mapping("Preferred gateway NIDs", numbered("NID-", container.Distinct(gateways)...)...))
	}
	if len(ni.Preferred) > 0 {
		lists = append(lists, mapping("Preferred source NIDs", numbered("NID-", ni.Preferred...)...))
	}
	return lists
}
