package kernel

// The tables in debugfs. A row that names no NID where one belongs is a heading.

import (
	"strconv"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

// NI is the state of an interface, with the credits of all CPU partitions summed.
type NI struct {
	localnode.NI
	Credits credits.Level
}

// parseNIs reads rows of: nid status alive refs peer rtr max tx min. An interface has one for each CPU partition.
func parseNIs(rows [][]string) (nis []NI) {
	for _, row := range rows {
		if len(row) < 9 {
			continue
		}
		id, err := nid.Parse(row[0])
		if err != nil {
			continue
		}
		if len(nis) == 0 || nis[len(nis)-1].NID != id {
			ni := localnode.NI{NID: id}
			ni.Depth, _ = strconv.Atoi(row[4])
			if row[1] == "down" {
				ni.Down = "the kernel marks it down"
			}
			nis = append(nis, NI{NI: ni})
		}
		addLevel(&nis[len(nis)-1].Credits, row[6:9]...)
	}
	return nis
}

// parseRoutes reads rows of: net hops priority state router.
func parseRoutes(rows [][]string) (routes []localnode.GatewayRoute) {
	for _, row := range rows {
		if len(row) != 5 {
			continue
		}
		net, netErr := nid.ParseNet(row[0])
		gateway, err := nid.Parse(row[4])
		if netErr != nil || err != nil {
			continue
		}
		hops, _ := strconv.Atoi(row[1])
		routes = append(routes, newRoute(net, gateway, hops, row[3] != "down"))
	}
	return routes
}

func newRoute(net nid.Net, gateway nid.NID, hops int, isUp bool) localnode.GatewayRoute {
	route := localnode.GatewayRoute{Net: net, Gateway: gateway, Hops: max(hops, 0)}
	if !isUp {
		route.Down = "the kernel marks the route down"
	}
	return route
}

// Peer is a NID that the kernel has talked to.
type Peer struct {
	NID         nid.NID
	Down        bool
	Credits     credits.Level
	QueuedBytes uint64
}

// Peers reads rows of: nid refs state last max rtr min tx min queue.
func (h Host) Peers() (peers []Peer, err error) {
	rows, err := h.table("peers")
	peers = make([]Peer, 0, len(rows))
	for _, row := range rows {
		if len(row) < 10 {
			continue
		}
		if id, err := nid.Parse(row[0]); err == nil && id != nid.Loopback() {
			p := Peer{NID: id, Down: row[2] == "down"}
			addLevel(&p.Credits, row[4], row[7], row[8])
			p.QueuedBytes, _ = strconv.ParseUint(row[9], 10, 64)
			peers = append(peers, p)
		}
	}
	return peers, err
}
