package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestAWaitForAnAnswerCountsIfThatCameAndAnotherLinkWasAllowed(t *testing.T) {
	free := testnet.Target(peer0, 0)
	for name, c := range map[string]struct {
		to      lnet.Target
		ticks   int
		answers uint64
		want    engine.WaitStats // with the wait to leave, which takes no tick
	}{
		"an answer":                 {free, 3, 1, engine.WaitStats{Waits: 2, Ticks: 3, Squares: 9}},
		"a very late one":           {free, 70, 1, engine.WaitStats{Waits: 2, Ticks: 50, Squares: 2500}},
		"none":                      {free, 3, 0, engine.WaitStats{Waits: 1}},
		"one that had no other way": {pinned(), 3, 1, engine.WaitStats{}},
	} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.Set(testnet.Swallows, peer0)
			w.restart()
			put := w.SendTo(c.to, 0, acked)
			w.until(c.ticks)
			if c.answers > 0 {
				w.Deliver(peer0, testnet.ResponseTo(&w.Sent(peer0)[0].Header))
			} else {
				w.Cancel(put.Handle)
			}
			w.Settle()
			testnet.Want(t, name+": waits", engine.WaitStatsOf(w.link(peer0)), c.want)
			testnet.Want(t, name+": answers", engine.AnswersOf(w.link(peer0)), c.answers)
		})
	}
}

func TestTheLastAnswerIsFromANetOnlyIfItIsInEachLaneThatHasHadOne(t *testing.T) {
	near, far := peer0, other1
	for name, c := range map[string]struct {
		lanes [2][]nid.NID // who answers in each
		want  bool
	}{
		"in both lanes":           {[2][]nid.NID{{near, far}, {far}}, true},
		"in the only one used":    {[2][]nid.NID{{far}, nil}, true},
		"in the first lane only":  {[2][]nid.NID{{far}, {far, near}}, false},
		"in the second lane only": {[2][]nid.NID{{near}, {far}}, false},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			w := watchOn(t, r)
			w.Driver(peer0).Host.Place(testnet.Process(peer0), 1)
			for i, partition := range w.PartitionsOf(peer0) {
				for _, from := range c.lanes[i] {
					w.ask(from, func(get *engine.Request) { get.Partition = partition })
				}
			}
			w.probe(near) // a ping's answer does not count
			testnet.Want(t, name, engine.LastAnswerIsFrom(w.link(peer0), far.Net()), c.want)
		})
	}
}

func TestAPeerIsOverdueOnceAnAnswerOtherThanAPingsHasBeenAwaitedLongEnough(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		w := watchOn(t, r)
		w.probe(peer0)
		w.ask(other1)
		w.ask(other1)
		w.until(1)
		w.ask(peer1)
		w.until(3)
		for age, want := range map[time.Duration][]nid.NID{4 * sched.Tick: nil, 3 * sched.Tick: {other1}, 2 * sched.Tick: {other1, peer1}} {
			testnet.WantList(t, fmt.Sprint("overdue by ", age), w.engine.Overdue(w.link(peer0), age), want...)
		}
	})
}

func TestOnlyTheOldestRequestsAreSearchedForOverduePeers(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		w := watchOn(t, r)
		var asked []nid.NID
		for i := range 70 {
			asked = append(asked, nid.MustParse(fmt.Sprintf("10.0.1.%d@o2ib1", 10+i)))
			w.ask(asked[i])
		}
		testnet.WantList(t, "overdue", w.engine.Overdue(w.link(peer0), 0), asked[:64]...)
	})
}
