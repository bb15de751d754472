package rdmasim

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/rdma"
)

const (
	retryTime      = 2 * time.Second       // until a silent peer is given up
	ackTimeout     = 67 * time.Millisecond // until a request that is lost by chance is sent again
	maxRetransmits = 15                    // on a link that loses everything
	maxNotReady    = 6                     // retries while the peer has no receive posted
	notReadyTime   = time.Millisecond
	maxInline      = 320

	statusLength        = 1
	statusProtection    = 4
	statusBind          = 6
	statusRemoteInvalid = 9
)

type qp struct {
	object
	device           *device
	cq               *cq
	peer             *qp
	number           uint32
	maxSends         int
	sends            container.Ring[rdma.SendWR]
	inlined          container.Ring[[maxInline]byte] // the data of those that are inline
	sending          [maxInline]byte
	receives         *receiveQueue
	own              receiveQueue // receives points here, unless the queue pair uses a shared receive queue
	unreported       int          // unsignaled sends that are done, and hold their slots until a later send completes
	binds            int
	retries          int // how often the first send has been retried
	running, stopped bool
	wire             wire // if the network has a link
}

// receiveQueue is a queue pair's own, or a shared one.
type receiveQueue struct {
	container.Ring[rdma.RecvWR]
	object
	device      *device
	size, pairs int
	shared      bool
}

func (d *device) NewSRQ(entries int) (rdma.SRQ, error) {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	if d.net.profile.NoSharedReceives {
		return nil, syscall.EOPNOTSUPP
	}
	d.objects++
	return &receiveQueue{object: d.newChild("shared receive queue"), device: d, size: entries, shared: true}, nil
}

func (r *receiveQueue) PostRecv(wrs []rdma.RecvWR) error {
	r.net.mu.Lock()
	defer r.net.mu.Unlock()
	return r.post(&r.object, wrs)
}

func (r *receiveQueue) post(owner *object, wrs []rdma.RecvWR) error {
	owner.net.calls++
	if err := owner.usable(); err != nil {
		return err
	}
	if r.Len()+len(wrs) > r.size {
		return owner.net.violate("a receive queue overran")
	}
	for _, wr := range wrs {
		r.Push(wr)
	}
	return nil
}

func (r *receiveQueue) Destroy() error {
	r.net.mu.Lock()
	defer r.net.mu.Unlock()
	r.device.objects--
	return r.destroyUnused(r.pairs, "a shared receive queue destroyed before its queue pairs")
}

func (q *qp) Number() uint32 { return q.number }

func (q *qp) Inline() int {
	if q.net.profile.NoInline {
		return 0
	}
	return maxInline
}

func (q *qp) isInline(wr *rdma.SendWR) bool {
	return wr.Op == rdma.OpSend && int(wr.Length) <= q.Inline()
}

// dataOf returns what the first send carries, or nil if its memory is not registered.
func (q *qp) dataOf(wr *rdma.SendWR) []byte {
	if q.isInline(wr) {
		q.sending = q.inlined.At(0)
		return q.sending[:wr.Length]
	}
	return q.device.reach(q, wr.LKey, wr.Addr, wr.Length, 0)
}

func (q *qp) complete(id uint64, status rdma.Status, length int) {
	if q.net.trace != nil {
		q.record(fmt.Sprintf("completion %#x, status %d, %d bytes", id, status, length))
	}
	wc := rdma.Completion{ID: id, Status: status, Length: uint32(length), QP: q.number}
	if status != 0 && status != rdma.StatusFlushed {
		wc.Vendor = VendorCode
	}
	q.cq.add(wc)
}

func (d *device) NewQP(config rdma.QPConfig) (rdma.QP, error) {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	if wait := d.net.profile.CreateTime; wait > 0 {
		d.net.sleep(wait, nil)
	}
	c, _ := config.CQ.(*cq)
	if err := errors.Join(d.usable(), c.exists()); err != nil {
		return nil, err
	}
	d.objects++
	c.pairs++
	q := &qp{object: d.newChild("queue pair"), device: d, cq: c, number: d.net.number(), maxSends: config.Sends}
	q.receives, _ = config.SRQ.(*receiveQueue)
	if q.receives == nil {
		q.own.size = config.Receives
		q.receives = &q.own
	}
	q.receives.pairs++
	return q, nil
}

