// Package selftest speaks the protocol of Lustre's lnet_selftest module, as
// test server, test client and console. It uses only the node's public API.
package selftest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/cpu"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	rpcTimeout = 64 * time.Second // stock's
	maxRetries = 3                // of an RPC whose path is lost. After them a control request fails, and a test's RPC pauses before each further try
)

// Caller makes RPCs from a node.
type Caller struct {
	node     *lnet.Node
	source   nid.NID
	gateway  nid.NID
	setAside func(work func())
	counters []callCounters // by [lnet.Partition]
	calls    atomic.Uint32  // numbers the calls, from a random start
}

type callCounters struct {
	sent, expired atomic.Uint32
	_             cpu.CacheLinePad
}

// NewCaller returns a caller that sends from source, if that is set.
func NewCaller(node *lnet.Node, source nid.NID) *Caller {
	c := &Caller{node: node, source: source, setAside: onOtherCores, counters: make([]callCounters, node.Partitions()+1)}
	c.calls.Store(rand.Uint32())
	return c
}

// statusError is a reply's status.
type statusError struct{ syscall.Errno }

func (e statusError) Error() string { return fmt.Sprintf("the server answered %q", e.Errno.Error()) }

func (e statusError) Unwrap() error { return e.Errno }

// The places in [call.handles].
const (
	replyHandle = iota
	bulkHandle
	requestHandle
	handleCount
)

// call is one RPC at a time: a request, perhaps a bulk transfer, and a reply. It can be used again, and then allocates nothing.
type call struct {
	caller         *Caller
	to             lnet.Process
	source         nid.NID
	partition      lnet.Partition // of the connection to use; 0 is any
	request, reply wire.Selftest
	bulk           []byte
	bulkIsSink     bool
	retried        bool // it is made again if its path is lost
	isRepeat       bool // it is not counted as sent again: a console takes that count for the work done
	wantsAck       bool
	done           func(error)

	// id is the match bits of the reply, and id+1 those of the bulk data. The high half counts the call's RPCs.
	// The low half is constant: the node picks a buffer's lock by it, so each call keeps to locks of its own.
	id uint64

	handler                  lnet.Handler
	requestBytes, replyBytes [wire.SelftestSize]byte

	mu      lock.Mutex
	handles [handleCount]lnet.Handle
	pending int // handles that have not ended
	err     error
	wasSent bool // with wantsAck: a server has taken the request

	_ cpu.CacheLinePad
}

func (c *Caller) newCall(to lnet.Process, done func(error)) *call {
	rpc := &call{caller: c, to: to, source: c.source, done: done}
	// The random half keeps a late reply to an earlier process from matching.
	rpc.id = uint64(rand.Uint32())<<32 | uint64(2*c.calls.Add(1))
	rpc.handler = func(e lnet.Event) { rpc.handle(&e) }
	return rpc
}

func (c *call) counters() *callCounters { return &c.caller.counters[c.partition] }

// start sends the request. Unless it fails, done is called once, when all buffers are free again.
func (c *call) start() error {
	c.id += 1 << 32
	c.request.Version, c.request.ReplyID, c.request.BulkID = wire.SelftestVersion, c.id, c.id+1
	c.request.Put(&c.requestBytes)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.handles, c.err = [handleCount]lnet.Handle{}, nil
	if err := c.attachLocked(replyHandle, c.request.ReplyID, c.replyBytes[:], true); err != nil {
		return err
	}
	if err := c.sendLocked(); err != nil {
		c.failLocked(err) // the reply buffer's last event ends the RPC
	}
	return nil
}

func (c *call) attachLocked(place int, bits uint64, buffer []byte, isSink bool) error {
	match := lnet.Match{From: c.to.NID, PID: c.to.PID, Bits: bits}
	md := lnet.MD{Buffer: buffer, Put: isSink, Get: !isSink, Threshold: 1, Timeout: rpcTimeout}
	handle, err := c.caller.node.Attach(wire.BulkPortal, match, md, c.handler)
	if err != nil {
		return err
	}
	c.handles[place] = handle
	c.pending++
	return nil
}

// sendLocked attaches the bulk buffer, if there is one, and sends the request.
func (c *call) sendLocked() error {
	if c.bulk != nil {
		if err := c.attachLocked(bulkHandle, c.request.BulkID, c.bulk, c.bulkIsSink); err != nil {
			return err
		}
	}
	target := lnet.Target{
		NID: c.to.NID, PID: c.to.PID, Source: c.source, Partition: c.partition,
		Portal: c.request.Service.Portal(), MatchBits: uint64(c.request.Service),
	}
	options := lnet.PutOptions{Answers: c.handles[:requestHandle], CallerRetries: c.retried, Ack: c.wantsAck, Gateway: c.caller.gateway}
	handle, err := c.caller.node.StartPut(target, c.requestBytes[:], options, c.handler)
	if err != nil {
		return err
	}
	c.handles[requestHandle] = handle
	c.pending++
	if !c.isRepeat {
		c.counters().sent.Add(1)
	}
	return nil
}

