package check

// The verdict on a mount string, in one sentence.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/mgs"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// maxListed is how many names, or servers, a verdict lists before it counts the rest.
const maxListed = 6

// reach is what a peer's results add up to. The order is from worst to best.
type reach uint8

const (
	offNet reach = iota // this client has no net or route for it
	unreachable
	untested
	reached
)

func (c *collector) reachOf(p *peer) (best reach) {
	if p == nil {
		return unreachable
	}
	for i, t := range p.tests {
		switch result := c.listed[p][i]; {
		case result.OK || t.answered:
			return reached
		case isUnusable(t.err):
		case result.Skipped:
			best = untested
		default:
			best = max(best, unreachable)
		}
	}
	return best
}

func (p *peer) label() string {
	if p.host == "" {
		return p.nid.String()
	}
	return fmt.Sprintf("%s (%v)", p.host, p.nid)
}

func (n *name) label() string {
	if n.peer == nil {
		return n.String()
	}
	return n.peer.label()
}

func listed(items []string, separator string) string {
	if len(items) > maxListed {
		items = append(slices.Clone(items[:maxListed]), fmt.Sprintf("and %d more", len(items)-maxListed))
	}
	return strings.Join(items, separator)
}

func (c *collector) verdict(m *mount) Result {
	v := Result{NID: m.names[0].String(), Stage: StageFileSystem, FileSystem: m.fileSystem, Seconds: c.lasted.Seconds()}
	best := slices.MaxFunc(m.names, func(a, b *name) int { return cmp.Compare(c.reachOf(a.peer), c.reachOf(b.peer)) })
	through := best.peer
	if m.mgs != nil {
		through, v.Source = m.mgs.peer, m.mgs.way.From.NID
	}
	if through != nil {
		v.NID, v.Host = through.nid.String(), through.host
	}
	refuse := func(fault lnd.Fault, why, advice string) Result {
		v.Fault, v.Evidence, v.Cause, v.Advice = fault, why, "would not mount: "+why, advice
		return v
	}
	isListed := m.targets != nil || (m.mgs != nil && m.listErr == nil)
	switch greeted := m.failedGreeting(); {
	case !mgs.IsName(m.fileSystem):
		return refuse(lnd.FaultNoFileSystem, fmt.Sprintf("there is no such file system as %.40q: a name has up to 8 letters, digits, '-' and '_'", m.fileSystem), "correct the name after ':/'")
	case errors.Is(m.listErr, mgs.ErrNoFileSystem):
		return refuse(lnd.FaultNoFileSystem, fmt.Sprintf("there is no such file system as %s on the MGS %s", m.fileSystem, through.label()),
			"check the name's spelling and case; 'lctl get_param mgs.MGS.filesystems' there lists those that it has")
	case c.reachOf(through) == offNet:
		return refuse(lnd.FaultNoInterface, "this client has no net or route for any NID of the MGS", "add such a net or route, or name the MGS by a NID on one of this client's nets")
	case c.reachOf(through) == unreachable:
		return refuse(lnd.FaultNoMGS, "no NID of the MGS can be reached", "see the failures of those NIDs")
	case m.listErr != nil && m.mgs == nil && greeted != nil:
		v.NID, v.Host = greeted.peer.nid.String(), greeted.peer.host
		return refuse(explainSilence(greeted, m.greetings[greeted]))
	case !isListed:
		return c.notListed(m, v)
	}
	return c.judgeTargets(m, through, v)
}

// failedGreeting returns the test whose failed greeting says most: one that an MGS has taken. It is nil if none has failed.
func (m *mount) failedGreeting() (found *test) {
	for _, n := range m.names {
		if n.peer == nil {
			continue
		}
		for _, t := range n.peer.tests {
			if m.greetings[t] != nil && !errors.Is(m.greetings[found], mgs.ErrUnanswered) {
				found = t
			}
		}
	}
	return found
}

func explainSilence(t *test, greeting error) (fault lnd.Fault, why, advice string) {
	why = fmt.Sprintf("%s: %v", t.peer.label(), greeting)
	switch {
	case errors.Is(greeting, mgs.ErrUnanswered) && t.way.Gateway.IsValid():
		from := t.way.From.NID
		return lnd.FaultNoWayBack, fmt.Sprintf("%s, so it has no working route back to %v, most likely", why, from.Net()), returnRouteAdvice(from)
	case errors.Is(greeting, mgs.ErrUnanswered):
		return lnd.FaultSilent, why, "see the MGS's log: it is hung or overloaded, or cannot dial this client back"
	}
	return lnd.FaultNoMGS, why, "check that the MGS is mounted on one of these nodes"
}

func (c *collector) notListed(m *mount, v Result) Result {
	v.Skipped, v.Fault = true, lnd.FaultNotTested
	v.Cause = "no verdict, since the file system's targets were not listed"
	v.Evidence = "the MGS was not asked: only this host's own LNet node can use the source NID, and the file system is not mounted here"
	v.Advice = errBorrowed.Advice
	switch {
	case m.listErr == nil:
		v.Evidence, v.Advice = "the MGS had not listed them when the time was over", "raise --timeout"
	case m.mgs != nil:
		v.Evidence, v.Advice = m.listErr.Error(), "see the MGS's log; one that requires Kerberos or a shared key does not answer a check"
	}
	return v
}

