package selftest

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	maxParallel  = 256
	leaveTimeout = 3500 * time.Millisecond
	// drainTimeout is how long a stock client may need to time its RPCs out: its timer runs every 8 s.
	drainTimeout = rpcTimeout + 10*time.Second
	// leases is how many times [Session.Lease] fits in a session's timeout.
	leases = 10
	// A session has one batch of each role, so a node can be client and server.
	serverBatch, clientBatch = 1, 2
	// otherBatches is how many batch ids are tried in another console's session. lst numbers them from 1.
	otherBatches = 256
)

// Session is a console's session on a set of nodes.
type Session struct {
	caller  *Caller
	name    string
	id      wire.SessionID
	force   bool
	timeout time.Duration // of each request

	mu      sync.Mutex
	members map[nid.NID]member // every node that may hold the session
}

type member struct {
	joined, positional bool
	running            bool          // its batch may be running
	mayStart           bool          // a request to run its batch is unanswered, and may yet arrive
	silent             bool          // it has missed a request
	timeout            time.Duration // after which the node ends a silent session; 0 is never
}

// NewSession returns a session that no node has joined. With force it takes nodes from other sessions.
func (c *Caller) NewSession(timeout time.Duration, force bool) *Session {
	console := nid.Loopback()
	if nids := c.node.NIDs(); len(nids) > 0 {
		console = nids[0]
	}
	id := wire.SessionID{NID: console.Short(), Stamp: rand.Uint64() >> 1}
	if console.IsLarge() { // nodes only compare session ids, so a digest will do
		id.NID = id.NID>>32<<32 | uint64(crc32.ChecksumIEEE(console.Addr().AsSlice()))
	}
	return &Session{caller: c, name: kernel.SessionName, id: id, force: force, timeout: timeout, members: map[nid.NID]member{}}
}

// Each calls f for all nodes in parallel, and joins the errors.
func Each(nodes []nid.NID, f func(i int, node nid.NID) error) error {
	errs := make([]error, len(nodes))
	var group errgroup.Group
	group.SetLimit(maxParallel)
	for i, node := range nodes {
		group.Go(func() error {
			errs[i] = f(i, node)
			return nil
		})
	}
	return errors.Join(append(errs, group.Wait())...)
}

func (s *Session) ask(ctx context.Context, to nid.NID, what string, request wire.Selftest, bulk []byte) (*wire.Selftest, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if request.Session == (wire.SessionID{}) {
		request.Session, request.Features = s.id, wire.FeatureBulkBytes
	}
	reply, err := s.caller.do(ctx, to, &request, bulk)
	switch {
	case err == nil || IsConnError(err):
		return reply, err
	case errors.Is(err, context.DeadlineExceeded):
		return reply, noServerError(to)
	}
	return reply, fmt.Errorf("cannot %s on %v: %w", what, to, err)
}

func noServerError(node nid.NID) error {
	return fmt.Errorf("%v is connected, but no selftest server answers (%w); run 'modprobe lnet_selftest' or 'lnetd serve --selftest' there", node, lnet.ErrTimeout)
}

// UntestedError is one that says nothing about the network, as when a node is in another console's session.
type UntestedError struct{ Err error }

func (e UntestedError) Error() string { return e.Err.Error() }
func (e UntestedError) Unwrap() error { return e.Err }

func busyError(node nid.NID, session string, console nid.NID, advice string) error {
	return UntestedError{fmt.Errorf("%v is busy with the selftest session %q of %v%s", node, session, console, advice)}
}

func (s *Session) member(node nid.NID) member {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[node]
}

func (s *Session) record(node nid.NID, change func(*member)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.members[node]
	change(&m)
	s.members[node] = m
}

func (s *Session) forget(node nid.NID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, node)
}

// Join makes the session on a node. It replaces one that an earlier bench from this NID left behind.
func (s *Session) Join(ctx context.Context, node nid.NID) error {
	if s.member(node).joined {
		return nil
	}
	request := wire.Selftest{Service: wire.ServiceMakeSession, Name: wire.NewName(s.name)}
	reply, err := s.ask(ctx, node, "make a session", request, nil)
	if errors.Is(err, syscall.EBUSY) {
		leftover := reply.Session.NID == s.id.NID && reply.Name == request.Name
		if !leftover && !s.force {
			return s.explainBusy(node, reply)
		}
		if err := s.quiesce(ctx, node, wire.Selftest{Session: reply.Session, Features: reply.Features}, s.timeout); err != nil {
			return err
		}
		request.Force = 1
		reply, err = s.ask(ctx, node, "take over its session", request, nil)
	}
	mayHaveArrived := err == nil || ctx.Err() != nil
	if mayHaveArrived {
		s.record(node, func(m *member) {
			*m = member{joined: err == nil, positional: reply.Positional, timeout: time.Duration(reply.Timeout) * time.Second}
		})
	} else {
		s.forget(node)
	}
	return err
}

