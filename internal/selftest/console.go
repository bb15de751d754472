package selftest

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	sessionName  = "lnetd-bench"
	maxParallel  = 256
	leaveTimeout = 3500 * time.Millisecond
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
	client             bool          // its batch may be running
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
	return &Session{caller: c, name: sessionName, id: id, force: force, timeout: timeout, members: map[nid.NID]member{}}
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
		return reply, fmt.Errorf("%v is connected, but no selftest server answers (%w); run 'modprobe lnet_selftest' or 'lnetd serve --selftest' there", to, lnet.ErrTimeout)
	}
	return reply, fmt.Errorf("cannot %s on %v: %w", what, to, err)
}

func (s *Session) member(node nid.NID) member {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[node]
}

func (s *Session) record(node nid.NID, m member) {
	s.mu.Lock()
	defer s.mu.Unlock()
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
		if err := s.quiesce(ctx, node, wire.Selftest{Session: reply.Session, Features: reply.Features}); err != nil {
			return err
		}
		request.Force = 1
		reply, err = s.ask(ctx, node, "take over its session", request, nil)
	}
	mayHaveArrived := err == nil || ctx.Err() != nil
	if mayHaveArrived {
		s.record(node, member{joined: err == nil, positional: reply.Positional, timeout: time.Duration(reply.Timeout) * time.Second})
	} else {
		s.forget(node)
	}
	return err
}

// explainBusy does not suggest 'lst end_session', which deadlocks a stock client whose batch is running.
func (s *Session) explainBusy(node nid.NID, reply *wire.Selftest) error {
	busy := fmt.Errorf("%v is busy with the selftest session %q of %v", node, reply.Name, reply.Session.Console())
	if s.name == trialName { // a check takes no node from another console
		return busy
	}
	return fmt.Errorf("%w; wait for it, or take it over with --force, which first stops its batches", busy)
}

// quiesce stops the batches of a session, ours or the one named in base, and waits for them. It
// must come before the session's end: a stock client whose session ends under a running batch deadlocks.
func (s *Session) quiesce(ctx context.Context, node nid.NID, base wire.Selftest) error {
	stat, stop := base, base
	stat.Service = wire.ServiceStat
	stop.Service, stop.Operation, stop.Argument = wire.ServiceBatch, wire.BatchStop, 1
	for deadline := time.Now().Add(s.timeout); time.Now().Before(deadline); {
		reply, err := s.ask(ctx, node, "read counters", stat, nil)
		if errors.Is(err, syscall.ESRCH) {
			return nil
		}
		if err != nil || reply.Stats.ActiveBatches == 0 {
			return err
		}
		for range 4 {
			stop.Batch = stop.Batch%otherBatches + 1
			if _, err := s.ask(ctx, node, "stop a batch", stop, nil); err != nil && !errors.Is(err, syscall.ENOENT) {
				return err
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
	return fmt.Errorf("%v is still running a selftest batch, and ending its session now could hang it; stop the batch from its console", node)
}

// Destination describes a member as a test server.
func (s *Session) Destination(node nid.NID) Destination {
	return Destination{lnet.Process{NID: node, PID: lnd.DefaultPID}, s.member(node).positional}
}

// KeepAlivePeriod returns how often [Session.Refresh] must reach every member.
func (s *Session) KeepAlivePeriod() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	period := sessionTimeout / 3
	for _, m := range s.members {
		if m.timeout > 0 {
			period = min(period, m.timeout/3)
		}
	}
	return period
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
		Test: wire.Test{Service: work.Service, Loop: math.MaxUint32, Concurrency: uint32(work.Concurrency), StopOnError: true},
	}
}

// AddServer readies a node for work from the given number of clients. A stock node answers no test RPC without it.
func (s *Session) AddServer(ctx context.Context, node nid.NID, work *Work, clients int) error {
	request := testRequest(serverBatch, work)
	request.Test.Loop = uint32(clients * work.Concurrency)
	_, err := s.ask(ctx, node, "add a test", request, nil)
	return err
}

// AddClient gives a node endless work.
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
	_, err := s.ask(ctx, node, "add a test", request, list)
	return err
}

// Run starts a client's work.
func (s *Session) Run(ctx context.Context, node nid.NID) error {
	m := s.member(node)
	m.client = true
	s.record(node, m)
	_, err := s.ask(ctx, node, "run the batch", wire.Selftest{Service: wire.ServiceBatch, Batch: clientBatch, Operation: wire.BatchRun}, nil)
	return err
}

// Stop ends a client's work, and waits until its RPCs have finished.
func (s *Session) Stop(ctx context.Context, node nid.NID) error {
	request := wire.Selftest{Service: wire.ServiceBatch, Batch: clientBatch, Operation: wire.BatchStop}
	for deadline := time.Now().Add(s.timeout); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		reply, err := s.ask(ctx, node, "stop the batch", request, nil)
		stopped := request.Operation == wire.BatchQuery && reply.Active == 0
		if err != nil || stopped {
			return err
		}
		request.Operation = wire.BatchQuery
	}
	return fmt.Errorf("%v still waits for its servers after %v", node, s.timeout)
}

// Stat returns a node's counters.
func (s *Session) Stat(ctx context.Context, node nid.NID) (wire.SelftestStats, error) {
	reply, err := s.ask(ctx, node, "read counters", wire.Selftest{Service: wire.ServiceStat}, nil)
	return reply.Stats, err
}

// Abandon leaves an unreachable node to end the session by its own timeout.
func (s *Session) Abandon(node nid.NID) { s.forget(node) }

// End removes the session from its nodes, also if ctx has ended.
func (s *Session) End(ctx context.Context) error {
	limit := s.timeout
	if ctx.Err() != nil {
		limit = min(limit, leaveTimeout)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	s.mu.Lock()
	members := s.members
	s.members = map[nid.NID]member{}
	s.mu.Unlock()
	nodes := slices.Collect(maps.Keys(members))
	return Each(nodes, func(_ int, node nid.NID) error {
		if members[node].client {
			if err := s.quiesce(ctx, node, wire.Selftest{}); err != nil {
				return err
			}
		}
		err := s.leave(ctx, node)
		if !members[node].joined || errors.Is(err, syscall.ESRCH) || errors.Is(err, syscall.EBUSY) {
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