// trouble gathers the targets that one server, or pair of servers, costs in one way.
type trouble struct{ servers, effect string }

const (
	hangs       = "%s on %s is unreachable, so its files would hang"
	hasNoNet    = "%s on %s is on no net that this client has or routes to, so Lustre 2.15 would not mount, and on 2.17 its files would hang"
	oneIsDown   = "%s on %s is unreachable, so its files would hang unless it runs on its failover partner, which answers"
	spareIsDown = "%s has the failover partner %s, which is unreachable"
)

// troubleOf returns the zero value for a target whose servers all answer.
func (c *collector) troubleOf(t mgs.Target) trouble {
	var failing []string
	best, first := offNet, offNet
	for i, server := range t.Servers {
		id := slices.MaxFunc(server, func(a, b nid.NID) int { return cmp.Compare(c.reachOf(c.peers[a]), c.reachOf(c.peers[b])) })
		state := c.reachOf(c.peers[id])
		if state < untested {
			failing = append(failing, c.peers[id].label())
		}
		if i == 0 {
			first = state
		}
		best = max(best, state)
	}
	servers := cmp.Or(strings.Join(failing, " and "), "no server")
	switch {
	case best == offNet:
		return trouble{servers, hasNoNet}
	case best == unreachable:
		return trouble{servers, hangs}
	case first < untested:
		return trouble{failing[0], oneIsDown}
	case len(failing) > 0:
		return trouble{servers, spareIsDown}
	}
	return trouble{}
}

func (c *collector) judgeTargets(m *mount, through *peer, v Result) Result {
	var order []trouble
	var inactive []string
	affected, root, hasRoot, isOffNet := map[trouble][]string{}, m.fileSystem+"-MDT0000", false, false
	for _, t := range m.targets {
		if t.Inactive {
			inactive = append(inactive, t.Name)
			continue
		}
		found := c.troubleOf(t)
		hasRoot = hasRoot || (t.Name == root && found.effect != hangs)
		isOffNet = isOffNet || found.effect == hasNoNet
		if found != (trouble{}) && affected[found] == nil {
			order = append(order, found)
		}
		affected[found] = append(affected[found], t.Name)
	}
	var troubles []string
	for _, found := range order {
		troubles = append(troubles, fmt.Sprintf(found.effect, listed(affected[found], ", "), found.servers))
	}
	clauses := []string{"would mount through " + through.label()}
	v.OK = hasRoot && !isOffNet
	if !v.OK {
		clauses[0], v.Fault = "would not mount, though the MGS "+through.label()+" answers", lnd.FaultNoTarget
	}
	if !hasRoot {
		clauses[0] += ": a mount needs " + root
	}
	clauses = slices.Concat(clauses, c.failoverClauses(m, through), c.gatewayClauses(m), nonEmpty(listed(troubles, "; ")), m.stateClauses())
	v.Cause, v.Evidence = strings.Join(clauses, "; "), m.describeList()
	if len(clauses) > 1 || !v.OK {
		v.Advice = "see the results of those NIDs"
	}
	if len(inactive) > 0 {
		v.Notes = append(v.Notes, "deactivated, and so not tested: "+listed(inactive, ", "))
	}
	return v
}

func nonEmpty(text string) []string {
	if text == "" {
		return nil
	}
	return []string{text}
}

func (m *mount) describeList() string {
	count := fmt.Sprintf("%d targets on %d NIDs", len(m.targets), len(m.servers))
	if len(m.servers) == 1 {
		count = fmt.Sprintf("%d targets on one NID", len(m.targets))
	}
	if m.states != nil {
		return "the MGS was not asked, and the mounted client lists " + count
	}
	return "the MGS lists " + count
}

// failoverClauses names the NIDs of the mount string that fail.
func (c *collector) failoverClauses(m *mount, through *peer) (clauses []string) {
	for _, n := range m.names {
		if c.reachOf(n.peer) != unreachable {
			continue
		}
		role := "failover"
		if n.peer != nil && slices.Contains(through.nids, n.peer.nid) {
			role = "its other NID"
		}
		clauses = append(clauses, fmt.Sprintf("%s %s is down", role, n.label()))
	}
	return nonEmpty(listed(clauses, "; "))
}

// gatewayClauses names the gateways that fail on the way to a node that another one reaches.
func (c *collector) gatewayClauses(m *mount) []string {
	peers, failing := slices.Clone(m.servers), map[nid.NID]bool{}
	for _, n := range m.names {
		peers = append(peers, n.peer)
	}
	for _, p := range peers {
		for _, result := range c.listed[p] {
			if result.Gateway.IsValid() && result.Failed() && result.Stage != StageBulk && c.reachOf(p) == reached {
				failing[result.Gateway] = true
			}
		}
	}
	var clauses []string
	for _, gateway := range slices.SortedFunc(maps.Keys(failing), nid.NID.Compare) {
		clauses = append(clauses, fmt.Sprintf("the gateway %v fails", gateway))
	}
	return nonEmpty(listed(clauses, "; "))
}

func (m *mount) stateClauses() []string {
	var clauses []string
	for _, target := range slices.Sorted(maps.Keys(m.states)) {
		clauses = append(clauses, fmt.Sprintf("the mounted client's connection to %s is %s", target, m.states[target]))
	}
	return nonEmpty(listed(clauses, "; "))
}
