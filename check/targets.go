package check

// What the state of a file system's servers means for a mount.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/service/mgs"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// reach is what a peer's results add up to. The order is from worst to best.
type reach uint8

const (
	offNet reach = iota // this client has no net or route for it
	unreachable
	idle // it answers, and does not run the service
	untested
	reached
)

// reach is unreachable for a name that has no peer.
func (p *peer) reach() (best reach) {
	if p == nil {
		return unreachable
	}
	for _, t := range p.tests {
		best = max(best, t.reach())
	}
	return best
}

func (t *test) reach() reach {
	switch result := t.judged; {
	case result.OK || t.answered:
		return reached
	case isUnusable(t.err):
		return offNet
	case result.Verdict == Unknown:
		return untested
	}
	return unreachable
}

// reachOfService takes a working connection of a mounted client for proof, where the service itself could not be asked.
func (p *peer) reachOfService(service mgs.Service, isConnected bool) (best reach) {
	for _, t := range p.tests {
		state, g := t.reach(), t.greetings[service]
		switch {
		case state < reached, g.small == nil:
		case errors.Is(g.small, mgs.ErrNoServer):
			state = idle
		case errors.Is(g.small, mgs.ErrUnanswered):
			state = unreachable
		case !isConnected:
			state = untested
		}
		best = max(best, state)
	}
	return best
}

// trouble gathers the targets that one server, or pair of servers, costs in one way.
type trouble struct{ servers, effect string }

const (
	hangs       = "%s on %s is unreachable, so its files would hang"
	notMounted  = "%s is not mounted on %s, so its files would hang"
	hasNoNet    = "%s on %s is on no net that this client has or routes to"
	notKnown    = "%s on %s could not be tested"
	oneIsDown   = "%s on %s is unreachable, so its files would hang unless it runs on its failover partner, which answers"
	spareIsDown = "%s has the failover partner %s, which is unreachable"
)

// troubleOf returns the zero value for a target that a server offers, while no other is down.
func (c *collector) troubleOf(t mgs.Target, isConnected bool) trouble {
	var states []reach
	labels := map[reach][]string{}
	for _, server := range t.Servers {
		stateOf := func(id nid.NID) reach { return c.peers[id].reachOfService(t.Service(), isConnected) }
		id := slices.MaxFunc(server, func(a, b nid.NID) int { return cmp.Compare(stateOf(a), stateOf(b)) })
		states = append(states, stateOf(id))
		labels[stateOf(id)] = append(labels[stateOf(id)], c.peers[id].label())
	}
	join := func(labels []string) string { return cmp.Or(strings.Join(labels, " and "), "no server") }
	failing := slices.Concat(labels[unreachable], labels[offNet])
	switch best := slices.Max(append(states, offNet)); {
	case best == offNet:
		return trouble{join(failing), hasNoNet}
	case best == untested:
		return trouble{join(labels[untested]), notKnown}
	case best == idle && len(labels[unreachable]) == 0:
		return trouble{join(labels[idle]), notMounted}
	case best < untested:
		return trouble{join(failing), hangs}
	case states[0] < idle:
		return trouble{failing[0], oneIsDown}
	case len(failing) > 0:
		return trouble{join(failing), spareIsDown}
	}
	return trouble{}
}

// failIdle fails the servers of a target that none of them has mounted. Otherwise an idle server is a standby, and sound.
func (c *collector) failIdle(target mgs.Target) {
	var servers []nid.NID
	for _, server := range target.Servers {
		servers = append(servers, server[0])
	}
	for _, id := range slices.Concat(target.Servers...) {
		for _, t := range c.peers[id].tests {
			if r := t.judged; r.OK {
				r.conclude(Fail)
				r.Stage, r.Fault, r.Suspects = StageService, FaultNoService, servers
				r.Evidence = fmt.Sprintf("it answers a ping, but takes no request for an %v", target.Service())
				r.Cause, r.Advice = "its targets are not mounted, here or on a failover partner", "mount them; 'lctl dl' on the server lists what it runs"
			}
		}
	}
}

// survey is the state of all targets.
type survey struct {
	order    []trouble
	affected map[trouble][]string
	root     string // the effect on MDT0000
	inactive []string
	// firstOffNet lists the targets whose first server this client could never reach.
	firstOffNet []string
	keys        string
}

func (c *collector) surveyTargets(m *mount) survey {
	s, connected := survey{affected: map[trouble][]string{}, root: hangs}, map[string]bool{}
	for _, i := range m.imports {
		connected[i.Name] = i.Works
	}
	for _, t := range m.targets {
		if t.IsOffNet || (m.isFromMGS && c.lacksDeviceFor(t)) {
			s.firstOffNet = append(s.firstOffNet, t.Name)
		}
		if t.Inactive {
			s.inactive = append(s.inactive, t.Name)
			continue
		}
		found := c.troubleOf(t, connected[t.Name])
		if found.effect == notMounted {
			c.failIdle(t)
		}
		for _, id := range slices.Concat(t.Servers...) {
			c.peers[id].isRequired = c.peers[id].isRequired || found.effect == hasNoNet
		}
		if t.Name == m.fileSystem+"-MDT0000" {
			s.root = found.effect
		}
		if found != (trouble{}) && s.affected[found] == nil {
			s.order = append(s.order, found)
		}
		s.affected[found], s.keys = append(s.affected[found], t.Name), cmp.Or(s.keys, t.Keys)
	}
	return s
}

