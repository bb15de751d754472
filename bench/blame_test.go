package bench

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/nid"
)

// fabric gives the rate of a pair of nodes, numbered from 1. A sound one has 100, and a negative one loses that percentage instead.
type fabric func(from, to int) float64

// judged measures a fabric as a run does, with each rate off by a normal error of the given share.
func (f fabric) judged(nodes int, pairs Pairs, noise float64, seed uint64) *Matrix {
	r, m, number := rand.New(rand.NewPCG(seed, 0)), &Matrix{Case: Case{Op: Write}}, map[nid.NID]int{}
	for i := range nodes {
		m.Nodes = append(m.Nodes, nid.MustParse(fmt.Sprint(i+1, "@gni")))
		number[m.Nodes[i]] = i + 1
	}
	measure := func(kind Kind, batch []pair) {
		for _, p := range batch {
			result := Result{Kind: kind, From: p.from, To: p.to, OpsPerS: f(number[p.from], number[p.to]), Packets: 10_000, Planned: 1}
			if result.OpsPerS < 0 {
				result.OpsPerS, result.Losses = 100, uint64(-100*result.OpsPerS)
			}
			result.OpsPerS *= 1 + noise*r.NormFloat64()
			result.Ops = uint64(result.OpsPerS)
			m.add(result)
		}
	}
	for batch := range pairs.of(m.Nodes) {
		measure(KindPair, batch)
	}
	for range recheckPasses {
		measure(KindRecheck, m.rechecks())
	}
	return m
}

func when(rate float64, holds func(from, to int) bool) fabric {
	return func(from, to int) float64 {
		if holds(from, to) {
			return rate
		}
		return 100
	}
}

func withNodes(rate float64, nodes ...int) fabric {
	return when(rate, func(from, to int) bool { return slices.Contains(nodes, from) || slices.Contains(nodes, to) })
}

func onLink(rate float64, a, b int) fabric {
	return when(rate, func(from, to int) bool { return (from == a && to == b) || (from == b && to == a) })
}

func acrossUplink(rate float64, lastNear int) fabric {
	return when(rate, func(from, to int) bool { return (from <= lastNear) != (to <= lastNear) })
}

func TestAFaultIsOneFinding(t *testing.T) {
	const groups = `traffic between the group 1@gni, 2@gni, 3@gni, 4@gni and the group 5@gni, 6@gni, 7@gni, 8@gni `
	for name, c := range map[string]struct {
		nodes int
		fabric
		want []string // the start of each finding
	}{
		"sound":             {8, withNodes(100), nil},
		"a little slower":   {8, withNodes(90, 3), nil},
		"a slow node":       {3, withNodes(60, 2), []string{"the node 2@gni is slow with every peer: 60% of the typical rate"}},
		"half of the nodes": {4, withNodes(60, 2, 4), []string{"the node 2@gni is slow with", "the node 4@gni is slow with"}},
		"a slow server":     {3, when(20, func(_, to int) bool { return to == 3 }), []string{"the node 3@gni is slow as a server to every peer"}},
		"most peers":        {9, when(30, func(from, to int) bool { return from == 4 && to != 9 }), []string{"the node 4@gni is slow as a client of most peers"}},
		"a lossy node":      {6, withNodes(-2, 5), []string{"the node 5@gni loses packets with every peer: a loss of 2.0%"}},
		"a dead node":       {4, withNodes(0, 1), []string{"the node 1@gni fails with every peer; run 'lnetd check"}},
		"a link":            {3, when(20, func(from, to int) bool { return from == 1 && to == 3 }), []string{"the link from client 1@gni to server 3@gni is slow: 20%"}},
		"two nodes":         {2, when(50, func(from, _ int) bool { return from == 1 }), []string{"the link from client 1@gni to server 2@gni is slow"}},
		"an uplink":         {8, acrossUplink(50, 4), []string{groups + "is slow"}},
		"a dead uplink":     {8, acrossUplink(0, 4), []string{groups + "fails"}},
		"a small group":     {12, acrossUplink(50, 2), []string{"traffic between the group 1@gni, 2@gni and the group [3-12]@gni is slow"}},
		"one way":           {4, when(50, func(from, to int) bool { return from > 2 && to <= 2 }), []string{"traffic from the clients 3@gni, 4@gni to the servers 1@gni, 2@gni is slow"}},
		"a node and an uplink": {9, func(from, to int) float64 { return min(withNodes(30, 9)(from, to), acrossUplink(50, 4)(from, to)) },
			[]string{"the node 9@gni is slow", groups}},
		"a link beside a pair that is a little slow": {3, func(from, to int) float64 { return min(onLink(1, 2, 3)(from, to), onLink(80, 1, 2)(from, to)) },
			[]string{"the link from client 2@gni to server 3@gni is slow: 1%", "the link from client 3@gni to server 2@gni is slow: 1%"}},
		"a slow node with a dead link": {5, func(from, to int) float64 { return min(withNodes(60, 2)(from, to), onLink(0, 2, 3)(from, to)) },
			[]string{"the node 2@gni is slow with every peer: 60%", "the link from client 2@gni to server 3@gni fails", "the link from client 3@gni to server 2@gni fails"}},
		"everything": {4, withNodes(0, 1, 2, 3), []string{"all 12 pairs failed"}},
	} {
		got := c.judged(c.nodes, AllPairs, 0, 0).Findings()
		if !slices.EqualFunc(got, c.want, func(f Finding, want string) bool { return f.IsProven && strings.HasPrefix(f.Text, want) }) {
			t.Errorf("%s: got %+v, want proven findings that begin with %q", name, got, c.want)
		}
	}
}

