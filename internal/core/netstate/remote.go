package netstate

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/peers"
)

// RouterPools is the number of a router's buffer pools.
const RouterPools = 3

// Remote is one NID of a peer, as a running node knows it.
type Remote = peers.NI[State]

// Peer is a remote node, as a running node knows it.
type Peer = peers.Peer[State]

// State is what a node keeps for a peer's NID. Messages write to it as little as they can, since all partitions share it. It is safe for concurrent use.
type State struct {
	derived atomic.Pointer[derived]
	home    atomic.Int32 // the partition plus one, or 0 before the first message

	// Source is the local interface to send from if the peer is not Multi-Rail, since such a peer must always see the same NID.
	Source       atomic.Pointer[Local]
	Discovered   atomic.Bool // discovery has begun or finished
	KnowsUs      atomic.Bool // the peer has learnt this node's NIDs
	ReportedDown atomic.Bool // the peer says that this NID is down
	Incarnation  atomic.Uint64
	LastFailure  atomic.Pointer[Failure] // the latest failure of any link to this NID
	Health       Health
	Users        Users
	// Relayed is when the NID last sent a message through this router, and Pinged when it last asked for our state.
	Relayed, Pinged Timestamp
	// Reliance is the [Reliance] that its last check of this router has stated.
	Reliance atomic.Uint32
	// Rotation is the round-robin order of the NIDs of a peer beyond a gateway: of equal NIDs, the lowest is next.
	Rotation atomic.Uint64

	// Credits bounds the messages in flight to the NID.
	Credits credits.Budget

	transitMu sync.Mutex // held to make or resize transit
	transit   atomic.Pointer[TransitCredits]
}

// Failure is why and when a link failed.
type Failure struct {
	Cause error
	Time  time.Time
}

// Reliance is what an lnetd node tells a gateway with each check, so that the last router is not drained.
type Reliance uint32

// The kinds of reliance.
const (
	Unstated    Reliance = iota // as by a stock node
	NoRoute                     // the node no longer has a route through the gateway
	OtherRoutes                 // each net that the gateway can reach has another route that is up
	OnlyRoute
)

// derived is the part of a State that is derived from the node's interfaces and rules ([Wiring]). It is replaced as a whole.
type derived struct {
	links      []*Link
	priorities Priorities
	hopCredits [RouterPools]int
}

// Priorities are the ranks that rules give to a NID and to its net. The lowest is best, and -1 is none.
type Priorities struct{ Net, NID int64 }

// TransitCredits bound how many of a router's buffers the messages from and to one neighbour may hold.
type TransitCredits struct {
	// HeldBack is when the neighbour last waited for its credits because a next hop had stalled.
	HeldBack Timestamp
	From     credits.Budget              // so that one sender cannot fill the router
	Toward   [RouterPools]credits.Budget // so that one slow receiver cannot fill a pool
}

// Links returns a link for each local interface that can reach the NID. Callers only read the list.
func (s *State) Links() []*Link {
	if w := s.derived.Load(); w != nil {
		return w.links
	}
	return nil
}

// Works reports whether [Link.Works] is true of one of the NID's links.
func (s *State) Works() bool { return slices.ContainsFunc(s.Links(), (*Link).Works) }

// LinkFrom returns the link from a local interface, or nil.
func (s *State) LinkFrom(local *Local) *Link { return linkFrom(s.Links(), local) }

func linkFrom(links []*Link, local *Local) *Link {
	for _, l := range links {
		if l.Local == local {
			return l
		}
	}
	return nil
}

// Priorities returns what the rules give to the NID.
func (s *State) Priorities() Priorities { return s.derived.Load().priorities }

// Transit returns the NID's credits for router buffers, which it makes if need be.
func (s *State) Transit() *TransitCredits {
	if t := s.transit.Load(); t != nil {
		return t
	}
	return s.makeTransit()
}

// TransitIfAny returns nil until [State.Transit] has been called.
func (s *State) TransitIfAny() *TransitCredits { return s.transit.Load() }

func (s *State) makeTransit() *TransitCredits {
	s.transitMu.Lock()
	defer s.transitMu.Unlock()
	if s.transit.Load() == nil {
		t := new(TransitCredits)
		t.resize(s.derived.Load())
		s.transit.Store(t)
	}
	return s.transit.Load()
}

func (t *TransitCredits) resize(w *derived) {
	from := 1 // for a message that arrives while its interface is being removed
	if len(w.links) > 0 {
		settings := w.links[0].Local.Settings()
		from = cmp.Or(settings.PeerBufferCredits, settings.PeerCredits)
	}
	t.From.Resize(from)
	for pool, size := range w.hopCredits {
		t.Toward[pool].Resize(size)
	}
}

func (s *State) install(w *derived) {
	if len(w.links) > 0 {
		s.Credits.Resize(w.links[0].Local.Settings().PeerCredits)
	}
	s.transitMu.Lock()
	defer s.transitMu.Unlock()
	s.derived.Store(w)
	if t := s.transit.Load(); t != nil {
		t.resize(w)
	}
}

// forget drops what was learnt of a NID that has been removed.
func (s *State) forget() {
	s.Source.Store(nil)
	s.Discovered.Store(false)
	s.KnowsUs.Store(false)
	s.ReportedDown.Store(false)
	s.LastFailure.Store(nil)
	s.Health.Set(MaxHealth)
	s.ResetStats()
}

// ResetStats zeroes the NID's health counters, and forgets past queueing.
func (s *State) ResetStats() {
	s.Health.ResetStats()
	s.Credits.ResetMin()
	if t := s.TransitIfAny(); t != nil {
		t.From.ResetMin()
	}
}

func (s *State) isIdle() bool {
	return !s.Users.Any() && !slices.ContainsFunc(s.Links(), func(l *Link) bool {
		sending, awaited := l.Load()
		return l.Status().Connected() || sending+awaited > 0
	})
}

// IsMultiRail reports whether a NID's node can take messages from any of our NIDs, at any of its own.
func IsMultiRail(r *Remote) bool { return isMultiRail(r, r.Peer()) }

func isMultiRail(r *Remote, p *Peer) bool {
	return p != nil && p.MultiRail && (p.Configured || r.State.KnowsUs.Load())
}

// Rails returns the NIDs at which r's node may be addressed. Callers only read the list.
func Rails(r *Remote) []*Remote {
	switch p := r.Peer(); {
	case isMultiRail(r, p), p != nil && len(p.NIs) == 1:
		return p.NIs
	default:
		return []*Remote{r}
	}
}
