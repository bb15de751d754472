// Package paths chooses the path of a message. [Topology.Choose] takes no lock, and changes nothing but its result.
package paths

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
)

// Topology is all that is global in a node. It is replaced, never changed, so it is read without a lock.
type Topology struct {
	Locals []*netstate.Local // without loopback; the first gives the primary NID
	// Borrowed says that the NIDs are another node's, as those of a user process are.
	Borrowed   bool
	Routes     *Routes
	Rules      Rules
	Tunables   Tunables
	Timeout    time.Duration
	Allow      []nid.Range
	Routing    bool // what peers are told
	Forwarding bool // also while a router drains
	Transient  bool
}

// Tunables are the node-wide settings of health, discovery and routing. The
// comments give Lustre's names. Start from lnet.DefaultTunables: zero is a value here.
type Tunables struct {
	// Discovery learns peers' other NIDs, and tells them ours (discovery).
	Discovery bool
	// Retries is how often a message that may be resent is tried again (retry_count).
	Retries int
	// HealthSensitivity is what a failure costs of 1000; 0 turns health and resends off (health_sensitivity).
	HealthSensitivity int
	// ResponseTracking says which missing responses cost health: 0 none, 1 GETs', 2 PUTs', 3 both (response_tracking).
	// Every operation times out, whatever it says.
	ResponseTracking int
	// RecoveryLimit ends the pings to a peer NID that has been silent so long; 0 never does (recovery_limit).
	RecoveryLimit time.Duration
	// MaxRecoveryInterval bounds the growing gap between those pings (max_recovery_ping_interval).
	MaxRecoveryInterval time.Duration
	// PathTimeout is how long a path that has an alternative may be silent before it is given up. Lustre has no such setting.
	PathTimeout time.Duration
	// RouterCheckInterval is the gap between pings of a gateway (alive_router_check_interval).
	RouterCheckInterval time.Duration
	// RouterPingTimeout is how long a gateway may take to answer (router_ping_timeout).
	RouterPingTimeout time.Duration
	// CheckRoutersBeforeUse has routes start down (check_routers_before_use).
	CheckRoutersBeforeUse bool
	// AvoidAsymmetricRouterFailure holds a route down while its gateway's far side is (avoid_asym_router_failure).
	AvoidAsymmetricRouterFailure bool
	// DropAsymmetricRoute drops what arrives through a gateway that is no route back to its source (drop_asym_route).
	DropAsymmetricRoute bool
}

// NIDs returns the NIDs of the local interfaces.
func (t *Topology) NIDs() []nid.NID {
	nids := make([]nid.NID, len(t.Locals))
	for i, local := range t.Locals {
		nids[i] = local.NID
	}
	return nids
}

// Local returns the interface that has a NID, or nil.
func (t *Topology) Local(id nid.NID) *netstate.Local {
	for _, local := range t.Locals {
		if local.NID == id {
			return local
		}
	}
	return nil
}

// IsSelf reports whether a NID means this node.
func (t *Topology) IsSelf(id nid.NID) bool {
	return id == nid.Loopback() || (!t.Borrowed && t.Local(id) != nil)
}

// HasNet reports whether the node has an interface on a net.
func (t *Topology) HasNet(net nid.Net) bool {
	return slices.ContainsFunc(t.Locals, func(local *netstate.Local) bool { return local.NID.Net() == net })
}

// Allows reports whether the node may deal with a NID.
func (t *Topology) Allows(id nid.NID) bool {
	return len(t.Allow) == 0 || slices.ContainsFunc(t.Allow, func(r nid.Range) bool { return r.Contains(id) })
}

// Discovers reports whether the node learns its peers' NIDs and tells them its own.
func (t *Topology) Discovers() bool { return t.Tunables.Discovery && !t.Transient }

// CheckPeriod is the longest time that a node with these settings takes to see a change in its gateway.
func (t *Topology) CheckPeriod() time.Duration {
	return t.Tunables.RouterCheckInterval + t.Tunables.RouterPingTimeout
}

// FrozenAfter is how long a peer may leave a ping unanswered before it is more than slow.
func (t *Topology) FrozenAfter() time.Duration { return t.Tunables.PathTimeout / 4 }
