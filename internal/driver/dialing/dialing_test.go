package dialing

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
)

const timeout = 12 * time.Second

// dial takes a slot for as long as its peer needs to answer, and returns how long all that took.
func dial(g *Gate, answerTime time.Duration) (took time.Duration, interruptions int) {
	began := time.Now()
	for ; ; interruptions++ {
		started, interrupted := make(chan struct{}), make(chan struct{})
		t := &Ticket{Slow: interruptions > 0, Start: func() { close(started) }, Interrupt: func() { close(interrupted) }}
		if !g.Enter(t) {
			<-started
		}
		select {
		case <-time.After(answerTime):
			g.Leave(t, answerTime < timeout)
			g.Advance()
			return time.Since(began), interruptions
		case <-interrupted:
			g.Leave(t, false)
			g.Advance()
		}
	}
}

func TestDeadPeersHoldUpNoHealthyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(sched.Real{}, 64, 256)
		var dead sync.WaitGroup
		for range 3000 {
			dead.Go(func() {
				if _, interruptions := dial(g, timeout); interruptions > 1 {
					t.Errorf("a dial was interrupted %d times, want once at most", interruptions)
				}
			})
		}
		for range 100 { // while the dead wait for fresh slots, and then for slow ones
			synctest.Wait()
			if took, _ := dial(g, time.Millisecond); took > grace+grace/10 {
				t.Fatalf("a healthy dial took %v, want one grace at most", took)
			}
			time.Sleep(time.Second)
		}
		dead.Wait()
		if g.fresh.free != 64 || g.slow.free != 256 {
			t.Errorf("%d and %d slots are free, want all", g.fresh.free, g.slow.free)
		}
	})
}

func TestABusyNodeBeginsNoMoreDials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(sched.Real{}, 4, 4)
		for range 4 {
			g.Enter(new(Ticket))
		}
		started := make(chan time.Time, 1)
		g.Enter(&Ticket{Start: func() { started <- time.Now() }})
		for range 1000 {
			g.Leave(new(Ticket), true)
			time.Sleep(5 * time.Millisecond)
		}
		if len(started) > 0 {
			t.Error("a fifth dial began while others kept succeeding, want it to wait")
		}
		calm := time.Now()
		if waited := (<-started).Sub(calm); waited > grace {
			t.Errorf("it began %v after the last success, want a grace at most", waited)
		}
	})
}
