package selftest

import (
	"errors"
	"sync"
	"syscall"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/wire"
)

// exchange is the server's side of one RPC.
type exchange struct {
	server         *Server
	peer           lnet.Target
	request, reply wire.Selftest
	replyBytes     [wire.SelftestSize]byte
	buffer         *lnet.Region // lent by the pool

	afterBulk, afterReply lnet.Handler

	mu     sync.Mutex
	handle lnet.Handle // of the step in progress
}

func (x *exchange) release() { x.server.exchanges.put(x) }

// step starts an operation, which the server's Close can then cancel.
func (x *exchange) step(bits uint64, data []byte, fetch bool, handler lnet.Handler) {
	s := x.server
	x.peer.MatchBits = bits
	x.mu.Lock()
	err := s.ctx.Err()
	switch {
	case err != nil:
	case fetch:
		x.handle, err = s.node.StartGet(x.peer, data, lnet.GetOptions{Exact: true}, handler)
	default:
		x.handle, err = s.node.StartPut(x.peer, data, lnet.PutOptions{}, handler)
	}
	x.mu.Unlock()
	if err != nil {
		s.dropped.Add(1)
		x.release()
	}
}

func (x *exchange) answer(status syscall.Errno) {
	x.reply.Status = uint32(status)
	x.reply.Put(&x.replyBytes)
	x.step(x.request.ReplyID, x.replyBytes[:], false, x.afterReply)
}

func (x *exchange) replied(e lnet.Event) {
	if e.Err != nil {
		x.server.failed.Add(1)
	}
	x.release()
}

func (x *exchange) serveTest() {
	request := &x.request
	if request.BRW.Check == wire.CheckDiscard {
		request.BRW.Check = wire.CheckNone
	}
	switch {
	case request.Version != wire.SelftestVersion || request.Features&^wire.FeatureBulkBytes != 0:
		x.answer(syscall.EPROTO)
	case request.Service == wire.ServicePing:
		x.reply.Magic, x.reply.Sequence = wire.PingMagic, request.Sequence
		x.answer(0)
	case request.BRW.Validate() != nil:
		x.answer(syscall.EINVAL)
	default:
		x.server.exchanges.lendBuffer(x)
	}
}

// startBulk moves the data, through x.buffer or from the constant pattern.
func (x *exchange) startBulk(memory []byte, err error) {
	if err != nil {
		x.outOfMemory(err)
		return
	}
	data, p := memory[:x.request.BRW.Length], patternOf(&x.request)
	fetch := x.request.BRW.Direction == wire.Write
	if fetch {
		p.poison(data)
	} else if p.positional {
		fillPositional(data, p.seed)
	}
	x.step(x.request.BulkID, data, fetch, x.afterBulk)
}

func (x *exchange) outOfMemory(err error) {
	x.server.log.Warn("selftest cannot serve a transfer", zap.Stringer("peer", x.peer.NID), zap.Error(err))
	x.answer(syscall.ENOMEM)
}

func (x *exchange) bulkDone(e lnet.Event) {
	s := x.server
	var status syscall.Errno
	switch {
	case e.Err != nil && errors.Is(e.Err, syscall.ENOMEM):
		x.outOfMemory(e.Err)
		return
	case e.Err != nil:
		s.failed.Add(1)
		s.dropped.Add(1)
		x.release()
		return
	case e.Kind == lnet.EventSent:
		s.bulkPut.Add(uint64(len(e.Data)))
	default:
		s.bulkGet.Add(uint64(len(e.Data)))
		err := ErrCorrupt
		if len(e.Data) == int(x.request.BRW.Length) {
			err = patternOf(&x.request).verify(e.Data, x.request.Order)
		}
		if err != nil {
			s.log.Warn("selftest received bad data", zap.Stringer("peer", x.peer.NID), zap.Error(err))
			status = syscall.EBADMSG
		}
	}
	x.answer(status)
}
