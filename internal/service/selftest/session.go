package selftest

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/wire"
)

// sessionTimeout ends a session whose console has fallen silent, as on a stock node.
const sessionTimeout = 100 * time.Second

// noAnswer stands for the status of a request that gets no reply.
const noAnswer = ^syscall.Errno(0)

// sessions holds a node's one session, and answers the control services.
type sessions struct {
	server *Server

	mu      sync.Mutex
	current *session
	zombies atomic.Int32 // ended, with streams still draining
}

type session struct {
	id         wire.SessionID
	name       wire.Name
	features   uint32
	references int
	began      time.Time
	expiry     *time.Timer
	batches    map[uint64]batch
	tests      int
	memory     int64

	brwErrors, pingErrors atomic.Uint32
}

func (ss *sessions) serve(x *exchange) {
	request, reply := &x.request, &x.reply
	var (
		to     []Destination
		status syscall.Errno
	)
	if request.OfPort {
		reply.OfPort, reply.Port = true, DescribePort(ss.server.node, request.Query)
	}
	ss.mu.Lock()
	if request.Service == wire.ServiceAddTest && request.Test.Client && ss.refusalLocked(request) == 0 {
		ss.mu.Unlock()
		to, status = x.fetchDestinations()
		ss.mu.Lock()
	}
	if status == 0 {
		status = ss.refusalLocked(request)
	}
	if status == 0 {
		status = ss.handleLocked(request, reply, to)
	}
	if status == syscall.ENOMEM {
		monitor.Of(ss.server.node).LimitReached(testLimit, x.peer.NID)
	}
	reply.Session, reply.Features = wire.NoSession(), wire.FeatureBulkBytes
	if s := ss.current; s != nil {
		if request.Session == s.id || request.Session.IsNone() { // a console that waits for the node must not keep a dead session alive
			s.expiry.Reset(sessionTimeout)
		}
		reply.Session, reply.Name, reply.Timeout = s.id, s.name, uint32(sessionTimeout.Seconds())
		if status != syscall.EPROTO {
			reply.Features = s.features
		}
	}
	ss.mu.Unlock()
	if status != noAnswer {
		x.answer(status)
	} else {
		x.release()
	}
}

// refusalLocked returns the status of a request that its session does not allow, or 0.
func (ss *sessions) refusalLocked(request *wire.Selftest) syscall.Errno {
	s, service := ss.current, request.Service
	opening := service == wire.ServiceMakeSession || service == wire.ServiceDebug
	unknownProtocol := request.Version != wire.SelftestVersion || request.Features&^wire.FeatureBulkBytes != 0
	otherFeatures := !opening && s != nil && request.Features != s.features
	takesOver := service == wire.ServiceMakeSession && request.Force != 0
	switch {
	case unknownProtocol || otherFeatures:
		return syscall.EPROTO
	case request.Session.IsNone() && service != wire.ServiceDebug && service != wire.ServiceBatch:
		return syscall.EINVAL
	case service == wire.ServiceAddTest:
		return ss.testRefusalLocked(request)
	case s == nil && service != wire.ServiceMakeSession:
		return syscall.ESRCH
	case s == nil, s.id == request.Session, service == wire.ServiceDebug, takesOver:
		return 0
	case service == wire.ServiceMakeSession, service == wire.ServiceRemoveSession:
		return syscall.EBUSY
	}
	return syscall.ESRCH
}

func (ss *sessions) handleLocked(request, reply *wire.Selftest, to []Destination) (status syscall.Errno) {
	switch s := ss.current; request.Service {
	case wire.ServiceMakeSession:
		if s == nil || s.id != request.Session {
			ss.endLocked("taken over")
			status = ss.beginLocked(request)
		} else {
			s.references++
		}
		reply.Positional = true
	case wire.ServiceRemoveSession:
		s.references--
		if s.references == 0 {
			ss.endLocked("removed")
		}
	case wire.ServiceStat:
		reply.Stats = ss.statsLocked()
	case wire.ServiceAddTest:
		status = ss.addTestLocked(request, to)
	case wire.ServiceBatch:
		return s.controlBatch(request, reply)
	case wire.ServiceDebug, wire.ServiceBRW, wire.ServicePing:
		// The session's name, which every reply has, is the whole answer.
	}
	return status
}

func (ss *sessions) beginLocked(request *wire.Selftest) syscall.Errno {
	if ss.server.ctx.Err() != nil {
		return syscall.ESHUTDOWN
	}
	s := &session{id: request.Session, name: request.Name, features: request.Features, references: 1, began: time.Now(), batches: map[uint64]batch{}}
	s.expiry = time.AfterFunc(sessionTimeout, func() {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		if ss.current == s {
			ss.endLocked("its console fell silent")
		}
	})
	ss.current = s
	ss.server.log.Info("selftest session began", zap.Stringer("console", s.id.Console()), zap.Stringer("name", s.name))
	return 0
}

func (ss *sessions) endLocked(why string) {
	s, server := ss.current, ss.server
	if s == nil {
		return
	}
	ss.current = nil
	s.expiry.Stop()
	server.log.Info("selftest session ended", zap.Stringer("console", s.id.Console()), zap.String("because", why), zap.Uint32("running_batches", s.activeBatches()))
	ss.zombies.Add(1)
	server.running.Go(func() {
		defer ss.zombies.Add(-1)
		server.reportUnfreed(errors.Join(s.close(), server.trim()))
	})
}

func (ss *sessions) close() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.endLocked("the server is stopping")
}

func (ss *sessions) statsLocked() wire.SelftestStats {
	s, server := ss.current, ss.server
	node := server.node.Stats()
	stats := wire.SelftestStats{
		Millis: uint32(time.Since(s.began).Milliseconds()), ActiveBatches: s.activeBatches(), Zombies: uint32(ss.zombies.Load()),
		BRWErrors: s.brwErrors.Load(), PingErrors: s.pingErrors.Load(),
		Messages: uint32(node.Messages), MaxMessages: uint32(node.MaxMessages),
		SendCount: uint32(node.Sent.Total()), RecvCount: uint32(node.Received.Total()), DropCount: uint32(node.Dropped.Total()),
		SendLength: node.SentBytes, RecvLength: node.ReceivedBytes, DropLength: node.DroppedBytes,
	}
	server.addCounters(&stats)
	return stats
}

func (s *session) activeBatches() (n uint32) {
	for _, b := range s.batches {
		if b.running() > 0 {
			n++
		}
	}
	return n
}
