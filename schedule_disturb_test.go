package lnet_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// scheduleTick is the grid on which the goroutines of a parallel schedule wake, so that many run together.
const scheduleTick = testnet.Latency / 4

func (s *schedule) perfectFabric() rdmasim.Faults {
	if s.parallel {
		return rdmasim.Faults{Delay: testnet.Latency, Tick: scheduleTick}
	}
	return rdmasim.Faults{Delay: testnet.Latency}
}

func (s *schedule) pickFaults() rdmasim.Faults {
	rate := func(most float64) float64 {
		if s.calm || s.oneIn(2) {
			return 0
		}
		return most * s.random.Float64()
	}
	faults := s.perfectFabric()
	faults.DropEvent = rate(0.1)
	faults.RepeatEvent = rate(0.4)
	faults.ReorderEvent = rate(0.3)
	faults.StrayEvent = rate(0.2)
	faults.FailCall = rate(0.03)
	faults.FailRequest = rate(0.03)
	return faults
}

// withoutFaults runs a step that must succeed, such as starting an interface.
func (s *schedule) withoutFaults(step func()) {
	s.site.Sim.SetFaults(s.perfectFabric())
	step()
	s.turn.Wait()
	s.site.Sim.SetFaults(s.faults)
}

// disturbance is something that happens to a host under load.
type disturbance struct {
	name   string
	weight int
	apply  func(*schedule, *simHost)
}

var (
	// harmlessDisturbances must not fail any operation.
	harmlessDisturbances = []disturbance{
		{"query", 1, (*schedule).query},
		{"change the rules", 1, (*schedule).changeRules},
		{"change the credits", 2, (*schedule).changeCredits},
		{"add a peer", 1, (*schedule).addPeer},
		{"delete a peer", 1, (*schedule).deletePeer},
	}
	allDisturbances = append([]disturbance{
		{"cancel a handle", 5, (*schedule).cancelHandle},
		{"restart the node", 2, (*schedule).restartNode},
		{"replug a device", 2, (*schedule).replugDevice},
		{"fail a device", 1, (*schedule).failDevice},
		{"silence a device", 2, (*schedule).silenceDevice},
		{"lose large packets", 2, (*schedule).loseLargePackets},
		{"lose some packets", 1, (*schedule).loseSomePackets},
		{"set a fault rule", 1, (*schedule).setFaultRule},
		{"change a queue depth", 1, (*schedule).changeDepth},
		{"remove an interface", 1, (*schedule).removeInterface},
		{"remove a route", 1, (*schedule).removeRoute},
	}, harmlessDisturbances...)
)

func (s *schedule) disturb() {
	choices := allDisturbances
	if s.calm {
		choices = harmlessDisturbances
	}
	var weighted []*disturbance
	for i := range choices {
		weighted = append(weighted, slices.Repeat([]*disturbance{&choices[i]}, choices[i].weight)...)
	}
	d, h := pickOne(&s.actor, weighted...), pickOne(&s.actor, s.hosts...)
	s.note(func() string { return fmt.Sprintf("%v: %s", h, d.name) })
	d.apply(s, h)
}

func (s *schedule) reconfigure(h *simHost, change func(*lnet.Config)) {
	s.withoutFaults(func() { testnet.Reconfigure(s.t, h.node(), change) })
}

func (s *schedule) query(h *simHost) {
	node := h.node()
	node.Stats()
	node.Peers()
	node.Routes()
	node.Connections()
	node.Config()
}

func (s *schedule) changeRules(h *simHost) {
	local := testnet.NIDPattern(pickOne(&s.actor, h.nids...).String())
	remote := testnet.NIDPattern(pickOne(&s.actor, pickOne(&s.actor, s.hosts...).nids...).String())
	choices := []lnet.Rule{{Source: local, Priority: 1}, {Destination: remote, Priority: 1}, {Source: local, Destination: remote}}
	s.reconfigure(h, testnet.Rules(choices[s.random.IntN(len(choices)+1):]...))
}

func (s *schedule) changeCredits(h *simHost) {
	s.reconfigure(h, func(c *lnet.Config) {
		for i := range c.Interfaces {
			c.Interfaces[i].Credits = s.pickCredits()
			c.Interfaces[i].ConnsPerPeer = s.pickConnsPerPeer()
			c.Interfaces[i].PeerBufferCredits = 1 + s.random.IntN(8)
		}
		c.Buffers = lnet.Buffers{Tiny: 1 + s.random.IntN(8), Small: 1 + s.random.IntN(8), Large: 1 + s.random.IntN(8)}
	})
}

// addPeer and deletePeer may be refused, for example when the peer is unknown or is a gateway.
func (s *schedule) addPeer(h *simHost) {
	peer := pickOne(&s.actor, s.hosts...)
	err := h.node().AddPeer(lnet.PeerConfig{Primary: peer.nids[0], Others: peer.nids[1:]})
	s.note(func() string { return fmt.Sprintf("adding %v: %v", peer, err) })
}

