package kernel

import (
	"cmp"
	"io/fs"
	"regexp"
	"slices"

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

var (
	importTarget   = regexp.MustCompile(`(?m)^\s*target: ([\w-]+-(?:MDT|OST)[0-9a-f]{4})_UUID$`)
	importState    = regexp.MustCompile(`(?m)^\s*state: ([A-Z_]+)$`)
	importServers  = regexp.MustCompile(`(?m)^\s*failover_nids: \[(.*)\]$`)
	importInactive = regexp.MustCompile(`(?m)^\s*import_flags: .*\bdeactive\b`)
	importNID      = regexp.MustCompile(`[^\s",]+`)
)

// Imports lists the targets of a file system that this host has mounted, by name.
func (h Host) Imports(fileSystem string) (imports []Import) {
	for _, dir := range []string{"proc/fs/lustre", "sys/kernel/debug/lustre"} { // 2.15's, and 2.17's
		// A client's device ends in its mount's number, and a metadata server's in its own name.
		paths, _ := fs.Glob(h.Files, dir+"/[mo][ds]c/"+fileSystem+"-[MO][DS]T????-[mo][ds]c-[0-9a-f]*/import")
		for _, path := range paths {
			text, _ := fs.ReadFile(h.Files, path)
			if i := parseImport(string(text)); i.Target != "" {
				imports = append(imports, i)
			}
		}
	}
	slices.SortStableFunc(imports, func(a, b Import) int { return cmp.Compare(a.Target, b.Target) })
	return slices.CompactFunc(imports, func(a, b Import) bool { return a.Target == b.Target }) // each mount has its own
}

func parseImport(text string) Import {
	value := func(line *regexp.Regexp) string {
		if match := line.FindStringSubmatch(text); match != nil {
			return match[1]
		}
		return ""
	}
	i := Import{Target: value(importTarget), State: value(importState), Inactive: importInactive.MatchString(text)}
	for _, word := range importNID.FindAllString(value(importServers), -1) {
		if id, err := nid.Parse(word); err == nil {
			i.Servers = append(i.Servers, id)
		}
	}
	return i
}
