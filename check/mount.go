package check

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lnetd/lnetd/internal/mgs"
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

	// greetings has the outcome for each test through which an MGS was looked for.
	greetings map[*test]error
	mgs       *test // the one that has led to an MGS
	listErr   error // why that did not list the targets
	targets   []mgs.Target
	// states is set if the targets are those of a mounted client. It has the connections that do not work.
	states  map[string]string
	servers []*peer
}

// askMGS lists a file system's targets, and starts the tests of their servers.
func (r *run) askMGS(m *mount) {
	if !mgs.IsName(m.fileSystem) {
		return
	}
	ctx, cancel := r.mostOfTheTime() // the rest is for the servers
	defer cancel()
	var targets []mgs.Target
	var states map[string]string
	client, t := r.findMGS(ctx, m)
	err := errNotAsked
	if client != nil {
		targets, err = client.Targets(ctx, m.fileSystem)
	}
	if err != nil && !errors.Is(err, mgs.ErrNoFileSystem) {
		targets, states = r.mountedTargets(m.fileSystem)
	}
	var servers []*peer
	r.locked(func() {
		m.mgs, m.listErr, m.targets, m.states = t, err, targets, states
		r.addServersLocked(m)
		servers = m.servers
	})
	r.lookUpHosts(servers)
}

var errNotAsked = errors.New("no MGS was asked")

// findMGS greets each NID of a mount string as soon as it has answered a ping, and returns the first that is an MGS.
func (r *run) findMGS(ctx context.Context, m *mount) (client *mgs.Client, through *test) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var looking sync.WaitGroup
	var first sync.Once
	greet := func(t *test) {
		if c := r.greet(ctx, m, t); c != nil {
			first.Do(func() { client, through = c, t })
			cancel()
		}
	}
	for _, n := range m.names {
		looking.Go(func() {
			if !isClosedWithin(ctx, n.resolved) || n.peer == nil {
				return
			}
			for _, t := range n.peer.tests {
				looking.Go(func() { greet(t) })
			}
		})
	}
	looking.Wait()
	return client, through
}

func isClosedWithin(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// greet returns nil unless an MGS answers on a test's way.
func (r *run) greet(ctx context.Context, m *mount, t *test) *mgs.Client {
	if !isClosedWithin(ctx, t.pinged) || !t.answered {
		return nil
	}
	s, err := r.local.senderFor(t.way, t.peer.nid, true)
	if err != nil || s.node == nil {
		return nil
	}
	client := &mgs.Client{Node: s.node, From: s.from, To: t.peer.nid, Gateway: s.gateway}
	err = client.Greet(ctx)
	r.locked(func() {
		if m.greetings == nil {
			m.greetings = map[*test]error{}
		}
		m.greetings[t] = err
	})
	if err != nil {
		return nil
	}
	return client
}

// mountedTargets returns nothing unless this host has the file system mounted.
func (r *run) mountedTargets(fileSystem string) (targets []mgs.Target, states map[string]string) {
	for _, i := range r.local.host.Imports(fileSystem) {
		t := mgs.Target{Name: i.Target, Inactive: i.Inactive}
		for _, server := range i.Servers {
			t.Servers = append(t.Servers, []nid.NID{server})
		}
		targets = append(targets, t)
		if states == nil {
			states = map[string]string{}
		}
		if works := i.State == "FULL" || i.State == "IDLE"; !works && !i.Inactive {
			states[i.Target] = i.State
		}
	}
	return targets, states
}

func (r *run) addServersLocked(m *mount) {
	namedBy := nid.Loopback()
	if m.mgs != nil {
		namedBy = m.mgs.peer.nid
	}
	known := map[*peer]bool{}
	for _, t := range m.targets {
		if t.Inactive {
			continue
		}
		for _, id := range slices.Concat(t.Servers...) {
			p := r.peerLocked(id, namedBy)
			p.isNamed = true
			p.targets = append(p.targets, t.Name)
			if !known[p] {
				known[p], m.servers = true, append(m.servers, p)
			}
		}
	}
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
			r.locked(func() {
				if len(names) > 0 && p.host == "" {
					p.host = strings.TrimSuffix(names[0], ".")
				}
			})
			return nil
		})
	}
	_ = lookups.Wait() // none fails
}
