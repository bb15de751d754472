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
		quick := func() error {
			destroyed.Add(1)
			return nil
		}
		a.take(quick)
		if destroyed.Load() != 1 {
			t.Error("take returned before an ordinary destroy, want it to wait")
		}
		a.take(func() error {
			time.Sleep(stuckFor)
			return syscall.ETIMEDOUT
		})
		for range 100 {
			a.take(quick)
		}
		if waited := time.Since(began); waited != destroyPatience {
			t.Errorf("the callers waited for %v, want destroyPatience once", waited)
		}
		a.wait()
		if destroyed.Load() != 101 {
			t.Errorf("the wait ended after %d destroys, want 101", destroyed.Load())
		}
		if err := a.close(); !errors.Is(err, syscall.ETIMEDOUT) {
			t.Errorf("the destroy's error became %v, want ETIMEDOUT", err)
		}
	})
}
