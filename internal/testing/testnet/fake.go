package testnet

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Behaviour is what a fake peer does with the messages for one of its NIDs.
type Behaviour uint8

// The behaviours.
const (
	Answers      Behaviour = iota // it takes and answers all
	AnswersPings                  // it takes all, and answers only pings and pushes
	Swallows                      // it takes all, and answers none
	Queues                        // it takes none. They wait in the driver, and can be recalled
	Stalls                        // it takes none. They have begun, so only a reset ends them
	Refuses                       // it cannot be connected
)

// FakeDelay is how long after a send a fake peer acts.
const FakeDelay = time.Millisecond

// Sent is a message that the node has given to a fake driver.
type Sent struct {
	wire.Header
	Hop       wire.Process
	Data      []byte
	Partition int
	FullSize  bool
	At        time.Time
}

// FakeDriver is a driver of a [Rig]. The node sees only its methods of [lnd.Driver].
type FakeDriver struct {
	Host lnd.Host
	NID  nid.NID

	rig     *Rig
	playing chan struct{} // held while a peer acts, which keeps its calls of the host in order
	running sync.WaitGroup

	// The rig's mutex guards these.
	held         map[nid.NID][]*lnd.Message
	receivers    map[nid.NID]lnd.Receiver // of the peers that are connected
	connsPerPeer int
	timeout      time.Duration
	closed       bool
}

// later has a peer act after the delay, unless the driver has closed by then. The caller holds the rig's mutex.
func (d *FakeDriver) later(act func()) {
	if !d.closed {
		d.running.Go(func() {
			time.Sleep(FakeDelay)
			d.play(act)
		})
	}
}

func (d *FakeDriver) play(act func()) {
	d.playing <- struct{}{}
	defer func() { <-d.playing }()
	act()
}

// Send implements [lnd.Driver].
func (d *FakeDriver) Send(m *lnd.Message, _ *lnd.Batch) error {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	if d.closed {
		return lnd.ErrClosed
	}
	hop := m.Hop.NID
	d.held[hop] = append(d.held[hop], m)
	d.rig.sent = append(d.rig.sent, Sent{m.Header, m.Hop, slices.Clone(m.Data), m.Partition, m.FullSize, time.Now()})
	d.later(func() { d.serve(hop) })
	return nil
}

func (d *FakeDriver) takeHeld(hop nid.NID) []*lnd.Message {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	held := d.held[hop]
	delete(d.held, hop)
	return held
}

// serve has a peer deal with the messages that wait for it.
func (d *FakeDriver) serve(hop nid.NID) {
	behaviour := d.rig.behaviourOf(hop)
	if behaviour == Queues || behaviour == Stalls {
		return
	}
	held := d.takeHeld(hop)
	if behaviour == Refuses && len(held) > 0 {
		d.disconnect(hop, held, lnd.Result{Err: &lnd.ConnError{Peer: hop, Stage: lnd.StageConnect, Err: ErrBroken}, Unsent: true})
		return
	}
	for _, m := range held {
		receiver, from, request := d.connect(hop), m.Hop, m.Header
		m.Owner.Done(lnd.Result{}, nil)
		if behaviour.answers(&request) && d.rig.behaviourOf(request.Dst.NID).answers(&request) {
			d.answer(receiver, from, &request)
		}
	}
}

func (b Behaviour) answers(request *wire.Header) bool {
	isAsked := request.Type == wire.Get || (request.Type == wire.Put && request.Handle != wire.NoAck())
	return isAsked && (b == Answers || (b == AnswersPings && request.Portal == wire.PingPortal))
}

func (d *FakeDriver) answer(receiver lnd.Receiver, from wire.Process, request *wire.Header) {
	h, payload := ResponseTo(request), make([]byte, request.Count)
	if request.Type == wire.Get && request.Portal == wire.PingPortal {
		payload = d.rig.descriptionOf(request.Dst.NID)
		h.Length = uint32(len(payload))
	}
	m, err := receiver.Receive(&lnd.Arrival{From: from, Header: &h, Whole: len(payload) <= wire.IBMaxImmediate, Payload: payload[:h.Length]})
	if err != nil {
		d.rig.t.Errorf("the node refuses the response %+v: %v", h, err)
	}
	if m != nil {
		copy(m.Data, payload)
		m.Owner.Done(lnd.Result{}, nil)
	}
}

