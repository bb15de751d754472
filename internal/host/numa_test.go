package host

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestNUMANodeOf(t *testing.T) {
	sys := fstest.MapFS{}
	for _, file := range strings.Fields(`devices/system/node/node0/cpu0 devices/system/node/node1/cpu1 devices/system/node/node1/cpu3 devices/system/node/node1/cpulist
		devices/system/node/node1/cpu5/online=0
		class/net/ib0/device/numa_node=1 class/net/ib1/device/numa_node=1 class/net/ib2/device/numa_node=0 class/net/eth0/device/numa_node=-1
		class/net/bond0/lower_ib0 class/net/bond0/lower_ib1 class/net/bond0.7/lower_bond0 class/net/bond1/lower_ib0 class/net/bond1/lower_ib2`) {
		name, text, _ := strings.Cut(file, "=")
		sys[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	want := NUMANode{Number: 1}
	want.Cores.Set(1)
	want.Cores.Set(3)
	for _, devices := range []string{"ib0", "ib0:1 ib1", "bond0.7"} {
		if got, ok := NUMANodeOf(sys, strings.Fields(devices)); !ok || got != want {
			t.Errorf("%s: got node %d with %d cores (%v), want node 1 with 2", devices, got.Number, got.Cores.Count(), ok)
		}
	}
	for _, devices := range []string{"", "ib0 ib2", "bond1", "eth0", "ib0 lo"} {
		if got, ok := NUMANodeOf(sys, strings.Fields(devices)); ok {
			t.Errorf("%q: got node %d, want none", devices, got.Number)
		}
	}
}

func TestEnteringANodeMovesEveryThread(t *testing.T) {
	var before unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil || before.Count() < 2 {
		t.Skip("it needs two cores", err)
	}
	defer runtime.SetDefaultGOMAXPROCS()
	defer func() { _ = moveThreads(&before) }()
	var node NUMANode
	for core := 0; node.Cores.Count() == 0; core++ {
		if before.IsSet(core) {
			node.Cores.Set(core)
		}
	}
	if moved, err := node.Enter(); !moved || err != nil {
		t.Fatalf("Enter gives %v and %v, want a move", moved, err)
	}
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		var cores unix.CPUSet
		id, _ := strconv.Atoi(thread.Name())
		if err := unix.SchedGetaffinity(id, &cores); err == nil && cores != node.Cores {
			t.Errorf("thread %d has %d cores, want the node's one", id, cores.Count())
		}
	}
	if moved, _ := (NUMANode{Cores: before}).Enter(); moved {
		t.Error("a process left the cores that it had been given")
	}
}
