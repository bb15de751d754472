package selftest

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// trialName keeps a trial and a bench from one NID from taking each other's session for a leftover.
const trialName = "lnetd-check"

// ErrUnanswered says that a selftest server has acknowledged a request, and no reply has come.
var ErrUnanswered = errors.New("its selftest server acknowledged a request, and no reply came")

// NewRoutedCaller returns a caller whose requests all go through one gateway, if that is set.
func NewRoutedCaller(node *lnet.Node, source, gateway nid.NID) *Caller {
	c := NewCaller(node, source)
	c.gateway = gateway
	return c
}

// Greet makes an RPC that changes nothing. If ctx ends first, the error is [ErrUnanswered], or else [lnet.ErrTimeout] if no server took it.
//
// An acknowledgement goes back the way that its request came. A reply is a new message, for which the server needs a route.
func (c *Caller) Greet(ctx context.Context, server nid.NID) error {
	done := make(chan error, 1)
	rpc := c.newCall(lnet.Process{NID: server, PID: wire.DefaultPID}, func(err error) { done <- err })
	rpc.request = wire.Selftest{Service: wire.ServiceDebug, Session: c.NewSession(0, false).id, Features: wire.FeatureBulkBytes}
	rpc.wantsAck = true
	if err := rpc.start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, rpc.abort)()
	err := <-done
	_, isReply := errors.AsType[statusError](err)
	switch {
	case err == nil || isReply:
		return nil
	case !errors.Is(err, lnet.ErrCanceled) || IsConnError(err):
		return err
	case rpc.wasSent:
		return ErrUnanswered
	}
	return lnet.ErrTimeout
}

// NewTrial returns a session for single transfers, which takes no node from another console.
func (c *Caller) NewTrial(timeout time.Duration) *Session {
	s := c.NewSession(timeout, false)
	s.name = trialName
	return s
}

func trialBRW(direction wire.Direction, size int) wire.BRW {
	return wire.BRW{Direction: direction, Length: uint32(size), Check: wire.CheckFull}
}

// Expect readies a member for [Caller.Transfer] from up to the given number of callers at once.
func (s *Session) Expect(ctx context.Context, node nid.NID, size, callers int) error {
	return s.AddServer(ctx, node, &Work{Service: wire.ServiceBRW, BRW: trialBRW(wire.Write, size), Concurrency: 1}, callers)
}

// Transfer moves size bytes to a server, or else from it, and has the receiver verify them.
func (c *Caller) Transfer(ctx context.Context, server nid.NID, size int, toServer bool) error {
	request := wire.Selftest{Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes, BRW: trialBRW(wire.Read, size), Seed: rand.Uint64()}
	bulk := make([]byte, size)
	if toServer {
		request.BRW.Direction = wire.Write
		fillStock(bulk)
	}
	reply, err := c.do(ctx, server, &request, bulk)
	switch {
	case errors.Is(err, syscall.EBADMSG):
		return ErrCorrupt
	case err != nil || toServer:
		return err
	}
	return patternOf(&request).verify(bulk, reply.Order)
}
