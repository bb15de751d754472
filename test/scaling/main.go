package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"

	"github.com/lnetd/lnetd/internal/base/lock"
)

var (
	explain = flag.String("by-function", "", "only count the instructions of this `workload`, and list them by function")
	counted = flag.String("be-counted", "", "used by the program itself")
)

// The messages of one flow in one turn of [measureSharing].
const (
	freeTurn   = 1000
	driverTurn = 100
)

// lockFigures is what the build with the tag lockstat measures.
type lockFigures struct {
	Sharing map[string]sharing `json:"sharing"` // by workload
	Control sharing            `json:"control"` // two flows in one partition
	Holds   []hold             `json:"holds"`
}

// The main goroutine keeps the main thread, which is the one that [count] traces.
func init() { runtime.LockOSThread() }

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *counted != "" {
		beCounted(workloadNamed(*counted))
	}
	runtime.UnlockOSThread()
	if *explain != "" {
		c := count(workloadNamed(*explain))
		fmt.Printf("%.0f instructions for a message, %.1f of them locked\n", c.Instructions, c.Locked)
		c.printByFunction()
		return
	}
	if lock.Records {
		check(json.NewEncoder(os.Stdout).Encode(measureLocks()))
		return
	}
	r := newReport(measureSpeeds(), measureLocksInChild())
	r.print()
	check(json.NewEncoder(os.Stdout).Encode(r))
	if len(r.Missed) > 0 {
		os.Exit(1)
	}
}

func measureSpeeds() map[string]speed {
	speeds := map[string]speed{}
	for _, w := range timedWorkloads() {
		speeds[w.name] = measureSpeed(w)
	}
	for _, w := range []workload{fewPeers, manyPeers} {
		speeds[w.name] = speed{cost: count(w), NsPerMessage: nsPerMessage(w)}
	}
	return speeds
}

// measureLocksInChild runs this program again with the tag lockstat, which would slow the speed runs down.
func measureLocksInChild() (figures lockFigures) {
	child := exec.Command("go", "run", "-tags=lockstat", "github.com/lnetd/lnetd/test/scaling")
	child.Stderr = os.Stderr
	output := must(child.Output())
	check(json.Unmarshal(output, &figures))
	return figures
}

func measureLocks() lockFigures {
	figures := lockFigures{Sharing: map[string]sharing{}}
	for _, w := range freeWorkloads {
		figures.Sharing[w.name] = w.sharing(freeTurn)
	}
	for _, w := range driverWorkloads() {
		figures.Sharing[w.name] = w.sharing(driverTurn)
	}
	figures.Control = measureSharing(sending(1)(2, 1), freeTurn)
	figures.Holds = measureHolds()
	return figures
}

// check ends the program on an error: the benchmark expects none.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// must is [check] for a call that also returns a value.
func must[T any](value T, err error) T {
	check(err)
	return value
}
