package bench

import (
	"fmt"
	"testing"

	"github.com/lnetd/lnetd/nid"
)

func TestTheRoundsOfASampleDoNotGrowWithTheNodes(t *testing.T) {
	for _, count := range []int{20, 2000, 2001} {
		m := &matrixRun{runner: &runner{}, members: map[nid.NID]*member{}}
		for n := range count {
			id := nid.MustParse(fmt.Sprint(n+1, "@gni"))
			m.plan.To, m.members[id] = append(m.plan.To, id), &member{nids: []nid.NID{id}}
		}
		for pairs, want := range map[Pairs]struct{ rounds, partners int }{Ring: {6, 2}, 3: {8, 3}} {
			rounds, asClient := 0, map[nid.NID]int{}
			for batch := range pairs.of(m.plan.To) {
				for round := range m.rounds(t.Context(), batch) {
					rounds++
					for _, p := range round {
						asClient[p.from]++
					}
				}
			}
			for _, id := range m.plan.To {
				if rounds > want.rounds || asClient[id] < want.partners {
					t.Fatalf("%d nodes, pairs %d: %d rounds give %v %d partners, want %+v", count, pairs, rounds, id, asClient[id], want)
				}
			}
		}
	}
}
