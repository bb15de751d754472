package check

// A node that answers a ping may have no target mounted, or no route back, or a path that drops large packets.
// A request to one of Lustre's services shows all three, and leaves nothing on the server.

import (
	"context"
	"errors"
	"fmt"

	"github.com/lnetd/lnetd/internal/service/mgs"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// greeting is the request to one service, on a test's way.
type greeting struct {
	// isClaim is false if nothing says that the node should run the service.
	isClaim      bool
	small, large error
}

// errNotSent is the outcome of a greeting that only the kernel could send.
var errNotSent = errors.New("only this host's own LNet node can use the source NID")

// greetLocked starts a service's greeting on a test's way, unless that has been done.
func (r *run) greetLocked(t *test, service mgs.Service, isClaim bool) {
	if g := t.greetings[service]; g != nil {
		g.isClaim = g.isClaim || isClaim
		return
	}
	g := &greeting{isClaim: isClaim, small: mgs.ErrNoEvidence}
	t.greetings[service] = g
	r.running.Go(func() {
		client, err := r.clientFor(r.ctx, t, service)
		r.locked(func() { r.openGreetings++ })
		defer r.locked(func() { r.openGreetings-- })
		if err == nil {
			err = client.Greet(r.ctx)
		}
		triesLarge := err == nil && t.needsLargeRequest()
		r.locked(func() {
			if g.small = err; triesLarge {
				g.large = mgs.ErrNoEvidence
			}
		})
		if triesLarge {
			err := client.GreetLarge(r.ctx)
			r.locked(func() { g.large = err })
		}
	})
}

// needsLargeRequest is false where the handshake has sent a packet of full size all the way.
func (t *test) needsLargeRequest() bool {
	kind := t.peer.nid.Net().Type
	return t.isRouted() || (kind != nid.TCP && kind != nid.Lo)
}

// clientFor waits until a test's peer has answered a ping.
func (r *run) clientFor(ctx context.Context, t *test, service mgs.Service) (*mgs.Client, error) {
	if !isClosedWithin(ctx, t.pinged) || !t.answered {
		return nil, mgs.ErrNoEvidence
	}
	s, err := r.local.senderFor(t.way, t.peer.nid, true)
	if err != nil || s.Node == nil {
		return nil, errNotSent
	}
	if s.Borrowed && !s.Gateway.IsValid() && r.local.kernel.Has(s.From) {
		t.introduction.Do(func() { r.introduceKernel(s.From, t.peer.nid) })
	}
	return &mgs.Client{Node: s.Node, Service: service, From: s.From, To: t.peer.nid, Gateway: s.Gateway}, nil
}

// introduceKernel has the kernel connect to a server. Before a server replies to a user process it pings that NID's
// node, and without a connection it would have to dial: see dialback.go.
func (r *run) introduceKernel(from, to nid.NID) {
	ctx, cancel := context.WithTimeout(r.ctx, r.timeLeft()/4)
	defer cancel()
	_, _ = r.local.host.Ping(ctx, from, to) // the request will tell
}

// serviceFailure returns the failure that a test's greetings have shown, if any. A service that is absent is for the mount to judge.
func (t *test) serviceFailure() error {
	for _, service := range []mgs.Service{mgs.MDS, mgs.OSS, mgs.MGS} {
		switch g := t.greetings[service]; {
		case g == nil:
		case errors.Is(g.small, mgs.ErrUnanswered) && t.isRouted():
			return noWayBack(lnd.Stage(StageService), fmt.Errorf("its %v %w", service, g.small), t.from)
		case errors.Is(g.small, mgs.ErrUnanswered):
			return &lnd.ConnError{Stage: lnd.Stage(StageService), Fault: lnd.FaultSilent, Err: fmt.Errorf("its %v %w", service, g.small), Advice: silentServiceAdvice}
		case errors.Is(g.large, mgs.ErrLargeLost):
			return t.largeLost(fmt.Errorf("small messages pass, but a request of %d KiB to its %v did not arrive", service.LargeSize()>>10, service))
		}
	}
	return nil
}

const silentServiceAdvice = "see the server's log: it is hung or overloaded, or cannot dial this client back"

// oddAnswer returns an error if the request to a target's service has ended in a way that proves nothing, as with a malformed reply.
func (t *test) oddAnswer() error {
	for _, service := range []mgs.Service{mgs.MDS, mgs.OSS} {
		g := t.greetings[service]
		if g == nil || !g.isClaim || g.small == nil || isAnyOf(g.small, errNotSent, mgs.ErrNoServer, mgs.ErrNoEvidence) {
			continue
		}
		return &lnd.ConnError{Stage: lnd.Stage(StageService), Fault: FaultNotTested, Err: fmt.Errorf("the request to its %v: %w", service, g.small), Advice: "try again, and see the server's log"}
	}
	return nil
}

// hasOpenGreeting reports whether the time ended before a service could tell.
func (t *test) hasOpenGreeting() bool {
	for _, g := range t.greetings {
		if (g.isClaim && errors.Is(g.small, mgs.ErrNoEvidence)) || errors.Is(g.large, mgs.ErrNoEvidence) {
			return true
		}
	}
	return false
}

// carriedLarge reports whether a large packet is known to have reached the peer.
func (t *test) carriedLarge() bool {
	if t.ended && t.err == nil && t.result.Stage == StageBulk {
		return true
	}
	if !t.needsLargeRequest() {
		return t.seen.FullSize > 0 && !t.seen.FullSizeLost
	}
	for _, g := range t.greetings {
		if g.small == nil && g.large == nil {
			return true
		}
	}
	return false
}

// largeLost gives a remedy that can work: IP's ping does not cross an LNet router.
func (t *test) largeLost(evidence error) error {
	advice := fmt.Sprintf("give both ends and every switch between them one MTU; 'ping -M do -s SIZE %v' finds the largest packet that passes", t.hop.Addr())
	if t.isBeyondGateway() {
		advice = fmt.Sprintf("give the hosts and switches of each net one MTU; run 'lnetd check %v' on the gateway to see which side of it is at fault", t.peer.nid)
	}
	return &lnd.ConnError{Stage: lnd.Stage(StageBulk), Fault: FaultBulk, Err: evidence, Advice: advice}
}
