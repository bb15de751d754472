package o2ib

import (
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
)

const (
	// bulkBytes is the size of WRITE whose end is reported at once, not with the rest of its batch.
	bulkBytes = 64 << 10
	// leastWindow keeps a short link busy.
	leastWindow = 3 << 20
	// harmlessQueue is a wait that keeps a fast link busy while a shard wakes, and that small messages can bear.
	harmlessQueue = 200 * time.Microsecond
)

// bulkWindow bounds the bytes of a connection's large WRITEs that are under way. With too few, a long path idles.
// With too many, small messages queue behind them, and the requests that refill the pipeline wait for it to run dry.
//
// The window follows the path's rate and delay without knowing either. A WRITE that takes little longer
// than the fastest has met no queue, so there is room for more. One that takes twice as long has met one.
type bulkWindow struct {
	extra    int // bytes beyond leastWindow
	admitted int
	waiting  container.Ring[*transfer]
	posts    container.Ring[time.Time] // of the WRITEs in the send queue, which end in order
	fastest  time.Duration
}

// bulk returns the bytes that t is about to write, if they are many.
func (t *transfer) bulk() int {
	if t.status < bulkBytes {
		return 0
	}
	return int(t.status)
}

// admit returns the next transfer that has room, if there is one.
func (w *bulkWindow) admit() (*transfer, bool) {
	if w.admitted >= leastWindow+w.extra {
		return nil, false
	}
	t, ok := w.waiting.Pop()
	if ok {
		w.admitted += t.bulk()
	}
	return t, ok
}

func (w *bulkWindow) completed(bytes int, now time.Time) {
	posted, _ := w.posts.Pop()
	took := now.Sub(posted)
	if w.fastest == 0 || took < w.fastest {
		w.fastest = took
	}
	w.admitted -= bytes
	switch queued := took - w.fastest; {
	case queued > max(w.fastest, 2*harmlessQueue):
		w.extra = max(w.extra-bytes/2, 0)
	case queued < max(w.fastest/2, harmlessQueue) && w.waiting.Len() > 0:
		w.extra += bytes
	}
}

func (c *connection) admitBulkLocked() {
	for t, ok := c.bulk.admit(); ok; t, ok = c.bulk.admit() {
		c.scheduler.Enqueue(&t.place, kindOf(t.next), t)
	}
}
