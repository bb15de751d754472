package lnet_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/rdmasim"
	"github.com/lnetd/lnetd/internal/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

var (
	schedules = flag.Int("schedules", 300, "how many simulated schedules to run")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
)

// TestSchedules drives two nodes through random work and faults, in virtual time: on one rail, on two, and through routers.
func TestSchedules(t *testing.T) {
	var (
		total   tally
		runners errgroup.Group
	)
	runners.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < *schedules && !t.Failed(); i++ {
		seed := *firstSeed + uint64(i)
		runners.Go(func() error {
			if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { runSchedule(t, seed, &total) })
			}) {
				return fmt.Errorf("repeat it with: go test -run TestSchedules . -args -schedules 1 -seed %d", seed)
			}
			return nil
		})
	}
	must(t, runners.Wait())
	succeeded, failed := total.succeeded.Load(), total.failed.Load()
	t.Logf("%d operations succeeded and %d failed", succeeded, failed)
	if *schedules >= 100 && (failed < succeeded/20 || succeeded < failed/2) {
		t.Error("the schedules no longer mix success and failure")
	}
}

type tally struct{ succeeded, failed atomic.Int64 }

// loan is a buffer lent to a node. When it comes back it is overwritten, and must stay so.
type loan struct {
	buffer  []byte
	returns int
}

const (
	latency   = 200 * time.Microsecond
	returned  = 0xA5
	loanSize  = 9000
	loansEach = 64
)

var layouts = [][][]nid.NID{
	{railsA[:1], railsB[:1]}, {railsA[:1], railsB[:1]}, {railsA[:1], railsB[:1]},
	{railsA, railsB}, {railsA, railsB},
	{{nearEnd}, {farEnd}, routerNIDs[0]}, {{nearEnd}, {farEnd}, routerNIDs[0], routerNIDs[1]},
}

type schedule struct {
	t       *testing.T
	random  *rand.Rand
	site    *testnet.Site
	keys    o2ib.KeyMode
	shared  bool
	nids    [][]nid.NID // of the two ends, and then of any routers
	nodes   []*lnet.Node
	memory  [2][]byte
	handles []func()
	calm    bool // no fault was ever injected

	mu    sync.Mutex
	loans []*loan
	total *tally
}

func runSchedule(t *testing.T, seed uint64, total *tally) {
	s := &schedule{t: t, random: rand.New(rand.NewPCG(seed, 1)), site: testnet.NewSite(t, seed), total: total, calm: seed%8 == 0}
	// A message that never ends makes Close wait for ever, while virtual time runs on.
	defer time.AfterFunc(time.Hour, func() { panic(fmt.Sprintf("seed %d: a message never ended", seed)) }).Stop()
	s.keys, s.shared = allKeyModes[s.random.IntN(len(allKeyModes))], s.random.IntN(4) == 0
	s.nids = layouts[s.random.IntN(len(layouts))]
	s.nodes = make([]*lnet.Node, len(s.nids))
	for i := range slices.Backward(s.nodes) {
		s.start(i)
	}
	faults := s.pickFaults()
	for message := range loansEach / 2 {
		s.site.Sim.SetFaults(faults)
		s.transfer(message+1, s.random.IntN(2))
		if s.random.IntN(3) == 0 {
			time.Sleep(time.Duration(s.random.Int64N(int64(4 * time.Millisecond))))
		}
		synctest.Wait()
		if !s.calm && s.random.IntN(12) == 0 {
			s.disturb()
		}
	}
	if s.calm || s.random.IntN(2) == 0 {
		s.recover()
	}
	for _, node := range s.nodes {
		must(t, node.Close(context.Background()))
	}
	time.Sleep(time.Minute) // for anything that is still on its way
	synctest.Wait()
	for i, l := range s.loans {
		if l.returns != 1 {
			t.Errorf("buffer %d came back %d times", i, l.returns)
		} else if bytes.Count(l.buffer, []byte{returned}) != len(l.buffer) {
			t.Errorf("buffer %d was written after it came back", i)
		}
	}
}

func (s *schedule) pickFaults() rdmasim.Faults {
	rate := func(most float64) float64 {
		if s.calm || s.random.IntN(2) == 0 {
			return 0
		}
		return most * s.random.Float64()
	}
	return rdmasim.Faults{
		Delay: latency, DropEvent: rate(0.1), RepeatEvent: rate(0.4), ReorderEvent: rate(0.3), StrayEvent: rate(0.2),
		FailCall: rate(0.03), FailRequest: rate(0.03),
	}
}

func (s *schedule) start(i int) {
	s.site.Sim.SetFaults(rdmasim.Faults{Delay: latency})
	depth, buffers := 8<<s.random.IntN(2), 1+s.random.IntN(8)
	s.nodes[i] = s.site.Start(s.t, s.nids[i], func(c *lnet.Config) {
		c.Timeout, c.Tunables.PathTimeout, c.Tunables.MaxRecoveryInterval = 3*time.Second, time.Second, 4*time.Second
		c.Tunables.RouterCheckInterval, c.Routing, c.Buffers = 5*time.Second, i >= 2, lnet.Buffers{Tiny: buffers, Small: buffers, Large: buffers}
		for j := range c.Interfaces {
			c.Interfaces[j].PeerCredits, c.Interfaces[j].Keys, c.Interfaces[j].SharedReceives = depth, s.keys, s.shared
		}
		for _, router := range s.nids[2:] {
			if i < 2 {
				testnet.Via(s.nids[1-i][0].Net(), router[i])(c)
			}
		}
	})
	if i < 2 {
		s.memory[i] = testnet.Alloc(s.t, s.nodes[i], loansEach*loanSize)
	}
}

