package netif

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

// Spec has the fields of lnet.Interface, which documents them.
type Spec struct {
	Net                                      nid.Net
	Name                                     string
	Addr                                     netip.Addr
	Credits, PeerCredits, PeerBufferCredits  int
	HighWater, ConcurrentSends, ConnsPerPeer int
	Keys                                     o2ib.KeyMode
	SharedReceives                           bool
	TOS                                      lnd.Setting
	Timeout                                  time.Duration
}

// WithDefaults fills in the settings that are zero. After an error the spec is as it was.
func (i Spec) WithDefaults() (Spec, error) {
	if i.Net.Type != nid.TCP && i.Net.Type != nid.O2IB {
		return i, fmt.Errorf("lnetd has no driver for the network %v: use tcp or o2ib", i.Net)
	}
	if min(i.Credits, i.PeerCredits, i.PeerBufferCredits, i.HighWater, i.ConcurrentSends, i.ConnsPerPeer) < 0 {
		return i, fmt.Errorf("%v: credits and connection counts cannot be negative", i.Net)
	}
	if i.Timeout < 0 {
		return i, fmt.Errorf("%v: the timeout %v is negative", i.Net, i.Timeout)
	}
	i.Credits, i.PeerCredits, i.ConnsPerPeer = cmp.Or(i.Credits, 256), cmp.Or(i.PeerCredits, 8), cmp.Or(i.ConnsPerPeer, 1)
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
func ParseNetworks(s string) ([]Spec, error) {
	var interfaces []Spec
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
				interfaces = append(interfaces, Spec{Net: net, Name: name})
			}
		}
		rest = rest[len(entry[0]):]
		if rest == "" {
			return interfaces, nil
		}
	}
}
