package netif

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

// Interface describes one NI. Name, Addr or both pick the host's interface;
// with neither, it is the first that is up. Name may be an address's label, such as eth0:1. Several nets may share an address.
type Interface struct {
	Net  nid.Net
	Name string
	Addr netip.Addr
	// Credits bounds the messages in flight on the interface: 16 for each partition, and at least 256.
	Credits int
	// PeerCredits bounds those to one peer, and is o2ib's queue depth: 8.
	PeerCredits int
	// PeerBufferCredits bounds the router buffers that one peer may hold: PeerCredits.
	PeerBufferCredits int
	// HighWater is how many credits o2ib owes before it sends a message just to return them: half the depth.
	HighWater int
	// ConcurrentSends bounds o2ib's sends in progress on a connection: the depth, which is also the most that counts.
	ConcurrentSends int
	// ConnsPerPeer is how many connections to open, each in a partition of its own; on tcp, how many bulk ones in each direction: 1.
	ConnsPerPeer int
	// Keys is how o2ib exposes sinks.
	Keys o2ib.KeyMode
	// SharedReceives has o2ib's connections share their receive buffers, for nodes with thousands of peers.
	SharedReceives bool
	// TOS is the traffic class: IP's type of service on tcp and RoCE. If unset, the host's default applies.
	TOS lnd.Setting
	// Timeout is how long tcp's data may make no progress, and o2ib's wait for memory that can be pinned: the node's Timeout.
	Timeout time.Duration
}

// DefaultCredits lets each partition cache those of two busy peers. Partitions that run short of credits share a lock.
func DefaultCredits(partitions int) int { return max(256, 16*partitions) }

// WithDefaults fills in the settings that are zero. After an error the interface is as it was.
func WithDefaults(i Interface) (Interface, error) {
	if i.Net.Type != nid.TCP && i.Net.Type != nid.O2IB {
		return i, fmt.Errorf("lnetd has no driver for the network %v: use tcp or o2ib", i.Net)
	}
	if min(i.Credits, i.PeerCredits, i.PeerBufferCredits, i.HighWater, i.ConcurrentSends, i.ConnsPerPeer) < 0 {
		return i, fmt.Errorf("%v: credits and connection counts cannot be negative", i.Net)
	}
	if i.Timeout < 0 {
		return i, fmt.Errorf("%v: the timeout %v is negative", i.Net, i.Timeout)
	}
	i.Credits, i.PeerCredits, i.ConnsPerPeer = cmp.Or(i.Credits, DefaultCredits(runtime.GOMAXPROCS(0))), cmp.Or(i.PeerCredits, 8), cmp.Or(i.ConnsPerPeer, 1)
	if i.Net.Type == nid.O2IB {
		i.PeerCredits = min(max(i.PeerCredits, 8), 255)
		i.HighWater, i.ConcurrentSends = cmp.Or(i.HighWater, i.PeerCredits/2), cmp.Or(i.ConcurrentSends, i.PeerCredits)
	}
	return i, nil
}

var (
	cpuPartitions = regexp.MustCompile(`\[[0-9,/\s-]*\]`)
	networkEntry  = regexp.MustCompile(`^\s*([^\s(),]+)\s*(?:\(([^()]*)\))?\s*(?:,|$)`)
)

// ParseNetworks reads the value of Lustre's networks option, such as
// "o2ib(ib0),tcp1(eth0,eth1)". CPU partition lists are accepted and ignored.
func ParseNetworks(s string) ([]Interface, error) {
	var interfaces []Interface
	for rest := cpuPartitions.ReplaceAllString(s, ""); ; {
		entry := networkEntry.FindStringSubmatch(rest)
		if entry == nil {
			return nil, fmt.Errorf("bad networks %q at %q: write them like o2ib(ib0),tcp1(eth0,eth1)", s, rest)
		}
		net, err := nid.ParseNet(entry[1])
		if err != nil {
			return nil, err
		}
		for name := range strings.SplitSeq(entry[2], ",") {
			name = strings.TrimSpace(name)
			if name == "" && strings.Contains(entry[0], "(") {
				return nil, fmt.Errorf("bad networks %q: %v has an empty interface name", s, net)
			}
			if net.Type != nid.Lo {
				interfaces = append(interfaces, Interface{Net: net, Name: name})
			}
		}
		rest = rest[len(entry[0]):]
		if rest == "" {
			return interfaces, nil
		}
	}
}
