package why

// Where is whose fault an incident is.
type Where string

// The places of a fault. InHost is the host that an incident names.
const (
	InHost          Where = "host"
	InNetwork       Where = "network"
	InRouter        Where = "router"
	InServer        Where = "server"
	InSettings      Where = "settings"
	ByAdministrator Where = "administrator"
	Unknown         Where = "unknown"
)

// cause explains a story. Its texts may name the {host}, {peer}, {link}, {nets} and {victims}.
type cause struct {
	sign         sign
	kind         string
	where        Where
	text, advice string
}

const mtuAdvice = "run 'lnetd check --bulk {peer}', and compare the MTU of both ends and the switches"

// causes has the signs that name their own cause, the deepest first.
var causes = []cause{
	{badSymbols, "modules", InHost, "Lustre's modules were built for another kernel or another RDMA stack, so they do not load", "build or install them for the running kernel and OFED; 'lnetd doctor' names the module"},
	{noDriver, "modules", InHost, "LNet could not load the driver of one of its nets", "load ko2iblnd or ksocklnd with modprobe to see why, or run 'lnetd doctor'"},
	{portInUse, "modules", InHost, "another program held LNet's port, so LNet did not start", "'lnetd doctor' names the program"},
	{noInterface, "modules", InHost, "LNet could not start a net: its interface is missing, down or without an address", "run 'lnetd doctor', and start LNet after the interface is up"},
	{startFailed, "modules", InHost, "LNet did not start, and the log does not say why", "run 'lnetd doctor'"},
	{crashed, "crash", InHost, "Lustre hit a bug of its own (LBUG) on {host}", "restart {host}, and report the stack trace that follows in its log"},
	{linkDown, "link", InHost, "the link of {link} on {host} went down", "check that cable, adapter and switch port"},
	{lockedUp, "stall", InHost, "{host} locked up or ran out of memory, and so did not answer", "see that message in its log for the program or driver"},
	{restarted, "restart", InServer, "a target on {host} restarted, and its clients had to recover", "find in its log why it stopped"},
	{stuckService, "timeout", InServer, "the service threads of {host} were stuck or overloaded, so requests waited", "look at the server's storage and load; 'lnetd top --kernel' there shows who loads it"},
	{packetLoss, "loss", InNetwork, "the rail of {link} on {host} loses packets, and sending them again slows every transfer", "check its cable and switch ports, and on RoCE the flow control; 'lnetd check' shows which paths lose them"},
	{largeStalled, "timeout", InNetwork, "full-size packets from {host} to {peer} are lost while small ones pass, as when the MTU differs along the path, or one link of a bundle is dead", mtuAdvice},
	{routeDown, "route", InRouter, "the route to {nets} through {peer} went down: that router stopped, lost its far side, or could not be reached", "run 'lnetd check {peer}', and 'lnetd why' on the router"},
	{adminEviction, "eviction", ByAdministrator, "an administrator, or a script, evicted {peer}", "nothing is wrong with the network; the client loses what it had not yet written"},
	{lockEviction, "eviction", Unknown, "the server evicted {peer} because it did not give back a lock in time; the client was hung, dead or cut off", "run 'lnetd why' on that client, or give it both logs"},
	{silenceEviction, "eviction", Unknown, "the server evicted {peer} because it had heard nothing from it; the client was off, hung or cut off", "if that client was not shut down, run 'lnetd why' on it"},
	{serverRestarted, "restart", InServer, "the server {peer} restarted, or its target was mounted again", "find in the server's log why it stopped"},
	{failedOver, "restart", InServer, "the targets of {peer} failed over to another server", "find in the log of {peer} why it stopped"},
	{badChecksum, "checksum", Unknown, "data changed on its way to or from {peer}: in the network, or in memory that a program wrote to meanwhile", "if several clients see it with one server or router, test that with 'lnetd bench --check full'"},
	{asymmetric, "route", InSettings, "messages came through a router that {host} has no route through, and were dropped", "give both sides the same routers"},
	{wrongNID, "reject", InSettings, "a connection was refused because it asked for a NID that the other end does not have", "compare the address and the net's number with 'lnetctl net show' at both ends"},
	{mismatch, "reject", InSettings, "{host} and {peer} disagree about the queue depth or the fragments of o2ib", "give both the same peer_credits and map_on_demand"},
	{insecurePort, "reject", InSettings, "a connection came from a port above 1023, as from behind a NAT or an ordinary user, and was refused", "avoid the NAT, or set the lnet option accept=all"},
	{noListener, "reject", InServer, "{peer} is up, but LNet was not running there, or uses another port", "start LNet on it, and compare the ports; 'lnetd check {peer}' tests it"},
	{rejected, "reject", Unknown, "{peer} refused the connection; a wrong net number and different o2ib settings look the same from here", "the log of {peer} has the reason; 'lnetd check {peer}' tests it"},
	{noTarget, "target", InServer, "the network works, but the target was not mounted on the server that was asked", "mount it, unless it runs on the other server of a pair"},
}

