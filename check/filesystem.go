package check

// The verdict on a mount string, in one sentence. targets.go weighs its MDTs and OSTs.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/service/mgs"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// maxListed is how many names, or servers, a verdict lists before it counts the rest.
const maxListed = 6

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
	return strings.Join(plain.Abridge(items, maxListed), separator)
}

func (r *Result) refuse(fault lnd.Fault, why, advice string) {
	r.conclude(Fail)
	r.Fault, r.Evidence, r.Cause, r.Advice = fault, why, "would not mount: "+why, advice
}

func (r *Result) withhold(since, evidence, advice string) {
	r.notTested(evidence, advice)
	r.Cause = "no verdict, since " + since
}

// judgeMount returns the state of a client that is mounted, if there is one, and then the verdict.
func (c *collector) judgeMount(m *mount) []Result {
	v := Result{NID: m.names[0].String(), Stage: StageFileSystem, FileSystem: m.fileSystem, Seconds: c.lasted.Seconds()}
	through := slices.MaxFunc(m.names, func(a, b *name) int { return cmp.Compare(c.reachOfName(a), c.reachOfName(b)) })
	best, way := through.peer, m.tellingTest()
	if way != nil {
		best, v.Source = way.peer, way.from
	}
	if best != nil {
		v.NID, v.Host = best.nid.String(), best.host
	}
	mounted := m.judgeImports(v)
	c.judgeServers(m, best, c.reachOfName(through), way, &v)
	c.judgeThisHost(&v)
	isMountedAndWorks := len(mounted) > 0 && mounted[0].OK
	if isMountedAndWorks && slices.Contains([]lnd.Fault{FaultNoMGS, lnd.FaultSilent, FaultNoWayBack, FaultBulk}, v.Fault) {
		v.withhold("it is mounted here and its connections work, though a new mount may not: "+v.Evidence, v.Evidence, v.Advice)
		v.Suspects = nil
	}
	return append(mounted, v)
}

func (c *collector) reachOfName(n *name) reach {
	if n.peer == nil && c.judge(&n.lookup).Verdict == Unknown {
		return untested
	}
	return n.peer.reach()
}

// mgsPeers leaves out the names that have not been resolved.
func (m *mount) mgsPeers() (peers []*peer) {
	for _, n := range m.names {
		if n.peer != nil {
			peers = append(peers, n.peer)
		}
	}
	return peers
}

// tellingTest returns the way on which the talk with an MGS has got furthest. It is nil if none was asked.
func (m *mount) tellingTest() (found *test) {
	rank := func(err error) int {
		_, isRefusal := errors.AsType[syscall.Errno](err)
		return slices.Index([]bool{
			err == nil, errors.Is(err, mgs.ErrNoFileSystem), isRefusal, errors.Is(err, mgs.ErrLargeLost), errors.Is(err, mgs.ErrUnanswered), !errors.Is(err, mgs.ErrNoServer), true,
		}, true)
	}
	for _, p := range m.mgsPeers() {
		for _, t := range p.tests {
			if err, wasAsked := m.talks[t]; wasAsked && (found == nil || rank(err) < rank(m.talks[found])) {
				found = t
			}
		}
	}
	return found
}

