package main

import (
	"runtime"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
)

const (
	// turns is how often each of two flows runs alone after its warm-up. Turns are short and
	// many, so that a timer, which belongs to neither flow, cannot fall into all of them.
	turns = 25
	// settleTime ends a turn. It lets a real driver deal with the flow's last completions.
	settleTime = time.Millisecond
)

// sharing is what two flows have in common.
type sharing struct {
	// Shared names the locks that both flows take in every turn.
	Shared []string `json:"shared"`
	// GlobalNs is the time for each message under locks that both take at any time.
	GlobalNs float64 `json:"global_ns_per_message"`
}

// lockUse is what one flow has done with one lock.
type lockUse struct {
	place string
	held  time.Duration
	turns int // in which it took the lock, without the warm-up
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

// measureSharing runs a rig's two flows one at a time, and compares the locks that they take. It closes the rig.
func measureSharing(r rig, messagesPerTurn int) (s sharing) {
	defer r.close()
	uses := [2]map[*lock.Mutex]lockUse{{}, {}}
	messages := 0
	for turn := range 1 + turns {
		for i, f := range r.flows {
			recorded := lock.Record(func() {
				messages += f.run(messagesPerTurn)
				time.Sleep(settleTime)
			})
			for _, u := range recorded {
				sum := uses[i][u.Mutex]
				sum.place = u.Place
				sum.held += u.Held
				if turn > 0 {
					sum.turns++
				}
				uses[i][u.Mutex] = sum
			}
		}
	}
	var global time.Duration
	s.Shared = []string{}
	for mutex, first := range uses[0] {
		second := uses[1][mutex]
		// A timer of one flow's partition can fire in the other's turn. That makes only the shorter time common to both.
		global += 2 * min(first.held, second.held)
		if first.turns == turns && second.turns == turns {
			s.Shared = append(s.Shared, first.place)
		}
	}
	slices.Sort(s.Shared)
	s.GlobalNs = float64(global) / float64(messages)
	return s
}
