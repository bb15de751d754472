package rdma

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStuckDestroyHoldsUpOnlyTheEndOfItsQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stuckFor = 50 * time.Second
		a, began := newAsyncDestroyer(), time.Now()
		var destroyed atomic.Int32
		quick := func() error { destroyed.Add(1); return nil }
		if a.take(quick); destroyed.Load() != 1 {
			t.Error("an ordinary destroy was not waited for")
		}
		a.take(func() error { time.Sleep(stuckFor); return syscall.ETIMEDOUT })
		for range 100 {
			a.take(quick)
		}
		if waited := time.Since(began); waited != destroyPatience {
			t.Errorf("the callers waited for %v", waited)
		}
		if a.wait(); destroyed.Load() != 101 {
			t.Errorf("the wait ended after %d destroys", destroyed.Load())
		}
		if err := a.close(); !errors.Is(err, syscall.ETIMEDOUT) {
			t.Errorf("the destroy's error became %v", err)
		}
	})
}
