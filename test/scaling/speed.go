package main

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	trialTime = 25 * time.Millisecond
	// batchSize is the messages between two readings of the clock.
	batchSize = 512
)

// speed is how fast a workload runs.
type speed struct {
	NsPerMessage float64      `json:"ns_per_message"`
	OfChannel    float64      `json:"of_channel"` // NsPerMessage over the time for a message on a channel
	TwoFlows     float64      `json:"two_flows"`
	Curve        []curvePoint `json:"curve"`
}

type curvePoint struct {
	Flows        int     `json:"flows"`
	MessagesPerS float64 `json:"messages_per_s"`
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// rate runs the flows at once for one trial, each on a goroutine, and returns their messages a second in all.
func rate(flows ...flow) float64 {
	var (
		running  sync.WaitGroup
		messages = make([]int, len(flows))
		began    = time.Now()
	)
	for i, f := range flows {
		running.Go(func() {
			count := 0
			for time.Since(began) < trialTime {
				count += f.run(batchSize)
			}
			messages[i] = count
		})
	}
	running.Wait()
	elapsed, total := time.Since(began), 0
	for _, count := range messages {
		total += count
	}
	return float64(total) / elapsed.Seconds()
}

// medianRate runs count flows through one node.
func medianRate(w workload, count, trials int) float64 {
	r := w.spread(count)
	defer r.close()
	rate(r.flows...) // the warm-up
	rates := make([]float64, trials)
	for i := range rates {
		rates[i] = rate(r.flows...)
	}
	return median(rates)
}

// nsPerMessage has one core for the flow, the node's timers and the garbage collector together.
func nsPerMessage(w workload, trials int) float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	return 1e9 / medianRate(w, 1, trials)
}

// nsPerChannelMessage is the yardstick for nsPerMessage: a send and a receive of 160 bytes on a buffered channel.
func nsPerChannelMessage(trials int) float64 {
	messages := make(chan [160]byte, 1)
	times := make([]float64, trials)
	for i := range times {
		count, began := 0, time.Now()
		for ; time.Since(began) < trialTime; count += batchSize {
			for range batchSize {
				messages <- [160]byte{}
				<-messages
			}
		}
		times[i] = float64(time.Since(began)) / float64(count)
	}
	return median(times)
}

// twoFlows compares two flows through one node with two through a node each. Each trial
// has new nodes, because a node's speed depends on where its objects happen to lie in memory.
func twoFlows(w workload, trials int) float64 {
	ratios := make([]float64, trials)
	for i := range ratios {
		ratios[i] = twoFlowsOnce(w)
	}
	return median(ratios)
}

// twoFlowsOnce has the two sides take short turns, so that a drift in the machine's speed falls on both.
func twoFlowsOnce(w workload) float64 {
	const turns = 5
	together, left, right := w.spread(2), w.spread(1), w.spread(1)
	defer together.close()
	defer left.close()
	defer right.close()
	ratios := make([]float64, 1+turns)
	for i := range ratios {
		ratios[i] = rate(together.flows...) / rate(left.flows[0], right.flows[0])
	}
	return median(ratios[1:]) // the first is the warm-up
}

// flowCounts returns 1, 2, 4 and so on, and last the number of cores.
func flowCounts() (counts []int) {
	cores := min(runtime.GOMAXPROCS(0), maxFlows)
	for count := 1; count < cores; count *= 2 {
		counts = append(counts, count)
	}
	return append(counts, cores)
}

func measureSpeed(w workload, trials int) speed {
	s := speed{NsPerMessage: nsPerMessage(w, trials)}
	s.OfChannel = s.NsPerMessage / nsPerChannelMessage(trials)
	s.TwoFlows = twoFlows(w, trials)
	for _, count := range flowCounts() {
		s.Curve = append(s.Curve, curvePoint{count, medianRate(w, count, trials)})
	}
	return s
}
