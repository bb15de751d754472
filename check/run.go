package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// run is one call of [Run].
type run struct {
	ctx     context.Context
	options Options
	began   time.Time
	local   *local
	running sync.WaitGroup
	named   []*test

	mu      sync.Mutex // also guards the tests' results
	byNID   map[nid.NID]*test
	servers map[nid.NID]*server // by primary NID
}

// test is the work on one NID. Until that ends, its result says that the stage in progress did not finish.
type test struct {
	result     Result
	to         nid.NID
	gateway    nid.NID // if the failure is that one's
	ended      bool
	repeated   bool // another test has its NID
	advertised []*test
}

func newRun(ctx context.Context, o Options) *run {
	return &run{ctx: ctx, options: o, began: time.Now(), local: newLocal(o), byNID: map[nid.NID]*test{}, servers: map[nid.NID]*server{}}
}

func (r *run) start(targets []naming.Target) {
	r.mu.Lock() // no peer can advertise a NID before the targets have claimed theirs
	defer r.mu.Unlock()
	seen := map[naming.Target]bool{}
	for _, to := range targets {
		if seen[to] {
			continue
		}
		t := &test{result: Result{NID: to.String(), Stage: StageResolve}, to: to.NID}
		seen[to] = true
		r.named = append(r.named, t)
		if to.Host == "" {
			r.byNID[to.NID] = t
		}
		r.running.Go(func() {
			if to.Host == "" || r.resolve(t, to) {
				r.end(t, r.walk(t))
			}
		})
	}
}

