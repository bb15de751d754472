package check

import "github.com/lnetd/lnetd/lnd"

// The faults that a check finds, beside those of package lnd.
const (
	FaultUnresolved   lnd.Fault = "unresolved"        // the name has no address
	FaultGateway      lnd.Fault = "gateway"           // a router answers, but does not carry the traffic
	FaultNoWayBack    lnd.Fault = "no-return-route"   // the peer takes requests through a router, and its own messages do not come back
	FaultBulk         lnd.Fault = "bulk"              // small messages pass, and large ones do not
	FaultNoMGS        lnd.Fault = "no-mgs"            // no node of a mount string answers as an MGS
	FaultNoFileSystem lnd.Fault = "no-filesystem"     // the MGS does not know the file system
	FaultNoTarget     lnd.Fault = "no-target"         // a target that a mount needs cannot be reached
	FaultLocalPort    lnd.Fault = "local-port"        // one of this host's ports fails where another passes
	FaultDuplicate    lnd.Fault = "duplicate-address" // two hosts answer for one address
	FaultSharedNID    lnd.Fault = "shared-nid"        // two nodes say that they have one NID
	FaultNoDialBack   lnd.Fault = "no-dial-back"      // this host turns away the connections that a peer makes
	FaultStalePeer    lnd.Fault = "stale-peer"        // this host's entry for the peer has a NID that the peer lacks
	FaultNoService    lnd.Fault = "no-service"        // LNet runs on a server, and its targets are not mounted
	FaultNoModules    lnd.Fault = "no-modules"        // the running kernel cannot load Lustre
	FaultDisconnected lnd.Fault = "disconnected"      // a mounted client has lost a target
	FaultNotTested    lnd.Fault = "not-tested"        // a test that was asked for could not be made
)
