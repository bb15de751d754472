package mgs

// The client log is a list of commands, which a client carries out to set up a device for each target.

import (
	"cmp"
	"encoding/binary"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/nid"
)

const commandVersion = 0x1cf60001

// The commands that bear on where the targets are.
const (
	commandSetUp          = 0xcf003 // device, target, node
	commandCleanUp        = 0xcf004 // device
	commandAddNID         = 0xcf005 // -, node, and a large NID as text
	commandAddFailover    = 0xcf00b // device, node
	commandDeleteFailover = 0xcf00c // device, node
	commandMarker         = 0xcf010 // -, marker
)

// A marker's flags. Commands count only between a start and an end, and not if the start says to skip them.
const markStart, markEnd, markSkip, markInactive = 0x1, 0x2, 0x4, 0x10

const (
	maxNIDsOfNode    = 32 // a kernel client leaves out the rest too
	maxNodesOfTarget = 64
)

var targetName = regexp.MustCompile(`^([\w-]{1,8}-(?:MDT|OST)[0-9a-f]{4})_UUID$`)

// Target is an MDT or an OST.
type Target struct {
	Name string
	// Servers has the NIDs of each node that can serve the target: the first, and its failover partners.
	Servers [][]nid.NID
	// Inactive says that an administrator has taken the target out of use.
	Inactive bool
}

type commandHeader struct {
	Version, Command, _, _ uint32
	NID                    uint64
	_, Buffers             uint32
}

type device struct {
	target   string
	nodes    []string
	inactive bool
}

// configuration is the effect of the commands so far.
type configuration struct {
	marker  uint32 // the flags of the start that is in force
	nids    map[string][]nid.NID
	devices map[string]*device
}

func (c *configuration) add(record []byte) error {
	header, err := decode[commandHeader](record, "command")
	if err != nil {
		return err
	}
	if header.Version != commandVersion {
		return malformed("a command is of version %#x", header.Version)
	}
	buffers, err := splitBuffers(record[binary.Size(header):], header.Buffers)
	if err != nil {
		return err
	}
	var arguments [3][]byte
	copy(arguments[:], buffers)
	if header.Command == commandMarker {
		return c.mark(arguments[1])
	}
	if c.marker&(markStart|markSkip) != markStart {
		return nil
	}
	return c.apply(header, unix.ByteSliceToString(arguments[0]), unix.ByteSliceToString(arguments[1]), unix.ByteSliceToString(arguments[2]))
}

func (c *configuration) mark(marker []byte) error {
	m, err := decode[struct{ Step, Flags uint32 }](marker, "marker")
	switch {
	case m.Flags&markStart != 0:
		c.marker = m.Flags
	case m.Flags&markEnd != 0:
		c.marker = 0
	}
	return err
}

func (c *configuration) apply(header commandHeader, name, first, second string) error {
	if c.devices == nil {
		c.nids, c.devices = map[string][]nid.NID{}, map[string]*device{}
	}
	d := c.devices[name]
	switch command := header.Command; {
	case command == commandAddNID:
		return c.addNID(first, header.NID, second)
	case command == commandSetUp:
		if match := targetName.FindStringSubmatch(first); match != nil {
			c.devices[name] = &device{match[1], []string{second}, c.marker&markInactive != 0}
		}
	case command == commandCleanUp:
		delete(c.devices, name)
	case command == commandDeleteFailover && d != nil:
		d.nodes = slices.DeleteFunc(d.nodes, func(node string) bool { return node == first })
	case command == commandAddFailover && d != nil && !slices.Contains(d.nodes, first):
		if len(d.nodes) == maxNodesOfTarget {
			return malformed("%s has more than %d servers", d.target, maxNodesOfTarget)
		}
		d.nodes = append(d.nodes, first)
	}
	return nil
}

func (c *configuration) addNID(node string, short uint64, large string) error {
	id := nid.FromShort(short)
	if short == 0 {
		id, _ = nid.Parse(large)
	}
	switch nids := c.nids[node]; {
	case !id.IsValid():
		return malformed("the node %.40q has a bad NID", node)
	case slices.Contains(nids, id), len(nids) == maxNIDsOfNode:
		return nil
	}
	c.nids[node] = append(c.nids[node], id)
	return nil
}

func (c *configuration) list() (targets []Target) {
	for _, d := range c.devices {
		t := Target{Name: d.target, Inactive: d.inactive}
		for _, node := range d.nodes {
			if nids := c.nids[node]; len(nids) > 0 {
				t.Servers = append(t.Servers, nids)
			}
		}
		targets = append(targets, t)
	}
	slices.SortFunc(targets, func(a, b Target) int { return cmp.Compare(a.Name, b.Name) })
	return targets
}
