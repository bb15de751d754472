// Package selftest speaks the protocol of Lustre's lnet_selftest module, as
// test server, test client and console. It uses only the node's public API.
package selftest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	rpcTimeout = 64 * time.Second // stock's
	maxRetries = 3                // of an RPC whose path was lost while another works
)

// Caller makes RPCs from a node.
type Caller struct {
	node          *lnet.Node
	source        nid.NID
	lastID        atomic.Uint64
	sent, expired atomic.Uint32
}

// NewCaller returns a caller that sends from source, if that is set.
func NewCaller(node *lnet.Node, source nid.NID) *Caller {
	c := &Caller{node: node, source: source}
	c.lastID.Store(rand.Uint64()) // so that a late reply to an earlier life matches nothing
	return c
}

// statusError is a reply's status.
type statusError struct{ syscall.Errno }

func (e statusError) Error() string { return fmt.Sprintf("the server answered %q", e.Errno.Error()) }

func (e statusError) Unwrap() error { return e.Errno }

// call is one RPC at a time: a request, perhaps a bulk transfer, and a reply. It can be used again, and then allocates nothing.
type call struct {
	caller         *Caller
	to             lnet.Process
	request, reply wire.Selftest
	bulk           []byte
	bulkIsSink     bool
	done           func(error)

	handler                  lnet.Handler
	requestBytes, replyBytes [wire.SelftestSize]byte

	mu      sync.Mutex
	handles [3]lnet.Handle // reply, bulk, request
	pending int
	err     error
}

func (c *Caller) newCall(to lnet.Process, done func(error)) *call {
	rpc := &call{caller: c, to: to, done: done}
	rpc.handler = rpc.handle
	return rpc
}

// start sends the request. Unless it fails, done is called once, when all buffers are free again.
func (c *call) start() error {
	node := c.caller.node
	id := c.caller.lastID.Add(2)
	c.request.Version, c.request.ReplyID, c.request.BulkID = wire.SelftestVersion, id, id+1
	c.request.Put(&c.requestBytes)
	match := lnet.Match{From: c.to.NID, PID: c.to.PID, Bits: id}
	md := lnet.MD{Buffer: c.replyBytes[:], Put: true, Threshold: 1, Timeout: rpcTimeout}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.handles, c.err = [3]lnet.Handle{}, nil
	var err error
	if c.handles[0], err = node.Attach(wire.BulkPortal, match, md, c.handler); err != nil {
		return err
	}
	c.pending = 1
	if c.bulk != nil {
		match.Bits, md.Buffer, md.Put, md.Get = id+1, c.bulk, c.bulkIsSink, !c.bulkIsSink
		if c.handles[1], err = node.Attach(wire.BulkPortal, match, md, c.handler); err == nil {
			c.pending++
		}
	}
	if err == nil {
		target := lnet.Target{NID: c.to.NID, PID: c.to.PID, Source: c.caller.source, Portal: c.request.Service.Portal(), MatchBits: uint64(c.request.Service)}
		if c.handles[2], err = node.StartPut(target, c.requestBytes[:], lnet.PutOptions{Answers: c.handles[:2]}, c.handler); err == nil {
			c.pending++
			c.caller.sent.Add(1)
		}
	}
	if err != nil {
		c.failLocked(err)
	}
	return nil
}

// failLocked keeps the first error, unless a later one says why a connection failed.
func (c *call) failLocked(err error) {
	if c.err == nil {
		c.err = err
		for _, h := range c.handles {
			c.caller.node.Cancel(h)
		}
	} else if _, explains := errors.AsType[*lnet.ConnError](err); explains && errors.Is(c.err, lnet.ErrCanceled) {
		c.err = err
	}
}

func (c *call) abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending > 0 {
		c.failLocked(lnet.ErrCanceled)
	}
}

func (c *call) handle(e lnet.Event) {
	c.mu.Lock()
	err := e.Err
	switch {
	case err != nil:
	case e.Handle == c.handles[0]:
		err = c.parseReply(len(e.Data))
	case e.Handle == c.handles[1] && c.bulkIsSink && len(e.Data) != len(c.bulk):
		err = fmt.Errorf("%w: %d of %d bytes arrived", ErrCorrupt, len(e.Data), len(c.bulk))
	}
	if err != nil {
		c.failLocked(err)
	}
	c.pending--
	finished, err := c.pending == 0, c.err
	c.mu.Unlock()
	if finished {
		if err != nil && errors.Is(err, lnet.ErrTimeout) {
			c.caller.expired.Add(1)
		}
		c.done(err)
	}
}

func (c *call) parseReply(length int) error {
	switch err := c.reply.Parse(&c.replyBytes); {
	case err != nil || length != wire.SelftestSize || !c.reply.IsReply || c.reply.Service != c.request.Service:
		return fmt.Errorf("%v sent a malformed selftest reply", c.to.NID)
	case c.reply.Status != 0:
		return statusError{syscall.Errno(c.reply.Status)}
	}
	return nil
}

// do makes one RPC and waits for it. With a [statusError] the reply is valid too.
func (c *Caller) do(ctx context.Context, to nid.NID, request *wire.Selftest, bulk []byte) (*wire.Selftest, error) {
	done := make(chan error, 1)
	rpc := c.newCall(lnet.Process{NID: to, PID: lnd.DefaultPID}, func(err error) { done <- err })
	rpc.request, rpc.bulk = *request, bulk
	rpc.bulkIsSink = request.Service == wire.ServiceBRW && request.BRW.Direction == wire.Read
	if err := rpc.start(); err != nil {
		return &rpc.reply, err
	}
	defer context.AfterFunc(ctx, rpc.abort)()
	err := <-done
	// Only a question can safely be asked twice.
	asks := request.Service == wire.ServiceStat || request.Service == wire.ServiceDebug
	for try := 0; asks && try < maxRetries && errors.Is(err, lnet.ErrPathLost) && ctx.Err() == nil; try++ {
		if err = rpc.start(); err == nil {
			err = <-done
		}
	}
	if _, explained := errors.AsType[*lnet.ConnError](err); !explained && errors.Is(err, lnet.ErrCanceled) {
		err = ctx.Err()
	}
	return &rpc.reply, err
}
