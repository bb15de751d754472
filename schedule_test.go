package lnet_test

// A schedule is one run of a few nodes on the simulated fabric, in virtual time. A seed decides all of it:
//
//	schedule_hosts_test.go    the layout, and each node's settings
//	schedule_work_test.go     the transfers
//	schedule_disturb_test.go  the faults and the changes of configuration
//	schedule_check_test.go    what must hold whatever happens
//	schedule_repeat_test.go   the test that the seed does decide all of it

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

var (
	schedules         = flag.Int("schedules", 150, "how many simulated schedules to run")
	repeatedSchedules = flag.Int("repeated-schedules", 64, "how many schedules to run several times, comparing their traces")
	seedFlag          = flag.Uint64("seed", 0, "the seed of the first schedule (default 1 if $CI is set, and otherwise a fresh one)")
	printTrace        = flag.Bool("schedule-trace", false, "print the trace of each schedule")
)

const (
	// scheduleRounds is how many bursts of transfers a schedule has, with transfersPerRound in each.
	scheduleRounds, transfersPerRound = 4, 8
)

// TestSchedules runs one goroutine at a time, so a failure repeats with its seed.
func TestSchedules(t *testing.T) { testSchedules(t, *schedules, false) }

// TestParallelSchedules leaves the goroutines to Go's runtime, and wakes many at the same instant.
// It is for the race detector, and for faults that need two goroutines inside the node at once.
func TestParallelSchedules(t *testing.T) { testSchedules(t, *schedules, true) }

func testSchedules(t *testing.T, count int, parallel bool) {
	var total outcomeCounts
	atOnce := runtime.GOMAXPROCS(0)
	if parallel {
		atOnce = max(atOnce/2, 1) // so that each schedule has two cores
	}
	forEachSeed(t, count, atOnce, func(t *testing.T, seed uint64) {
		s := &schedule{seed: seed, parallel: parallel, total: &total}
		if *printTrace {
			s.trace = os.Stdout
		}
		synctest.Test(t, s.run)
	})
	succeeded, uncertain, undelivered := total.succeeded.Load(), total.uncertain.Load(), total.undelivered.Load()
	t.Logf("%d operations succeeded, %d failed with ErrUncertain, and %d without", succeeded, uncertain, undelivered)
	all := succeeded + uncertain + undelivered
	mixed := succeeded > all/3 && uncertain > all/200 && undelivered > all/200
	if count >= 150 && !t.Failed() && !mixed {
		t.Error("want a third of the operations to succeed, and one in 200 to fail in each way")
	}
}

type outcomeCounts struct{ succeeded, uncertain, undelivered atomic.Int64 }

func firstSeed() uint64 {
	switch {
	case *seedFlag != 0:
		return *seedFlag
	case os.Getenv("CI") != "":
		return 1
	}
	return 1 + rand.Uint64N(1e12)
}

// forEachSeed runs a subtest for each of count seeds, atOnce at a time, until one fails.
func forEachSeed(t *testing.T, count, atOnce int, test func(*testing.T, uint64)) {
	first := firstSeed()
	t.Logf("%d schedules, from -seed %d", count, first)
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the live heap is tiny, so the collector would run all the time
	var runners errgroup.Group
	runners.SetLimit(atOnce)
	for seed := first; seed < first+uint64(count) && !t.Failed(); seed++ {
		runners.Go(func() error {
			if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, seed) }) {
				return fmt.Errorf("repeat it with: go test -run '^%s$/^seed=%d$' . -args -seed %[2]d", t.Name(), seed)
			}
			return nil
		})
	}
	must(t, runners.Wait())
}

type schedule struct {
	seed     uint64
	parallel bool
	trace    io.Writer // or nil
	total    *outcomeCounts

	// These are set before any caller starts.
	t       *testing.T
	site    *testnet.Site
	world   sched.World
	calm    bool // nothing is done that may fail an operation
	bulk    bool // some transfers are of 1 MiB
	faults  rdmasim.Faults
	profile rdmasim.Profile
	hosts   []*simHost // the ends, and then the routers
	ends    []*simHost

	actor // the test's own goroutine, which starts the callers and disturbs them

	mu        sync.Mutex
	transfers []*simTransfer
	cancels   []func() // one for each handle, the newest last
}

// actor is a goroutine of a schedule, with its own random stream.
type actor struct {
	random *rand.Rand
	turn   sched.Turn
}

func (s *schedule) newActor(name string) actor {
	w := s.site.Sim.World(name)
	return actor{random: rand.New(w), turn: sched.NewTurn(w)}
}

func (a *actor) oneIn(n int) bool { return a.random.IntN(n) == 0 }

// upTo returns a duration that is a multiple of [scheduleTick].
func (a *actor) upTo(limit time.Duration) time.Duration {
	return time.Duration(a.random.Int64N(int64(limit))).Truncate(scheduleTick)
}

func (a *actor) sleep(d time.Duration) {
	time.Sleep(d)
	a.turn.Wait()
}

func pickOne[T comparable](a *actor, choices ...T) T { return choices[a.random.IntN(len(choices))] }

func (s *schedule) run(t *testing.T) {
	s.t = t
	s.site = testnet.NewSite(t, s.seed)
	s.site.Sim.SetTrace(s.trace)
	if !s.parallel {
		t.Cleanup(s.site.Sim.Serialize())
	}
	// A message that never ends makes Close wait for ever, while virtual time runs on.
	watchdog := time.AfterFunc(time.Hour, func() { panic(fmt.Sprintf("seed %d: want every message to end within an hour", s.seed)) })
	defer watchdog.Stop()

	s.world = s.site.Sim.World("schedule")
	s.actor = s.newActor("main")
	s.profile = rdmasim.Profiles[s.seed%uint64(len(rdmasim.Profiles))]
	s.profile.DeregisterTime = 0 // a region is freed under a mutex, and a goroutine that waits for a mutex stops virtual time
	s.site.Sim.SetProfile(s.profile)
	s.calm, s.bulk = s.oneIn(6), s.oneIn(10)
	s.faults = s.pickFaults()
	s.startHosts()
	for round := range scheduleRounds {
		s.runRound(round)
	}
	if s.calm || s.oneIn(2) {
		s.checkRecovery()
	}
	for _, h := range s.hosts {
		must(t, h.node().Close(context.Background()))
		s.turn.Wait()
	}
	s.sleep(time.Minute) // for WRITEs that are still on their way
	s.checkTransfers()
}

// runRound has several callers make transfers, and disturbs them meanwhile.
func (s *schedule) runRound(round int) {
	var callers sync.WaitGroup
	count := pickOne(&s.actor, 1, 2, 4, 8)
	for i := range count {
		caller := s.newActor(fmt.Sprintf("caller %d of round %d", i, round))
		callers.Go(func() {
			caller.turn.Wait()
			for range transfersPerRound / count {
				s.makeTransfer(&caller)
				if caller.oneIn(3) {
					caller.sleep(caller.upTo(2 * time.Millisecond))
				}
			}
		})
	}
	for range s.random.IntN(4) {
		s.sleep(s.upTo(2 * time.Millisecond))
		s.disturb()
	}
	callers.Wait()
	s.sleep(s.upTo(4 * time.Millisecond))
}

// note adds a line to the trace.
func (s *schedule) note(line func() string) {
	if s.trace != nil {
		s.site.Sim.Trace(line())
	}
}
