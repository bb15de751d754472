package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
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
	waitStats    WaitStats
	answers      uint64                        // that have come, without those to pings
	answeredFrom nid.Net                       // of the latest
	peerCredits  credits.Cache[credits.Credit] // not a fixed part of them, which would slow a peer that uses only one connection
	share        *interfaceShare
	watch        sched.Deadline // set while the lane is busy
	watchState
	transitCredits forward.CreditCaches

	_ cpu.CacheLinePad // the next lane in memory is most likely another partition's
}

// Load implements [netstate.Lane].
func (l *lane) Load() (sending, awaited int) { return int(l.sending.Load()), int(l.awaited.Load()) }

// interfaceShare is an interface's state in one partition, whose mutex guards it.
type interfaceShare struct {
	traffic Traffic
	credits credits.Cache[credits.Credit]
	_       cpu.CacheLinePad
}

func (ni *LocalNI) newLane(link *netstate.Link, index int, p *partition) *lane {
	l := &lane{partition: p, ni: ni, link: link, index: index, watchState: watchState{lastSend: -1, lastPut: -1}}
	l.peerCredits.Init(&p.mu)
	l.transitCredits.Init(&p.mu)

	p.mu.Lock()
	defer p.mu.Unlock()
	if ni.shares[p.index] == nil {
		ni.shares[p.index] = new(interfaceShare)
		ni.shares[p.index].credits.Init(&p.mu)
	}
	l.share = ni.shares[p.index]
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
	lanes := lanesOf(link)
	if len(lanes) == 0 {
		return e.laneAt(link, 0)
	}
	first := lanes[0].(*lane)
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
	isLoad      bool          // it is not the monitor's ping of a node beyond a gateway
	resendClass resendClass
}

func (w *waiter) isOutstanding() bool { return w.isLoad && w.pid == wire.DefaultPID }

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
	// A test of a route must neither steer traffic, nor have the gateway pinged too.
	w.isLoad = !request.skipsCredits || w.to == request.Hop.NID
	if w.isLoad {
		l.awaited.Add(1)
	}
	if w.isOutstanding() {
		l.addOutstandingLocked(w.resendClass)
	}
	l.partition.mu.Unlock()
	if status := l.link.Status(); status.Losses != request.losses {
		return status.Failure
	}
	return nil
}

// leave unties w. Only a wait that has ended with its answer says anything of the link.
func (w *waiter) leave(isAnswered bool) {
	if w.lane != nil {
		w.lane.removeWaiter(w, isAnswered)
	}
}

func (l *lane) removeWaiter(w *waiter, isAnswered bool) {
	w.lane = nil
	l.partition.mu.Lock()
	w.node.Remove()
	if w.isLoad {
		l.awaited.Add(-1)
	}
	if w.isOutstanding() {
		l.removeOutstandingLocked(w.resendClass)
	}
	if isAnswered && w.movable {
		l.recordWaitLocked(w.since)
	}
	if isAnswered && w.resendClass != pingOrPush {
		l.answers++
		l.answeredFrom = w.to.Net()
	}
	l.partition.mu.Unlock()
}
