package metrics

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

var (
	connectionsByState = gauge("lnetd_connections", "Connections and attempts of a local interface.", "nid", "state")
	connectionsByPath  = gauge("lnetd_path_connections", "Connections of a local interface, by their part in carrying traffic.", "nid", "path")
	driverQueued       = gauge("lnetd_driver_queued_messages", "Messages that wait on a connection for its credits or its socket.", "nid")
	driverTransfers    = gauge("lnetd_driver_transfers", "Transfers that have begun on o2ib connections.", "nid")

	connectionStates = []string{"resolving address", "resolving route", "connecting", "accepting", "established", "closing", "closed"}
	pathStates       = []lnet.PathState{lnet.PathActive, lnet.PathStandby, lnet.PathRecovering, lnet.PathFailed}
)

// collectConnections sums the connections of each local interface.
func collectConnections(out samples, locals []nid.NID, connections []lnet.ConnectionInfo) {
	for _, local := range locals {
		var queued, transfers int
		states, paths := map[string]int{}, map[lnet.PathState]int{}
		for i := range connections {
			if c := &connections[i]; c.Local == local {
				states[c.State]++
				paths[c.Path]++
				queued, transfers = queued+c.Queued, transfers+c.InFlight
			}
		}
		delete(paths, "") // first attempts, and user processes
		id := local.String()
		emitEach(out, connectionsByState, states, connectionStates, id)
		emitEach(out, connectionsByPath, paths, pathStates, id)
		emit(out, driverQueued, queued, id)
		emit(out, driverTransfers, transfers, id)
	}
}