// resolve reports whether there is a new NID to test.
func (r *run) resolve(t *test, name naming.Target) bool {
	to, err := name.Resolve(r.ctx)
	if err != nil {
		r.end(t, &lnd.ConnError{Fault: lnd.FaultUnresolved, Err: err, Advice: fmt.Sprintf("see 'getent hosts %s', or write a NID like 192.0.2.1@%v", name.Host, name.Net)})
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	other := r.byNID[to]
	t.repeated = other != nil && !other.result.AdvertisedBy.IsValid()
	if t.repeated {
		return false
	}
	if other != nil {
		other.repeated = true // a name outranks an advertisement, which may be skipped
	}
	t.to, t.result.NID, r.byNID[to] = to, to.String(), t
	return true
}

func (r *run) update(t *test, change func(*Result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&t.result)
}

func (r *run) enter(t *test, stage Stage) { r.update(t, func(result *Result) { result.Stage = stage }) }

func (r *run) note(t *test, format string, args ...any) {
	r.update(t, func(result *Result) { result.Notes = append(result.Notes, fmt.Sprintf(format, args...)) })
}

func (r *run) end(t *test, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.ended, t.result.OK, t.result.Seconds = true, err == nil, time.Since(r.began).Seconds()
	if err != nil {
		t.result.fail(err)
	}
}

// walk takes a NID through the stages.
func (r *run) walk(t *test) error {
	r.enter(t, StageLocal)
	from, err := r.local.sourceFor(t.to)
	if err != nil {
		return err
	}
	if node := r.options.Node; node != nil && t.result.AdvertisedBy.IsValid() && !node.Allows(t.to) {
		return unusable(errors.New("it is not among the NIDs that this node allows"), "")
	}
	r.update(t, func(result *Result) { result.Source, result.Stage = from.nid, StageConnect })
	if tos, origin := r.local.tosOf(from.nid); tos.IsSet {
		r.note(t, "tested in the traffic class %d (%s)", tos.Value, origin)
	}
	if err := r.handshake(t, from); err != nil {
		return err
	}
	node, err := r.local.nodeFor(from.nid, t.to)
	if errors.Is(err, lnet.ErrAddressInUse) {
		r.enter(t, StageHandshake)
		r.note(t, "no ping was sent: another node on this host has %v, and would lose its connections; use --source with another address", from.nid)
		return r.withoutBulk(t, errBorrowed)
	}
	if err != nil {
		return &lnd.ConnError{Stage: lnd.StageLocal, Err: err}
	}
	r.enter(t, StagePing)
	reply, err := node.Ping(r.ctx, t.to, lnet.PingOptions{Source: from.nid})
	if err != nil && from.nid.Net() != t.to.Net() {
		return r.explainRouted(t, err)
	}
	if err != nil {
		return err
	}
	r.follow(t, reply)
	if !r.options.Bulk || node.borrowed {
		return r.withoutBulk(t, errBorrowed)
	}
	r.enter(t, StageBulk)
	return r.bulk(node.Node, from.nid, t.to, reply)
}

// handshake probes a peer unless it is connected already, since each probe is a line in a server's log.
func (r *run) handshake(t *test, from source) (err error) {
	depth, connected := r.local.depths[[2]nid.NID{from.nid, t.to}]
	if !connected && !from.indirect {
		depth, err = r.local.prober.Probe(r.ctx, from.nid, t.to)
		if _, tried := errors.AsType[*lnd.ConnError](err); err != nil && !tried {
			return unusable(err, "see 'lnetd doctor'")
		}
	}
	if depth != 0 && depth != from.depth {
		r.note(t, "the queue depth (peer_credits) is %d here and %d there; connections use %d", from.depth, depth, min(from.depth, depth))
	}
	return err
}

// explainRouted takes the error of a ping to another net. Only the way to the gateway can be seen from here.
func (r *run) explainRouted(t *test, err error) error {
	failure, ok := errors.AsType[*lnd.ConnError](err)
	switch {
	case !ok:
		return &lnd.ConnError{Fault: lnd.FaultNoAnswer, Err: errors.New("the gateway took the ping, and no answer came back"), Advice: "check the peer from the gateway, and the peer's route to this net"}
	case failure.Peer == t.to:
		return markUnusable(err)
	}
	r.note(t, "it is the gateway %v that fails", failure.Peer)
	r.update(t, func(*Result) { t.gateway = failure.Peer })
	return err
}

func (r *run) withoutBulk(t *test, why error) error {
	if r.options.Bulk {
		r.enter(t, StageBulk)
		return why
	}
	r.note(t, "bulk was not tested, so an MTU mismatch would not show; --bulk tests it")
	return nil
}

// follow tests the further NIDs of a target. What those advertise in turn is left alone.
func (r *run) follow(t *test, reply lnet.PingReply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.result.AdvertisedBy.IsValid() {
		return
	}
	for _, ni := range reply.NIs {
		further := r.byNID[ni.NID]
		if further == nil {
			further = &test{to: ni.NID, result: Result{NID: ni.NID.String(), Stage: StageLocal, AdvertisedBy: t.to}}
			r.byNID[ni.NID] = further
			t.advertised = append(t.advertised, further)
			r.running.Go(func() { r.end(further, r.walk(further)) })
		}
		const down = "the peer itself reports this NID as down"
		if !ni.Up && !slices.Contains(further.result.Notes, down) {
			further.result.Notes = append(further.result.Notes, down)
		}
	}
}

func (r *run) results() (results []Result) {
	neighbours := sync.OnceValue(host.Neighbours)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, named := range r.named {
		for _, t := range append([]*test{named}, named.advertised...) {
			if t.repeated {
				continue
			}
			result := t.result
			result.Notes = slices.Clone(result.Notes)
			if !t.ended {
				result.Seconds = time.Since(r.began).Seconds()
				result.fail(context.DeadlineExceeded)
			}
			if !result.OK {
				result.diagnose(cmp.Or(t.gateway, t.to), neighbours)
			}
			results = append(results, result)
		}
	}
	return results
}

// close follows the end of all tests. Its errors change no result, and a server ends a session that is left by itself.
func (r *run) close() {
	var ending sync.WaitGroup
	for _, s := range r.servers {
		ending.Go(func() { _ = s.session.End(r.ctx) })
	}
	ending.Wait()
	r.local.close(r.ctx)
}
