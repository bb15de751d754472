package selftest

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/monitor"
)

// Ages are counted in sweeps, so that a request needs no reading of the clock.
const (
	sweepPeriod = time.Second
	// maxRequestSweeps is the age at which a request's client has given up on it.
	maxRequestSweeps = uint32(rpcTimeout / sweepPeriod)
	// maxStarvedSweeps is how long the lender may find no buffer at all, before the clients that hold them lose their requests.
	maxStarvedSweeps = 3
	// noticeableSweeps is how long a transfer must wait for a buffer before the limit counts as reached.
	noticeableSweeps = 2
	// unusedSweeps is how often memory is freed that has not been used since the last time.
	unusedSweeps = 10
)

// runSweeper drops the requests that are too old, and frees unused memory. It sleeps while the server has no client, and ends with it.
func (s *Server) runSweeper() {
	for {
		select {
		case <-s.sweepNeeded:
		case <-s.ctx.Done():
			return
		}
		for idle := 0; idle < unusedSweeps; idle++ {
			if sched.Sleep(s.ctx, sweepPeriod) != nil {
				return
			}
			s.reportUnfreed(s.sweep())
			if s.clients.count() > 0 {
				idle = 0
			}
		}
		s.reportUnfreed(s.trim())
	}
}

func (s *Server) reportUnfreed(err error) {
	if err != nil {
		s.log.Warn("cannot free a selftest's buffers", zap.Error(err))
	}
}

func (s *Server) sweep() (err error) {
	now := s.sweeps.Add(1)
	hoarders := map[*client]bool{}
	if s.lender.starvedFor(now) > maxStarvedSweeps {
		for p := range s.usedPartitions() {
			container.Walk(&p.busy, &p.mu, func(x *exchange) (*client, bool) { return x.account.client, x.buffer != nil }, func(c *client) { hoarders[c] = true })
		}
	}
	for p := range s.usedPartitions() {
		p.expireRequests(now, hoarders)
		p.sweepAccounts()
		if now%unusedSweeps == 0 {
			err = errors.Join(err, s.lender.free(p.dropUntouched()))
			s.lender.wake()
		}
	}
	return err
}

// expireRequests drops the requests that are too old or are a hoarder's, and reports those that have waited long for a buffer.
func (p *partition) expireRequests(now uint32, hoarders map[*client]bool) {
	type request struct {
		*exchange
		serial  uint64
		client  *client
		expires bool
	}
	container.Walk(&p.busy, &p.mu, func(x *exchange) (request, bool) {
		age, c := now-x.began, x.account.client
		expires := age > maxRequestSweeps || hoarders[c]
		heldBack := age == noticeableSweeps && x.awaitsBuffer.Load()
		return request{x, x.serial.Load(), c, expires}, expires || heldBack
	}, func(r request) {
		if !r.expires {
			monitor.Of(p.server.node).LimitReached(bufferLimit, r.client.nid)
		} else if r.expire(r.serial) {
			monitor.Of(p.server.node).LimitReached(ageLimit, r.client.nid)
		}
	})
}