// explainBusy does not suggest 'lst end_session', which deadlocks a stock client whose batch is running.
func (s *Session) explainBusy(node nid.NID, reply *wire.Selftest) error {
	advice := "; wait for it, or take it over with --force, which first stops its batches"
	if s.name == trialName { // a check takes no node from another console
		advice = ""
	}
	return busyError(node, reply.Name.String(), reply.Session.Console(), advice)
}

// quiesce stops the batches of a session, ours or the one named in base, and waits for them. It
// must come before the session's end: a stock client whose session ends under a running batch deadlocks.
func (s *Session) quiesce(ctx context.Context, node nid.NID, base wire.Selftest, patience time.Duration) error {
	stat, stop, batches := base, base, uint64(otherBatches)
	if base.Session == (wire.SessionID{}) {
		batches = clientBatch
	}
	stat.Service = wire.ServiceStat
	stop.Service, stop.Operation, stop.Argument = wire.ServiceBatch, wire.BatchStop, 1
	for began := time.Now(); time.Since(began) < patience; {
		reply, err := s.ask(ctx, node, "read counters", stat, nil)
		if errors.Is(err, syscall.ESRCH) {
			return nil
		}
		if err != nil || reply.Stats.ActiveBatches == 0 {
			return err
		}
		for range 4 {
			stop.Batch = stop.Batch%batches + 1
			if _, err := s.ask(ctx, node, "stop a batch", stop, nil); err != nil && !errors.Is(err, syscall.ENOENT) {
				return err
			}
		}
		time.Sleep(pauseAfter(began))
	}
	return fmt.Errorf("%v is still running a selftest batch, and ending its session or unloading its module now could hang it", node)
}

// Destination describes a member as a test server.
func (s *Session) Destination(node nid.NID) Destination {
	return Destination{lnet.Process{NID: node, PID: wire.DefaultPID}, s.member(node).positional}
}

// KeepAlivePeriod returns how often [Session.Refresh] must reach every member.
func (s *Session) KeepAlivePeriod() time.Duration { return s.shortestTimeout() / 3 }

// Lease returns for how long a client may be given work. If the console dies, that work
// still ends before the session does, even if it has become several times slower.
func (s *Session) Lease() time.Duration { return s.shortestTimeout() / leases }

func (s *Session) shortestTimeout() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	shortest := sessionTimeout
	for _, m := range s.members {
		if m.timeout > 0 {
			shortest = min(shortest, m.timeout)
		}
	}
	return shortest
}

// Refresh keeps the session alive on a node. It reports whether the node has lost it, as by a restart, and must join again.
func (s *Session) Refresh(ctx context.Context, node nid.NID) (lost bool, err error) {
	_, err = s.ask(ctx, node, "keep the session", wire.Selftest{Service: wire.ServiceDebug}, nil)
	if !errors.Is(err, syscall.ESRCH) {
		return false, err
	}
	s.forget(node)
	return true, nil
}

func testRequest(batch uint64, work *Work) wire.Selftest {
	return wire.Selftest{
		Service: wire.ServiceAddTest, Batch: batch, BRW: work.BRW,
		Test: wire.Test{Service: work.Service, Loop: uint32(max(work.Loop, 1)), Concurrency: uint32(work.Concurrency), StopOnError: true},
	}
}

// AddServer readies a node for work from the given number of clients. A stock node answers no test RPC without it.
func (s *Session) AddServer(ctx context.Context, node nid.NID, work *Work, clients int) error {
	request := testRequest(serverBatch, work)
	request.Test.Loop = uint32(clients * work.Concurrency)
	_, err := s.ask(ctx, node, "add a test", request, nil)
	return err
}

// AddClient adds a test to a node's batch. It is never endless: the caller chooses a Loop that fits in [Session.Lease].
func (s *Session) AddClient(ctx context.Context, node nid.NID, work *Work) error {
	var list []byte
	for _, to := range work.To {
		if to.NID.IsLarge() {
			return fmt.Errorf("a selftest client cannot be given the IPv6 NID %v: run 'lnetd bench %[1]v' on the client itself", to.NID)
		}
		list = wire.AppendDestination(list, to.NID, to.PID)
	}
	request := testRequest(clientBatch, work)
	request.Test.Client, request.Test.Destinations = true, uint32(len(work.To))
	request.Test.IsHeld, request.Test.Source = work.Source.IsValid(), work.Source.Short()
	_, err := s.ask(ctx, node, "add a test", request, list)
	return err
}

// Run starts a client's batch. It waits for the answer even if ctx ends, since only that shows that the request is no longer on its way.
func (s *Session) Run(ctx context.Context, node nid.NID) error {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	_, err := s.ask(ctx, node, "run the batch", wire.Selftest{Service: wire.ServiceBatch, Batch: clientBatch, Operation: wire.BatchRun}, nil)
	_, isRefusal := errors.AsType[statusError](err)
	s.record(node, func(m *member) { m.running, m.mayStart = true, err != nil && !isRefusal })
	return err
}

