package selftest

import (
	"errors"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"
	"golang.org/x/sys/cpu"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/wire"
)

var errExpired = errors.New("the request has expired")

// exchange is the server's side of one RPC.
type exchange struct {
	server         *Server
	partition      *partition
	node           container.Node[*exchange] // in the partition's busy list
	peer           lnet.Target
	request, reply wire.Selftest
	replyBytes     [wire.SelftestSize]byte
	buffer         *lnet.Region // the bulk buffer, if the transfer has one to itself
	reserved       int64        // bytes of the client's share
	account        *account
	began          uint32 // the sweep
	awaitsBuffer   atomic.Bool
	// serial counts the requests that the exchange has served, and expired is the last of them that the sweeper has dropped.
	serial, expired atomic.Uint64

	afterBulk, afterReply lnet.Handler

	mu     lock.Mutex
	handle lnet.Handle // of the step in progress

	_ cpu.CacheLinePad
}

// drop leaves the request unanswered.
func (x *exchange) drop() {
	x.partition.dropped.Add(1)
	x.release()
}

// hasExpired reports whether the sweeper, or the server's Close, has ended the request.
func (x *exchange) hasExpired() bool {
	return x.expired.Load() == x.serial.Load() || x.server.ctx.Err() != nil
}

// expire ends a request, and reports whether it was still in progress. One that waits for a buffer ends when its turn comes.
func (x *exchange) expire(serial uint64) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.serial.Load() != serial || x.expired.Swap(serial) == serial {
		return false
	}
	x.server.node.Cancel(x.handle)
	return true
}

// class is the size class of the transfer's buffer.
func (x *exchange) class() int { return classOf(int(x.request.BRW.Length)) }

// step starts a PUT, or with fetch a GET, and keeps its handle so that it can be cancelled. If it cannot, the
// request is dropped. The client's buffers take one message each, so a step may be repeated on another path.
func (x *exchange) step(bits uint64, data []byte, fetch bool, handler lnet.Handler) {
	var err error
	x.peer.MatchBits = bits
	x.mu.Lock()
	switch node := x.server.node; {
	case x.hasExpired():
		err = errExpired
	case fetch:
		x.handle, err = node.StartGet(x.peer, data, lnet.GetOptions{Exact: true, Repeatable: true}, handler)
	default:
		x.handle, err = node.StartPut(x.peer, data, lnet.PutOptions{Repeatable: true}, handler)
	}
	x.mu.Unlock()
	if err != nil {
		x.drop()
	}
}

func (x *exchange) cancel() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.server.node.Cancel(x.handle)
}

func (x *exchange) answer(status syscall.Errno) {
	x.reply.Status = uint32(status)
	x.reply.Put(&x.replyBytes)
	x.step(x.request.ReplyID, x.replyBytes[:], false, x.afterReply)
}

func (x *exchange) replied(err error) {
	if err != nil {
		x.partition.failed.Add(1)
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
		x.reply.Magic, x.reply.Sequence = 0, 0
		x.answer(syscall.EPROTO)
	case request.Service == wire.ServicePing:
		x.reply.Magic, x.reply.Sequence = wire.PingMagic, request.Sequence
		x.answer(0)
	case request.BRW.Validate() != nil:
		x.answer(syscall.EINVAL)
	default:
		x.server.lender.request(x)
	}
}

// startBulk moves the data into or out of region.
func (x *exchange) startBulk(region *lnet.Region) {
	touchesAll := (x.request.BRW.Direction == wire.Write) != x.request.Positional
	if touchesAll && isWorthSettingAside(&x.request.BRW, x.peer.NID) {
		x.server.caller.setAside(func() { x.prepareAndMove(region) })
	} else {
		x.prepareAndMove(region)
	}
}

func (x *exchange) prepareAndMove(region *lnet.Region) {
	data := region.Bytes()[:x.request.BRW.Length]
	p := patternOf(&x.request)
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

func (x *exchange) bulkDone(e *lnet.Event) {
	p := x.partition
	switch {
	case errors.Is(e.Err, syscall.ENOMEM):
		x.outOfMemory(e.Err)
	case errors.Is(e.Err, lnet.ErrTruncated):
		x.answer(syscall.EBADMSG)
	case e.Err != nil:
		p.failed.Add(1)
		x.drop()
	case e.Kind == lnet.EventSent:
		p.bulkPut.Add(uint64(len(e.Data)))
		x.answer(0)
	default:
		data := e.Data
		p.bulkGet.Add(uint64(len(data)))
		if isWorthSettingAside(&x.request.BRW, x.peer.NID) {
			x.server.caller.setAside(func() { x.answer(x.verify(data)) })
		} else {
			x.answer(x.verify(data))
		}
	}
}

// verify checks the data that the client has written, and returns the reply's status.
func (x *exchange) verify(data []byte) syscall.Errno {
	if err := patternOf(&x.request).verify(data, x.request.Order); err != nil {
		x.server.log.Warn("selftest received bad data", zap.Stringer("peer", x.peer.NID), zap.Error(err))
		return syscall.EBADMSG
	}
	return 0
}
