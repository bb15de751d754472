package engine

import (
	"errors"
	"testing"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
)

// Abort may come while Start chooses a path, and would never end what begins after it.
func TestNoOperationBeginsOnceTheEngineIsAborted(t *testing.T) {
	e := New(Config{Partitions: 1, World: sched.Real{}})
	e.Abort()
	p := e.partitions[0]
	p.operations.mu.Lock()
	_, err := p.beginLocked(&Request{}, nil, nil)
	p.operations.mu.Unlock()
	if !errors.Is(err, lnd.ErrClosed) {
		t.Errorf("got the error %v, want %v", err, lnd.ErrClosed)
	}
	if err := e.Close(); err != nil {
		t.Error(err)
	}
}
