package mgs

// The client log is a list of commands, which a client carries out to set up a device for each target.

import (
	"cmp"
	"encoding/binary"
	"path"
	"regexp"
	"slices"
	"strings"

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
	commandSecurity       = 0xce016 // target or file system, rule
	commandSetParameter   = 0xce032 // -, pattern=value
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
	// Keys is the security flavour that clients need, such as krb5p, if it is not null.
	Keys string
	// IsOffNet says that the client has no net for the first server in the log. Lustre before 2.17 then refuses to mount.
	IsOffNet bool
}

type commandHeader struct {
	Version, Command, _, _ uint32
	NID                    uint64
	_, Buffers             uint32
}

// device is a target whose servers are still known by their names in the log.
type device struct {
	Target
	nodes []string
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
	arguments, err := splitBuffers(record[binary.Size(header):], header.Buffers)
	if err != nil {
		return err
	}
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
			c.devices[name] = &device{Target{Name: match[1], Inactive: c.marker&markInactive != 0}, []string{second}}
		}
	case command == commandSetParameter:
		c.setActive(first)
	case command == commandSecurity:
		c.requireKeys(name, first)
	case command == commandCleanUp:
		delete(c.devices, name)
	case command == commandDeleteFailover && d != nil:
		d.nodes = slices.DeleteFunc(d.nodes, func(node string) bool { return node == first })
	case command == commandAddFailover && d != nil && !slices.Contains(d.nodes, first):
		if len(d.nodes) == maxNodesOfTarget {
			return malformed("%s has more than %d servers", d.Name, maxNodesOfTarget)
		}
		d.nodes = append(d.nodes, first)
	}
	return nil
}

var (
	activeParameter = regexp.MustCompile(`^(osc|mdc)\.(.+)\.active=([01])$`)
	securityRule    = regexp.MustCompile(`^srpc\.flavor\.\w+(?:\.cli2(mdt|ost))?=(.+)$`)
)

// setActive follows 'lctl set_param -P'. A client's device ends in an address, so only a pattern can name it.
func (c *configuration) setActive(parameter string) {
	match := activeParameter.FindStringSubmatch(parameter)
	if match == nil {
		return
	}
	for _, d := range c.devices {
		kind := map[Service]string{MDS: "mdc", OSS: "osc"}[d.Service()]
		if fits, _ := path.Match(match[2], d.Name+"-"+kind+"-ffff000000000000"); fits && kind == match[1] {
			d.Inactive = match[3] == "0"
		}
	}
}

// requireKeys does not look at the rule's net, so it errs towards a verdict of unknown.
func (c *configuration) requireKeys(name, rule string) {
	match := securityRule.FindStringSubmatch(rule)
	if match == nil || match[2] == "null" || strings.HasPrefix(match[2], "plain") {
		return
	}
	for _, d := range c.devices {
		if strings.HasPrefix(d.Name, name) && strings.Contains(d.Name, "-"+strings.ToUpper(match[1])) {
			d.Keys = match[2]
		}
	}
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
		t := d.Target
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
