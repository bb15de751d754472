package daemon

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// sickReader takes nothing until it is well. It either blocks, or fails as a full disk does.
type sickReader struct {
	blocks bool
	well   chan struct{}

	mu     sync.Mutex
	text   strings.Builder
	limits int
}

func (r *sickReader) Write(data []byte) (n int, err error) {
	if r.blocks {
		<-r.well
	}
	select {
	case <-r.well:
	default:
		data, err = data[:1], syscall.ENOSPC
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.Write(data)
	return len(data), err
}

func (r *sickReader) LimitReached(lnd.Limit, nid.NID) { r.limits++ }

func TestALogThatIsNotReadLosesOnlyOrdinaryLines(t *testing.T) {
	for _, blocks := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			const lines, changes = 2000, 100
			reader := &sickReader{blocks: blocks, well: make(chan struct{})}
			log := NewLog(reader, zap.InfoLevel, false)
			log.queue.reportTo(reader)
			for range lines {
				log.ordinary.Info("ordinary", zap.String("padding", strings.Repeat("x", 1000)))
				time.Sleep(time.Second / linesPerSecond)
			}
			for range changes {
				log.audit.Info("audit")
			}
			close(reader.well)
			log.Close()
			text := reader.text.String()
			lost := lines - strings.Count(text, "\tordinary\t")
			if lost < lines/2 || lost != reader.limits || !strings.HasSuffix(text, fmt.Sprintf("{\"lines\": %d}\n", lost)) {
				t.Errorf("%d lines were lost, and %d recorded; the log ends with %q", lost, reader.limits, text[len(text)-100:])
			}
			if got := strings.Count(text, "\taudit\n"); got != changes {
				t.Errorf("%d changes were logged, want %d", got, changes)
			}
		})
	}
}

func TestClosingALogTakesABoundedTime(t *testing.T) {
	for blocks, want := range map[bool]time.Duration{true: FlushTimeout, false: 0} {
		synctest.Test(t, func(t *testing.T) {
			reader := &sickReader{blocks: blocks, well: make(chan struct{})}
			defer close(reader.well)
			log, began := NewLog(reader, zap.InfoLevel, false), time.Now()
			_, err := io.WriteString(log.LastWords(), "failed\n")
			log.Close()
			if took := time.Since(began); err != nil || took != want {
				t.Errorf("got %v after %v, want %v", err, took, want)
			}
		})
	}
}