func TestNoiseNeitherHidesASlowNodeNorFailsASoundRack(t *testing.T) {
	const seeds = 100
	for _, c := range []struct {
		nodes int
		Pairs
		noise float64
	}{{3, AllPairs, 0.05}, {6, AllPairs, 0.07}, {14, AllPairs, 0.07}, {16, Ring, 0.05}, {16, 1, 0.05}, {16, 3, 0.05}} {
		var alarms, misses int
		for seed := range uint64(seeds) {
			if len(withNodes(100).judged(c.nodes, c.Pairs, 1.5*c.noise, seed).Findings()) > 0 {
				alarms++
			}
			if got := withNodes(60, 2).judged(c.nodes, c.Pairs, c.noise, seed).Findings(); len(got) != 1 || !got[0].IsProven || !strings.HasPrefix(got[0].Text, "the node 2@gni is slow") {
				misses++
			}
		}
		if alarms > seeds/100 || misses > seeds/100 {
			t.Errorf("%+v: %d alarms and %d misses in %d runs, want at most 1%% of each", c, alarms, misses, seeds)
		}
	}
}

func TestASampleBlamesNoNodeForItsUplink(t *testing.T) {
	for _, pairs := range []Pairs{Ring, 1, 2, 4} {
		if got := acrossUplink(50, 20).judged(40, pairs, 0, 0).Suspects(); len(got) == 0 || slices.ContainsFunc(got, regexp.MustCompile("^the node").MatchString) {
			t.Errorf("pairs %d: got %q, want findings, and none about one node", pairs, got)
		}
	}
}

func TestASuspectThatIsSoundTheSecondTimeIsCleared(t *testing.T) {
	for _, nodes := range []int{4, 8, 40} {
		measured := 0
		passing := when(50, func(from, to int) bool {
			measured++
			return measured <= nodes*(nodes-1) && (from == 2 || to == 2)
		})
		if got := passing.judged(nodes, AllPairs, 0, 0).Suspects(); got != nil {
			t.Errorf("%d nodes: got %q, want nothing", nodes, got)
		}
	}
}

func TestLossOnEveryPairIsNoPassAndBlamesNobody(t *testing.T) {
	if got := withNodes(-2, 1).judged(2, AllPairs, 0, 0).Findings(); len(got) != 1 || got[0].IsProven {
		t.Errorf("got %+v, want one finding that is not proven", got)
	}
}

func TestMixedSpeedsStillFailADeadNode(t *testing.T) {
	m := fabric(func(from, to int) float64 { return min(withNodes(0, 1)(from, to), withNodes(10, 2)(from, to)) }).judged(5, AllPairs, 0, 0)
	m.MixedSpeeds = true
	if len(m.Suspects()) != 1 || !strings.HasPrefix(m.Suspects()[0], "the node 1@gni fails") {
		t.Errorf("got %q, want only the dead node", m.Suspects())
	}
}
