package metrics

import (
	"cmp"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

var (
	connectionsByState = gauge("lnetd_connections", "Connections and attempts of a local interface.", "nid", "state")
	connectionsByPath  = gauge("lnetd_path_connections", "Connections of a local interface, by their part in carrying traffic.", "nid", "path")
	driverQueued       = gauge("lnetd_driver_queued_messages", "Messages that wait on a connection for its credits or its socket.", "nid")
	driverTransfers    = gauge("lnetd_driver_transfers", "Transfers that have begun on o2ib connections.", "nid")

	connectionStates = []string{"resolving address", "resolving route", "connecting", "accepting", "established", "closing", "closed"}
	pathStates       = []lnet.PathState{lnet.PathActive, lnet.PathStandby, lnet.PathRecovering, lnet.PathSlow, lnet.PathSilent, lnet.PathFailed}
)

// connectionSums describes the connections of one local interface.
type connectionSums struct {
	states            map[string]int
	paths             map[lnet.PathState]int
	queued, transfers int
}

func sumConnections(connections []lnet.ConnectionInfo) map[nid.NID]*connectionSums {
	byLocal := map[nid.NID]*connectionSums{}
	for i := range connections {
		c := &connections[i]
		s := byLocal[c.Local]
		if s == nil {
			s = &connectionSums{states: map[string]int{}, paths: map[lnet.PathState]int{}}
			byLocal[c.Local] = s
		}
		s.states[c.State]++
		if c.Path != "" { // first attempts and user processes have none
			s.paths[c.Path]++
		}
		s.queued += c.Queued
		s.transfers += c.InFlight
	}
	return byLocal
}

func collectConnections(out samples, locals []nid.NID, byLocal map[nid.NID]*connectionSums) {
	for _, local := range locals {
		s, id := cmp.Or(byLocal[local], new(connectionSums)), local.String()
		emitEach(out, connectionsByState, s.states, connectionStates, id)
		emitEach(out, connectionsByPath, s.paths, pathStates, id)
		emit(out, driverQueued, s.queued, id)
		emit(out, driverTransfers, s.transfers, id)
	}
}
