//go:build lockstat

package lock_test

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/base/lock"
)

func hold(mu *lock.Mutex, d time.Duration) {
	mu.Lock()
	defer mu.Unlock()
	time.Sleep(d)
}

func TestOnlyHoldsDuringARecordingCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu, other lock.Mutex
		lock.Record(func() { hold(&mu, time.Hour) })
		hold(&other, time.Hour)
		uses := lock.Record(func() {
			hold(&mu, 2*time.Second)
			hold(&mu, time.Second)
		})
		if len(uses) != 1 {
			t.Fatalf("got %+v, want one mutex", uses)
		}
		u := uses[0]
		if u.Mutex != &mu || u.Count != 2 || u.Held != 3*time.Second || u.Longest != 2*time.Second {
			t.Errorf("got %+v, want 2 holds of 3s in all, the longest 2s", u)
		}
		if want := "lock_test.hold "; !strings.HasPrefix(u.Place, want) {
			t.Errorf("the place is %q, want %q", u.Place, want)
		}
	})
}

// work uses CPU time under the mutex.
func work(mu *lock.Mutex, d time.Duration) {
	mu.Lock()
	defer mu.Unlock()
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	for end := now.Nano() + d.Nanoseconds(); now.Nano() < end; {
		_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	}
}

func TestALongHoldIsChargedToItsPlace(t *testing.T) {
	var mu lock.Mutex
	holds := lock.RecordCPU(func() { work(&mu, 4*time.Millisecond) })[0].LongHolds
	if len(holds) != 1 {
		t.Fatalf("got the long holds %v, want one", holds)
	}
	for place, used := range holds {
		if !strings.HasPrefix(place, "lock_test.work ") || used < 2*time.Millisecond {
			t.Errorf("got %v in %s, want about 4ms in lock_test.work", used, place)
		}
	}
}

func TestWaitingOnAConditionIsNoHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu lock.Mutex
		cond := sync.NewCond(&mu)
		time.AfterFunc(time.Second, cond.Signal)
		uses := lock.Record(func() {
			mu.Lock()
			defer mu.Unlock()
			cond.Wait()
		})
		if u := uses[0]; u.Count != 2 || u.Held != 0 {
			t.Errorf("got %+v, want 2 holds that take no time", u)
		}
	})
}
