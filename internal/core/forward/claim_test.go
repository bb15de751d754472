package forward

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

type message struct {
	claim           Claim
	parked, refused bool
	stale           bool
	data            []byte
	err             error
}

func (m *message) Park()                                   { m.parked = true }
func (m *message) Refuse()                                 { m.refused = true }
func (m *message) Fill(data []byte, stale bool, err error) { m.data, m.stale, m.err = data, stale, err }

func TestOneBufferServesAllPartitionsInTurn(t *testing.T) {
	pools := NewPools(new(pinned.Regions))
	if err := pools.Resize(Limits{1, 1, 1}); err != nil {
		t.Fatal(err)
	}
	var credits netstate.TransitCredits
	credits.From.Resize(8)
	credits.Toward[2].Resize(8)
	var messages [3]message
	for i := range messages {
		messages[i].acquire(pools, &credits, newUser(), Need{Length: wire.MTU})
	}
	first, dropped, last := &messages[0], &messages[1], &messages[2]
	if first.parked || !last.parked || last.data != nil {
		t.Fatal("want the first message to get the buffer, and the others to wait")
	}
	dropped.claim.Release()
	first.claim.Release()
	if dropped.data != nil || len(last.data) != wire.MTU || &last.data[0] != &first.data[0] {
		t.Fatal("want the buffer to pass to the message that still waits")
	}
	last.claim.Release()
	if err := pools.Trim(); err != nil {
		t.Fatal(err)
	}
	if _, level, bytes := pools.Describe(2); level.Available != 1 || bytes != 0 || credits.From.Level().Available != 8 {
		t.Errorf("the pool has %+v and %d bytes, and the sender %+v; want all credits back and no memory", level, bytes, credits.From.Level())
	}
}

func TestAStalledHopFreesItsSendersUpToHalfThePool(t *testing.T) {
	pools, user := NewPools(new(pinned.Regions)), newUser()
	if err := pools.Resize(Limits{4, 4, 4}); err != nil {
		t.Fatal(err)
	}
	var credits netstate.TransitCredits
	credits.From.Resize(8)
	credits.Toward[0].Resize(3)
	var messages [4]message
	for i := range messages {
		messages[i].acquire(pools, &credits, user, Need{})
	}
	for i, want := range []bool{true, true, false} {
		if got := messages[i].claim.ReturnSenderCredit(); got != want {
			t.Errorf("message %d is within the share: %v", i, got)
		}
	}
	if !Refuse(&credits) || !messages[3].refused || credits.From.Level().Available != 6 {
		t.Errorf("want the waiting message refused, and two credits in use: %+v", credits.From.Level())
	}
	for i := range messages {
		messages[i].claim.Release()
	}
	if from, toward := credits.From.Level(), credits.Toward[0].Level(); from.Available != 8 || toward.Available != 3 || !pools.HasRoomForStalled(0, &credits) {
		t.Errorf("want all credits back: %+v, %+v", from, toward)
	}
}

