package selftest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	inboxesPerPortal    = 4 // for requests in any partition
	inboxesPerPartition = 2 // one takes requests while the other is attached again
	inboxRequests       = 256
	maxControlCalls     = 256 // further control requests are dropped
)

// Server answers selftest requests, and runs the tests that a console gives it.
type Server struct {
	node       *lnet.Node
	log        *zap.Logger
	caller     *Caller
	lender     *lender
	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
	inboxes    []*inbox                    // those that belong to no partition
	partitions []atomic.Pointer[partition] // by [lnet.Partition]; nil until a request arrives there

	sweeps      atomic.Uint32 // so far
	sweepNeeded chan struct{} // wakes the sweeper
	clients     clients
	sessions    sessions
	running     sync.WaitGroup // open inboxes, and goroutines
	exchanges   atomic.Int32   // that exist, busy or idle
	control     atomic.Int32   // requests in progress
}

// Serve starts a server on node.
func Serve(node *lnet.Node, log *zap.Logger) (*Server, error) {
	s := &Server{
		node: node, log: log, caller: NewCaller(node, nid.NID{}),
		partitions: make([]atomic.Pointer[partition], node.Partitions()+1), sweepNeeded: make(chan struct{}, 1),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.lender = &lender{server: s, queue: sched.NewWorker(sched.Real{}), freed: make(chan struct{}, 1)}
	s.sessions.server = s
	s.running.Go(s.runSweeper)
	for _, portal := range []uint32{wire.TestPortal, wire.ControlPortal} {
		if err := s.listen(portal); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

func (s *Server) listen(portal uint32) error {
	if err := s.node.SetLazy(portal, true); err != nil {
		return err
	}
	for range inboxesPerPortal {
		in := new(inbox)
		s.inboxes = append(s.inboxes, in)
		if err := in.open(s, portal, 0); err != nil {
			return err
		}
	}
	return nil
}

// inbox is a buffer that takes many requests, and is attached again when it is full.
type inbox struct {
	server  *Server
	portal  uint32
	match   lnet.Match
	md      lnet.MD
	handler lnet.Handler

	mu     lock.Mutex
	handle lnet.Handle
}

func (in *inbox) open(s *Server, portal uint32, id lnet.Partition) error {
	in.server, in.portal = s, portal
	in.handler = func(e lnet.Event) { in.receive(&e) }
	in.match = lnet.Match{Ignore: ^uint64(0), Partition: id}
	in.md = lnet.MD{Buffer: make([]byte, inboxRequests*wire.SelftestSize), Put: true, MaxSize: wire.SelftestSize}
	s.running.Add(1)
	return in.attach()
}

// attach offers the inbox to peers. If that fails, or the server is closing, the inbox has ended.
func (in *inbox) attach() error {
	s := in.server
	in.mu.Lock()
	defer in.mu.Unlock()
	if s.ctx.Err() != nil {
		s.running.Done()
		return nil
	}
	handle, err := s.node.Attach(in.portal, in.match, in.md, in.handler)
	if err != nil {
		s.running.Done()
		return err
	}
	in.handle = handle
	return nil
}

func (in *inbox) cancel(node *lnet.Node) {
	in.mu.Lock()
	defer in.mu.Unlock()
	node.Cancel(in.handle)
}

func (in *inbox) receive(e *lnet.Event) {
	s := in.server
	if e.Kind == lnet.EventPut && e.Err == nil {
		s.dispatch(e)
	}
	if e.Last {
		s.reportLostInbox(in.attach())
	}
}

func (s *Server) reportLostInbox(err error) {
	if err != nil && !errors.Is(err, lnet.ErrClosed) {
		s.log.Error("selftest has lost a request buffer", zap.Error(err))
	}
}

// dispatch serves a request, or counts it as dropped.
func (s *Server) dispatch(e *lnet.Event) {
	p := s.partition(e.Partition)
	x := p.beginExchange(e.From.NID)
	if x == nil {
		monitor.Of(s.node).LimitReached(requestLimit, e.From.NID)
		p.dropped.Add(1)
		return
	}
	request := &x.request
	if !parseRequest(e, request) {
		x.drop()
		return
	}
	x.peer = e.ReplyTo(wire.BulkPortal, 0)
	reply := &x.reply
	if e.Portal == wire.ControlPortal || reply.Service != request.Service { // serveTest sets all that a test's reply has
		*reply = wire.Selftest{}
	}
	reply.Version, reply.Service, reply.IsReply, reply.Features = wire.SelftestVersion, request.Service, true, request.Features&wire.FeatureBulkBytes
	if e.Portal == wire.TestPortal {
		p.openInboxes(e.Partition)
		x.serveTest()
	} else {
		s.serveControl(x)
	}
}

// serveControl drops the request if the server or the client has no room for it.
func (s *Server) serveControl(x *exchange) {
	c := x.account.client
	all, own := s.control.Add(1), c.control.Add(1)
	leave := func() {
		s.control.Add(-1)
		c.control.Add(-1)
	}
	if all > maxControlCalls || own > controlShare {
		leave()
		monitor.Of(s.node).LimitReached(requestLimit, c.nid)
		x.drop()
		return
	}
	s.running.Go(func() {
		defer leave()
		s.sessions.serve(x)
	})
}

// parseRequest reports whether a PUT holds a well-formed request.
func parseRequest(e *lnet.Event, request *wire.Selftest) bool {
	if len(e.Data) != wire.SelftestSize {
		return false
	}
	if err := request.Parse((*[wire.SelftestSize]byte)(e.Data)); err != nil {
		return false
	}
	wellAddressed := uint64(request.Service) == e.MatchBits && request.Service.Portal() == e.Portal
	badPing := request.Service == wire.ServicePing && request.Magic != wire.PingMagic
	return wellAddressed && !request.IsReply && !badPing
}

// addCounters adds the server's counts of RPCs, as a server and as a client, to stats.
func (s *Server) addCounters(stats *wire.SelftestStats) {
	for p := range s.usedPartitions() {
		stats.RPCsReceived += p.requestCount()
		stats.RPCsDropped += p.dropped.Load()
		stats.RPCErrors += p.failed.Load()
		stats.BulkGet += p.bulkGet.Load()
		stats.BulkPut += p.bulkPut.Load()
	}
	for i := range s.caller.counters {
		stats.RPCsSent += s.caller.counters[i].sent.Load()
		stats.RPCsExpired += s.caller.counters[i].expired.Load()
	}
}

// trim frees the exchanges and the bulk memory that are not in use.
func (s *Server) trim() error {
	for p := range s.usedPartitions() {
		p.dropIdleExchanges()
	}
	defer s.lender.wake()
	return s.lender.trim()
}

// Close ends the session and all requests in progress. Call it before or after the node's Close.
func (s *Server) Close() error {
	s.cancel()
	for _, in := range s.inboxes {
		in.cancel(s.node)
	}
	for p := range s.usedPartitions() {
		p.cancel()
	}
	s.sessions.close()
	s.running.Wait() // no inbox is left to begin an exchange
	for p := range s.usedPartitions() {
		p.drain()
	}
	s.lender.queue.Close()
	return errors.Join(s.trim(), s.node.SetLazy(wire.TestPortal, false), s.node.SetLazy(wire.ControlPortal, false))
}