// IsConnError reports whether err says why a connection failed.
func IsConnError(err error) bool {
	_, ok := errors.AsType[*lnet.ConnError](err)
	return ok
}

// failLocked keeps the first error, unless a later one says why a connection failed.
func (c *call) failLocked(err error) {
	if c.err == nil {
		c.err = err
		for _, h := range c.handles {
			c.caller.node.Cancel(h)
		}
	} else if IsConnError(err) && errors.Is(c.err, lnet.ErrCanceled) {
		c.err = err
	}
}

func (c *call) abort() { c.fail(lnet.ErrCanceled) }

func (c *call) fail(err error) { c.failIf(err, func() bool { return true }) }

// failIf ends the RPC in flight, if there is one and the condition holds. Meanwhile the next RPC cannot start.
func (c *call) failIf(err error, condition func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending > 0 && condition() {
		c.failLocked(err)
	}
}

func (c *call) handle(e *lnet.Event) {
	c.mu.Lock()
	if err := c.checkLocked(e); err != nil {
		c.failLocked(err)
	}
	if e.Last {
		c.pending--
	}
	finished, err := c.pending == 0, c.err
	c.mu.Unlock()
	if !finished {
		return
	}
	if errors.Is(err, lnet.ErrTimeout) {
		c.counters().expired.Add(1)
	}
	c.done(err)
}

// checkLocked returns what is wrong with the part of the RPC that an event ends.
func (c *call) checkLocked(e *lnet.Event) error {
	switch {
	case e.Err != nil:
		return e.Err
	case e.Handle == c.handles[requestHandle]:
		c.wasSent = true
	case e.Handle == c.handles[replyHandle]:
		return c.parseReply(len(e.Data))
	case e.Handle == c.handles[bulkHandle] && c.bulkIsSink && len(e.Data) != len(c.bulk):
		return fmt.Errorf("%w: %d of %d bytes arrived", ErrCorrupt, len(e.Data), len(c.bulk))
	}
	return nil
}

func (c *call) parseReply(length int) error {
	err := c.reply.Parse(&c.replyBytes)
	answersRequest := c.reply.IsReply && c.reply.Service == c.request.Service
	switch {
	case err != nil || length != wire.SelftestSize || !answersRequest:
		return fmt.Errorf("%v sent a malformed selftest reply", c.to.NID)
	case c.reply.Status != 0:
		return statusError{syscall.Errno(c.reply.Status)}
	}
	return nil
}

// do makes one RPC and waits for it. With a [statusError] the reply is valid too.
func (c *Caller) do(ctx context.Context, to nid.NID, request *wire.Selftest, bulk []byte) (*wire.Selftest, error) {
	done := make(chan error, 1)
	rpc := c.newCall(lnet.Process{NID: to, PID: wire.DefaultPID}, func(err error) { done <- err })
	rpc.request, rpc.bulk = *request, bulk
	rpc.bulkIsSink = request.Service == wire.ServiceBRW && request.BRW.Direction == wire.Read
	rpc.retried = isRepeatable(request)
	watched := rpc.retried && !c.gateway.IsValid() && hasSeveralRoutes(c.node.Settings().Routes, to)
	var err error
	for try := range maxRetries + 1 {
		if err := rpc.start(); err != nil {
			return &rpc.reply, err
		}
		var overdue <-chan time.Time
		if watched && try < maxRetries {
			overdue = time.After(overdueControl << try)
		}
		select {
		case err = <-done:
		case <-ctx.Done():
			rpc.abort()
			err = <-done
		case <-overdue:
			rpc.fail(errOverdue)
			err = <-done
		}
		if !rpc.retried || !errors.Is(err, lnet.ErrPathLost) || ctx.Err() != nil {
			break
		}
	}
	if !IsConnError(err) && errors.Is(err, lnet.ErrCanceled) {
		err = ctx.Err()
	}
	return &rpc.reply, err
}

// isRepeatable reports whether a control request does no harm if it arrives twice. A second
// client test would double the load. A second reference to a session is removed by [Session.End].
func isRepeatable(request *wire.Selftest) bool {
	addsClient := request.Service == wire.ServiceAddTest && request.Test.Client
	return request.Service.Portal() == wire.ControlPortal && !addsClient
}
