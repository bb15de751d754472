package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// lane is the part of a link (a local interface paired with a peer's NID) that lies in one partition. A link has a lane for each connection,
// up to the number of partitions. The first lies in the NID's home partition, and the others in the partitions that follow.
type lane struct {
	partition *partition
	ni        *LocalNI
	link      *netstate.Link // nil for loopback, and for a sender that the peer table has no room for
	index     int            // among the link's lanes
	outlet    atomic.Value   // the driver's own state for this lane: see lnd.Message.Outlet

	rotation         atomic.Uint32 // used on a link's first lane only: the round-robin count of pickLane
	sending, awaited atomic.Int32  // the lengths of outbound and waiters

	// Guarded by the partition's mutex.
	outbound     container.List[*outbound]
	waiters      container.List[*waiter]
	queuedBytes  uint64
	traffic      Traffic
	pace         Pace
	answers      uint64         // that have come, without those to pings
	answeredFrom nid.Net        // of the latest
	niTraffic    *Traffic       // the interface's counters in this partition
	watch        sched.Deadline // set while the lane is busy
	watchState

	_ cpu.CacheLinePad // the next lane in memory is most likely another partition's
}

// Load implements [netstate.Lane].
func (l *lane) Load() (sending, awaited int) { return int(l.sending.Load()), int(l.awaited.Load()) }

// paddedTraffic keeps the counters of different partitions in different cache lines.
type paddedTraffic struct {
	Traffic
	_ cpu.CacheLinePad
}

func (ni *LocalNI) newLane(link *netstate.Link, index int, p *partition) *lane {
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
func lanesOf(link *netstate.Link) []netstate.Lane {
	if lanes := link.Lanes.Load(); lanes != nil {
		return *lanes
	}
	return nil
}

// laneAt returns the lane of a link's nth connection, and makes it if need be.
func (e *Engine) laneAt(link *netstate.Link, n int) *lane {
	n %= len(e.partitions)
	if n >= len(lanesOf(link)) {
		e.addLanes(link, n+1)
	}
	return lanesOf(link)[n].(*lane)
}

func (e *Engine) addLanes(link *netstate.Link, count int) {
	ni, home := link.Local.Host.(*LocalNI), e.Peers.Home(link.Remote)
	link.Remote.State.Credits.Spread(count)
	e.lanesMu.Lock()
	defer e.lanesMu.Unlock()
	lanes := slices.Clone(lanesOf(link))
	for i := len(lanes); i < count; i++ {
		lanes = append(lanes, ni.newLane(link, i, e.partitions[(home+i)%len(e.partitions)]))
	}
	link.Lanes.Store(&lanes)
}

// pickLane returns a link's lane in a partition. If the link has none there, pickLane takes its lanes in rotation.
func (e *Engine) pickLane(link *netstate.Link, partition PartitionID) *lane {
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
	if i := (int(partition) - 1 - home + count) % count; partition > 0 && i < len(lanes) {
		return lanes[i].(*lane)
	}
	return lanes[first.rotation.Add(1)%uint32(len(lanes))].(*lane)
}

// PartitionsOf returns the partitions of a link's lanes.
func (e *Engine) PartitionsOf(link *netstate.Link) (partitions []PartitionID) {
	if link == nil {
		return []PartitionID{e.Loopback.linkless.partition.id()}
	}
	e.laneAt(link, 0)
	for _, l := range lanesOf(link) {
		partitions = append(partitions, l.(*lane).partition.id())
	}
	return partitions
}

// waiter ties an operation or a buffer to the lane over which its answer is to come. The lock of that operation or buffer guards it.
type waiter struct {
	lane *lane

	// Changing these also takes the mutex of the lane's partition.
	node        container.Node[*waiter]
	handle      Handle
	pid         uint32        // of the process at the link's other end
	to          nid.NID       // the peer that is to answer
	since       time.Duration // on the engine's clock, as of its last tick
	movable     bool          // the request could have taken another path
	isRouteTest bool          // it is the monitor's ping of a node beyond a gateway
	resendClass resendClass
}

func (w *waiter) isBuffer() bool {
	_, is := w.handle.subject.(*buffer)
	return is
}

// await ties w to the lane over which a request has gone. It returns why that link was lost, if that happened since the request was made.
func (w *waiter) await(request *outbound, owner Handle) (lost error) {
	w.leave(false)
	l := request.lane
	l.partition.mu.Lock()
	w.lane, w.handle, w.pid, w.to = l, owner, request.Hop.PID, request.Header.Dst.NID
	w.resendClass, w.movable, w.since = request.resendClass, request.movable, l.partition.engine.Clock.Now()
	l.waiters.Push(&w.node, w)
	w.isRouteTest = request.skipsCredits && w.to != request.Hop.NID
	w.countLocked(l, 1)
	l.partition.mu.Unlock()
	if status := l.link.Status(); status.Losses != request.losses {
		return status.Failure
	}
	return nil
}

// countLocked adds change (1 or -1) to a lane's load. A test of a route must neither steer traffic, nor have the gateway pinged too.
func (w *waiter) countLocked(l *lane, change int) {
	if w.isRouteTest {
		return
	}
	l.awaited.Add(int32(change))
	if w.pid == lnd.DefaultPID {
		l.addOutstandingLocked(w.resendClass, change)
	}
}

// leave unties w. Only a wait that has ended with its answer says anything of the link.
func (w *waiter) leave(isAnswered bool) {
	l := w.lane
	if l == nil {
		return
	}
	w.lane = nil
	l.partition.mu.Lock()
	defer l.partition.mu.Unlock()
	w.node.Remove()
	w.countLocked(l, -1)
	if isAnswered && w.movable {
		l.paceLocked(w.since)
	}
	if isAnswered && w.resendClass != pingOrPush {
		l.answers++
		l.answeredFrom = w.to.Net()
	}
}
