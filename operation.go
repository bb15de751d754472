package lnet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// Target is the remote end of a PUT or GET.
type Target = engine.Target

// PutOptions holds the optional parts of a PUT.
type PutOptions struct {
	// Ack waits until the target has stored the data. If it stores only a part, the error is [ErrTruncated], and the event's Data is that part.
	// Without Ack, success means only that the transport has taken the data: a peer drops what it has not read when a connection closes.
	Ack bool
	// Repeatable allows a resend on another path when the PUT may have been delivered, so it may arrive twice.
	Repeatable bool
	// Answers lists attached buffers that the target is to write or read in answer. If the path that
	// has carried the PUT is lost, they detach with a [*ConnError]. The slice is the node's until the PUT ends.
	Answers []Handle
	// CallerRetries says that the caller makes the whole exchange again after [ErrPathLost]. The PUT
	// and its Answers then end so as soon as their path is silent, and not only at the path timeout.
	CallerRetries bool
	HeaderData    uint64
	Timeout       time.Duration // 0 is the node's
	// Gateway, if set, is the router to send through, whatever the routes say.
	Gateway nid.NID
}

// GetOptions holds the optional parts of a GET.
type GetOptions struct {
	// Exact demands that the reply fills the buffer: a shorter one is [ErrTruncated]. On o2ib it saves a round trip.
	Exact bool
	// Repeatable allows a resend on another path when the GET may have been delivered, so the target may serve it twice.
	Repeatable bool
	Timeout    time.Duration // 0 is the node's
}

// Put sends data. The buffer is the caller's again on return, even if ctx ended.
func (n *Node) Put(ctx context.Context, to Target, data []byte, o PutOptions) error {
	var r engine.Request
	if err := n.fillPut(&r, &to, data, &o); err != nil {
		return err
	}
	_, err := n.engine.Run(ctx, &r, o.Answers)
	return err
}

// Get fetches up to len(into) bytes and returns how many came. The buffer is
// the caller's again on return, even if ctx ended.
func (n *Node) Get(ctx context.Context, from Target, into []byte, o GetOptions) (int, error) {
	var r engine.Request
	if err := n.fillGet(&r, &from, into, &o); err != nil {
		return 0, err
	}
	return n.engine.Run(ctx, &r, nil)
}

// StartPut begins a PUT. Unless it fails, handler gets exactly one event, and the buffer is the node's until then.
func (n *Node) StartPut(to Target, data []byte, o PutOptions, handler Handler) (Handle, error) {
	var r engine.Request
	if err := n.fillPut(&r, &to, data, &o); err != nil {
		return Handle{}, err
	}
	return n.start(&r, o.Answers, handler)
}

// StartGet begins a GET. Unless it fails, handler gets exactly one event, and the buffer is the node's until then.
func (n *Node) StartGet(from Target, into []byte, o GetOptions, handler Handler) (Handle, error) {
	var r engine.Request
	if err := n.fillGet(&r, &from, into, &o); err != nil {
		return Handle{}, err
	}
	return n.start(&r, nil, handler)
}

func (n *Node) start(r *engine.Request, answers []Handle, handler Handler) (Handle, error) {
	if handler == nil {
		return Handle{}, errors.New("an operation needs a handler, to learn when its buffer is free again")
	}
	return n.engine.Start(r, answers, handler)
}

func (n *Node) fillPut(r *engine.Request, to *Target, data []byte, o *PutOptions) error {
	r.Type, r.Buffer, r.HeaderData, r.Timeout = wire.Put, data, o.HeaderData, o.Timeout
	r.Answered, r.Repeatable, r.CallerRetries = o.Ack, o.Repeatable, o.CallerRetries
	if err := n.address(r, to); err != nil {
		return err
	}
	if err := wire.ScreenSelftest(r.Portal, data); err != nil || !o.Gateway.IsValid() {
		return err
	}
	return n.engine.ForceGateway(r, o.Gateway)
}

func (n *Node) fillGet(r *engine.Request, from *Target, into []byte, o *GetOptions) error {
	r.Type, r.Buffer, r.Timeout = wire.Get, into, o.Timeout
	r.Answered, r.Exact, r.Repeatable = true, o.Exact, o.Repeatable
	return n.address(r, from)
}

// address gives a request its target, and checks the whole.
func (n *Node) address(r *engine.Request, target *Target) error {
	r.Target = *target
	switch {
	case !isPortal(r.Portal):
		return badPortal(r.Portal)
	case !n.hasPartition(r.Partition):
		return n.badPartition(r.Partition)
	case len(r.Buffer) > MTU:
		return fmt.Errorf("%d bytes is more than one message holds: split it into pieces of at most 1 MiB", len(r.Buffer))
	case !r.NID.IsValid():
		return errors.New("the target has no NID")
	case r.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative", r.Timeout)
	}
	return nil
}

func (n *Node) hasPartition(p Partition) bool { return p >= 0 && int(p) <= n.Partitions() }

func (n *Node) badPartition(p Partition) error {
	return fmt.Errorf("partition %d: this node has 1 to %d", p, n.Partitions())
}