// sound ends all silence.
func (s *schedule) sound() {
	for _, id := range slices.Concat(s.nids...) {
		s.site.Sim.SetSilent(id.Addr(), false)
	}
}

func (s *schedule) disturb() {
	i := s.random.IntN(len(s.nodes))
	switch addr := s.nids[i][s.random.IntN(len(s.nids[i]))].Addr(); s.random.IntN(5) {
	case 0:
		ctx, cancel := context.WithCancel(context.Background())
		cancel() // so that it does not wait for what is on its way
		must(s.t, s.nodes[i].Close(ctx))
		s.start(i)
	case 1:
		released := s.site.Sim.RemoveDevice(addr)
		if time.Sleep(time.Second); !released() {
			s.t.Error("a removed device is still open after a second")
		}
		s.site.Sim.AddDevice(addr)
		time.Sleep(time.Duration(s.random.IntN(500)) * time.Millisecond)
	case 2:
		s.sound()
		s.site.Sim.SetSilent(addr, true)
		time.Sleep(time.Duration(s.random.IntN(3)) * time.Second)
	default:
		s.handles[len(s.handles)-1-s.random.IntN(min(len(s.handles), 6))]()
	}
}

// lend returns a buffer, and the handler that takes it back. If it is a sink, a success must have filled it.
func (s *schedule) lend(node, size, message int, isSource bool) ([]byte, lnet.Handler) {
	l := &loan{buffer: make([]byte, size)}
	if s.random.IntN(4) > 0 {
		l.buffer, s.memory[node] = s.memory[node][:size], s.memory[node][loanSize:]
	}
	if isSource {
		testnet.Fill(l.buffer, message)
	}
	s.loans = append(s.loans, l)
	return l.buffer, func(e lnet.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case errors.Is(e.Err, lnd.ErrProtocol), e.Err != nil && s.calm, !e.Last:
			s.t.Errorf("message %d: last %v, error %v", message, e.Last, e.Err)
		case e.Err != nil:
			s.total.failed.Add(1)
		case !bytes.Equal(e.Data, testnet.Pattern(size, message)):
			s.t.Errorf("message %d succeeded with wrong bytes", message)
		default:
			s.total.succeeded.Add(1)
		}
		l.returns++
		for i := range l.buffer {
			l.buffer[i] = returned
		}
	}
}

func (s *schedule) transfer(message, from int) {
	size, put, option := []int{0, 200, 4096, loanSize}[s.random.IntN(4)], s.random.IntN(2) == 0, s.random.IntN(3) > 0
	initiator, responder, to := s.nodes[from], s.nodes[1-from], target(s.nids[1-from][0], uint64(message))
	remote, remoteDone := s.lend(1-from, size, message, !put)
	attached, err := responder.Attach(portal, lnet.Match{Bits: to.MatchBits}, lnet.MD{Buffer: remote, Put: put, Get: !put, Threshold: 1}, remoteDone)
	must(s.t, err)
	local, localDone := s.lend(from, size, message, put)
	var started lnet.Handle
	repeatable := s.random.IntN(2) == 0
	if put {
		started, err = initiator.StartPut(to, local, lnet.PutOptions{Ack: option, Repeatable: repeatable}, localDone)
	} else {
		started, err = initiator.StartGet(to, local, lnet.GetOptions{Exact: option, Repeatable: repeatable}, localDone)
	}
	if err != nil {
		localDone(lnet.Event{Last: true, Err: err})
	}
	s.handles = append(s.handles, func() { responder.Cancel(attached) }, func() { initiator.Cancel(started) })
}

// recover checks that, once the faults end, all messages do and traffic works again unaided.
func (s *schedule) recover() {
	s.site.Sim.SetFaults(rdmasim.Faults{Delay: latency})
	s.sound()
	time.Sleep(20 * time.Second)
	for i, node := range s.nodes[:2] {
		var err error
		for range 4 * len(s.nodes) { // each try can find one connection whose peer's goodbye was lost
			if _, err = node.Ping(context.Background(), s.nids[1-i][0], lnet.PingOptions{}); err == nil {
				break
			}
			time.Sleep(2 * time.Second)
		}
		must(s.t, err)
	}
	// The nodes' own pings come and go, but a leak stays.
	for try := 0; s.held() != ""; try++ {
		if time.Sleep(time.Second); try == 30 {
			s.t.Fatal(s.held())
		}
	}
}

// held names a message, a credit or a router buffer that is in use, if any is.
func (s *schedule) held() string {
	for i, node := range s.nodes {
		var levels []credits.Level
		for _, ni := range node.Interfaces() {
			levels = append(levels, ni.Credits)
		}
		for _, pool := range node.RouterBuffers() {
			levels = append(levels, pool.Credits)
		}
		for _, peer := range node.Peers() {
			for _, ni := range peer.NIs {
				levels = append(levels, ni.Credits, ni.RouterCredits)
			}
		}
		if open := node.Stats().Messages; open > 0 || slices.ContainsFunc(levels, func(l credits.Level) bool { return l.Available != l.Max }) {
			return fmt.Sprintf("node %d holds %d messages, and has the credits %+v", i, open, levels)
		}
	}
	return ""
}
