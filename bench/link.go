package bench

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
)

// Link describes the interface of the node that ran the bench. What the host does not say is 0.
type Link struct {
	Interface    string `json:"interface"`
	MTU          int    `json:"mtu"`
	MbitPerS     int    `json:"mbit_per_s"`
	Credits      int    `json:"credits"`
	PeerCredits  int    `json:"peer_credits"`
	ConnsPerPeer int    `json:"conns_per_peer"`
	BusyPoll     bool   `json:"busy_poll,omitempty"`
}

// localEnd returns the interface that a plan's first server is reached from.
func localEnd(node *lnet.Node, plan *Plan) (nid.NID, *Link) {
	settings, near := node.Settings(), plan.To[0].Net()
	for _, route := range settings.Routes {
		if route.Net == near {
			near = route.Gateway.Net()
			break
		}
	}
	for _, i := range settings.Interfaces {
		id := nid.FromAddr(i.Addr, i.Net)
		if id != plan.Source && (plan.Source.IsValid() || i.Net != near) {
			continue
		}
		link := &Link{Interface: i.Name, Credits: i.Credits, PeerCredits: i.PeerCredits, ConnsPerPeer: i.ConnsPerPeer, BusyPoll: node.PollsBusily()}
		port := host.PortOf(id)
		link.MTU, link.MbitPerS = port.MTU, port.MbitPerS
		return id, link
	}
	return nid.Loopback(), nil
}