func (s *schedule) deletePeer(h *simHost) {
	peer := pickOne(&s.actor, s.hosts...)
	nids := peer.nids[1:]
	if s.oneIn(2) {
		nids = nil // the whole peer
	}
	err := h.node().DeletePeer(peer.nids[0], nids...)
	s.note(func() string { return fmt.Sprintf("deleting %v of %v: %v", nids, peer, err) })
}

// cancelHandle cancels one of the newest operations or attached buffers.
func (s *schedule) cancelHandle(*simHost) {
	if newest := s.newestCancels(); len(newest) > 0 {
		newest[s.random.IntN(len(newest))]()
	}
}

func (s *schedule) newestCancels() []func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cancels[max(len(s.cancels)-6, 0):]
}

// restartNode closes a node while other goroutines cancel what it is doing, as at a program's shutdown.
func (s *schedule) restartNode(h *simHost) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel() // so that Close does not wait for messages
	var cancelling sync.WaitGroup
	for i, cancelHandle := range s.newestCancels() {
		if s.oneIn(2) {
			canceller := s.newActor(fmt.Sprintf("canceller %d at restart %d of %v", i, h.starts, h))
			cancelling.Go(func() {
				canceller.turn.Wait()
				cancelHandle()
			})
		}
	}
	s.turn.Wait()
	must(s.t, h.node().Close(ctx))
	s.turn.Wait()
	cancelling.Wait()
	s.turn.Wait()
	s.withoutFaults(func() { s.startNode(h) })
}

func (s *schedule) replugDevice(h *simHost) {
	addr := pickOne(&s.actor, h.nids...).Addr()
	released := s.site.Sim.RemoveDevice(addr)
	s.sleep(time.Second)
	if !released() {
		s.t.Errorf("the device of %v is still open a second after its removal, want it closed", addr)
	}
	s.site.Sim.AddDevice(addr)
	s.sleep(s.upTo(500 * time.Millisecond))
}

func (s *schedule) failDevice(h *simHost) {
	s.site.Sim.FailDevice(pickOne(&s.actor, h.nids...).Addr())
	s.sleep(s.upTo(500 * time.Millisecond))
}

// silenceDevice leaves one device silent, until the next call or the recovery.
func (s *schedule) silenceDevice(h *simHost) {
	s.endSilence()
	s.site.Sim.SetSilent(pickOne(&s.actor, h.nids...).Addr(), true)
	s.sleep(pickOne(&s.actor, 0, time.Second, 2*time.Second, 8*time.Second)) // the longest lets a router find its side cut off
}

// loseLargePackets and loseSomePackets last as long as a silence.
func (s *schedule) loseLargePackets(h *simHost) {
	s.endSilence()
	s.site.Sim.SetLargest(pickOne(&s.actor, h.nids...).Addr(), 1500)
	s.sleep(pickOne(&s.actor, 0, 2*time.Second, 8*time.Second))
}

func (s *schedule) loseSomePackets(h *simHost) {
	s.endSilence()
	s.site.Sim.SetLoss(pickOne(&s.actor, h.nids...).Addr(), 0.03)
	s.sleep(pickOne(&s.actor, 0, 2*time.Second))
}

func (s *schedule) endSilence() {
	for _, h := range s.hosts {
		for _, id := range h.nids {
			s.site.Sim.SetSilent(id.Addr(), false)
			s.site.Sim.SetLargest(id.Addr(), 0)
			s.site.Sim.SetLoss(id.Addr(), 0)
		}
	}
}

// setFaultRule has a node drop, delay or fail some messages, until the recovery.
func (s *schedule) setFaultRule(h *simHost) {
	choices := []lnet.Fault{
		{Rate: 4},
		{Rate: 2, Delay: 5 * testnet.Latency},
		{Rate: 3, Failures: []lnet.Failure{lnet.LocalDropped, lnet.RemoteDropped, lnet.LocalError, lnet.RemoteError, lnet.NetworkTimeout}},
	}
	must(s.t, h.node().AddFault(choices[s.random.IntN(len(choices))]))
}

// changeDepth restarts an interface.
func (s *schedule) changeDepth(h *simHost) {
	s.reconfigure(h, func(c *lnet.Config) {
		ni := &c.Interfaces[s.random.IntN(len(c.Interfaces))]
		ni.PeerCredits++
	})
}

// removeInterface takes a host's last interface away for a moment, with the routes that need it.
func (s *schedule) removeInterface(h *simHost) {
	s.changeForAMoment(h, func(c *lnet.Config) {
		c.Interfaces = c.Interfaces[:len(c.Interfaces)-1]
		c.Routes = nil
	})
}

func (s *schedule) removeRoute(h *simHost) {
	s.changeForAMoment(h, func(c *lnet.Config) {
		c.Routes = c.Routes[min(1, len(c.Routes)):]
		c.Routing = false
	})
}

func (s *schedule) changeForAMoment(h *simHost, change func(*lnet.Config)) {
	before := h.node().Config()
	s.reconfigure(h, change)
	s.sleep(s.upTo(4 * time.Millisecond))
	s.reconfigure(h, func(c *lnet.Config) { *c = before })
}