var (
	largeLost = cause{bulkFailed, "timeout", InNetwork,
		"large transfers with {peer} failed again and again while small messages passed, as when the MTU differs along the path", mtuAdvice}
	routeOrMTU = cause{undelivered, "route", Unknown,
		"the route to {nets} went down, and one transfer failed after each reconnect: a router comes and goes, or a wrong MTU blocks the connection to it", mtuAdvice}
	bulkStalled = cause{slowBulk, "timeout", Unknown,
		"a read or write with {peer} took too long while small messages passed: the storage was slow, or the path loses packets or has a wrong MTU", "run 'lnetd check --bulk {peer}', and 'lnetd why' at the other end"}
	serverFrozen = cause{slowReply, "timeout", InServer,
		"the server {peer} accepted each reconnect at once but did not answer requests, so the network works; its service was frozen, overloaded, or waiting for another client's lock", "run 'lnetd why' on the server; if its log shows nothing, test large replies with 'lnetd check --bulk {peer}'"}
	serverSlow = cause{lateReply, "timeout", InServer,
		"{host} took too long over requests that had arrived; its service was frozen, overloaded, or waiting for a client's lock", "look at the server's storage and load; 'lnetd top --kernel' there shows who loads it"}
	unknownClient = cause{forgotten, "eviction", Unknown,
		"the server {peer} no longer knew {host}: it had evicted it, or had restarted, and only its log says why", "run 'lnetd why' on the server, or give it both logs"}
	oneCulprit = cause{lost, "timeout", InServer,
		"{victims} lost {peer} together, so the fault is in that node, its link, or a router before it", "run 'lnetd why' on {peer}"}
	oneVictim = cause{lost, "timeout", Unknown,
		"{host} lost several servers together, which points to its own link, switch or router, unless they all stopped", "run 'lnetd doctor' and 'lnetd check' on {host}, and compare with another client's log"}
	manyToMany = cause{lost, "timeout", Unknown,
		"{victims} lost the same servers together: a switch or router between them failed, or those servers all stopped", "see whether the servers' own logs go on through that time"}
	unrouted = cause{noRoute, "route", InSettings,
		"{host} has no route that is up to the net of {peer}", "compare 'lnetctl route show' with the nets of the servers; 'lnetd check {peer}' tests it"}
	lastRouterLost = cause{undelivered, "route", InRouter,
		"messages to {peer} failed just as {host} lost its last route to the servers: that router stopped, or could not be reached", "run 'lnetd check {peer}', and 'lnetd why' on the router"}
	routesLost = cause{noRoute, "route", Unknown,
		"{host} lost its last route to {peer}: its routers went down, or the routes were deleted", "see 'lnetctl route show', and run 'lnetd why' on the routers"}
	evictedUnseen = cause{evicted, "eviction", Unknown,
		"the server evicted {host}, and only its log says why", "run 'lnetd why' on the server, or give it both logs"}
	evictedAway = cause{evicted, "eviction", Unknown,
		"{host} could not reach {peer} for a while, and the server evicted it meanwhile; the log does not show whether the network or either end failed", "run 'lnetd why' on the server, or give it both logs"}
	silent = cause{undelivered, "timeout", Unknown,
		"{peer} did not answer; from one end, a node that is down or frozen looks the same as a cut path", "run 'lnetd check {peer}' from here and from another host, or give 'lnetd why' the logs of several hosts"}
	clientAway = cause{reconnecting, "timeout", Unknown,
		"{peer} had lost its connection to {host}, and only the client's log says why", "run 'lnetd why' on that client"}
	nameless = cause{mountFailed, "timeout", Unknown,
		"a message or a mount failed, and the log names no peer", "run 'lnetd check' with the mount string"}
)

// cause names only what the story's evidence sets apart.
func (s *story) cause() cause {
	for _, c := range causes {
		if c.sign == routeDown && s.has(routeDown) && s.resendsInVain() {
			return routeOrMTU
		}
		if s.has(c.sign) {
			return c
		}
	}
	switch {
	case s.resendsInVain():
		return largeLost
	case s.has(lateReply) && !s.hasFailedMessages():
		return serverSlow
	case len(s.peers) == 0 && !s.has(evicted):
		return nameless
	case s.has(slowBulk) && !s.has(lost, slowReply, unsent, undelivered) && len(s.hosts) <= 1:
		return bulkStalled
	}
	if s.reconnectsAtOnce() && !s.has(evicted) {
		if c, ok := s.causeWhileConnected(); ok {
			return c
		}
	}
	return s.causeOfOutage()
}

// causeWhileConnected is for requests that fail although each reconnect works. Once may be an outage that had just ended.
func (s *story) causeWhileConnected() (c cause, ok bool) {
	isRepeated, isOnlyBulk := s.reconnects > 1, s.has(bulkFailed, slowBulk) && !s.has(slowReply, unsent)
	switch {
	case isRepeated && s.has(bulkFailed, slowBulk) && s.has(bulkFailed, undelivered) && !s.has(slowReply):
		return largeLost, true
	case isOnlyBulk:
		return bulkStalled, true
	case isRepeated && s.has(slowReply) && !s.hasFailedMessages():
		return serverFrozen, true
	}
	return c, false
}

func (s *story) causeOfOutage() cause {
	isTogether := len(s.hosts) > 1 && s.clock == wallClock
	switch failed := s.find(undelivered); {
	case s.hasLostItsRoutes() && failed != nil && failed.peer.IsValid() && failed.peer.Net() != s.nid.Net():
		return lastRouterLost
	case s.hasLostItsRoutes():
		return routesLost
	case s.has(noRoute):
		return unrouted
	case s.has(evicted) && !s.hasTimeouts():
		return evictedUnseen
	case s.has(forgotten) && !s.hasTimeouts():
		return unknownClient
	case s.has(reconnecting) && !s.has(lost):
		return clientAway
	case isTogether && len(s.servers) > 1:
		return manyToMany
	case isTogether && s.has(lost, slowReply, slowBulk, unsent):
		return oneCulprit
	case len(s.hosts) <= 1 && len(s.servers) > 1:
		return oneVictim
	case s.has(evicted):
		return evictedAway
	}
	return silent
}
