package rdmasim

import (
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/rdma"
)

// Link is the speed and length of the way between two queue pairs. Each has one to itself in each direction.
type Link struct {
	BytesPerSecond int64
	Delay          time.Duration // one way
}

// SetLink puts a link under every queue pair. Call it before any is made.
func (n *Network) SetLink(l Link) {
	n.locked(func() { n.link = &l })
}

// wire holds what is on a queue pair's link.
type wire struct {
	freeAt   time.Time // when the last request has left
	requests container.Ring[rdma.SendWR]
	acks     container.Ring[uint64] // the ids of requests that have arrived
}

// transmit has wr join the send queue when its last byte would arrive.
func (q *qp) transmit(wr rdma.SendWR) {
	w, link, now := &q.wire, q.net.link, time.Now()
	if w.freeAt.Before(now) {
		w.freeAt = now
	}
	if wr.Op == rdma.OpWrite || wr.Op == rdma.OpSend {
		w.freeAt = w.freeAt.Add(time.Duration(int64(wr.Length) * int64(time.Second) / link.BytesPerSecond))
	}
	w.requests.Push(wr)
	q.net.after(w.freeAt.Sub(now)+link.Delay, func() {
		if arrived, ok := w.requests.Pop(); ok && !q.destroyed {
			q.sends.Push(arrived)
			q.start()
		}
	})
}

// acknowledge reports a request's success once the news has come back.
func (q *qp) acknowledge(id uint64) {
	if q.net.link == nil {
		q.complete(id, 0, 0)
		return
	}
	q.wire.acks.Push(id)
	q.net.after(q.net.link.Delay, func() {
		if oldest, ok := q.wire.acks.Pop(); ok && !q.destroyed {
			q.complete(oldest, 0, 0)
		}
	})
}