// ResponseTo returns the ACK or REPLY that grants all of a request.
func ResponseTo(request *wire.Header) wire.Header {
	h := wire.Header{Dst: request.Src, Src: request.Dst, Handle: request.Handle, Type: wire.Reply, Length: request.Count}
	if request.Type == wire.Put {
		h.Type, h.Count = wire.Ack, request.Length
	}
	return h
}

func (d *FakeDriver) connect(hop nid.NID) lnd.Receiver {
	d.rig.mu.Lock()
	receiver := d.receivers[hop]
	d.rig.mu.Unlock()
	if receiver != nil {
		return receiver
	}
	_, receiver = d.Host.Place(Process(hop), 0)
	d.Host.Connected(Process(hop), 1)
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	d.receivers[hop] = receiver
	return receiver
}

// disconnect tells the host first, as a real driver does.
func (d *FakeDriver) disconnect(hop nid.NID, held []*lnd.Message, result lnd.Result) {
	d.rig.mu.Lock()
	delete(d.receivers, hop)
	d.rig.mu.Unlock()
	d.Host.Disconnected(Process(hop), result.Err)
	lnd.Finish(held, result)
}

func (d *FakeDriver) lose(hop nid.NID, cause error) {
	lost := &lnd.ConnError{Peer: hop, Stage: lnd.StageEstablished, Err: cause}
	d.disconnect(hop, d.takeHeld(hop), lnd.Result{Err: lost, Unsent: d.rig.behaviourOf(hop) != Stalls})
}

// Recall implements [lnd.Driver].
func (d *FakeDriver) Recall(m *lnd.Message) bool {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	for hop, held := range d.held {
		if i := slices.Index(held, m); i >= 0 && d.rig.behaviours[hop] != Stalls {
			d.held[hop] = slices.Delete(held, i, i+1)
			return true
		}
	}
	return false
}

// Pending implements [lnd.Driver].
func (d *FakeDriver) Pending(peer wire.Process) *lnd.ConnError {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	if d.receivers[peer.NID] != nil {
		return nil
	}
	return &lnd.ConnError{Peer: peer.NID, Stage: lnd.StageConnect, Err: errors.New("still connecting")}
}

// Reset implements [lnd.Driver].
func (d *FakeDriver) Reset(peer wire.Process, cause error) {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	d.rig.resets[peer.NID] = append(d.rig.resets[peer.NID], cause)
	if d.receivers[peer.NID] != nil {
		d.later(func() { d.lose(peer.NID, cause) })
	}
}

// Resume implements [lnd.Driver].
func (d *FakeDriver) Resume(wire.Process) { d.rig.Resumes.Add(1) }

// Tune implements [lnd.Driver].
func (d *FakeDriver) Tune(connsPerPeer int, timeout time.Duration) {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	d.connsPerPeer, d.timeout = connsPerPeer, timeout
}

// Settings returns what the node has set last, and whether it has closed the driver.
func (d *FakeDriver) Settings() (connsPerPeer int, timeout time.Duration, closed bool) {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	return d.connsPerPeer, d.timeout, d.closed
}

// Connections implements [lnd.Driver].
func (d *FakeDriver) Connections() (list []lnd.Connection) {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	for hop := range d.receivers {
		list = append(list, lnd.Connection{Peer: Process(hop), State: "established"})
	}
	return list
}

// Close implements [lnd.Driver].
func (d *FakeDriver) Close() error {
	d.rig.mu.Lock()
	d.closed = true
	d.rig.mu.Unlock()
	d.running.Wait()
	d.rig.mu.Lock()
	held := d.held
	d.held = nil
	d.rig.mu.Unlock()
	for hop, messages := range held {
		lnd.Finish(messages, lnd.Result{Err: lnd.ErrClosed, Unsent: d.rig.behaviourOf(hop) != Stalls})
	}
	return nil
}

// fakeTCP has the methods by which the monitor knows the tcp driver.
type fakeTCP struct{ *FakeDriver }

func (d fakeTCP) Unacknowledged(peer wire.Process) (some bool, timeouts int) {
	d.rig.mu.Lock()
	defer d.rig.mu.Unlock()
	return d.rig.timeouts[peer.NID] > 0, d.rig.timeouts[peer.NID]
}

func (d fakeTCP) KeepAlive(wire.Process, time.Duration) bool { return d.rig.AcksKeepAlives.Load() }
