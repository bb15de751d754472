package host

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// NUMANode is a socket, or a part of one, with its own memory.
type NUMANode struct {
	Number int
	Cores  unix.CPUSet
}

// NUMANodeOf returns the node on which all of the network devices lie. It returns false if they lie on
// several or on none that is known, or if the host has only one. sys is the file system at /sys.
func NUMANodeOf(sys fs.FS, devices []string) (node NUMANode, ok bool) {
	var numbers []string
	for _, device := range devices {
		name, _, _ := strings.Cut(device, ":") // of an address's label
		numbers = append(numbers, nodesUnder(sys, name)...)
	}
	all, _ := fs.Glob(sys, "devices/system/node/node[0-9]*") // the pattern is valid
	if len(all) < 2 || len(slices.Compact(numbers)) != 1 {
		return node, false
	}
	dir := "devices/system/node/node" + numbers[0] // an unknown node is -1, which has no folder
	cores, _ := fs.Glob(sys, dir+"/cpu[0-9]*")
	for _, core := range cores {
		number, _ := strconv.Atoi(strings.TrimPrefix(path.Base(core), "cpu"))
		if ReadText(sys, core+"/online") != "0" { // a core that cannot go offline has no such file
			node.Cores.Set(number)
		}
	}
	node.Number, _ = strconv.Atoi(numbers[0])
	return node, node.Cores.Count() > 0
}

// nodesUnder returns the node of a device's adapter, or those of the devices under a bond or VLAN.
func nodesUnder(sys fs.FS, device string) (numbers []string) {
	dir := path.Join("class/net", device)
	lowers, _ := fs.Glob(sys, dir+"/lower_*")
	if len(lowers) == 0 {
		return []string{ReadText(sys, dir, "device/numa_node")} // a virtual device has none
	}
	for _, lower := range lowers {
		numbers = append(numbers, nodesUnder(sys, strings.TrimPrefix(path.Base(lower), "lower_"))...)
	}
	return numbers
}

// Enter moves the process to the node's cores, and reports whether that changed anything.
// Memory that it then touches comes from there. It does nothing if the process has been kept from some of the node's cores.
func (n NUMANode) Enter() (moved bool, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return false, err
	}
	for word := range allowed {
		if n.Cores[word]&^allowed[word] != 0 {
			return false, nil
		}
	}
	if allowed == n.Cores {
		return false, nil
	}
	// A thread that starts meanwhile may inherit the old cores, and so needs the second pass.
	err = errors.Join(moveThreads(&n.Cores), moveThreads(&n.Cores))
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.SetDefaultGOMAXPROCS()
	}
	return err == nil, err
}

func moveThreads(cores *unix.CPUSet) error {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if err := unix.SchedSetaffinity(id, cores); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
