package main

import (
	"runtime"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
)

const (
	// turns is how often each flow runs alone after its warm-up. Turns are short and
	// many, so that a timer, which belongs to neither flow, cannot fall into all of them.
	turns, warmUpTurns = 25, 3
	// settleTime ends a turn. It lets a real driver deal with the flow's last completions.
	settleTime = time.Millisecond
)

// sharing is what flows have in common.
type sharing struct {
	// Shared names the locks that the first and the last flow both take in every turn.
	Shared []string `json:"shared"`
	// Takes is how often a message takes one of them.
	Takes float64 `json:"takes_per_message"`
}

// lockUse is what one flow has done with one lock.
type lockUse struct {
	place string
	takes int
	turns int // in which it took the lock
}

// run moves at least count messages, and returns how many.
func (f flow) run(count int) (messages int) {
	for messages < count {
		moved := f()
		if moved == 0 {
			runtime.Gosched() // a goroutine of the node has the next step
		}
		messages += moved
	}
	return messages
}

func (w workload) sharing(messagesPerTurn int) sharing {
	return measureSharing(w.spread(max(w.flows, 2)), messagesPerTurn)
}

// measureSharing runs a rig's flows one at a time, and compares the locks that they take. It closes the rig.
func measureSharing(r rig, messagesPerTurn int) sharing {
	defer r.close()
	for range warmUpTurns {
		for _, f := range r.flows {
			f.run(messagesPerTurn)
		}
	}

	first, last := map[*lock.Mutex]lockUse{}, map[*lock.Mutex]lockUse{}
	messages := 0
	record := func(f flow, uses map[*lock.Mutex]lockUse) {
		for _, u := range lock.Record(func() {
			messages += f.run(messagesPerTurn)
			time.Sleep(settleTime)
		}) {
			sum := uses[u.Mutex]
			uses[u.Mutex] = lockUse{u.Place, sum.takes + u.Count, sum.turns + 1}
		}
	}
	time.Sleep(settleTime)
	for range turns {
		record(r.flows[0], first)
		for _, f := range r.flows[1 : len(r.flows)-1] {
			f.run(messagesPerTurn)
		}
		record(r.flows[len(r.flows)-1], last)
	}

	s := sharing{Shared: []string{}}
	for mutex, use := range first {
		if use.turns == turns && last[mutex].turns == turns {
			s.Shared = append(s.Shared, use.place)
			s.Takes += float64(use.takes+last[mutex].takes) / float64(messages)
		}
	}
	slices.Sort(s.Shared)
	return s
}
