// Package mgs asks Lustre's management server (MGS) which targets a file system has, and where they are.
// It only reads: it connects, reads the logs that a mount would, and disconnects. It takes no lock. It can also greet an MDS or OSS.
package mgs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"sync/atomic"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/nid"
)

var (
	// ErrNoServer says that nothing has taken the request, as on a node that does not run the service.
	ErrNoServer = errors.New("it answers a ping, but takes no such request")
	// ErrUnanswered says that the request has arrived. An acknowledgement goes back the way
	// that its request came. A reply is a new message, for which the server needs a route.
	ErrUnanswered = errors.New("acknowledged a request, and no reply came")
	// ErrLargeLost says that small messages have passed, and a large one has not.
	ErrLargeLost = errors.New("a large message did not arrive")
	// ErrNoEvidence says that the call ended too soon for a silence to mean anything.
	ErrNoEvidence = errors.New("no answer came in the time that was left")
	// ErrNoFileSystem says that the MGS has no log for the name.
	ErrNoFileSystem = errors.New("the MGS has no such file system")
)

const (
	// A request is sent again after firstWait, and then after twice as long, since a reply may take a router that is broken.
	firstWait = 500 * time.Millisecond
	maxTries  = 8
	// leaveTime is how long a disconnect is tried, even after the caller has given up.
	leaveTime = 2 * time.Second
)

var fileSystemName = regexp.MustCompile(`^[\w-]{1,8}$`)

// IsName reports whether Lustre allows a name for a file system.
func IsName(name string) bool { return fileSystemName.MatchString(name) }

// Client talks to one service, one call at a time.
type Client struct {
	Node     *lnet.Node
	Service  Service
	From, To nid.NID
	Gateway  nid.NID // if set, the router to send through

	export     uint64 // the server's name for our connection
	connection uint32 // counts our connects. The server drops a request that has an earlier count
}

// Targets lists a file system's targets, by name. Call [Client.Greet] first: if the
// reply to a connect is lost, the server keeps the connection until it evicts the client.
// hasNet says which NIDs the client has a net or a route for.
func (c *Client) Targets(ctx context.Context, fileSystem string, hasNet func(nid.NID) bool) ([]Target, error) {
	if err := c.connect(ctx); err != nil {
		return nil, fmt.Errorf("connecting to the MGS: %w", err)
	}
	defer c.disconnect(ctx)
	var config configuration
	if err := c.readLog(ctx, fileSystem+"-client", config.add); err != nil {
		return nil, err
	}
	for _, name := range []string{"params", fileSystem + "-sptlrpc"} {
		if err := c.readLog(ctx, name, config.add); err != nil && !errors.Is(err, ErrNoFileSystem) {
			return nil, err
		}
	}
	targets := config.list()
	return targets, c.relocate(ctx, fileSystem, targets, hasNet)
}

type connectData struct {
	Flags   uint64
	Version uint32
	_       [180]byte
}

func (c *Client) connect(ctx context.Context) error {
	const (
		hasVersion, isLustre2 = 0x20, 0x1000000000
		// While one client lacks this, the MGS turns imperative recovery down for the whole file system.
		imperativeRecovery = 0x10000000000
		version            = 2<<24 | 15<<16
	)
	var server, client [39]byte
	copy(server[:], "MGS")
	copy(client[:], fmt.Sprintf("lnetd-check-%016x", rand.Uint64()))
	data := connectData{Flags: hasVersion | isLustre2 | imperativeRecovery, Version: version}
	reply, err := c.call(ctx, opConnect, server[:], client[:], encode(rand.Uint64()|1), encode(data))
	c.export = reply.body.Export
	return err
}

// disconnect has no error to report: an MGS evicts a client that has gone silent.
func (c *Client) disconnect(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTime)
	defer cancel()
	_, _ = c.call(ctx, opDisconnect)
}

// exchange is one RPC, with all its tries. The first reply to any of them ends it.
type exchange struct {
	client       *Client
	began        time.Time
	handles      []lnet.Handle
	outcomes     chan lnet.Event // replies, and failures to send
	acknowledged atomic.Bool
	// expect, if set, is told each try's match bits before that is sent.
	expect func(id uint64) error
}

func (c *Client) newExchange() *exchange {
	return &exchange{client: c, began: time.Now(), outcomes: make(chan lnet.Event, 2*(maxTries+overtakings))}
}

func (c *Client) request(op operation, buffers ...[]byte) []byte {
	const firstConnect = 0x20
	body := rpcBody{Export: c.export, Kind: kindRequest, Version: op.version, Operation: op.code}
	if op == opConnect {
		c.connection++
		body.ConnectFlags = firstConnect
	}
	body.Connection = c.connection
	return packMessage(services[c.Service].flavour, body, buffers...)
}

// call follows a greeting, so a silence is not that of a node without the service.
func (c *Client) call(ctx context.Context, op operation, buffers ...[]byte) (message, error) {
	x := c.newExchange()
	defer x.close()
	reply, err := x.repeat(ctx, op, buffers...)
	if hasLargeReply := op == opLogHeader || op == opNextBlock; hasLargeReply && errors.Is(err, ErrUnanswered) {
		err = ErrLargeLost
	}
	return reply, err
}

func (x *exchange) repeat(ctx context.Context, op operation, buffers ...[]byte) (message, error) {
	for try := 0; try < maxTries && ctx.Err() == nil; try++ {
		if err := x.send(x.client.request(op, buffers...)); err != nil {
			return message{}, err
		}
		if reply, ended, err := x.await(ctx, firstWait<<try); ended {
			return reply, err
		}
	}
	if x.hasWaited() {
		return message{}, ErrUnanswered
	}
	return message{}, ErrNoEvidence
}

func (x *exchange) hasWaited() bool { return time.Since(x.began) >= verdict.MinSilence }

func (x *exchange) send(request []byte) error {
	c, id := x.client, rand.Uint64()>>2|1
	room := lnet.MD{Buffer: make([]byte, maxReply), Put: true, Threshold: 1, RemoteOffset: true}
	if err := x.hold(c.Node.Attach(services[c.Service].replyPortal, lnet.Match{Bits: id}, room, x.handle)); err != nil {
		return err
	}
	if x.expect != nil {
		if err := x.expect(id); err != nil {
			return err
		}
	}
	to := lnet.Target{NID: c.To, Source: c.From, Portal: services[c.Service].requestPortal, MatchBits: id}
	return x.hold(c.Node.StartPut(to, request, lnet.PutOptions{Ack: true, Gateway: c.Gateway}, x.handle))
}

func (x *exchange) hold(handle lnet.Handle, err error) error {
	if err == nil {
		x.handles = append(x.handles, handle)
	}
	return err
}

func (x *exchange) handle(e lnet.Event) {
	switch {
	case e.Kind == lnet.EventSent && e.Err == nil:
		x.acknowledged.Store(true)
	case !errors.Is(e.Err, lnet.ErrTimeout):
		x.outcomes <- e // each handle has one event, so there is room
	}
}

func (x *exchange) await(ctx context.Context, limit time.Duration) (reply message, ended bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return reply, false, nil
		case e := <-x.outcomes:
			if e.Err != nil {
				return reply, true, e.Err
			}
			reply, err = parseReply(e.Data)
			if !errors.Is(err, syscall.EALREADY) { // the server is still busy with an earlier try
				return reply, true, err
			}
		}
	}
}

func (x *exchange) close() {
	for _, handle := range x.handles {
		x.client.Node.Cancel(handle)
	}
}
