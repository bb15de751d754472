// Package activity describes how busy and how healthy a node is, in one form for lnetd and the kernel's LNet.
package activity

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// Unknown is the health of what could not be asked.
const Unknown = -1

// PoolNames are those of a router's buffers, in their order.
var PoolNames = [...]string{"tiny", "small", "large"}

// Flow counts in a [Sample], and is a rate for each second in a [Frame].
type Flow struct {
	Messages float64 `json:"messages"`
	Bytes    float64 `json:"bytes"`
}

// Traffic is that of a node, an interface or a peer.
type Traffic struct {
	Sent     Flow `json:"sent"`
	Received Flow `json:"received"`
	Dropped  Flow `json:"dropped"`
	// BytesUnknown is set for the kernel's interfaces and peers, unless probes have counted their bytes.
	BytesUnknown bool `json:"bytes_unknown,omitempty"`
}

// Sample is a node at one moment.
type Sample struct {
	Time  time.Time `json:"time"`
	Stack string    `json:"stack"` // lnetd or kernel
	Traffic
	Routed     Flow              `json:"routed"`
	Errors     float64           `json:"errors"`
	Active     uint64            `json:"active"` // messages in progress
	Interfaces []InterfaceSample `json:"interfaces"`
	Routes     []RouteSample     `json:"routes,omitempty"`
	// Router is on, draining or drained, and unset for a node that is no router.
	Router string          `json:"router,omitempty"`
	Pools  []credits.Level `json:"pools,omitempty"` // of a router
	Peers  []Peer          `json:"peers,omitempty"`
	// Targets are those of a Lustre client, and Clients and Jobs those of a server.
	Targets []kernel.Target `json:"targets,omitempty"`
	Clients []kernel.User   `json:"clients,omitempty"`
	Jobs    []kernel.User   `json:"jobs,omitempty"`
	// Unprobed says why the kernel's peers have no figures from probes.
	Unprobed string `json:"unprobed,omitempty"`
}

// Rest is how long to wait after a sample of the kernel, so that sampling takes under 0.5% of a core however large the site is.
func (s *Sample) Rest() time.Duration {
	const forPeer, forTarget, forUser = 6 * time.Millisecond, 40 * time.Millisecond, 8 * time.Millisecond
	rest := forPeer*time.Duration(len(s.Peers)) + forTarget*time.Duration(len(s.Targets))
	for _, u := range slices.Concat(s.Clients, s.Jobs) {
		rest += forUser * time.Duration(u.Targets)
	}
	return rest
}

// OnlyInterface returns the NID of a net's one interface, or nothing if the net has several.
func (s *Sample) OnlyInterface(net nid.Net) nid.NID {
	on := slices.DeleteFunc(slices.Clone(s.Interfaces), func(i InterfaceSample) bool { return i.NID.Net() != net })
	if len(on) != 1 {
		return nid.NID{}
	}
	return on[0].NID
}

// PeersByNID is for pairing them with those of a later sample.
func (s *Sample) PeersByNID() map[nid.NID]Peer {
	peers := make(map[nid.NID]Peer, len(s.Peers))
	for _, p := range s.Peers {
		peers[p.NID] = p
	}
	return peers
}

// InterfaceSample is a local one. Without privileges the kernel shows no traffic for it.
type InterfaceSample struct {
	NID     nid.NID       `json:"nid"`
	Up      bool          `json:"up"`
	Health  int           `json:"health"`
	Credits credits.Level `json:"credits"`
	Traffic *Traffic      `json:"traffic,omitempty"`
	Device  string        `json:"device,omitempty"`
	// LinkUp is set if Device is known to have a link. A kernel can keep an interface down long after its link has returned.
	LinkUp bool `json:"link_up,omitempty"`
	// Lost is the gaps that the RDMA adapter has seen in its Packets, or what the open sockets have sent again.
	Packets float64 `json:"packets,omitempty"`
	Lost    float64 `json:"lost,omitempty"`
}

// RouteSample is a route's state.
type RouteSample struct {
	Net     nid.Net `json:"net"`
	Gateway nid.NID `json:"gateway"`
	Up      bool    `json:"up"`
}

// Peer is one NID of a peer.
type Peer struct {
	NID         nid.NID       `json:"nid"`
	Down        bool          `json:"down,omitempty"`
	Health      int           `json:"health"`
	Credits     credits.Level `json:"credits"`
	QueuedBytes uint64        `json:"queued_bytes,omitempty"`
	Traffic     *Traffic      `json:"traffic,omitempty"`
	// RTT is the shortest round trip that TCP has seen lately, on its slowest connection. Retransmits is the sum for all its connections.
	RTT           time.Duration `json:"rtt_ns,omitempty"`
	Retransmits   float64       `json:"retransmits,omitempty"`
	Segments      float64       `json:"segments,omitempty"` // of which Retransmits is a part
	Failures      float64       `json:"failures,omitempty"` // of messages to it
	LastFailure   string        `json:"last_failure,omitempty"`
	LastFailureAt time.Time     `json:"last_failure_at,omitzero"`
	Probed        *Probed       `json:"probed,omitempty"`
	Stall         *Stall        `json:"stall,omitempty"`
}

// Probed is what only probes can tell of a kernel's peer, apart from its bytes.
type Probed struct {
	// SendSeconds sums the times of Sends, each from when LNet has chosen its path until its driver has finished with it.
	Sends       float64 `json:"sends"`
	SendSeconds float64 `json:"send_seconds"`
	// Failures counts the sends and receives that ended in an error, even if a resend then worked.
	Failures float64 `json:"failures"`
}

// Latency is the mean time of a send, or 0 if that is not known.
func (p *Probed) Latency() time.Duration {
	if p == nil || p.Sends == 0 {
		return 0
	}
	return time.Duration(p.SendSeconds / p.Sends * float64(time.Second))
}