// lacksDeviceFor reports whether the tests found no local net for a target's first server. Without an LNet configuration, only they can show that an RDMA device is missing.
func (c *collector) lacksDeviceFor(t mgs.Target) bool {
	return !t.Inactive && len(t.Servers) > 0 && !slices.ContainsFunc(t.Servers[0], func(id nid.NID) bool { return c.peers[id].reach() != offNet })
}

func (c *collector) judgeTargets(m *mount, through *peer, v *Result) {
	s, root := c.surveyTargets(m), m.fileSystem+"-MDT0000"
	refusal := "would not mount, though the MGS " + through.label() + " answers"
	hasOffNet := slices.ContainsFunc(s.order, func(t trouble) bool { return t.effect == hasNoNet })
	verdict, fault, lead := Pass, lnd.Fault(""), "would mount through "+through.label()
	switch version := c.local.modules.Version; {
	case s.root == hangs || s.root == notMounted || s.root == hasNoNet:
		verdict, fault, lead = Fail, FaultNoTarget, refusal+": a mount needs "+root
	case len(s.firstOffNet) > 0 && len(m.imports) == 0 && !kernel.MountsWithTargetsOffNet(version) && (version != "" || hasOffNet):
		verdict, fault = Fail, FaultNoTarget
		lead = fmt.Sprintf("%s: before 2.17, Lustre needs a net for the first server of every target, and %s has none", refusal, listed(s.firstOffNet, ", "))
	case len(s.firstOffNet) > 0 && len(m.imports) == 0 && version == "":
		verdict, fault = Unknown, FaultNotTested
		lead = fmt.Sprintf("no verdict, since it depends on the release: before 2.17, Lustre needs a net for the first server of %s, and this client has none", listed(s.firstOffNet, ", "))
	case s.root == notKnown:
		verdict, fault, lead = Unknown, FaultNotTested, "no verdict, since a mount needs "+root
	case s.keys != "" && len(m.imports) == 0:
		verdict, fault, lead = Unknown, FaultNotTested, fmt.Sprintf("no verdict, since its targets require keys (%.20q), which a check cannot try", s.keys)
	}
	var troubles []string
	for _, found := range s.order {
		troubles = append(troubles, fmt.Sprintf(found.effect, listed(s.affected[found], ", "), found.servers))
	}
	clauses := []string{lead, c.failoverClauses(m, through), m.pathClauses(), listed(troubles, "; ")}
	clauses = slices.DeleteFunc(clauses, func(clause string) bool { return clause == "" })
	v.conclude(verdict)
	v.Fault, v.Cause, v.Evidence = fault, strings.Join(clauses, "; "), m.describeList()
	if len(clauses) > 1 || !v.OK {
		v.Advice = "see the results of those NIDs"
	}
	if len(s.inactive) > 0 {
		v.Notes = append(v.Notes, "deactivated, and so not tested: "+listed(s.inactive, ", "))
	}
}

func (m *mount) describeList() string {
	count := fmt.Sprintf("%d targets on %d NIDs", len(m.targets), len(m.servers))
	if len(m.servers) == 1 {
		count = fmt.Sprintf("%d targets on one NID", len(m.targets))
	}
	if !m.isFromMGS {
		return "the MGS was not asked, and the mounted client lists " + count
	}
	return "the MGS lists " + count
}

// failoverClauses names the NIDs of the mount string that fail.
func (c *collector) failoverClauses(m *mount, through *peer) string {
	var clauses []string
	for _, n := range m.names {
		if c.reachOfName(n) != unreachable {
			continue
		}
		role := "failover"
		if n.peer != nil && slices.Contains(through.nids, n.peer.nid) {
			role = "its other NID"
		}
		clauses = append(clauses, fmt.Sprintf("%s %s is down", role, n.label()))
	}
	return listed(clauses, "; ")
}

// pathClauses names what fails on the way to a node that is reached all the same.
func (m *mount) pathClauses() string {
	clauses := map[string]bool{}
	for _, p := range slices.Concat(m.servers, m.mgsPeers()) {
		for _, t := range p.tests {
			switch r := t.judged; {
			case !r.Failed() || r.Fault == FaultNoService || p.reach() != reached:
			case r.Fault == FaultNoDialBack:
				clauses[fmt.Sprintf("servers cannot dial %v back, so it may be evicted", r.Source)] = true
			case r.Fault == FaultSharedNID:
				clauses[fmt.Sprintf("%s shares a NID with another node", p.label())] = true
			case r.Fault == FaultLocalPort || r.Stage == StageLocal:
				clauses[fmt.Sprintf("this host's port %v fails", r.Source)] = true
			case r.Fault == FaultBulk:
				clauses[fmt.Sprintf("large packets to %s are lost (an MTU mismatch?), so reads and writes would hang", p.label())] = true
			case r.Gateway.IsValid() && r.Stage != StageService:
				clauses[fmt.Sprintf("the way through the gateway %v fails", r.Gateway)] = true
			}
		}
	}
	return listed(slices.Sorted(maps.Keys(clauses)), "; ")
}
