package selftest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// KernelSession does through a [KernelConsole] what a [Session] does by itself. Its methods mean the same.
type KernelSession struct {
	console *KernelConsole
	timeout time.Duration // of each request, which the kernel keeps between 3 and 30 s

	acquiring  sync.Once
	acquireErr error
	isUser     bool

	mu       sync.Mutex
	batches  map[nid.NID]string // of each client
	running  map[nid.NID]bool
	shortest time.Duration // of the members' timeouts
}

// NewSession returns a session that no node has joined.
func (k *KernelConsole) NewSession(timeout time.Duration) *KernelSession {
	return &KernelSession{console: k, timeout: timeout, batches: map[nid.NID]string{}, running: map[nid.NID]bool{}, shortest: sessionTimeout}
}

func (s *KernelSession) reach(ctx context.Context, node nid.NID) (address nid.NID, err error) {
	s.acquiring.Do(func() {
		s.acquireErr = s.console.acquire(ctx)
		s.isUser = s.acquireErr == nil
	})
	if s.acquireErr != nil {
		return address, s.acquireErr
	}
	return s.console.findAddress(ctx, node, s.timeout)
}

// Port describes only this host's own ports.
func (s *KernelSession) Port(ctx context.Context, node, _ nid.NID) (port wire.Port, err error) {
	address, err := s.reach(ctx, node)
	if err == nil {
		_, err = s.console.query(ctx, address, s.timeout)
	}
	if s.console.lnet.Has(node) {
		port = hostPort(node)
	}
	return port, err
}

// Join takes no node from another console.
func (s *KernelSession) Join(ctx context.Context, node nid.NID) error {
	address, err := s.reach(ctx, node)
	if err != nil {
		return err
	}
	timeout, err := s.console.join(ctx, address, s.timeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	if timeout > 0 {
		s.shortest = min(s.shortest, timeout)
	}
	return err
}

// Destination takes every node for a stock one, since the kernel does not pass on what tells them apart.
func (*KernelSession) Destination(node nid.NID) Destination {
	return Destination{Process: lnet.Process{NID: node, PID: wire.DefaultPID}}
}

// KeepAlivePeriod is [Session.KeepAlivePeriod].
func (s *KernelSession) KeepAlivePeriod() time.Duration { return s.shortest / 3 }

// Lease is [Session.Lease].
func (s *KernelSession) Lease() time.Duration { return s.shortest / leases }

// AddServer does nothing: the kernel readies a server with each test of a client.
func (*KernelSession) AddServer(context.Context, nid.NID, *Work, int) error { return nil }

// order gives the kernel an order for a client's batch, which it names at first use.
func (s *KernelSession) order(ctx context.Context, client nid.NID, o kernel.Order) (kernel.Outcome, error) {
	s.mu.Lock()
	if s.batches[client] == "" {
		s.batches[client] = fmt.Sprint("leg", s.console.batches.Add(1))
	}
	o.Batch = s.batches[client]
	s.mu.Unlock()
	o.Node, o.Timeout = s.console.addressOf(client), s.timeout
	return s.console.order(ctx, o)
}

// AddClient takes work for one server, which has joined.
func (s *KernelSession) AddClient(ctx context.Context, node nid.NID, work *Work) error {
	server := s.console.addressOf(work.To[0].NID)
	if server == s.console.addressOf(node) {
		return fmt.Errorf("%v and %v are one node, which the kernel's selftest cannot measure against itself", node, work.To[0].NID)
	}
	if server == nid.Loopback() { // a client is sent to the NID under which its server has joined
		server = s.console.onNetwork(server)
		if _, err := s.console.join(ctx, server, s.timeout); err != nil {
			return err
		}
	}
	_, err := s.order(ctx, node, kernel.Order{
		Verb: kernel.AddTest, Server: server, Concurrency: uint32(work.Concurrency), Loop: uint32(max(work.Loop, 1)),
		Direction: uint32(work.BRW.Direction), Check: uint32(work.BRW.Check), Size: work.BRW.Length,
	})
	return err
}

func (s *KernelSession) setRunning(node nid.NID, isRunning bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[node] = isRunning
}

// Run is [Session.Run].
func (s *KernelSession) Run(ctx context.Context, node nid.NID) error {
	s.setRunning(node, true)
	_, err := s.order(ctx, node, kernel.Order{Verb: kernel.Run})
	return err
}

// Streams is [Session.Streams].
func (s *KernelSession) Streams(ctx context.Context, node nid.NID, tests int) ([]int, error) {
	return eachTest(ctx, tests, func(ctx context.Context, test uint32) (uint32, error) {
		outcome, err := s.order(ctx, node, kernel.Order{Verb: kernel.Streams, Test: test})
		return outcome.Value, err
	})
}

// Stop is [Session.Stop].
func (s *KernelSession) Stop(ctx context.Context, node nid.NID) error {
	if _, err := s.order(ctx, node, kernel.Order{Verb: kernel.Stop}); err != nil {
		return err
	}
	err := awaitIdle(node, s.timeout, func() (uint32, error) {
		outcome, err := s.order(ctx, node, kernel.Order{Verb: kernel.Streams})
		return outcome.Value, err
	})
	s.setRunning(node, err != nil)
	return err
}

// Stat leaves the console's requests out of this host's count, apart from those that are on their way.
func (s *KernelSession) Stat(ctx context.Context, node nid.NID) (wire.SelftestStats, error) {
	outcome, err := s.console.order(ctx, kernel.Order{Verb: kernel.Stat, Node: s.console.addressOf(node), Timeout: s.timeout})
	c := outcome.Counters
	stats := wire.SelftestStats{Millis: c[0], ActiveBatches: c[1], Zombies: c[2], BRWErrors: c[3], PingErrors: c[4], RPCErrors: c[5], RPCsSent: c[6], RPCsReceived: c[7]}
	if s.console.lnet.Has(node) {
		stats.RPCsSent -= s.console.requests.Load()
	}
	return stats, err
}

// Abandon does nothing: the kernel keeps track of the nodes that do not answer.
func (*KernelSession) Abandon(nid.NID) {}

// End aborts what is stuck. After an interruption it leaves the batches to the end of the kernel's session, which stops them gently.
func (s *KernelSession) End(ctx context.Context) error {
	if !s.isUser {
		return nil
	}
	maps.DeleteFunc(s.running, func(_ nid.NID, isRunning bool) bool { return !isRunning || ctx.Err() != nil })
	ctx, cancel := withGrace(ctx)
	defer cancel()
	err := Each(slices.Collect(maps.Keys(s.running)), func(_ int, client nid.NID) error {
		_, err := s.order(ctx, client, kernel.Order{Verb: kernel.Abort})
		return err
	})
	return errors.Join(err, s.console.release(ctx))
}
