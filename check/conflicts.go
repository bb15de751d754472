package check

// An address or a NID that two hosts have lets a ping pass, and breaks Lustre later.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// duplicateOn returns a failure if two hosts answer for an address on a test's first hop. A test may pass by luck then.
func (c *collector) duplicateOn(t *test) error {
	if !t.from.IsValid() {
		return nil
	}
	from, hop := t.from.Addr(), t.firstHop.Addr()
	failure := &lnd.ConnError{Fault: FaultDuplicate, Advice: "find those hardware addresses on the switches, and give one of the hosts another address"}
	if others := c.arp.Answers(from, from); len(others) > 0 && !c.arp.IsProxied(from) {
		failure.Stage, failure.Err = lnd.StageLocal, fmt.Errorf("%s answers ARP for this host's own address, %v", strings.Join(others, " and "), from)
		return failure
	}
	if owners := c.arp.Answers(from, hop); len(owners) > 1 {
		failure.Stage, failure.Err = lnd.StageAddress, fmt.Errorf("%s both answer ARP for the address", strings.Join(owners, " and "))
		return failure
	}
	return nil
}

// rival is another node that says it has one of a peer's NIDs. LNet takes two such nodes for one, and sends to either.
type rival struct{ node, shared nid.NID }

func (c *collector) findRivals() map[*peer]rival {
	rivals, firstClaims := map[*peer]rival{}, map[nid.NID]*peer{}
	denies := func(p, other *peer) bool { return !other.nid.IsLarge() && !slices.Contains(p.nids, other.nid) } // the kernel's ping leaves out large NIDs
	for _, p := range slices.SortedFunc(maps.Values(c.peers), func(a, b *peer) int { return a.nid.Compare(b.nid) }) {
		if !slices.Contains(p.nids, p.nid) {
			continue
		}
		for _, id := range p.nids {
			switch first := firstClaims[id]; {
			case c.local.node.Has(id) && !c.local.node.Has(p.nid) && !c.local.hasAddress(p.nid):
				rivals[p] = rival{id, id}
			case first == nil:
				firstClaims[id] = p
			case denies(first, p) || denies(p, first):
				rivals[p], rivals[first] = rival{first.nid, id}, rival{p.nid, id}
			}
		}
	}
	return rivals
}

func (r rival) failure() error {
	other := "so does another node, which answers at " + r.node.String()
	if r.node == r.shared {
		other = "another node has that NID"
	}
	return &lnd.ConnError{
		Fault: FaultSharedNID, Err: fmt.Errorf("the peer says that it has %v, and %s; LNet would take the two for one node", r.shared, other),
		Advice: "see 'lnetctl net show' on both, and take that interface out of LNet or give it another address",
	}
}
