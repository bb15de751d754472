package daemon

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lnetd/lnetd/internal/base/sched"
)

const (
	// linesPerSecond is how often one message may appear.
	linesPerSecond = 10
	// maxLogBytes is how much of the log may wait for its reader. Changes by commands and last words may use up to maxAuditBytes.
	maxLogBytes   = 1 << 20
	maxAuditBytes = 8 << 20
)

// Log is a daemon's log. Writing to it never waits, whatever happens to its reader.
type Log struct {
	ordinary *zap.Logger
	audit    *zap.Logger // for changes and the stop; it has no rate limit, and more room
	queue    *logQueue
}

// NewLog returns a log that writes text, or JSON, to out.
func NewLog(out io.Writer, level zapcore.Level, asJSON bool) *Log {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.ISO8601TimeEncoder
	encoder := zapcore.NewConsoleEncoder(format)
	if asJSON {
		encoder = zapcore.NewJSONEncoder(format)
	}
	queue := &logQueue{out: out, writer: sched.NewWorker(sched.Real{}), closing: make(chan struct{})}
	core := func(room int, level zapcore.Level) zapcore.Core {
		return zapcore.NewCore(encoder, zapcore.AddSync(queueWriter{queue, room}), level)
	}
	queue.losses = zap.New(core(maxAuditBytes, zapcore.DebugLevel))
	return &Log{
		ordinary: zap.New(zapcore.NewSamplerWithOptions(core(maxLogBytes, level), time.Second, linesPerSecond, 0)),
		audit:    zap.New(core(maxAuditBytes, level)),
		queue:    queue,
	}
}

// LastWords is where to write why the daemon has ended.
func (l *Log) LastWords() io.Writer { return queueWriter{l.queue, 2 * maxAuditBytes} }

// Close waits for up to [FlushTimeout] until the log has been read.
func (l *Log) Close() {
	close(l.queue.closing)
	flush(l.queue.writer.Close)
}

// flush waits for up to [FlushTimeout] until finish returns. A write that is stuck cannot be cancelled, so it is left to end with the process.
func flush(finish func()) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		finish()
	}()
	select {
	case <-ended:
	case <-time.After(FlushTimeout):
	}
}