// withGrace returns a context that ends leaveTimeout after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(leaveTimeout, cancel) })
	return lasting, func() {
		stop()
		cancel()
	}
}

// Streams returns how many streams still run in each of the tests of a client's batch.
func (s *Session) Streams(ctx context.Context, node nid.NID, tests int) ([]int, error) {
	return eachTest(ctx, tests, func(ctx context.Context, test uint32) (uint32, error) { return s.queryBatch(ctx, node, test) })
}

// queryBatch counts the streams of a test, numbered from 1, or for 0 the tests that run.
func (s *Session) queryBatch(ctx context.Context, node nid.NID, test uint32) (uint32, error) {
	reply, err := s.ask(ctx, node, "query the batch", wire.Selftest{Service: wire.ServiceBatch, Batch: clientBatch, Operation: wire.BatchQuery, Index: test}, nil)
	return reply.Active, err
}

func eachTest(ctx context.Context, tests int, count func(ctx context.Context, test uint32) (uint32, error)) ([]int, error) {
	active := make([]int, tests)
	queries, ctx := errgroup.WithContext(ctx)
	queries.SetLimit(controlShare / 2)
	for i := range tests {
		queries.Go(func() error {
			streams, err := count(ctx, uint32(i+1))
			active[i] = int(streams)
			return err
		})
	}
	return active, queries.Wait()
}

// Stop ends a client's work, and waits until its RPCs have finished. On a stock client they can then no longer be aborted.
func (s *Session) Stop(ctx context.Context, node nid.NID) error {
	if _, err := s.ask(ctx, node, "stop the batch", wire.Selftest{Service: wire.ServiceBatch, Batch: clientBatch, Operation: wire.BatchStop}, nil); err != nil {
		return err
	}
	err := awaitIdle(node, s.timeout, func() (uint32, error) { return s.queryBatch(ctx, node, 0) })
	s.record(node, func(m *member) { m.running = err != nil })
	return err
}

func awaitIdle(client nid.NID, timeout time.Duration, countTests func() (uint32, error)) error {
	for began := time.Now(); time.Since(began) < timeout; time.Sleep(pauseAfter(began)) {
		if running, err := countTests(); err != nil || running == 0 {
			return err
		}
	}
	return fmt.Errorf("%v still waits for its servers after %v", client, timeout)
}

// pauseAfter returns the time until the next look at something that has been awaited since began.
func pauseAfter(began time.Time) time.Duration {
	return min(max(time.Since(began)/8, time.Millisecond), 100*time.Millisecond)
}

// Stat returns a node's counters.
func (s *Session) Stat(ctx context.Context, node nid.NID) (wire.SelftestStats, error) {
	reply, err := s.ask(ctx, node, "read counters", wire.Selftest{Service: wire.ServiceStat}, nil)
	return reply.Stats, err
}

// Abandon leaves a node that does not answer to end the session by its own timeout. If its batch runs, [Session.End] gives it one more short try.
func (s *Session) Abandon(node nid.NID) {
	if s.member(node).running {
		s.record(node, func(m *member) { m.silent = true })
	} else {
		s.forget(node)
	}
}

// End aborts the batches that still run, and then removes the session from its nodes. If ctx ends, it goes on for a moment.
func (s *Session) End(ctx context.Context) error {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	s.mu.Lock()
	members := s.members
	s.members = map[nid.NID]member{}
	s.mu.Unlock()
	nodes := slices.Collect(maps.Keys(members))
	anyRunning := slices.ContainsFunc(nodes, func(node nid.NID) bool { return members[node].running })
	return Each(nodes, func(_ int, node nid.NID) error {
		m, ctx := members[node], ctx
		if m.silent || m.mayStart {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, leaveTimeout)
			defer cancel()
		}
		var err error
		if anyRunning { // a server may be that client under another NID
			err = s.quiesce(ctx, node, wire.Selftest{}, drainTimeout)
		}
		if err == nil && !m.mayStart {
			err = s.leave(ctx, node)
		}
		if !m.joined || errors.Is(err, syscall.ESRCH) || errors.Is(err, syscall.EBUSY) {
			return nil // the node does not hold this session
		}
		return err
	})
}

// leave removes each reference to the session that a node has. A request to make it may have arrived more than once.
func (s *Session) leave(ctx context.Context, node nid.NID) error {
	for range maxRetries + 1 {
		reply, err := s.ask(ctx, node, "remove the session", wire.Selftest{Service: wire.ServiceRemoveSession}, nil)
		if err != nil || reply.Session != s.id {
			return err
		}
	}
	return nil
}
