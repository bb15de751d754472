package daemon

import (
	"bytes"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// logRetryGap is the time between tries of a write that fails, as on a full disk.
const logRetryGap = time.Second

var logLimit = lnd.Limit{Name: "log_queue", Effect: "the log is not being read, or cannot be written, so new lines are lost"}

// logQueue holds lines for the one goroutine that writes them.
type logQueue struct {
	out     io.Writer
	writer  *sched.Worker
	closing chan struct{}
	losses  *zap.Logger // writes to this queue

	mu     sync.Mutex
	bytes  int // of the lines that are not written yet
	lost   int // lines, since the last report
	limits lnd.LimitRecorder
}

// reportTo names who is told of lost lines.
func (q *logQueue) reportTo(limits lnd.LimitRecorder) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limits = limits
}

// queueWriter adds lines while the queue holds no more than room bytes.
type queueWriter struct {
	*logQueue
	room int
}

func (w queueWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bytes+len(line) > w.room {
		w.lost++
		if w.limits != nil {
			w.limits.LimitReached(logLimit, nid.NID{})
		}
		return len(line), nil
	}
	kept := bytes.Clone(line)
	w.bytes += len(kept)
	w.writer.Post(func() { w.write(kept) })
	return len(line), nil
}

// write tries until the line is out. It gives up if a try fails after the queue was closed.
func (q *logQueue) write(line []byte) {
	for rest, closed := line, false; ; {
		n, err := q.out.Write(rest)
		if err == nil {
			break
		}
		if closed {
			return
		}
		rest = rest[n:]
		select {
		case <-time.After(logRetryGap):
		case <-q.closing:
			closed = true
		}
	}
	lost := q.release(line)
	if lost > 0 {
		q.losses.Warn("lines of the log were lost, since it was not read", zap.Int("lines", lost))
	}
}

// release frees a line's room. Once the reader has made enough room, it returns how many lines have been lost.
func (q *logQueue) release(line []byte) (lost int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes -= len(line)
	if q.bytes <= maxLogBytes/2 {
		lost, q.lost = q.lost, 0
	}
	return lost
}
