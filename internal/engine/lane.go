package engine

import (
	"slices"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/list"
	"github.com/lnetd/lnetd/internal/wheel"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// lane is a link's part in one partition. A link has one for each of its connections, up to the
// number of partitions: the first in its peer's home, and the others in the partitions after that.
type lane struct {
	partition *partition
	ni        *Interface
	link      *peers.Link // nil for loopback, and for a sender that the peer table has no room for
	index     int         // among the link's lanes
	shortcut  lnd.Shortcut

	turn             atomic.Uint32 // on a link's first lane: the last that a message without a preference took
	sending, awaited atomic.Int32  // the lengths of outbound and waiters

	// Guarded by the partition's mutex.
	outbound    list.List[*outbound]
	waiters     list.List[*waiter]
	queuedBytes uint64
	traffic     Traffic
	niTraffic   *Traffic       // the interface's, in this partition
	watch       wheel.Deadline // set while the lane is busy
	watchState

	_ cpu.CacheLinePad // the next lane in memory is most likely another partition's
}

// Prefetch implements [lnd.Way].
func (*lane) Prefetch() {}

// Load implements [peers.Lane].
func (l *lane) Load() (sending, awaited int) { return int(l.sending.Load()), int(l.awaited.Load()) }

// paddedTraffic keeps the counters of different partitions in different cache lines.
type paddedTraffic struct {
	Traffic
	_ cpu.CacheLinePad
}

func (ni *Interface) newLane(link *peers.Link, index int, p *partition) *lane {
	l := &lane{partition: p, ni: ni, link: link, index: index, watchState: watchState{lastSend: -1, lastPut: -1}}
	p.mu.Lock()
	defer p.mu.Unlock()
	if ni.traffic[p.index] == nil {
		ni.traffic[p.index] = &new(paddedTraffic).Traffic
	}
	l.niTraffic = ni.traffic[p.index]
	return l
}

// lanesOf returns a link's lanes so far.
func lanesOf(link *peers.Link) []peers.Lane {
	if lanes := link.Lanes.Load(); lanes != nil {
		return *lanes
	}
	return nil
}

// laneAt returns the lane of a link's nth connection, and makes it if need be.
func (e *Engine) laneAt(link *peers.Link, n int) *lane {
	n %= len(e.partitions)
	if n >= len(lanesOf(link)) {
		e.addLanes(link, n+1)
	}
	return lanesOf(link)[n].(*lane)
}

func (e *Engine) addLanes(link *peers.Link, count int) {
	ni, home := link.Local.Host.(*Interface), e.Peers.Home(link.Remote)
	link.Remote.State.Credits.Spread(count)
	e.lanesMu.Lock()
	defer e.lanesMu.Unlock()
	lanes := slices.Clone(lanesOf(link))
	for i := len(lanes); i < count; i++ {
		lanes = append(lanes, ni.newLane(link, i, e.partitions[(home+i)%len(e.partitions)]))
	}
	link.Lanes.Store(&lanes)
}

// pickLane returns a link's lane in a partition, counted from 1. If it has none there, its lanes take turns.
func (e *Engine) pickLane(link *peers.Link, partition int) *lane {
	if link == nil {
		return e.Loopback.linkless
	}
	first := e.laneAt(link, 0)
	lanes := lanesOf(link)
	if len(lanes) == 1 {
		return first
	}
	// The home is not read from the first lane, whose cache lines another core is writing.
	count, home := len(e.partitions), e.Peers.Home(link.Remote)
	if i := (partition - 1 - home + count) % count; partition > 0 && i < len(lanes) {
		return lanes[i].(*lane)
	}
	return lanes[first.turn.Add(1)%uint32(len(lanes))].(*lane)
}

// PartitionsOf returns the partitions, counted from 1, of a link's lanes.
func (e *Engine) PartitionsOf(link *peers.Link) (partitions []int) {
	if link == nil {
		return []int{e.Loopback.linkless.partition.index + 1}
	}
	e.laneAt(link, 0)
	for _, l := range lanesOf(link) {
		partitions = append(partitions, l.(*lane).partition.index+1)
	}
	return partitions
}

// waiter ties an operation or a buffer to the lane over which its answer is to come. Its owner's lock guards it.
type waiter struct {
	lane *lane

	// Changed under the lane's partition's mutex too.
	node      list.Node[*waiter]
	handle    Handle
	pid       uint32  // at the link's other end
	net       nid.Net // of a buffer's peer
	semantics semantics
}

// await ties w to the lane over which a request has gone. It returns why that link was lost, if that happened since the request was made.
func (w *waiter) await(request *outbound, owner Handle, net nid.Net) (lost error) {
	w.leave()
	l := request.lane
	l.partition.mu.Lock()
	w.lane, w.handle, w.pid, w.net = l, owner, request.Hop.PID, net
	w.semantics = request.semantics
	l.waiters.Push(&w.node, w)
	l.awaited.Add(1)
	if w.pid == lnd.DefaultPID {
		l.addOutstandingLocked(w.semantics, 1)
	}
	l.partition.mu.Unlock()
	if status := l.link.Status(); status.Losses != request.losses {
		return status.Failure
	}
	return nil
}

func (w *waiter) leave() {
	l := w.lane
	if l == nil {
		return
	}
	w.lane = nil
	l.partition.mu.Lock()
	defer l.partition.mu.Unlock()
	w.node.Remove()
	l.awaited.Add(-1)
	if w.pid == lnd.DefaultPID {
		l.addOutstandingLocked(w.semantics, -1)
	}
}
