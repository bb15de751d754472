package lnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Target is the remote end of a PUT or GET.
type Target struct {
	NID       nid.NID
	PID       uint32 // 0 means 12345, which all Lustre nodes use
	Portal    uint32
	MatchBits uint64
	// Offset counts if the target's buffer takes remote offsets. Kernels do not check it against the buffer's length.
	Offset uint32
	// Source, if set, is the local NID to send from. NID is then used as it is, too,
	// and not as the name of a Multi-Rail peer, so the message does not change rails.
	Source nid.NID
	// Partition, if it is one of [Node.PartitionsOf] the peer, picks the connection there. Otherwise messages take them in turn.
	Partition Partition

	isAnswer bool // it is from [Event.ReplyTo]
}

// PutOptions holds the optional parts of a PUT.
type PutOptions struct {
	// Ack waits until the target has stored the data. Without it, success means only that
	// the transport has taken the data: a peer drops what it has not read when a connection closes.
	Ack bool
	// Repeatable allows a resend on another path when the PUT may have been delivered, so it may arrive twice.
	Repeatable bool
	// Answers lists attached buffers that the target is to write or read in answer. If the path that
	// has carried the PUT is lost, they detach with a [*ConnError]. The slice is the node's until the PUT ends.
	Answers    []Handle
	HeaderData uint64
	Timeout    time.Duration // 0 is the node's
}

// GetOptions holds the optional parts of a GET.
type GetOptions struct {
	// Exact promises that the reply fills the buffer. o2ib then saves a round trip,
	// and treats a shorter reply as an error, because kernels lose its data.
	Exact bool
	// Repeatable allows a resend on another path when the GET may have been delivered, so the target may serve it twice.
	Repeatable bool
	Timeout    time.Duration // 0 is the node's
}

// operation is a PUT or GET as it was asked for.
type operation struct {
	to         Target
	kind       lnd.Type
	buffer     []byte
	headerData uint64
	answered   bool // a response follows
	exact      bool
	repeatable bool
	unmetered  bool
	anyRail    bool // although it is on portal 0
	awaits     []Handle
	timeout    time.Duration
}

// wish keeps a ping to the NID that it names, and lets it come from any of ours.
func (op *operation) wish() wish {
	to, ping := &op.to, op.to.Portal == wire.PingPortal
	exact := ping && !op.anyRail || to.Source.IsValid() || to.PID&lnd.UserPID != 0
	return wish{to: to.NID, source: to.Source, exact: exact, anySource: ping, quiet: ping, answers: to.isAnswer}
}

func putOperation(to Target, data []byte, o PutOptions) (operation, error) {
	op := operation{to: to, kind: lnd.Put, buffer: data, headerData: o.HeaderData, answered: o.Ack, repeatable: o.Repeatable, awaits: o.Answers, timeout: o.Timeout}
	return op, cmp.Or(checkPortal(to.Portal), wire.ScreenSelftest(to.Portal, data))
}

func getOperation(from Target, into []byte, o GetOptions) (operation, error) {
	return operation{to: from, kind: lnd.Get, buffer: into, answered: true, exact: o.Exact, repeatable: o.Repeatable, timeout: o.Timeout}, checkPortal(from.Portal)
}

// Put sends data. The buffer is the caller's again on return, even if ctx ended.
func (n *Node) Put(ctx context.Context, to Target, data []byte, o PutOptions) error {
	op, err := putOperation(to, data, o)
	if err == nil {
		_, err = n.run(ctx, &op)
	}
	return err
}

// Get fetches up to len(into) bytes and returns how many came. The buffer is
// the caller's again on return, even if ctx ended.
func (n *Node) Get(ctx context.Context, from Target, into []byte, o GetOptions) (int, error) {
	op, err := getOperation(from, into, o)
	if err != nil {
		return 0, err
	}
	return n.run(ctx, &op)
}

var errNoHandler = errors.New("an operation needs a handler, to learn when its buffer is free again")

// StartPut begins a PUT. Unless it fails, handler gets exactly one event, and the buffer is the node's until then.
func (n *Node) StartPut(to Target, data []byte, o PutOptions, handler Handler) (Handle, error) {
	op, err := putOperation(to, data, o)
	return n.startChecked(&op, err, handler)
}

