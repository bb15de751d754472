package lnet

import (
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// Config describes a node. Zero values take Lustre's defaults.
type Config struct {
	// Interfaces are the node's NIs; the first gives its primary NID. With none, it has only 0@lo.
	Interfaces []Interface
	// Peers are the peers configured by hand. Others are learned.
	Peers []PeerConfig
	// Routes lead to nets on which the node has no interface.
	Routes []Route
	// Rules steer the choice among paths. Where two set the same thing, the earlier wins.
	Rules []Rule
	// Routing has the node forward messages between its nets.
	Routing bool
	// Buffers limits the memory of a node that does.
	Buffers Buffers
	// Tunables, if nil, are [DefaultTunables].
	Tunables *Tunables
	// AcceptPort is the TCP port to listen on and to dial: 988.
	AcceptPort uint16
	// AcceptPortBulk, if set, is a second TCP port to listen on, and the one at which bulk connections are dialed.
	AcceptPortBulk uint16
	// AcceptDefaultPort listens at 988 too, if that is permitted and no other node is there.
	// Lustre 2.17 dials its bulk connections at 988 if only its accept_port is set.
	AcceptDefaultPort bool
	// Accept says which TCP source ports may connect.
	Accept tcp.AcceptPolicy
	// Service is the RDMA port to listen on and to dial: 987.
	Service uint16
	// RDMARetries and RDMANotReadyRetries are ko2iblnd's retry_count and rnr_retry_count, up to 7: 5 and 6.
	RDMARetries, RDMANotReadyRetries lnd.Setting
	// Timeout bounds every message, and the wait for its response: 50 s.
	Timeout time.Duration
	// Allow, if set, lists who may connect. Both a peer's NID and its source address must be in it.
	Allow []nid.Range
	// Transient suits a node that lives for one job. It listens only if it has
	// the privilege, and tells peers not to keep it up to date.
	Transient bool
}

// Interface describes one NI.
type Interface = netif.Interface

// InterfaceOf describes the interface that has a NID, with the default settings.
func InterfaceOf(id nid.NID) Interface { return Interface{Net: id.Net(), Addr: id.Addr()} }

// Route leads to a remote net through a gateway on a local one.
type Route = paths.Route

// Rule is a selection policy (UDSP).
type Rule = paths.Rule

// Buffers is the most messages that a router holds, by the size of their payload.
// Memory is taken as it is needed.
type Buffers struct {
	Tiny  int `json:"tiny"`  // no payload: 2048
	Small int `json:"small"` // up to 4 KiB: 16384
	Large int `json:"large"` // up to 1 MiB: 1024
}

// ParseNetworks reads the value of Lustre's networks option, such as
// "o2ib(ib0),tcp1(eth0,eth1)". CPU partition lists are accepted and ignored.
func ParseNetworks(s string) ([]Interface, error) { return netif.ParseNetworks(s) }

// Option changes how a node is built.
type Option func(*netif.Env)

// WithLogger has state changes logged, at a limited rate. The data path never logs.
func WithLogger(log *zap.Logger) Option { return func(e *netif.Env) { e.Log = log } }

// WithObserver reports each step in the life of the node's connections.
func WithObserver(observe lnd.Observer) Option { return func(e *netif.Env) { e.Observe = observe } }

// WithFabric replaces [rdma.Open] for each o2ib interface, to run on a simulated
// fabric. Such an interface needs only its Addr, which the host need not have.
func WithFabric(open func() (rdma.Fabric, error)) Option {
	return func(e *netif.Env) { e.OpenFabric = open }
}

// WithPartitions sets the number of partitions, from 1 to [MaxPartitions]. The default, or 0, is GOMAXPROCS.
func WithPartitions(count int) Option { return func(e *netif.Env) { e.Partitions = count } }

// WithLatencies has the node time its PUTs and GETs, which costs two readings of the clock for each.
func WithLatencies() Option { return func(e *netif.Env) { e.Latencies = true } }

// WithBusyPoll has the node poll for up to half a millisecond before it sleeps, while messages follow each other closely.
// That shortens a round trip, and costs CPU time. One of the process's cores never polls, so with only one the option does nothing.
func WithBusyPoll() Option { return func(e *netif.Env) { e.BusyPoll = true } }
