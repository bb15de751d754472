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

// Import is a mounted client's connection to one target.
type Import struct {
	Target string
	// Servers has a NID of each node that can serve the target.
	Servers []nid.NID
	// State is FULL or IDLE while the connection works.
	State    string
	Inactive bool
}

// Works reports whether the target is connected, or is not meant to be.
func (i Import) Works() bool { return i.State == "FULL" || i.State == "IDLE" || i.Inactive }

// Disconnected describes each import that does not work, as in "demo-OST0007 is EVICTED".
func Disconnected(imports []Import) (states []string) {
	for _, i := range imports {
		if !i.Works() {
			states = append(states, i.Target+" is "+i.State)
		}
	}
	return states
}

// settleTime is between two looks at the imports. An idle import reconnects for each use, and looks broken meanwhile.
const settleTime = 500 * time.Millisecond

// SettledImports is [Host.imports], in which a connection works if it does at either of two looks.
func (h Host) SettledImports(fileSystem string) ([]Import, error) {
	imports, err := h.imports(fileSystem)
	if !slices.ContainsFunc(imports, func(i Import) bool { return !i.Works() }) {
		return imports, err
	}
	time.Sleep(settleTime)
	later, err := h.imports(fileSystem)
	for at, i := range later {
		if before, found := slices.BinarySearchFunc(imports, i.Target, func(i Import, name string) int { return cmp.Compare(i.Target, name) }); found && imports[before].Works() {
			later[at] = imports[before]
		}
	}
	return later, err
}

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
)

// imports lists the targets of a file system that this host has mounted, by name. "*" stands for all file systems.
func (h Host) imports(fileSystem string) ([]Import, error) {
	files, err := h.lustreFiles(clientDevices(fileSystem) + "/import")
	// Each mount has its own connection to a target, and the worst counts.
	worst := map[string]Import{}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		i := parseImport(files[file])
		other, isKnown := worst[i.Target]
		isWorse := !isKnown || (other.Works() && !i.Works())
		if i.Target != "" && isWorse {
			worst[i.Target] = i
		}
	}
	return slices.SortedFunc(maps.Values(worst), func(a, b Import) int { return cmp.Compare(a.Target, b.Target) }), err
}

func parseImport(text string) Import {
	i := Import{Target: firstGroup(importTarget, text), State: firstGroup(importState, text), Inactive: importInactive.MatchString(text)}
	for _, word := range importNID.FindAllString(firstGroup(importServers, text), -1) {
		if id, err := nid.Parse(word); err == nil {
			i.Servers = append(i.Servers, id)
		}
	}
	return i
}
