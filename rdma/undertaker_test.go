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
		u, began := newUndertaker(), time.Now()
		var destroyed atomic.Int32
		quick := func() error { destroyed.Add(1); return nil }
		if u.take(quick); destroyed.Load() != 1 {
			t.Error("an ordinary destroy was not waited for")
		}
		u.take(func() error { time.Sleep(stuckFor); return syscall.ETIMEDOUT })
		for range 100 {
			u.take(quick)
		}
		if waited := time.Since(began); waited != destroyPatience {
			t.Errorf("the callers waited for %v", waited)
		}
		if u.wait(); destroyed.Load() != 101 {
			t.Errorf("the wait ended after %d destroys", destroyed.Load())
		}
		if err := u.close(); !errors.Is(err, syscall.ETIMEDOUT) {
			t.Errorf("the destroy's error became %v", err)
		}
	})
}
