package selftest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	inboxesPerPortal = 4
	inboxRequests    = 256
	maxControlCalls  = 256 // further control requests are dropped
)

// Server answers selftest requests, and runs the tests that a console gives it.
type Server struct {
	node    *lnet.Node
	log     *zap.Logger
	caller  *Caller
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	inboxes []*inbox
	control chan struct{}  // a slot for each control request in progress
	running sync.WaitGroup // inboxes, exchanges and goroutines

	received, dropped, failed atomic.Uint32
	bulkGet, bulkPut          atomic.Uint64

	exchanges exchangePool
	sessions  sessions
}

// inbox is an attached buffer that takes many requests.
type inbox struct {
	server  *Server
	portal  uint32
	handler lnet.Handler
	buffer  [inboxRequests * wire.SelftestSize]byte

	mu     sync.Mutex
	handle lnet.Handle
}

// Serve starts a server on node.
func Serve(node *lnet.Node, log *zap.Logger) (*Server, error) {
	s := &Server{node: node, log: log, caller: NewCaller(node, nid.NID{}), control: make(chan struct{}, maxControlCalls)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.exchanges.server, s.sessions.server = s, s
	for _, portal := range []uint32{wire.TestPortal, wire.ControlPortal} {
		err := node.SetLazy(portal, true)
		for i := 0; i < inboxesPerPortal && err == nil; i++ {
			in := &inbox{server: s, portal: portal}
			in.handler = in.receive
			s.inboxes = append(s.inboxes, in)
			err = in.attach()
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

func (in *inbox) attach() (err error) {
	s := in.server
	in.mu.Lock()
	defer in.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil
	}
	s.running.Add(1)
	md := lnet.MD{Buffer: in.buffer[:], Put: true, MaxSize: wire.SelftestSize}
	if in.handle, err = s.node.Attach(in.portal, lnet.Match{Ignore: ^uint64(0)}, md, in.handler); err != nil {
		s.running.Done()
	}
	return err
}

func (in *inbox) receive(e lnet.Event) {
	s := in.server
	if e.Kind == lnet.EventPut && e.Err == nil {
		s.received.Add(1)
		if !s.dispatch(&e) {
			s.dropped.Add(1)
		}
	}
	if e.Last {
		if err := in.attach(); err != nil && !errors.Is(err, lnet.ErrClosed) {
			s.log.Error("selftest has lost a request buffer", zap.Error(err))
		}
		s.running.Done()
	}
}

// dispatch reports whether the request will be answered.
func (s *Server) dispatch(e *lnet.Event) bool {
	x := s.exchanges.get()
	if x == nil {
		return false
	}
	request := &x.request
	if len(e.Data) != wire.SelftestSize || request.Parse((*[wire.SelftestSize]byte)(e.Data)) != nil ||
		request.IsReply || uint64(request.Service) != e.MatchBits || request.Service.Portal() != e.Portal ||
		request.Service == wire.ServicePing && request.Magic != wire.PingMagic {
		x.release()
		return false
	}
	x.peer = e.ReplyTo(wire.BulkPortal, 0)
	x.reply = wire.Selftest{Version: wire.SelftestVersion, Service: request.Service, IsReply: true, Features: request.Features & wire.FeatureBulkBytes}
	if e.Portal == wire.TestPortal {
		x.serveTest()
		return true
	}
	select {
	case s.control <- struct{}{}:
		s.running.Go(func() {
			s.sessions.serve(x)
			<-s.control
		})
		return true
	default:
		x.release()
		return false
	}
}

// Close ends the session and all requests in progress. Call it before or after the node's Close.
func (s *Server) Close() error {
	s.cancel()
	for _, in := range s.inboxes {
		in.mu.Lock()
		s.node.Cancel(in.handle)
		in.mu.Unlock()
	}
	s.exchanges.cancelAll()
	s.sessions.close()
	s.running.Wait()
	return errors.Join(s.exchanges.close(), s.node.SetLazy(wire.TestPortal, false), s.node.SetLazy(wire.ControlPortal, false))
}
