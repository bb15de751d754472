//go:build lockstat

package lock_test

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/lock"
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
		if want := "lock_test.hold "; !strings.HasPrefix(u.Place, want) || !strings.HasPrefix(u.LongestPlace, want) {
			t.Errorf("the places are %q and %q, want %q", u.Place, u.LongestPlace, want)
		}
	})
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
