package kernel

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// Target is a mounted client's connections to one target. If it is mounted twice, the counts are sums and the worse state counts.
type Target struct {
	Name string `json:"name"`
	// Server is the node in use, and Servers has a NID of each node that can serve the target.
	Server  nid.NID   `json:"server,omitzero"`
	Servers []nid.NID `json:"-"`
	State   string    `json:"state"`
	// Works says that the state is FULL or IDLE, or that the target is Inactive, and so not meant to be connected.
	Works    bool    `json:"works"`
	Inactive bool    `json:"-"`
	InFlight int     `json:"in_flight"`
	Timeouts float64 `json:"timeouts"`
	Use
	// History has the last 16 states of each connection.
	History []StateChange `json:"-"`
}

// StateChange is the start of a state, to the second.
type StateChange struct {
	Time  time.Time
	State string
}

// Disconnected describes each target that does not work, as in "demo-OST0007 is EVICTED".
func Disconnected(targets []Target) (states []string) {
	for _, t := range targets {
		if !t.Works {
			states = append(states, t.Name+" is "+t.State)
		}
	}
	return states
}

// Targets lists those that this host has mounted, by name.
func (h Host) Targets() ([]Target, error) { return h.targets("*", "import", "state", "stats") }

// settleTime is between two looks at the imports. An idle import reconnects for each use, and looks broken meanwhile.
const settleTime = 500 * time.Millisecond

// SettledImports lists a file system's targets without their use and history. A connection works if it does at either of two looks.
// "*" stands for all file systems.
func (h Host) SettledImports(fileSystem string) ([]Target, error) {
	first, err := h.targets(fileSystem, "import")
	if len(Disconnected(first)) == 0 {
		return first, err
	}
	time.Sleep(settleTime)
	later, err := h.targets(fileSystem, "import")
	for at, t := range later {
		if before, found := slices.BinarySearchFunc(first, t, byName); found && first[before].Works {
			later[at] = first[before]
		}
	}
	return later, err
}

func byName(a, b Target) int { return cmp.Compare(a.Name, b.Name) }

// Mount is a Lustre client's line in the mount table, or in fstab.
type Mount struct{ Source, Point string }

// Mounts lists the clients that are mounted, and then those in fstab.
func (h Host) Mounts() []Mount {
	return parseMounts(h.text("proc/self/mounts") + "\n" + h.text("etc/fstab"))
}

// HasMounted reports whether a client is mounted.
func (h Host) HasMounted() bool { return len(parseMounts(h.text("proc/self/mounts"))) > 0 }

func parseMounts(table string) (mounts []Mount) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`).Replace
	for line := range strings.Lines(strings.ReplaceAll(table, "\r", "\n")) {
		// A server's target has the type too, and a device for its source.
		if words := strings.Fields(line); len(words) >= 3 && words[2] == "lustre" && words[0][0] != '#' && strings.Contains(words[0], ":/") {
			mounts = append(mounts, Mount{words[0], path.Clean(unescape(words[1]))})
		}
	}
	return mounts
}

var (
	importTarget   = regexp.MustCompile(`(?m)^\s*target: ([\w-]+-(?:MDT|OST)[0-9a-f]{4})_UUID$`)
	importState    = regexp.MustCompile(`(?m)^\s*state: ([A-Z_]+)$`)
	importServers  = regexp.MustCompile(`(?m)^\s*failover_nids: \[(.*)\]$`)
	importInactive = regexp.MustCompile(`(?m)^\s*import_flags: .*\bdeactive\b`)
	importNID      = regexp.MustCompile(`[^\s",]+`)
	importCurrent  = regexp.MustCompile(`current_connection: "?([^\s"]+)`)
	importInFlight = regexp.MustCompile(`inflight: (\d+)`)
	importTimeouts = regexp.MustCompile(` timeouts: (\d+)`)
	stateChange    = regexp.MustCompile(`- \[ *(\d+), ([A-Z_]+) *\]`)
)

// targets reads the files with the given names of each of a client's devices. Each mount has its own device for a target.
func (h Host) targets(fileSystem string, names ...string) ([]Target, error) {
	devices := "[mo][ds]c/" + fileSystem + "-[MO][DS]T????-[mo][ds]c-[0-9a-f]*/" // a metadata server's end in its own name, not in a mount's number
	files := map[string]string{}
	for _, name := range names {
		texts, err := h.lustreFiles(devices + name)
		if err != nil {
			return nil, err
		}
		maps.Copy(files, texts)
	}
	targets := map[string]Target{}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		device, name := path.Split(file)
		if name != "import" {
			continue
		}
		text := files[file]
		t := parseImport(text)
		sum, isKnown := targets[t.Name]
		if isWorse := sum.Works && !t.Works; isKnown && !isWorse {
			t = sum
		}
		t.InFlight = sum.InFlight + int(number(firstGroup(importInFlight, text)))
		t.Timeouts = sum.Timeouts + number(firstGroup(importTimeouts, text))
		t.Use = sum.plus(parseStats(files[device+"stats"]))
		t.History = sum.History
		for _, change := range stateChange.FindAllStringSubmatch(files[device+"state"], -1) {
			t.History = append(t.History, StateChange{time.Unix(int64(number(change[1])), 0), change[2]})
		}
		targets[t.Name] = t
	}
	delete(targets, "")
	return slices.SortedFunc(maps.Values(targets), byName), nil
}

// parseImport leaves out the counts.
func parseImport(text string) Target {
	t := Target{Name: firstGroup(importTarget, text), State: firstGroup(importState, text), Inactive: importInactive.MatchString(text)}
	t.Works = t.State == "FULL" || t.State == "IDLE" || t.Inactive
	t.Server, _ = nid.Parse(firstGroup(importCurrent, text))
	for _, word := range importNID.FindAllString(firstGroup(importServers, text), -1) {
		if id, err := nid.Parse(word); err == nil {
			t.Servers = append(t.Servers, id)
		}
	}
	return t
}