func TestSendersThatTakeTurnsKeepTheirOwnBuffers(t *testing.T) {
	const limit, rounds = 32, 10
	for _, c := range []struct{ partitions, senders, wantBuffers, wantStale int }{
		{1, 8, 8, 0}, {4, 8, 8, 0}, {1, limit / 2, limit / 2, 0}, {1, limit/2 + 1, limit / 2, 2*rounds - 1},
	} {
		pools, users := NewPools(new(pinned.Regions)), make([]*caches, c.partitions)
		for i := range users {
			users[i] = newUser()
		}
		var credits netstate.TransitCredits
		credits.From.Resize(8)
		credits.Toward[2].Resize(8)
		if err := pools.Resize(Limits{limit, limit, limit}); err != nil {
			t.Fatal(err)
		}
		stale := 0
		for i := range rounds * c.senders {
			var m message
			mark := byte(1 + i%c.senders)
			sender := wire.Process{NID: nid.MustParse(fmt.Sprintf("192.0.2.%d@o2ib", mark))}
			m.acquire(pools, &credits, users[0], Need{Sender: sender, Length: wire.MTU})
			if m.stale {
				stale++
			} else if m.data[0] != 0 && m.data[0] != mark {
				t.Fatalf("%+v: sender %d got the bytes of sender %d, and no warning", c, mark, m.data[0])
			}
			m.data[0] = mark
			m.claim.Arrived()
			m.claim.Release()
		}
		if _, _, bytes := pools.Describe(2); bytes != c.wantBuffers*wire.MTU || stale > c.wantStale {
			t.Errorf("%+v: the pool has %d MiB, and %d buffers had to be cleared", c, bytes>>20, stale)
		}
		if err := pools.Trim(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestABufferStaysStaleUntilAMessageHasArrivedInIt(t *testing.T) {
	pools, user := NewPools(new(pinned.Regions)), newUser()
	if err := pools.Resize(Limits{1, 1, 1}); err != nil {
		t.Fatal(err)
	}
	var credits netstate.TransitCredits
	credits.From.Resize(1)
	credits.Toward[2].Resize(1)
	for i, step := range []struct {
		sender             string
		length             int
		arrives, wantStale bool
	}{
		{"192.0.2.1@o2ib", wire.MTU, true, false},
		{"192.0.2.2@o2ib", wire.MTU, false, true},
		{"192.0.2.2@o2ib", wire.MTU / 2, true, true},
		{"192.0.2.2@o2ib", wire.MTU / 2, false, false},
		{"192.0.2.2@o2ib", wire.MTU, true, true},
		{"192.0.2.2@o2ib", wire.MTU, true, false},
	} {
		var m message
		m.acquire(pools, &credits, user, Need{Sender: wire.Process{NID: nid.MustParse(step.sender)}, Length: step.length})
		if m.stale != step.wantStale {
			t.Errorf("message %d: stale is %v, want %v", i, m.stale, step.wantStale)
		}
		if step.arrives {
			m.claim.Arrived()
		}
		m.claim.Release()
	}
	if err := pools.Trim(); err != nil {
		t.Fatal(err)
	}
}

func TestSendersOnTCPShareABufferAndLeaveTheOthersAlone(t *testing.T) {
	pools, user := NewPools(new(pinned.Regions)), newUser()
	if err := pools.Resize(Limits{64, 64, 64}); err != nil {
		t.Fatal(err)
	}
	var credits netstate.TransitCredits
	credits.From.Resize(1)
	credits.Toward[2].Resize(1)
	for round := range 10 {
		for _, sender := range []string{"192.0.2.1@o2ib", fmt.Sprintf("198.51.100.%d@tcp", 1+round)} {
			var m message
			m.acquire(pools, &credits, user, Need{Sender: wire.Process{NID: nid.MustParse(sender)}, Length: wire.MTU})
			m.claim.Arrived()
			m.claim.Release()
		}
	}
	if _, _, bytes := pools.Describe(2); bytes != 2*wire.MTU {
		t.Errorf("the pool has %d MiB, want 1 for the sender on o2ib and 1 for all on tcp", bytes>>20)
	}
	if err := pools.Trim(); err != nil {
		t.Fatal(err)
	}
}

func TestAPoolKeepsItsMemoryForAMinuteAfterItsLastUse(t *testing.T) {
	pools, user := NewPools(new(pinned.Regions)), newUser()
	if err := pools.Resize(Limits{1, 128, 1}); err != nil {
		t.Fatal(err)
	}
	var credits netstate.TransitCredits
	credits.From.Resize(1)
	credits.Toward[1].Resize(1)
	var m message
	m.acquire(pools, &credits, user, Need{Length: 1})
	m.claim.Release()
	for _, step := range []struct {
		now  time.Duration
		want int
	}{{time.Hour, smallPerRegion * smallBufferSize}, {time.Hour + idleAge - 1, smallPerRegion * smallBufferSize}, {time.Hour + idleAge, 0}} {
		err := pools.Age(step.now)
		if _, _, bytes := pools.Describe(1); err != nil || bytes != step.want {
			t.Errorf("at %v the pool has %d bytes, with the error %v; want %d", step.now, bytes, err, step.want)
		}
	}
}

func TestAMessageThatEndsWhileItWaitsGivesBackOnlyWhatItHolds(t *testing.T) {
	pools, user := NewPools(new(pinned.Regions)), newUser()
	if err := pools.Resize(Limits{2, 2, 2}); err != nil {
		t.Fatal(err)
	}
	var credits netstate.TransitCredits
	credits.From.Resize(1)
	credits.Toward[0].Resize(4)
	var first, waiting message
	first.acquire(pools, &credits, user, Need{})
	waiting.acquire(pools, &credits, user, Need{})
	waiting.claim.ReturnSenderCredit()
	if !waiting.claim.Release() || credits.From.Level().Available != 0 || !pools.HasRoomForStalled(0, &credits) {
		t.Errorf("the sender has %+v, want its one credit still taken", credits.From.Level())
	}
	first.claim.ReturnSenderCredit()
	if pools.HasRoomForStalled(0, &credits) {
		t.Error("half of the pool waits for stalled hops, want no room for more")
	}
	first.claim.Release()
}

// caches are those of one partition with one lane.
type caches struct {
	mu      lock.Mutex
	buffers BufferCaches
	credits CreditCaches
}

func newUser() *caches {
	c := new(caches)
	c.buffers.Init(&c.mu)
	c.credits.Init(&c.mu)
	return c
}

func (m *message) acquire(pools *Pools, credits *netstate.TransitCredits, user *caches, need Need) {
	need.From, need.Toward, need.Buffers = Neighbour{credits, &user.credits}, Neighbour{credits, &user.credits}, &user.buffers
	m.claim.Begin(pools, &need)
	m.claim.Await(m)
}

// router is a set of pools, with one neighbour that is both sender and next hop.
type router struct {
	pools   *Pools
	regions pinned.Regions
	credits netstate.TransitCredits
	user    *caches
}

func newRouter(t *testing.T, senderCredits, hopCredits, buffers int) *router {
	t.Helper()
	r := &router{user: newUser()}
	r.pools = NewPools(&r.regions)
	if err := r.pools.Resize(Limits{buffers, buffers, buffers}); err != nil {
		t.Fatal(err)
	}
	r.credits.From.Resize(senderCredits)
	for class := range r.credits.Toward {
		r.credits.Toward[class].Resize(hopCredits)
	}
	t.Cleanup(func() {
		if err := r.pools.Trim(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// begin has a message claim its buffer. Senders are numbered, and on o2ib.
func (r *router) begin(sender, length int) *message {
	m := new(message)
	from := wire.Process{NID: nid.MustParse(fmt.Sprintf("192.0.2.%d@o2ib", sender))}
	m.acquire(r.pools, &r.credits, r.user, Need{Sender: from, Length: length})
	return m
}

// pass has a message come and go.
func (r *router) pass(sender, length int) *message {
	m := r.begin(sender, length)
	m.claim.Arrived()
	m.claim.Release()
	return m
}

func (r *router) wantBytes(t *testing.T, class, want int) {
	t.Helper()
	if _, _, got := r.pools.Describe(class); got != want {
		t.Errorf("pool %d has %d bytes, want %d", class, got, want)
	}
}

func (r *router) wantSenderCredits(t *testing.T, when string, want int) {
	t.Helper()
	if got := r.credits.From.Level().Available; got != want {
		t.Errorf("%s: the sender has %d credits, want %d", when, got, want)
	}
}

func TestCachedCreditsGiveNoRightToABuffer(t *testing.T) {
	r := newRouter(t, 8, 8, 1)
	r.pass(1, 0)
	var elsewhere message
	elsewhere.acquire(r.pools, &r.credits, newUser(), Need{})
	if !r.begin(1, 0).parked {
		t.Error("a second message has the pool's only buffer, want it parked")
	}
}

func TestAnEmptyMessageNeedsNoMemory(t *testing.T) {
	r := newRouter(t, 1, 1, 1)
	if m := r.pass(1, 0); m.parked || m.err != nil || m.data != nil {
		t.Errorf("parked: %v, with the data %v and the error %v; want none of these", m.parked, m.data, m.err)
	}
	r.wantBytes(t, 0, 0)
}

func TestOnlyALargeBufferIsKeptForItsSender(t *testing.T) {
	for length, isShared := range map[int]bool{smallBufferSize: true, smallBufferSize + 1: false} {
		r := newRouter(t, 1, 1, 8)
		first, second := r.pass(1, length), r.pass(2, length)
		if same := &first.data[0] == &second.data[0]; same != isShared || second.stale != isShared {
			t.Errorf("%d bytes: the second sender has the same buffer: %v, and it is stale: %v; want %v", length, same, second.stale, isShared)
		}
	}
}

func TestAMessageThatGetsNoMemoryIsToldAndCostsThePoolNothing(t *testing.T) {
	r := newRouter(t, 1, 1, 1)
	r.pools[2].size = math.MaxInt / 2 // more than can be mapped
	if m := r.pass(1, wire.MTU); m.err == nil || m.data != nil {
		t.Errorf("it has %d bytes and the error %v, want only an error", len(m.data), m.err)
	}
	r.pools[2].size = wire.MTU
	if m := r.pass(1, wire.MTU); m.err != nil || len(m.data) != wire.MTU {
		t.Errorf("the next has %d bytes and the error %v, want a whole buffer", len(m.data), m.err)
	}
}

func TestAMessageThatEndsWhileItWaitsForABufferLeavesTheQueue(t *testing.T) {
	r := newRouter(t, 8, 8, 1)
	r.begin(1, 0)
	if !r.begin(1, 0).claim.Release() {
		t.Error("its claim cannot be used again")
	}
	if _, level, _ := r.pools.Describe(0); level.Waiting() != 0 {
		t.Errorf("the pool has %+v, want nobody waiting", level)
	}
	r.wantSenderCredits(t, "afterwards", 7)
}

func TestAGrantThatComesAfterItsMessageHasEndedIsGivenBack(t *testing.T) {
	r := newRouter(t, 8, 1, 4)
	toward := &r.credits.Toward[1]
	toward.Take(&r.user.credits.toward[1], nil, nil)
	m := r.begin(1, 100)
	waiter := toward.Dismiss() // as Return does before it grants the credit
	if m.claim.Release() {
		t.Error("the claim can be used again, although a grant is on its way")
	}
	r.wantSenderCredits(t, "before the grant", 7)
	waiter.Grant(struct{}{})
	r.wantSenderCredits(t, "after it", 8)
	if m.data != nil || toward.Level().Available != 1 {
		t.Errorf("the message has %d bytes and its hop %+v, want no buffer and the credit back", len(m.data), toward.Level())
	}
}
