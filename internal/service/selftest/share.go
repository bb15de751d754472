package selftest

import (
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// What one client NID may hold of a server.
const (
	bufferShare   = maxBufferBytes / 4
	exchangeShare = maxExchanges / 8
	controlShare  = maxControlCalls / 16
)

// maxIdleAccounts is the size of a partition's table above which an account is closed as soon as it is idle.
const maxIdleAccounts = 4096

var (
	requestLimit = lnd.Limit{Name: "selftest_requests", Effect: "the selftest server has too many requests in progress, of one client or of all, so further ones are dropped"}
	bufferLimit  = lnd.Limit{Name: "selftest_buffers", Effect: "the selftest server's buffers, or one client's share of them, are in use, so transfers wait"}
	ageLimit     = lnd.Limit{Name: "selftest_request_age", Effect: "a selftest client has left its transfers unfinished, so they are dropped"}
	testLimit    = lnd.Limit{Name: "selftest_session", Effect: "a console has asked for too many tests or too much memory, so it gets ENOMEM"}
)

// client is what one NID holds in all partitions.
type client struct {
	nid      nid.NID
	accounts int          // guarded by [clients.mu]
	granted  atomic.Int32 // the sum over its accounts
	control  atomic.Int32 // requests in progress
	bytes    atomic.Int64 // of the buffers that its transfers have, or wait for the lender to find
	waiters  atomic.Int32 // the length of waiting

	mu      lock.Mutex
	waiting container.Ring[*exchange] // transfers beyond its share of the buffers

	_ cpu.CacheLinePad
}

// clients holds those that have an account.
type clients struct {
	mu    lock.Mutex
	byNID map[nid.NID]*client
}

func (cs *clients) open(id nid.NID) *client {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byNID == nil {
		cs.byNID = map[nid.NID]*client{}
	}
	c := cs.byNID[id]
	if c == nil {
		c = &client{nid: id}
		cs.byNID[id] = c
	}
	c.accounts++
	return c
}

func (cs *clients) close(c *client) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c.accounts--
	if c.accounts == 0 {
		delete(cs.byNID, c.nid)
	}
	if len(cs.byNID) == 0 {
		cs.byNID = nil // a map never shrinks
	}
}

func (cs *clients) count() int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return len(cs.byNID)
}

// account counts a client's requests in one partition, whose mutex guards it. It keeps what it has
// been granted of the client's share until the next sweep, so a request seldom writes to the client.
type account struct {
	node          container.Node[*account]
	client        *client
	used, granted int32
	recent        bool // it has had a request since the last sweep

	_ cpu.CacheLinePad
}

// chargeLocked counts a request against its client. It returns nil if the client has its share.
func (p *partition) chargeLocked(id nid.NID) *account {
	if p.lastAccount == nil || p.lastAccount.client.nid != id {
		p.lastAccount = p.accounts[id]
	}
	if p.lastAccount == nil {
		p.lastAccount = p.openAccountLocked(id)
	}
	a := p.lastAccount
	a.recent = true
	if a.used == a.granted {
		if a.client.granted.Add(1) > exchangeShare {
			a.client.granted.Add(-1)
			return nil
		}
		a.granted++
	}
	a.used++
	return a
}

func (p *partition) refundLocked(a *account) {
	a.used--
	if a.used == 0 && len(p.accounts) > maxIdleAccounts {
		p.closeAccountLocked(a)
	}
}

func (p *partition) openAccountLocked(id nid.NID) *account {
	if p.accounts == nil {
		p.accounts = map[nid.NID]*account{}
	}
	a := &account{client: p.server.clients.open(id)}
	p.accounts[id] = a
	p.accountList.Push(&a.node, a)
	sched.Signal(p.server.sweepNeeded)
	return a
}

func (p *partition) closeAccountLocked(a *account) {
	a.returnSpareGrants()
	a.node.Remove()
	p.lastAccount = nil
	delete(p.accounts, a.client.nid)
	if len(p.accounts) == 0 {
		p.accounts = nil
	}
	p.server.clients.close(a.client)
}

func (a *account) returnSpareGrants() {
	a.client.granted.Add(a.used - a.granted)
	a.granted = a.used
}

// sweepAccounts closes the accounts that are idle, and takes back what the others do not use.
func (p *partition) sweepAccounts() {
	container.Walk(&p.accountList, &p.mu, func(a *account) (*account, bool) {
		if a.used == 0 && !a.recent {
			p.closeAccountLocked(a)
		} else {
			a.returnSpareGrants()
			a.recent = false
		}
		return nil, false
	}, nil)
}

// borrow passes a transfer that needs a buffer to the lender, once its client's share has room for it.
func (c *client) borrow(x *exchange) {
	if c.waiters.Load() == 0 && c.reserve(x) {
		x.server.lender.lend(x)
		return
	}
	c.mu.Lock()
	c.waiting.Push(x)
	c.waiters.Add(1)
	c.mu.Unlock()
	c.admitWaiters() // there may be room by now
}

func (c *client) reserve(x *exchange) bool {
	size := int64(1) << x.class()
	for held := c.bytes.Load(); held+size <= bufferShare; held = c.bytes.Load() {
		if c.bytes.CompareAndSwap(held, held+size) {
			x.reserved = size
			return true
		}
	}
	return false
}

// giveBack ends a reservation.
func (c *client) giveBack(size int64) {
	c.bytes.Add(-size)
	if c.waiters.Load() > 0 {
		c.admitWaiters()
	}
}

func (c *client) admitWaiters() {
	for x := c.nextWaiter(); x != nil; x = c.nextWaiter() {
		// The queue keeps a run of transfers that fail at once from becoming a deep recursion.
		if x.hasExpired() {
			x.server.lender.enqueue(x)
		} else {
			x.server.lender.lend(x)
		}
	}
}

// nextWaiter returns the first waiter, if there is room for it.
func (c *client) nextWaiter() *exchange {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting.Len() == 0 || !c.reserve(c.waiting.At(0)) {
		return nil
	}
	x, _ := c.waiting.Pop()
	c.waiters.Add(-1)
	return x
}
