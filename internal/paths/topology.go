// Package paths chooses the path of a message. [Topology.Choose] is a pure function: it takes no lock and changes nothing.
package paths

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// Topology is all that is global in a node. It is replaced, never changed, so it is read without a lock.
type Topology struct {
	Locals []*peers.Local // without loopback; the first gives the primary NID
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

// Tunables has the fields of lnet.Tunables, which documents them.
type Tunables struct {
	Discovery                    bool
	Retries                      int
	HealthSensitivity            int
	ResponseTracking             int
	RecoveryLimit                time.Duration
	MaxRecoveryInterval          time.Duration
	PathTimeout                  time.Duration
	RouterCheckInterval          time.Duration
	RouterPingTimeout            time.Duration
	CheckRoutersBeforeUse        bool
	AvoidAsymmetricRouterFailure bool
	DropAsymmetricRoute          bool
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
func (t *Topology) Local(id nid.NID) *peers.Local {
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
	return slices.ContainsFunc(t.Locals, func(local *peers.Local) bool { return local.NID.Net() == net })
}

// Allows reports whether the node may deal with a NID.
func (t *Topology) Allows(id nid.NID) bool {
	return len(t.Allow) == 0 || slices.ContainsFunc(t.Allow, func(r nid.Range) bool { return r.Contains(id) })
}

// Discovers reports whether the node learns its peers' NIDs and tells them its own.
func (t *Topology) Discovers() bool { return t.Tunables.Discovery && !t.Transient }

// FrozenAfter is how long a peer may leave a ping unanswered before it is more than slow.
func (t *Topology) FrozenAfter() time.Duration { return t.Tunables.PathTimeout / 4 }
