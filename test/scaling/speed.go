package main

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
)

const (
	// trials is how many short runs lie behind each speed.
	trials    = 15
	trialTime = 25 * time.Millisecond
	// batchSize is the messages between two readings of the clock.
	batchSize = 512
)

// speed is how fast a workload runs.
type speed struct {
	cost
	NsPerMessage float64      `json:"ns_per_message"`
	TwoFlows     float64      `json:"two_flows"`
	Curve        []curvePoint `json:"curve"`
}

type curvePoint struct {
	Flows        int     `json:"flows"`
	MessagesPerS float64 `json:"messages_per_s"`
}

// medianOf runs so many trials, and returns the median of their figures.
func medianOf(count int, trial func() float64) float64 {
	figures := make([]float64, count)
	for i := range figures {
		figures[i] = trial()
	}
	return container.Median(figures)
}

// rate runs the flows at once for one trial, each on a goroutine, and returns their messages a second in all.
func rate(flows ...flow) float64 {
	var (
		running  sync.WaitGroup
		messages atomic.Int64
		began    = time.Now()
	)
	for _, f := range flows {
		running.Go(func() {
			count := 0
			for time.Since(began) < trialTime {
				count += f.run(batchSize)
			}
			messages.Add(int64(count))
		})
	}
	running.Wait()
	return float64(messages.Load()) / time.Since(began).Seconds()
}

// medianRate runs count flows through one node.
func medianRate(w workload, count int) float64 {
	r := w.spread(count)
	defer r.close()
	rate(r.flows...) // the warm-up
	return medianOf(trials, func() float64 { return rate(r.flows...) })
}

// nsPerMessage has one core for the flow, the node's timers and the garbage collector together.
func nsPerMessage(w workload) float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	return 1e9 / medianRate(w, 1)
}

// twoFlows is one trial of two flows through one node against two through a node each. Each trial
// has new nodes, because a node's speed depends on where its objects happen to lie in memory.
// The two sides take short turns, so that a drift in the machine's speed falls on both.
func twoFlows(w workload) float64 {
	const turns = 5
	together, left, right := w.spread(2), w.spread(1), w.spread(1)
	defer together.close()
	defer left.close()
	defer right.close()
	ratio := func() float64 { return rate(together.flows...) / rate(left.flows[0], right.flows[0]) }
	ratio() // the warm-up
	return medianOf(turns, ratio)
}

// flowCounts returns 1, 2, 4 and so on, and last the number of cores.
func flowCounts() (counts []int) {
	cores := min(runtime.GOMAXPROCS(0), maxFlows)
	for count := 1; count < cores; count *= 2 {
		counts = append(counts, count)
	}
	return append(counts, cores)
}

func measureSpeed(w workload) speed {
	s := speed{cost: count(w), NsPerMessage: nsPerMessage(w)}
	s.TwoFlows = medianOf(trials, func() float64 { return twoFlows(w) })
	for _, count := range flowCounts() {
		s.Curve = append(s.Curve, curvePoint{count, medianRate(w, count)})
	}
	return s
}
