package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// collector turns the tests into results, as they stand.
type collector struct {
	*run
	lasted      time.Duration
	sums        map[pair]traffic
	neighbours  func() map[netip.Addr]host.Neighbour
	passes      passes
	rivals      map[*peer]rival
	atUsualPort map[nid.NID]bool // the hops that have failed with errAtUsualPort
	results     []Result
}

func (r *run) results() []Result {
	c := &collector{run: r, sums: r.traffic(), neighbours: sync.OnceValue(host.Neighbours), passes: passes{}, atUsualPort: map[nid.NID]bool{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	c.lasted, c.rivals = time.Since(r.began), c.findRivals()
	for _, t := range r.tests {
		t.addPasses(c.passes)
		if errors.Is(t.err, errAtUsualPort) {
			c.atUsualPort[t.hop] = true
		}
	}
	for _, t := range r.tests {
		t.judged = c.judge(t)
	}
	var verdicts []Result
	for _, m := range r.mounts {
		verdicts = append(verdicts, c.judgeMount(m)...)
	}
	for _, n := range r.names {
		if n.peer == nil {
			c.results = append(c.results, *c.judge(&n.lookup))
		} else {
			c.listWithAdvertised(n.peer)
		}
	}
	for _, m := range r.mounts {
		for _, p := range m.servers {
			c.listWithAdvertised(p)
		}
	}
	return append(c.results, verdicts...)
}

func (c *collector) listWithAdvertised(p *peer) {
	c.list(p)
	for _, further := range p.advertised {
		if !further.isNamed {
			c.list(further)
		}
	}
}

func (c *collector) list(p *peer) {
	if p.isListed {
		return
	}
	p.isListed = true
	for _, t := range p.tests {
		result := *t.judged
		result.Host, result.Targets = p.host, slices.Compact(slices.Sorted(slices.Values(p.targets)))
		if (isUnusable(t.err) && !p.isRequired) || c.isOnAPrivateNet(t) {
			result.conclude(Unknown)
			result.Optional, result.Suspects = true, nil
		}
		if !p.isNamed {
			result.AdvertisedBy = p.advertisedBy
		}
		if p.reportedDown {
			result.Notes = append(result.Notes, "the peer itself reports this NID as down")
		}
		if isLeftAside := c.local.node != nil && c.local.guesses(p.nid); c.local.note != "" && !isLeftAside {
			result.Notes = append(result.Notes, c.local.note)
		}
		c.results = append(c.results, result)
	}
}

// isOnAPrivateNet reports whether a silent NID is most likely on a net that only servers have: a peer has advertised it
// from another net, it is on none of this host's subnets, and no configuration says that this host should reach it.
func (c *collector) isOnAPrivateNet(t *test) bool {
	p := t.peer
	isOnSubnet := slices.ContainsFunc(c.local.addresses, func(a host.Address) bool { return a.Prefix.Contains(p.nid.Addr()) })
	isSilent := slices.Contains([]lnd.Fault{lnd.FaultNoAnswer, lnd.FaultUnreachable}, t.judged.Fault)
	return c.local.guesses(p.nid) && !p.isNamed && p.advertisedBy.Net() != p.nid.Net() && !isOnSubnet && isSilent
}

func (t *test) addPasses(p passes) {
	if t.answered || t.isBeyondGateway() || (t.ended && t.err == nil) {
		p.add(trial{trialKind{}, t.from, t.firstHop})
	}
	if t.carriedLarge() || (t.seen.FullSize > 0 && !t.seen.FullSizeLost) {
		p.add(trial{trialKind{isLarge: true}, t.from, t.firstHop})
	}
	if t.isRouted() && t.answered {
		p.add(trial{trialKind{isBeyondGateway: true}, t.firstHop, t.peer.nid})
	}
	if t.isRouted() && t.carriedLarge() {
		p.add(trial{trialKind{isBeyondGateway: true, isLarge: true}, t.firstHop, t.peer.nid})
	}
}

// judge gives a test its verdict.
func (c *collector) judge(t *test) *Result {
	result := new(t.result)
	result.Notes, result.Warnings = slices.Clone(result.Notes), slices.Clone(result.Warnings)
	isCutShort, err := c.outcomeOf(t)
	if !t.ended {
		result.Seconds = c.lasted.Seconds()
	}
	switch {
	case isCutShort:
		result.notTested("the time was over before the test could tell", "raise --timeout")
	case err == nil:
		result.conclude(Pass)
		sum := c.sums[pair{t.from, t.firstHop}]
		if !t.isRouted() {
			sum.latePings = t.latePings
		}
		result.addTraffic(sum, t.seen.PeerMTU)
		if !t.carriedLarge() && !c.local.Bulk && t.peer.nid.Net().Type != nid.Lo {
			result.Notes = append(result.Notes, "large packets were not tested, so a switch with a small MTU would not show; --bulk tests them")
			if t.isRouted() {
				result.Notes = append(result.Notes, "a ping is answered the way it came, so the peer's own route back was not tested either")
			}
		}
		if c.isFirewallUntested(t) && !c.local.OnePing {
			result.Notes = append(result.Notes, "it was not tested whether this host's firewall lets the peer dial back")
		}
	case errors.Is(err, errUnproven):
		result.notTested(err.Error(), errBorrowed.Advice)
		result.Cause = "the way beyond the gateway was not tested"
	case errors.Is(err, errLostBeyond) && t.byKernel && slices.ContainsFunc(t.peer.tests, func(other *test) bool { return other.answered }):
		result.conclude(Pass) // the kernel may have sent them through any gateway
		result.Warnings = append(result.Warnings, someLost)
	default:
		c.explain(t, err, result)
	}
	return result
}

// outcomeOf returns the worst that is known of a test. It is cut short if the time ended before a silence could mean anything.
func (c *collector) outcomeOf(t *test) (isCutShort bool, err error) {
	if duplicate := c.duplicateOn(t); duplicate != nil {
		return false, duplicate
	}
	if rival, hasRival := c.rivals[t.peer]; hasRival && t.answered {
		return false, rival.failure()
	}
	switch ofService := t.serviceFailure(); {
	case t.ended && ofService != nil && (t.err == nil || isUntested(t.err)):
		return false, ofService
	case t.ended && t.err != nil:
		return t.isCutShort, t.err
	case t.ended:
		err = cmp.Or(c.dialBackFailure(t), t.oddAnswer())
		return err == nil && t.answered && t.hasOpenGreeting(), err
	case t.isBeyondGateway() && t.result.Stage == StagePing:
		err = errLostBeyond
	default:
		err = context.DeadlineExceeded
	}
	return time.Since(t.since) < verdict.MinSilence, err
}

func isUntested(err error) bool {
	failure, hasFailed := errors.AsType[*lnd.ConnError](err)
	return hasFailed && failure.Fault == FaultNotTested
}

func (c *collector) explain(t *test, err error, result *Result) {
	result.fail(err)
	hop := t.hop
	if result.Fault == FaultDuplicate {
		hop = t.firstHop
	}
	if slices.Contains([]Stage{StageAddress, StageRoute, StageConnect, StageHandshake}, result.Stage) && result.Fault != FaultGateway {
		result.SourcePort, result.Port = t.seen.LocalPort, t.seen.RemotePort
	}
	if result.isUnanswered(hop) && hop == t.firstHop {
		result.weighARP(hop, c.neighbours()[hop.Addr()], len(c.arp.Answers(t.from.Addr(), hop.Addr())) > 0, c.lasted)
	}
	if errors.Is(err, errLostBeyond) {
		result.explainLostBeyond(t.peer.nid)
	}
	result.diagnose(hop)
	if slices.Contains(limitsOfThisProcess, result.Fault) {
		result.conclude(Unknown)
		return
	}
	result.conclude(Fail)
	if !t.from.IsValid() {
		return
	}
	failed := trial{trialKind{t.isBeyondGateway(), result.Fault == FaultBulk}, t.from, hop}
	if t.isBeyondGateway() {
		failed.near = t.firstHop
	}
	c.passes.blame(result, failed)
	switch {
	case result.Fault == FaultSharedNID:
		result.Suspects, result.Cause, result.Candidates = slices.Compact([]nid.NID{t.peer.nid, c.rivals[t.peer].node}), result.Evidence, nil
	case errors.Is(err, errAtUsualPort) && len(result.Suspects) > 1 && len(c.atUsualPort) > 1:
		result.Suspects, result.Candidates = []nid.NID{result.Source}, nil
		result.Cause = fmt.Sprintf("this host's accept_port is wrong: the port is closed at %d nodes that listen at the default", len(c.atUsualPort))
	case result.Fault == FaultGateway: // its cause names the gateway already
	case slices.Equal(result.Suspects, []nid.NID{t.way.Gateway}):
		result.Cause = fmt.Sprintf("the gateway %v fails: %s", t.way.Gateway, result.Cause)
	case hop == t.way.Gateway && result.Stage != StageLocal:
		result.Cause = fmt.Sprintf("on the way to the gateway %v: %s", t.way.Gateway, result.Cause)
	}
}

// limitsOfThisProcess say nothing of what the kernel, or root, could reach.
var limitsOfThisProcess = []lnd.Fault{FaultNotTested, lnd.FaultUnprivileged, lnd.FaultLockedMemory}
