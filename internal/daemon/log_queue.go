package daemon

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// logRetryGap is the time between tries of a write that fails, as on a full disk.
const logRetryGap = time.Second

var logLimit = lnd.Limit{Name: "log_queue", Effect: "the log is not being read, or cannot be written, so new lines are lost"}

// logQueue holds lines for the one goroutine that writes them.
type logQueue struct {
	out                  io.Writer
	wake, closing, ended chan struct{}

	mu     sync.Mutex
	lines  [][]byte
	bytes  int // of the lines, and the one being written
	lost   int // lines, since the last report
	limits lnd.LimitRecorder
}

func newLogQueue(out io.Writer) *logQueue {
	return &logQueue{out: out, wake: make(chan struct{}, 1), closing: make(chan struct{}), ended: make(chan struct{})}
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
	w.lines = append(w.lines, bytes.Clone(line))
	w.bytes += len(line)
	select {
	case w.wake <- struct{}{}:
	default:
	}
	return len(line), nil
}

// run writes the lines until the queue is closed and empty. It calls reportLoss once the reader has made room again.
func (q *logQueue) run(reportLoss func(lines int)) {
	defer close(q.ended)
	for closed := false; ; {
		if lost := q.takeLoss(); lost > 0 {
			reportLoss(lost)
		}
		if line := q.takeLine(); line != nil {
			if !q.write(line) {
				return
			}
			continue
		}
		if closed {
			return
		}
		select {
		case <-q.wake:
		case <-q.closing:
			closed = true
		}
	}
}

func (q *logQueue) takeLoss() (lost int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes <= maxLogBytes/2 {
		lost, q.lost = q.lost, 0
	}
	return lost
}

func (q *logQueue) takeLine() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == 0 {
		q.lines = nil // frees a burst's memory
		return nil
	}
	line := q.lines[0]
	q.lines[0] = nil
	q.lines = q.lines[1:]
	return line
}

// write tries until the line is out. It gives up, and returns false, if a try fails after the queue was closed.
func (q *logQueue) write(line []byte) bool {
	for rest, closed := line, false; ; {
		n, err := q.out.Write(rest)
		if err == nil {
			break
		}
		if closed {
			return false
		}
		rest = rest[n:]
		select {
		case <-time.After(logRetryGap):
		case <-q.closing:
			closed = true
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes -= len(line)
	return true
}
