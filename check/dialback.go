package check

// A server dials a client when it needs a lock back, and their connection has broken. If that fails, it evicts the client.
// That is not tested by making a server dial: while such a dial hangs, a stock server refuses the connections of a client with a lower NID.

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

var errOwnFirewall = &lnd.ConnError{
	Stage: lnd.StageLocal, Fault: lnd.FaultFiltered, Err: errors.New("this host's firewall stops the request on its way out"),
	Advice: "let connections to LNet's TCP port out: see 'nft list ruleset' or 'iptables -S OUTPUT'",
}

// handshake probes a neighbour. If the connect fails, it finds out whether this host's own firewall has stopped it.
func (r *run) handshake(from, to nid.NID) (lnd.Handshake, error) {
	seen, err := r.local.handshake(r.ctx, from, to)
	if failure, hasFailed := errors.AsType[*lnd.ConnError](err); hasFailed && failure.Stage != lnd.StageHandshake && seen.LocalPort != 0 && r.local.dialsOverTCP(from, to) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.firewall.StopsDial(netip.AddrPortFrom(from.Addr(), seen.LocalPort), to.Addr()) {
			return seen, errOwnFirewall
		}
	}
	return seen, err
}

// dialsOverTCP is true for a tcp neighbour on another host.
func (id *identity) dialsOverTCP(from, hop nid.NID) bool {
	return hop.Net().Type == nid.TCP && id.hasAddress(from) && !id.hasAddress(hop) && !hop.Addr().IsLoopback()
}

// dialBackFailure returns why this host itself turns away a test's first hop, if it does.
func (c *collector) dialBackFailure(t *test) error {
	failure := &lnd.ConnError{Stage: lnd.StageLocal, Fault: FaultNoDialBack}
	switch admits, isKnown := c.firewall.Admits(t.from.Addr(), t.firstHop.Addr()); {
	case !c.local.dialsOverTCP(t.from, t.firstHop):
		return nil
	case c.local.acceptsNone:
		failure.Err, failure.Advice = errors.New("this host's LNet has the option accept=none"), "remove that option of the module lnet, and load it again"
	case isKnown && !admits:
		failure.Err = fmt.Errorf("this host's firewall blocks connections from %v to its port %d", t.firstHop.Addr(), c.local.acceptPort())
		failure.Advice = fmt.Sprintf("open TCP port %d on this host to the servers and routers", c.local.acceptPort())
	default:
		return nil
	}
	return failure
}

func (c *collector) isFirewallUntested(t *test) bool {
	_, isKnown := c.firewall.Admits(t.from.Addr(), t.firstHop.Addr())
	return !isKnown && c.local.dialsOverTCP(t.from, t.firstHop)
}

// natTest identifies one test for a NAT. Peers in one subnet most likely have the same IP route, so they share it.
type natTest struct {
	from nid.NID
	to   netip.Prefix
}

const natSubnetBits = 24

// lookForNAT returns an error if this host is a container that may be behind a NAT.
// Other hosts get only a note: there the same symptom more likely comes from a firewall on the peer.
func (r *run) lookForNAT(t *test) error {
	own, _ := r.local.addressOf(t.from.Addr())
	if !r.local.dialsOverTCP(t.from, t.firstHop) || own.Prefix.Contains(t.firstHop.Addr()) {
		return nil
	}
	key := natTest{t.from, netip.PrefixFrom(t.firstHop.Addr(), natSubnetBits).Masked()}
	err := once(r, r.natTests, key, func() error { return r.testNAT(own, t.firstHop.Addr()) })
	if errors.Is(err, errNATUntested) {
		r.note(t, "%v", errNATUntested)
		return nil
	}
	return err
}

var errNATUntested = errors.New("an IP router is on the way, and it was not tested whether a NAT or a firewall there keeps the peer from dialing back")

func (r *run) testNAT(own host.Address, peer netip.Addr) error {
	if r.local.OnePing || !host.IsVeth(own.Interface) {
		return errNATUntested
	}
	switch reaches, err := host.ReachesTrueAddress(r.ctx, own.Prefix.Addr(), netip.AddrPortFrom(peer, r.local.acceptPort())); {
	case err != nil:
		return errNATUntested
	case reaches:
		return nil
	}
	return &lnd.ConnError{
		Stage: lnd.StageRoute, Fault: FaultNotTested, Advice: "use the host's network in this container, or give the servers a route to its address",
		Err: fmt.Errorf("%v answers on a connection, but not a packet outside one: behind a NAT, or a firewall that tracks connections, it may be unable to dial %v back", peer, own.Prefix.Addr()),
	}
}