// StartGet begins a GET. Unless it fails, handler gets exactly one event, and the buffer is the node's until then.
func (n *Node) StartGet(from Target, into []byte, o GetOptions, handler Handler) (Handle, error) {
	op, err := getOperation(from, into, o)
	return n.startChecked(&op, err, handler)
}

func (n *Node) startChecked(op *operation, err error, handler Handler) (Handle, error) {
	if err != nil {
		return Handle{}, err
	}
	if handler == nil {
		return Handle{}, errNoHandler
	}
	_, h, err := n.start(op, handler)
	return h, err
}

func (n *Node) run(ctx context.Context, op *operation) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	d, _, err := n.start(op, nil)
	if err != nil {
		return 0, err
	}
	var e Event
	select {
	case e = <-d.done:
	case <-ctx.Done():
		n.mu.Lock()
		n.abortLocked(d, context.Cause(ctx))
		n.mu.Unlock()
		e = <-d.done
	}
	n.mu.Lock()
	n.freeDescriptorLocked(d)
	n.mu.Unlock()
	return len(e.Data), e.Err
}

func (n *Node) start(op *operation, handler Handler) (*descriptor, Handle, error) {
	switch {
	case len(op.buffer) > MTU:
		return nil, Handle{}, fmt.Errorf("%d bytes is more than one message holds: split it into pieces of at most 1 MiB", len(op.buffer))
	case !op.to.NID.IsValid():
		return nil, Handle{}, errors.New("the target has no NID")
	case op.timeout < 0:
		return nil, Handle{}, fmt.Errorf("the timeout %v is negative", op.timeout)
	}
	n.mu.Lock()
	d, ready, err := n.requestLocked(op, handler)
	if err != nil {
		n.mu.Unlock()
		return nil, Handle{}, err
	}
	h := Handle{d.object}
	n.mu.Unlock()
	ready.submit()
	return d, h, nil
}

// requestLocked returns the request too, if that can go at once.
func (n *Node) requestLocked(op *operation, handler Handler) (d *descriptor, ready *message, err error) {
	if n.closed {
		return nil, nil, ErrClosed
	}
	p, err := n.chooseLocked(op.wish())
	if err == nil {
		err = checkQueueLocked(p.link)
	}
	if err != nil {
		return nil, nil, err
	}
	kind := EventSent
	if op.kind == lnd.Get {
		kind = EventFetched
	}
	if d, err = n.newDescriptorLocked(kind, op.buffer, handler, cmp.Or(op.timeout, n.config.Timeout)); err != nil {
		return nil, nil, err
	}
	if d.op = *op; !n.epoch.IsZero() {
		d.began = time.Since(n.epoch)
	}
	return d, n.dispatchLocked(d, &p), nil
}

// dispatchLocked makes an operation's request for a path, and returns it if it can go at once.
func (n *Node) dispatchLocked(d *descriptor, p *path) *message {
	op := &d.op
	h := lnd.Header{
		Dst: Process{NID: p.to, PID: cmp.Or(op.to.PID, lnd.DefaultPID)}, Src: Process{NID: p.from, PID: n.pid},
		Type: op.kind, Handle: lnd.NoAck(), MatchBits: op.to.MatchBits, HeaderData: op.headerData, Portal: op.to.Portal, Offset: op.to.Offset,
	}
	data := op.buffer
	if op.kind == lnd.Put {
		h.Length, d.length = uint32(len(data)), len(data)
	} else if h.Count = uint32(len(data)); !op.exact {
		data = nil
	}
	if d.open = op.answered; d.open {
		h.Handle = lnd.Handle{Instance: n.instance, Object: d.object}
	}
	m := n.newMessageLocked(p.ni, p.link, p.hop(h.Dst.PID), &h, sending)
	m.descriptor, m.Data, m.unmetered, m.deadline = d, data, op.unmetered, 0 // the descriptor's deadline rules
	d.request, d.from = m, h.Dst
	d.busy++
	if p.link != nil && h.Portal != wire.PingPortal && !h.Dst.IsUser() {
		if !op.to.Source.IsValid() || p.link.peer != p.peer {
			n.takeTurnLocked(p.link)
		}
		n.discoverSoonLocked(p)
	}
	return m.takeCreditsLocked()
}