func (q *qp) PostRecv(wrs []rdma.RecvWR) error {
	q.net.mu.Lock()
	defer q.net.mu.Unlock()
	err := q.receives.post(&q.object, wrs)
	if q.stopped {
		q.stop()
	}
	return err
}

func (q *qp) PostSend(wrs []rdma.SendWR) error {
	q.net.mu.Lock()
	defer q.net.mu.Unlock()
	q.net.calls++
	switch err := q.usable(); {
	case err != nil:
		return err
	case q.peer == nil:
		return syscall.EINVAL
	case q.unreported+q.sends.Len()+q.wire.requests.Len()+len(wrs) > q.maxSends:
		return q.net.violate("a send queue overran")
	}
	for _, wr := range wrs {
		if q.net.trace != nil {
			q.record(fmt.Sprintf("post %#x, opcode %d, %d bytes", wr.ID, wr.Op, wr.Length))
		}
		if q.isInline(&wr) {
			copy(q.sending[:], q.device.reach(q, wr.LKey, wr.Addr, wr.Length, 0))
			q.inlined.Push(q.sending)
		}
		if q.net.link != nil && !q.stopped {
			q.transmit(wr)
		} else {
			q.sends.Push(wr)
		}
	}
	q.start()
	return nil
}

// start has the send queue run, unless it does already.
func (q *qp) start() {
	switch {
	case q.stopped:
		q.stop()
	case !q.running:
		q.running = true
		if delay := q.delay(); delay > 0 {
			q.net.after(delay, q.run)
		} else {
			q.run() // after would do that too, but passing it a method allocates
		}
	}
}

// run carries out the sends in order, until one has to wait.
func (q *qp) run() {
	for q.sends.Len() > 0 && !q.stopped {
		wr := q.sends.At(0)
		status, wait := q.execute(&wr)
		if wait > 0 {
			q.retries++
			q.net.after(wait, q.run)
			return
		}
		q.sends.Pop()
		if q.isInline(&wr) {
			q.inlined.Pop()
		}
		q.retries = 0
		q.unreported++
		if wr.Signal || status != 0 {
			q.unreported = 0
		}
		if status != 0 {
			q.complete(wr.ID, status, 0)
			q.stop()
		} else if wr.Signal {
			q.acknowledge(wr.ID)
		}
		if q.sends.Len() > 0 && q.net.faults.Delay > 0 {
			q.net.after(q.delay(), q.run)
			return
		}
	}
	q.running = false
}

func (q *qp) execute(wr *rdma.SendWR) (status rdma.Status, wait time.Duration) {
	n, d, peer := q.net, q.device, q.peer
	if wr.Op == rdma.OpBind || wr.Op == rdma.OpInvalidate {
		return q.changeWindow(wr), 0
	}
	data := q.dataOf(wr)
	target := peer.device.adapter
	linkSilent := d.adapter.silent || target.silent || (target.largest > 0 && len(data) > target.largest)
	peerGone := peer.stopped || peer.peer != q || peer.device.adapter.removed || d.adapter.removed
	switch {
	case data == nil:
		_ = n.violate("a work request on memory that is not registered")
		return statusProtection, 0
	case linkSilent && q.retries < maxRetransmits:
		return 0, retryTime
	case linkSilent, peerGone && q.retries > 0:
		return statusRetryExceeded, 0
	case peerGone:
		return 0, retryTime
	case target.loss > 0 && q.chance(target.loss):
		return 0, ackTimeout
	case q.chance(n.faults.FailRequest):
		return StatusNotReady, 0
	case wr.Op == rdma.OpWrite:
		return peer.acceptWrite(wr, data), 0
	case peer.receives.Len() == 0 && n.profile.NoReceiverRetry:
		peer.fail(qpFatal)
		return statusRemoteInvalid, 0
	case peer.receives.Len() == 0 && peer.receives.shared:
		return 0, notReadyTime
	case peer.receives.Len() == 0 && q.retries < maxNotReady:
		return 0, notReadyTime << q.retries
	case peer.receives.Len() == 0:
		return StatusNotReady, 0
	}
	recv, _ := peer.receives.Pop()
	sink := peer.device.reach(peer, recv.LKey, recv.Addr, recv.Length, rdma.LocalWrite)
	if sink == nil {
		_ = n.violate("a receive into memory that is not registered")
	}
	if len(data) > len(sink) {
		peer.complete(recv.ID, statusLength, 0)
		peer.stop()
		return statusRemoteInvalid, 0
	}
	peer.complete(recv.ID, 0, copy(sink, data))
	return 0, 0
}

