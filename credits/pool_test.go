package credits

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lnetd/lnetd/internal/base/lock"
)

type user struct {
	ticket  Ticket[Credit]
	granted chan Credit
}

func newUser() *user { return &user{granted: make(chan Credit, 1)} }

func (u *user) Grant(c Credit) { u.granted <- c }

func (u *user) take(p *budget, cache int) bool {
	_, ok := p.Take(&p.caches[cache], &u.ticket, u)
	return ok
}

// budget has numbered caches.
type budget struct {
	Budget
	caches []Cache[Credit]
}

func (p *budget) giveBack(cache int) { p.Return(&p.caches[cache], Credit{}) }

func newCredits(size, caches int) *budget {
	p := &budget{caches: make([]Cache[Credit], caches)}
	p.Resize(size)
	for i := range p.caches {
		p.caches[i].Init(new(lock.Mutex))
	}
	return p
}

func wantLevel(t *testing.T, p *budget, want Level) {
	t.Helper()
	if got := p.Level(); got != want {
		t.Errorf("the level is %+v, want %+v", got, want)
	}
}

func TestCreditsThatAnIdleUserHasCachedGoToABusyOne(t *testing.T) {
	p, u := newCredits(2, 2), newUser()
	u.take(p, 0)
	u.take(p, 0)
	p.giveBack(0)
	p.giveBack(0)
	wantLevel(t, p, Level{Max: 2, Available: 2, Min: 0})
	for i, want := range []bool{true, true, false} {
		if got := u.take(p, 1); got != want {
			t.Errorf("take %d gave %v, want %v", i, got, want)
		}
	}
}

func TestWaitersOfAllUsersGoInOneOrder(t *testing.T) {
	p := newCredits(1, 3)
	holder, first, withdrawn, last := newUser(), newUser(), newUser(), newUser()
	holder.take(p, 0)
	first.take(p, 1)
	withdrawn.take(p, 2)
	last.take(p, 0)
	wantLevel(t, p, Level{Max: 1, Available: -3, Min: -3})
	if !p.Withdraw(&withdrawn.ticket) || p.Withdraw(&holder.ticket) {
		t.Error("want a waiter to be withdrawn, and a holder not")
	}
	p.giveBack(0)
	if len(first.granted) != 1 || len(last.granted) != 0 {
		t.Error("want the credit to go to the first waiter, and not to one of the user who returned it")
	}
	p.giveBack(1)
	if len(last.granted) != 1 || len(withdrawn.granted) != 0 {
		t.Error("want the credit to go past the withdrawn waiter")
	}
}

func TestShrinkingTakesCreditsAsTheyComeBack(t *testing.T) {
	p, waiter := newCredits(2, 2), newUser()
	newUser().take(p, 0)
	newUser().take(p, 0)
	p.Resize(1)
	waiter.take(p, 1)
	for returned := range 2 {
		p.giveBack(0)
		if got := len(waiter.granted); got != returned {
			t.Errorf("after %d returns the waiter has %d credits, want %d", returned+1, got, returned)
		}
	}
}

func TestManyUsersNeverExceedTheLimitNorLoseACredit(t *testing.T) {
	const size, users = 3, 8
	var (
		p     = newCredits(size, users/2)
		inUse atomic.Int32
		group sync.WaitGroup
	)
	for i := range users {
		group.Go(func() {
			u := newUser()
			for range 5000 {
				if !u.take(p, i/2) {
					<-u.granted
				}
				if now := inUse.Add(1); now > size {
					t.Errorf("%d credits are in use, want at most %d", now, size)
				}
				inUse.Add(-1)
				p.giveBack(i / 2)
			}
		})
	}
	group.Wait()
	p.ResetMin()
	wantLevel(t, p, Level{Max: size, Available: size, Min: size})
}

func TestGrowingLetsAStandingQueueIn(t *testing.T) {
	p := newCredits(1, 2)
	users := []*user{newUser(), newUser(), newUser(), newUser(), newUser()}
	for _, u := range users {
		u.take(p, 0)
	}
	p.Resize(3)
	p.giveBack(0)
	if got := p.Waiting(); got != 1 || len(users[3].granted) != 1 {
		t.Errorf("%d still wait, want the three credits in use and only the last waiting", got)
	}
}

func TestAUserKeepsWhatItHasCachedWhileThereIsEnoughForAll(t *testing.T) {
	p := newCredits(4, 2)
	newUser().take(p, 0)
	p.giveBack(0)
	newUser().take(p, 1)
	p.Resize(4) // as each reconfiguration does
	wantLevel(t, p, Level{Max: 4, Available: 3, Min: 2})
	if _, ok := p.caches[0].Take(); !ok {
		t.Error("the first user's cache is empty, want the credit that it gave back")
	}
}

func TestANewcomerDoesNotPassTheQueueOfAPoolThatHasGrown(t *testing.T) {
	p, waiter, newcomer := newCredits(1, 1), newUser(), newUser()
	newUser().take(p, 0)
	waiter.take(p, 0)
	p.Resize(5)
	if newcomer.take(p, 0) {
		t.Error("the newcomer has a credit, want it behind the waiter")
	}
	p.giveBack(0)
	if len(waiter.granted) != 1 || len(newcomer.granted) != 1 {
		t.Error("want both let in by the next return")
	}
	if got := p.Level().Available; got != 3 || p.Waiting() != 0 {
		t.Errorf("%d are available and %d wait, want 3 and none", got, p.Waiting())
	}
}

func TestTwoReturnsThatBothFoundACacheClosedCountOnceEach(t *testing.T) {
	p := newCredits(2, 1)
	newUser().take(p, 0)
	newUser().take(p, 0)
	p.passOn(&p.caches[0], Credit{})
	p.passOn(&p.caches[0], Credit{})
	wantLevel(t, p, Level{Max: 2, Available: 2, Min: 0})
}

func TestDismissTakesWaitersInOrderUntilThereAreNone(t *testing.T) {
	p, first, second := newCredits(0, 1), newUser(), newUser()
	first.take(p, 0)
	second.take(p, 0)
	for i, want := range []Waiter[Credit]{first, second, nil} {
		if got := p.Dismiss(); got != want {
			t.Errorf("call %d gave %v, want %v", i, got, want)
		}
	}
	wantLevel(t, p, Level{Max: 0, Available: 0, Min: -2})
}

func TestATradePrefersACachedTokenThatFitsToANewOne(t *testing.T) {
	const held, cached = 1, 2
	for _, c := range []struct{ fitting, most, want int }{{cached, 4, cached}, {3, 4, 0}, {3, 2, held}} {
		var (
			p     Pool[int]
			cache Cache[int]
		)
		p.Resize(4)
		cache.Init(new(lock.Mutex))
		p.Take(&cache, nil, nil)
		p.Take(&cache, nil, nil)
		p.Return(&cache, cached)
		if got := p.Trade(&cache, held, func(token int) bool { return token == c.fitting }, c.most); got != c.want {
			t.Errorf("%+v: got the token %d", c, got)
		}
	}
}
