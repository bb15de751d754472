package check

// A run turns each name into a peer, and tests each peer on each of its ways. walk.go has the stages,
// gateway.go the first hop of a routed way, services.go Lustre's services and mount.go the MGS.
// results.go then gives each test its verdict, with the help of conflicts.go and dialback.go.
// blame.go names the suspects of a failure, and filesystem.go judges each mount string.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/internal/service/mgs"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// run is one call of [Run].
type run struct {
	ctx      context.Context
	began    time.Time
	local    *local
	running  sync.WaitGroup
	names    []*name
	mounts   []*mount
	samplers chan struct{}
	// traffic is read once, at the end, and before the nodes close.
	traffic func() map[pair]traffic

	mu            sync.Mutex // also guards the names, peers, tests and mounts
	peers         map[nid.NID]*peer
	tests         []*test // of all peers
	gateways      map[pair]func() gateway
	joins         map[nid.NID]func() error // by primary NID
	sessions      []*selftest.Session
	arp           *host.ARPSurvey
	firewall      *host.FirewallSurvey
	natTests      map[natTest]func() error
	openGreetings int // greetings that await a reply
}

// name is one NID or host among the targets.
type name struct {
	naming.Target
	// isOptional says that only mount strings have it, so it is passed over if this host lacks its net.
	isOptional bool
	resolved   chan struct{}
	peer       *peer // once resolved, unless that has failed
	lookup     test  // the result, until then
}

// peer is one NID.
type peer struct {
	nid          nid.NID
	host         string
	isNamed      bool // by a target, or by the MGS
	isRequired   bool
	advertisedBy nid.NID
	advertised   []*peer   // the NIDs that it was the first to tell of
	nids         []nid.NID // all that its node has
	reportedDown bool
	targets      []string
	tests        []*test
	isListed     bool // in the results
}

// test is the work on one way to a peer. Until that ends, its result says that the stage in progress did not finish.
type test struct {
	result Result
	peer   *peer
	way    localnode.Way
	// from is the way's local NID, and firstHop its gateway, or else the peer.
	from, firstHop nid.NID
	// hop is the node that a failure is at: the gateway, until that has passed.
	hop   nid.NID
	seen  lnd.Handshake
	err   error
	since time.Time // of its stage
	ended bool
	// isCutShort says that a deadline has ended it before a silence could mean anything.
	isCutShort   bool
	greetings    map[mgs.Service]*greeting
	introduction sync.Once     // of the kernel to the peer
	byKernel     bool          // its ping was lost, and the kernel had chosen the gateway
	answered     bool          // the peer has answered a ping
	nids         []nid.NID     // in that answer, the primary first
	latePings    uint32        // among the pings that look for packet loss
	pinged       chan struct{} // closed once answered is settled
	judged       *Result       // its verdict, once the run collects the results
}

func (t *test) isRouted() bool { return t.way.Gateway.IsValid() }

func (t *test) isBeyondGateway() bool { return t.hop != t.firstHop }

func parse(texts []string) (names []*name, mounts []*mount, err error) {
	known := map[naming.Target]*name{}
	for _, text := range texts {
		targets, err := naming.Parse(text)
		if err != nil {
			return nil, nil, err
		}
		m := &mount{fileSystem: naming.FileSystem(text), talks: map[*test]error{}}
		for _, target := range targets {
			n := known[target]
			if n == nil {
				n = &name{Target: target, isOptional: true, resolved: make(chan struct{})}
				n.lookup.result = Result{NID: target.String(), Host: target.Host, Stage: StageResolve}
				known[target], names = n, append(names, n)
			}
			n.isOptional = n.isOptional && m.fileSystem != ""
			m.names = append(m.names, n)
		}
		if m.fileSystem != "" {
			mounts = append(mounts, m)
		}
		if len(names) > nid.MaxExpansion {
			return nil, nil, fmt.Errorf("more than %d targets: narrow the ranges", nid.MaxExpansion)
		}
	}
	return names, mounts, nil
}

func newRun(ctx context.Context, o Options) *run {
	r := &run{
		ctx: ctx, began: time.Now(), local: newLocal(o, kernel.FromContext(ctx)), samplers: make(chan struct{}, maxSamplers),
		peers: map[nid.NID]*peer{}, gateways: map[pair]func() gateway{}, joins: map[nid.NID]func() error{}, natTests: map[natTest]func() error{},
	}
	r.traffic = sync.OnceValue(r.local.trafficSinceStart)
	return r
}