// acceptWrite stores the data of an RDMA WRITE that has reached q.
func (q *qp) acceptWrite(wr *rdma.SendWR, data []byte) rdma.Status {
	sink := q.device.reach(q, wr.RKey, wr.RemoteAddr, wr.Length, rdma.RemoteWrite)
	if sink == nil {
		q.fail(qpAccessError)
		return StatusRemoteAccess
	}
	if lose := q.net.faults.LoseWrite; lose == nil || !lose() {
		copy(sink, data)
	}
	if corrupt := q.net.faults.Corrupt; corrupt != nil {
		corrupt(sink)
	}
	return 0
}

func (q *qp) changeWindow(wr *rdma.SendWR) rdma.Status {
	d := q.device
	window := &d.memory[wr.RKey>>keyShift]
	if wr.Op == rdma.OpInvalidate && window.boundTo == q && window.key == wr.RKey {
		d.unbind(window)
		return 0
	}
	bytes := d.reach(q, d.memory[wr.MR].key, wr.Addr, wr.Length, rdma.WindowBind)
	if wr.Op != rdma.OpBind || bytes == nil || !window.window || window.boundTo != nil {
		_ = q.net.violate("a bad bind or invalidation")
		return statusBind
	}
	window.key, window.bytes, window.boundTo, window.parent = wr.RKey, bytes, q, uint32(wr.MR)
	d.memory[wr.MR].binds++
	q.binds++
	return 0
}

// stop flushes the queues. A WRITE that was on its way, to or from q, still
// lands late: only the destroy of the target's queue pair is a fence.
func (q *qp) stop() {
	if !q.stopped && q.peer != nil {
		q.writeLate()
		q.peer.writeLate()
	}
	if !q.stopped && q.receives.shared {
		q.leaveSharedQueue()
	}
	q.stopped = true
	for _, wr := range append(q.sends.Drain(), q.wire.requests.Drain()...) {
		q.complete(wr.ID, rdma.StatusFlushed, 0)
	}
	for !q.receives.shared && q.receives.Len() > 0 {
		wr, _ := q.receives.Pop()
		q.complete(wr.ID, rdma.StatusFlushed, 0)
	}
}

// writeLate has the WRITE at the head of the send queue, if there is one, reach its target after a delay.
func (q *qp) writeLate() {
	if q.sends.Len() == 0 || q.sends.At(0).Op != rdma.OpWrite || q.net.faults.Delay == 0 {
		return
	}
	wr, target := q.sends.At(0), q.peer
	data := slices.Clone(q.device.reach(q, wr.LKey, wr.Addr, wr.Length, 0))
	q.net.after(4*q.delay(), func() {
		if !target.destroyed {
			copy(target.device.reach(target, wr.RKey, wr.RemoteAddr, wr.Length, rdma.RemoteWrite), data)
		}
	})
}

func (q *qp) Stop() error {
	q.net.mu.Lock()
	defer q.net.mu.Unlock()
	if err := q.exists(); err != nil {
		return err
	}
	q.stop()
	return nil
}

func (q *qp) Destroy() error {
	q.net.mu.Lock()
	defer q.net.mu.Unlock()
	q.stopped = true
	q.sends = container.Ring[rdma.SendWR]{}
	if q.net.profile.CleansCompletions {
		q.cq.clean(q.number)
	}
	q.device.objects--
	q.cq.pairs--
	q.receives.pairs--
	return q.destroyUnused(q.binds, "a queue pair destroyed under a bound window")
}
