package depot

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lnetd/lnetd/credits"
)

type user struct {
	ticket  Ticket[Credit]
	granted chan Credit
}

func newUser() *user { return &user{granted: make(chan Credit, 1)} }

func (u *user) Grant(c Credit) { u.granted <- c }

func (u *user) take(d *Credits, cache int) bool {
	_, ok := d.Take(cache, &u.ticket, u)
	return ok
}

func newCredits(size, caches int) *Credits {
	d := new(Credits)
	d.Resize(size)
	d.Spread(caches)
	return d
}

func wantLevel(t *testing.T, d *Credits, want credits.Level) {
	t.Helper()
	if got := d.Level(); got != want {
		t.Errorf("the level is %+v, want %+v", got, want)
	}
}

func TestCreditsThatAnIdleUserHasCachedGoToABusyOne(t *testing.T) {
	d, u := newCredits(2, 2), newUser()
	u.take(d, 0)
	u.take(d, 0)
	d.Return(0, Credit{})
	d.Return(0, Credit{})
	wantLevel(t, d, credits.Level{Max: 2, Available: 2, Min: 0})
	for i, want := range []bool{true, true, false} {
		if got := u.take(d, 1); got != want {
			t.Errorf("take %d gave %v, want %v", i, got, want)
		}
	}
}

func TestWaitersOfAllUsersGoInOneOrder(t *testing.T) {
	d := newCredits(1, 3)
	holder, first, withdrawn, last := newUser(), newUser(), newUser(), newUser()
	holder.take(d, 0)
	first.take(d, 1)
	withdrawn.take(d, 2)
	last.take(d, 0)
	wantLevel(t, d, credits.Level{Max: 1, Available: -3, Min: -3})
	if !d.Withdraw(&withdrawn.ticket) || d.Withdraw(&holder.ticket) {
		t.Error("want a waiter to be withdrawn, and a holder not")
	}
	d.Return(0, Credit{})
	if len(first.granted) != 1 || len(last.granted) != 0 {
		t.Error("want the credit to go to the first waiter, and not to one of the user who returned it")
	}
	d.Return(1, Credit{})
	if len(last.granted) != 1 || len(withdrawn.granted) != 0 {
		t.Error("want the credit to go past the withdrawn waiter")
	}
}

func TestShrinkingTakesCreditsAsTheyComeBack(t *testing.T) {
	d, waiter := newCredits(2, 2), newUser()
	newUser().take(d, 0)
	newUser().take(d, 0)
	d.Resize(1)
	waiter.take(d, 1)
	for returned := range 2 {
		d.Return(0, Credit{})
		if got := len(waiter.granted); got != returned {
			t.Errorf("after %d returns the waiter has %d credits, want %d", returned+1, got, returned)
		}
	}
}

func TestManyUsersNeverExceedTheLimitNorLoseACredit(t *testing.T) {
	const size, users = 3, 8
	var (
		d     = newCredits(size, users/2)
		inUse atomic.Int32
		group sync.WaitGroup
	)
	for i := range users {
		group.Go(func() {
			u := newUser()
			for range 5000 {
				if !u.take(d, i/2) {
					<-u.granted
				}
				if now := inUse.Add(1); now > size {
					t.Errorf("%d credits are in use, want at most %d", now, size)
				}
				inUse.Add(-1)
				d.Return(i/2, Credit{})
			}
		})
	}
	group.Wait()
	d.ResetMin()
	wantLevel(t, d, credits.Level{Max: size, Available: size, Min: size})
}

func TestGrowingLetsAStandingQueueIn(t *testing.T) {
	d := newCredits(1, 2)
	users := []*user{newUser(), newUser(), newUser(), newUser(), newUser()}
	for _, u := range users {
		u.take(d, 0)
	}
	d.Resize(3)
	d.Return(0, Credit{})
	if got := d.Waiting(); got != 1 || len(users[3].granted) != 1 {
		t.Errorf("%d still wait, want the three credits in use and only the last waiting", got)
	}
}