// judgeServers judges the MGS, and then the targets if those are known. through is nil while the MGS has no address.
func (c *collector) judgeServers(m *mount, through *peer, best reach, way *test, v *Result) {
	const notListed = "the file system's targets were not listed"
	talk := m.talks[way]
	if talk != nil {
		v.Suspects = []nid.NID{way.peer.nid}
	}
	switch {
	case !mgs.IsName(m.fileSystem):
		v.refuse(FaultNoFileSystem, fmt.Sprintf("there is no such file system as %.40q: a name has up to 8 letters, digits, '-' and '_'", m.fileSystem), "correct the name after ':/'")
	case errors.Is(talk, mgs.ErrNoFileSystem):
		v.refuse(FaultNoFileSystem, fmt.Sprintf("there is no such file system as %s on the MGS %s", m.fileSystem, way.peer.label()),
			"check the name's spelling and case; 'lctl get_param mgs.MGS.filesystems' there lists those that it has")
	case best == offNet:
		v.refuse(lnd.FaultNoInterface, "this client has no net or route for any NID of the MGS", "add such a net or route, or name the MGS by a NID on one of this client's nets")
	case best == unreachable:
		v.refuse(FaultNoMGS, "no NID of the MGS can be reached", "see the failures of those NIDs")
	case errors.Is(talk, mgs.ErrLargeLost):
		lost, _ := errors.AsType[*lnd.ConnError](way.largeLost(talk))
		v.refuse(FaultBulk, fmt.Sprintf("the MGS %s answers small requests, and its log of 8 KiB does not arrive: an MTU mismatch, most likely", way.peer.label()), lost.Advice)
		v.Suspects = nil // any link on the way may be at fault
	case errors.Is(talk, mgs.ErrUnanswered) && way.isRouted():
		v.refuse(FaultNoWayBack, fmt.Sprintf("%s: its MGS %v, so it has no working route back to %v, most likely", way.peer.label(), mgs.ErrUnanswered, way.from.Net()), returnRouteAdvice(way.from))
	case errors.Is(talk, mgs.ErrUnanswered):
		v.refuse(lnd.FaultSilent, fmt.Sprintf("%s: its MGS %v", way.peer.label(), mgs.ErrUnanswered), silentServiceAdvice)
	case errors.Is(talk, mgs.ErrNoServer) && !slices.ContainsFunc(m.names, func(n *name) bool { return c.reachOfName(n) == untested }):
		v.refuse(FaultNoMGS, way.peer.label()+": it answers a ping, but takes no request for an MGS", "check that the MGS is mounted on one of these nodes")
		if len(m.names) > 1 {
			v.Suspects = nil // it may be the standby
		}
	case m.targets != nil && through == nil:
		v.withhold("the MGS has no address yet", "its name was still being looked up when the test ended", "raise --timeout")
	case m.targets != nil || (way != nil && talk == nil):
		v.Suspects = nil
		c.judgeTargets(m, through, v)
	case m.wasNotSent:
		v.withhold(notListed, "the MGS was not asked: "+errNotSent.Error()+", and the file system is not mounted here", errBorrowed.Advice)
	case way == nil || errors.Is(talk, mgs.ErrNoEvidence) || errors.Is(talk, mgs.ErrNoServer):
		v.withhold(notListed, "no MGS had listed them when the test ended", "see the results of its NIDs, or raise --timeout")
	default:
		v.withhold(notListed, talk.Error(), "see the MGS's log; one that requires Kerberos or a shared key refuses a check")
	}
}

// judgeThisHost comes last, since a fault here outranks what the network has shown.
func (c *collector) judgeThisHost(v *Result) {
	switch modules := c.local.modules; {
	case !modules.AreMissing():
		if modules.Mismatch != "" && v.Source.Net().Type == nid.O2IB {
			v.refuse(FaultNoModules, modules.Mismatch, "rebuild Lustre's modules for the OFED that is installed")
		}
	case c.local.isMeantToMount || len(modules.Elsewhere) > 0:
		v.refuse(FaultNoModules, modules.Lack(), "install or rebuild them for this kernel, or boot one that has them")
	default:
		v.Notes = append(v.Notes, "Lustre is not installed here, so only the network and the servers were judged")
	}
	if v.OK && c.local.unreadFiles != nil {
		v.withhold("this host's LNet files cannot be understood; otherwise it "+v.Cause, c.local.unreadFiles.Error(), "run 'lnetd config check' on them")
	}
}

// judgeImports returns nothing unless this host has the file system mounted. v names the file system.
func (m *mount) judgeImports(v Result) []Result {
	v.Stage, v.Source = StageMounted, nid.NID{}
	broken := kernel.Disconnected(m.imports)
	switch {
	case m.importsErr != nil:
		v.withhold("the mounted client's state cannot be read", m.importsErr.Error(), "see 'dmesg'")
	case len(m.imports) == 0:
		return nil
	case len(broken) > 0:
		v.conclude(Fail)
		v.Fault, v.Evidence = FaultDisconnected, listed(broken, ", ")
		v.Cause, v.Advice = "it is mounted here, and not connected to every target: "+v.Evidence, "see the results of those targets' NIDs, and 'dmesg' for an eviction"
	default:
		v.conclude(Pass)
		v.Cause = fmt.Sprintf("it is mounted here, and its %d connections work", len(m.imports))
	}
	return []Result{v}
}
