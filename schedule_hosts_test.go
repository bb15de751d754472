package lnet_test

import (
	"fmt"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

// lazyPortal holds a PUT until its buffer is attached.
const lazyPortal = testnet.Portal + 1

// simHost is a place in a schedule's layout. It outlives the restarts of its node.
type simHost struct {
	nids     []nid.NID
	routes   []lnet.Route
	isRouter bool
	starts   int

	mu      sync.Mutex
	running *lnet.Node
	memory  []byte // what is left of the running node's zero-copy memory
}

func (h *simHost) String() string { return h.nids[0].String() }

func (h *simHost) node() *lnet.Node {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.running
}

// buffer returns the running node and a zeroed buffer for it, which is zero-copy if that is wanted and enough is left.
func (h *simHost) buffer(size int, zeroCopy bool) (*lnet.Node, []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !zeroCopy || size > len(h.memory) {
		return h.running, make([]byte, size)
	}
	buffer := h.memory[:size:size]
	h.memory = h.memory[size:]
	return h.running, buffer
}

// railNID returns the NID of a host on the first rail (0) or the second (1).
func railNID(rail, host int) nid.NID {
	return nid.MustParse(fmt.Sprintf("10.0.%d.%d@o2ib%d", rail, host, rail))
}

// startHosts starts two to six ends: on one rail, on two, or on either side of one or two routers.
func (s *schedule) startHosts() {
	rails := pickOne(&s.actor, 1, 2)
	var routers []*simHost
	for i := range pickOne(&s.actor, 0, 0, 0, 0, 0, 1, 2) {
		routers = append(routers, &simHost{nids: []nid.NID{railNID(0, 101+i), railNID(1, 101+i)}, isRouter: true})
	}
	for i := range pickOne(&s.actor, 2, 2, 2, 2, 2, 2, 2, 3, 3, 6) {
		end := &simHost{nids: []nid.NID{railNID(0, 1+i), railNID(1, 1+i)}[:rails]}
		side := min(i, 1) // the first end is alone on its side of the routers
		for _, router := range routers {
			end.nids = []nid.NID{railNID(side, 1+i)}
			end.routes = append(end.routes, lnet.Route{Net: router.nids[1-side].Net(), Gateway: router.nids[side]})
		}
		s.ends = append(s.ends, end)
	}
	s.hosts = slices.Concat(s.ends, routers)
	for _, h := range slices.Backward(s.hosts) {
		s.withoutFaults(func() { s.startNode(h) })
	}
}

func (s *schedule) startNode(h *simHost) {
	h.starts++
	options := []lnet.Option{
		lnet.WithPartitions(1 + s.random.IntN(4)),
		testnet.WithWorld(s.site.Sim.World(fmt.Sprintf("node %d of %v", h.starts, h))),
	}
	node := s.site.StartWith(s.t, h.nids, options, func(c *lnet.Config) { s.configure(h, c) })
	must(s.t, node.SetLazy(lazyPortal, true))
	var memory []byte
	switch {
	case s.bulk && !h.isRouter:
		memory = testnet.Alloc(s.t, node, 3*lnet.MTU)
	case !h.isRouter:
		memory = testnet.Alloc(s.t, node, 128<<10)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running, h.memory = node, memory
}

func (s *schedule) configure(h *simHost, c *lnet.Config) {
	c.Timeout = 3 * time.Second
	c.Tunables.PathTimeout = time.Second
	c.Tunables.MaxRecoveryInterval = 4 * time.Second
	c.Tunables.RouterCheckInterval = 5 * time.Second
	c.Routing = h.isRouter
	c.Routes = slices.Clone(h.routes)
	buffers := 1 + s.random.IntN(8)
	c.Buffers = lnet.Buffers{Tiny: buffers, Small: buffers, Large: buffers}
	for i := range c.Interfaces {
		ni := &c.Interfaces[i]
		ni.Credits = s.pickCredits()
		ni.PeerCredits = pickOne(&s.actor, 8, 16)
		ni.ConnsPerPeer = s.pickConnsPerPeer()
		ni.Keys = pickOne(&s.actor, allKeyModes...)
		if ni.Keys == o2ib.KeysWindow && s.profile.NoWindows {
			ni.Keys = o2ib.KeysAuto
		}
		ni.SharedReceives = s.oneIn(6)
	}
}

func (s *schedule) pickCredits() int      { return pickOne(&s.actor, 1, 2, 5, 256, 256) }
func (s *schedule) pickConnsPerPeer() int { return pickOne(&s.actor, 1, 1, 1, 2, 3) }