func (r *run) start(names []*name, mounts []*mount) {
	r.mu.Lock() // no peer can advertise a NID before the targets have claimed theirs
	defer r.mu.Unlock()
	r.names, r.mounts = names, mounts
	if len(mounts) > 0 {
		r.running.Go(r.lookAtModules)
	}
	for _, n := range names {
		n.lookup.since = r.began
		if n.Host == "" {
			r.claimLocked(n, n.NID)
		} else {
			r.running.Go(func() { r.resolve(n) })
		}
	}
	for _, m := range mounts {
		r.running.Go(func() { r.askMGS(m) })
	}
}

func (r *run) resolve(n *name) {
	to, err := n.Resolve(r.ctx)
	if err != nil {
		r.end(&n.lookup, &lnd.ConnError{Fault: FaultUnresolved, Err: err, Advice: fmt.Sprintf("see 'getent hosts %s', or write a NID like 192.0.2.1@%v", n.Host, n.Net)})
		close(n.resolved)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claimLocked(n, to)
}

func (r *run) claimLocked(n *name, to nid.NID) {
	p := r.peerLocked(to, nid.NID{})
	p.isNamed, p.isRequired = true, p.isRequired || !n.isOptional
	p.host = cmp.Or(p.host, n.Host)
	n.peer = p
	close(n.resolved)
}

// peerLocked returns the peer with a NID, and starts its tests if it is new. namedBy is the node that has told of it, if one has.
func (r *run) peerLocked(to, namedBy nid.NID) *peer {
	if p := r.peers[to]; p != nil {
		return p
	}
	p := &peer{nid: to}
	r.peers[to] = p
	ways, err := r.local.ways(to)
	if node := r.local.Node; node != nil && namedBy.IsValid() && !node.Allows(to) {
		ways, err = nil, unusable(errors.New("it is not among the NIDs that this node allows"), "")
	}
	if err != nil {
		t := r.addTestLocked(p, localnode.Way{})
		r.endLocked(t, err)
		close(t.pinged)
	}
	for _, way := range ways {
		t := r.addTestLocked(p, way)
		r.surveyLocked(t)
		r.running.Go(func() { r.walk(t) })
	}
	return p
}

func (r *run) addTestLocked(p *peer, way localnode.Way) *test {
	hop := way.Hop(p.nid)
	t := &test{peer: p, way: way, from: way.From.NID, firstHop: hop, hop: hop, since: time.Now(), greetings: map[mgs.Service]*greeting{}, pinged: make(chan struct{})}
	t.result = Result{NID: p.nid.String(), Stage: StageLocal, Source: t.from, Gateway: way.Gateway}
	p.tests = append(p.tests, t)
	r.tests = append(r.tests, t)
	return t
}

// locked makes a change under the run's mutex.
func (r *run) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// once does the work that many tests share, and has the later ones wait for its result. The run's mutex guards results.
func once[Key comparable, T any](r *run, results map[Key]func() T, key Key, work func() T) T {
	r.mu.Lock()
	if results[key] == nil {
		results[key] = sync.OnceValue(work)
	}
	result := results[key]
	r.mu.Unlock()
	return result()
}

func (r *run) enter(t *test, stage Stage) {
	r.locked(func() {
		if t.result.Stage != stage {
			t.result.Stage, t.since = stage, time.Now()
		}
	})
}

func (r *run) note(t *test, format string, args ...any) {
	r.locked(func() { t.result.Notes = append(t.result.Notes, fmt.Sprintf(format, args...)) })
}

func (r *run) warn(t *test, format string, args ...any) {
	r.locked(func() { t.result.Warnings = append(t.result.Warnings, fmt.Sprintf(format, args...)) })
}

func (r *run) end(t *test, err error) { r.locked(func() { r.endLocked(t, err) }) }

func (r *run) endLocked(t *test, err error) {
	timedOut := r.ctx.Err() != nil || isAnyOf(err, context.DeadlineExceeded, errLostBeyond, errNoAnswer)
	t.ended, t.err = true, err
	t.isCutShort = timedOut && time.Since(t.since) < verdict.MinSilence
	t.result.Seconds = time.Since(r.began).Seconds()
}

func (r *run) timeLeft() time.Duration {
	deadline, _ := r.ctx.Deadline()
	return time.Until(deadline)
}

// mostOfTheTime is for a step that something has to follow, even if it hangs.
func (r *run) mostOfTheTime() (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.ctx, r.timeLeft()*2/3)
}

// close follows the end of all tests. Its errors change no result, and a server ends a session that is left by itself.
func (r *run) close() {
	r.traffic()
	r.arp.Close()
	r.locked(r.firewall.Close)
	var ending sync.WaitGroup
	for _, session := range r.sessions {
		ending.Go(func() { _ = session.End(r.ctx) })
	}
	ending.Wait()
	r.local.close(r.ctx)
}
