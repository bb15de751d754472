package check

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/service/mgs"
	"github.com/lnetd/lnetd/nid"
)

const (
	// lookupTime bounds the search for the servers' host names, which are only for the reader.
	lookupTime      = time.Second
	parallelLookups = 32
)

// mount is the work on one mount string.
type mount struct {
	fileSystem string
	names      []*name

	// talks has the outcome for each test on which an MGS was looked for.
	talks      map[*test]error
	wasNotSent bool // a NID has answered the kernel, and nobody else could ask it
	// targets are from the MGS, or else those of a mounted client.
	targets    []mgs.Target
	isFromMGS  bool
	servers    []*peer
	imports    []kernel.Target
	importsErr error
}

// askMGS lists a file system's targets, and starts the tests of their servers.
func (r *run) askMGS(m *mount) {
	if !mgs.IsName(m.fileSystem) {
		return
	}
	var reading sync.WaitGroup
	reading.Go(func() {
		imports, err := r.local.host.SettledImports(m.fileSystem)
		r.locked(func() { m.imports, m.importsErr = imports, err })
	})
	ctx, cancel := r.mostOfTheTime() // the rest is for the servers
	defer cancel()
	targets, through := r.listTargets(ctx, m)
	reading.Wait()
	var servers []*peer
	r.locked(func() {
		namedBy := nid.Loopback()
		if m.targets, m.isFromMGS = targets, through != nil; m.isFromMGS {
			namedBy = through.peer.nid
		} else {
			m.targets = targetsOf(m.imports)
		}
		r.addServersLocked(m, namedBy)
		servers = m.servers
	})
	r.lookUpHosts(servers)
}

// secondTry is how long one way to an MGS has to itself. It may lose packets that another would not.
const secondTry = time.Second

// listTargets greets each NID of a mount string as soon as it has answered a ping. The first MGS to list the targets ends the rest.
func (r *run) listTargets(ctx context.Context, m *mount) (targets []mgs.Target, through *test) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var looking sync.WaitGroup
	var first sync.Once
	var turns atomic.Int64
	talk := func(t *test) {
		client, err := r.clientFor(ctx, t, mgs.MGS)
		if err != nil {
			r.locked(func() { m.wasNotSent = m.wasNotSent || errors.Is(err, errNotSent) })
			return
		}
		var listed []mgs.Target
		r.locked(func() { m.talks[t] = mgs.ErrNoEvidence })
		if err = client.Greet(ctx); err == nil {
			earlier := turns.Add(1) - 1
			if sched.Sleep(ctx, time.Duration(earlier)*secondTry) != nil {
				return
			}
			listed, err = client.Targets(ctx, m.fileSystem, r.local.hasNetFor)
		}
		r.locked(func() { m.talks[t] = err })
		if err == nil {
			first.Do(func() { targets, through = listed, t })
		}
		if err == nil || errors.Is(err, mgs.ErrNoFileSystem) {
			cancel()
		}
	}
	for _, n := range m.names {
		looking.Go(func() {
			if !isClosedWithin(ctx, n.resolved) || n.peer == nil {
				return
			}
			for _, t := range n.peer.tests {
				looking.Go(func() { talk(t) })
			}
		})
	}
	looking.Wait()
	return targets, through
}

func targetsOf(imports []kernel.Target) (targets []mgs.Target) {
	for _, i := range imports {
		t := mgs.Target{Name: i.Name, Inactive: i.Inactive}
		for _, server := range i.Servers {
			t.Servers = append(t.Servers, []nid.NID{server})
		}
		targets = append(targets, t)
	}
	return targets
}

func (r *run) addServersLocked(m *mount, namedBy nid.NID) {
	known := map[*peer]bool{}
	for _, target := range m.targets {
		if target.Inactive {
			continue
		}
		for _, id := range slices.Concat(target.Servers...) {
			p := r.peerLocked(id, namedBy)
			p.isNamed = true
			p.targets = append(p.targets, target.Name)
			if !known[p] {
				known[p], m.servers = true, append(m.servers, p)
			}
			for _, t := range p.tests {
				r.greetLocked(t, target.Service(), true)
			}
		}
	}
}

// leastWait is how long a peer gets that no verdict depends on. ARP gives up after 3 s.
const leastWait = 3500 * time.Millisecond

// isSettled reports whether every target has answered, and the tests that are left are of failover partners or spare rails that never have.
func (r *run) isSettled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.mounts) == 0 || r.openGreetings > 0 || slices.ContainsFunc(r.mounts, r.isOpenLocked) || slices.ContainsFunc(r.names, func(n *name) bool { return !n.isOptional }) {
		return false
	}
	wait, waited := leastWait, time.Since(r.began)
	for _, t := range r.tests {
		switch {
		case t.ended && t.err == nil:
			wait = max(wait, 4*time.Duration(t.result.Seconds*float64(time.Second)))
		case !t.ended && t.answered:
			return false
		case !t.ended:
			waited = min(waited, time.Since(t.since))
		}
	}
	return waited >= wait
}

func (r *run) isOpenLocked(m *mount) bool {
	return m.targets == nil || slices.ContainsFunc(m.targets, func(target mgs.Target) bool {
		answers := func(t *test) bool {
			g := t.greetings[target.Service()]
			return t.answered && (g.small == nil || errors.Is(g.small, errNotSent))
		}
		return !target.Inactive && !slices.ContainsFunc(slices.Concat(target.Servers...), func(id nid.NID) bool { return slices.ContainsFunc(r.peers[id].tests, answers) })
	})
}

func (r *run) lookAtModules() {
	modules, isMeant := r.local.host.Modules(), config.IsMeantToMount(r.local.host.Files)
	r.locked(func() { r.local.modules, r.local.isMeantToMount = modules, isMeant })
}

// lookUpAddr is replaced in tests, whose addresses no name server knows.
var lookUpAddr = net.DefaultResolver.LookupAddr

func (r *run) lookUpHosts(servers []*peer) {
	ctx, cancel := context.WithTimeout(r.ctx, lookupTime)
	defer cancel()
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for _, p := range servers {
		if !hasDriver(p.nid.Net()) || p.nid.Addr().IsLoopback() {
			continue
		}
		lookups.Go(func() error {
			names, _ := lookUpAddr(ctx, p.nid.Addr().String())
			if len(names) > 0 {
				r.locked(func() { p.host = cmp.Or(p.host, strings.TrimSuffix(names[0], ".")) })
			}
			return nil
		})
	}
	_ = lookups.Wait() // none fails
}
