package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/internal/service/sender"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// railTime is how long a gateway's further NIDs get to take a connection.
const railTime = time.Second

// errLostBeyond is the failure of a ping that a gateway has taken. The other gateways show whose fault that is.
var errLostBeyond = errors.New("the gateway took the ping, and no answer came back")

// errUnproven is the outcome of a routed test that only another node on this host could finish.
var errUnproven = errors.New("the gateway passes a probe, and nothing was sent through it: another node on this host has the source NID")

// gateway is the first hop of many tests. It is tested once.
type gateway struct {
	seen  lnd.Handshake
	stage Stage
	reply lnet.PingReply // unless only the kernel can send
	err   error
}

func (r *run) gatewayOf(way localnode.Way) gateway {
	return once(r, r.gateways, pair{way.From.NID, way.Gateway}, func() (g gateway) {
		g.err = r.testGateway(&g, way)
		return g
	})
}

func (r *run) testGateway(g *gateway, way localnode.Way) (err error) {
	g.stage = StageConnect
	if g.seen, err = r.handshake(way.From.NID, way.Gateway); err != nil {
		return err
	}
	s, err := r.local.senderFor(way, way.Gateway, r.local.Bulk)
	switch {
	case errors.Is(err, lnet.ErrAddressInUse):
		g.stage = StageHandshake
		return errUnproven
	case err != nil:
		return &lnd.ConnError{Stage: lnd.StageLocal, Err: err}
	case s.Node == nil:
		return nil
	}
	g.stage = StagePing
	if g.reply, err = s.Node.Ping(r.ctx, way.Gateway, lnet.PingOptions{Source: s.From}); err != nil {
		return err
	}
	if s, err = r.local.senderFor(way, way.Gateway, false); err == nil {
		ctx, cancel := context.WithTimeout(r.ctx, min(railTime, r.timeLeft()/4))
		defer cancel()
		s.ConnectRails(ctx, g.reply)
	}
	return err
}

func (r *run) reachRouted(t *test) (s sender.Sender, err error) {
	to := t.peer.nid
	r.enter(t, StageConnect)
	g := r.gatewayOf(t.way)
	r.noteHandshake(t, g.seen)
	r.locked(func() { t.result.Stage = g.stage })
	if g.err != nil {
		return s, g.err
	}
	if s, err = r.local.senderFor(t.way, to, r.local.Bulk); err != nil {
		return s, err
	}
	farSide := slices.DeleteFunc(slices.Clone(g.reply.NIs), func(ni lnet.PingNI) bool { return ni.NID.Net() != to.Net() })
	r.locked(func() { t.result.FarSide = farSide })
	if err := judgeGateway(t.way, s.Node != nil, g.reply.Router, farSide); err != nil {
		return s, err
	}
	r.locked(func() { t.hop, t.result.Stage, t.since = to, StagePing, time.Now() })
	if slices.ContainsFunc(farSide, func(ni lnet.PingNI) bool { return ni.NID == to }) {
		r.note(t, "this NID is the gateway's own, so forwarding was not tested") // a gateway refuses to forward to itself
		return s, nil
	}
	reply, err := r.pingThrough(t, s)
	if _, isFirstHop := errors.AsType[*lnd.ConnError](err); isFirstHop {
		r.locked(func() { t.hop = t.way.Gateway })
		return s, err
	}
	if err != nil {
		return s, errLostBeyond
	}
	r.answered(t, reply)
	return s, nil
}

// judgeGateway weighs what a gateway says of itself, if it has been heard, and what this host's node says of the route.
func judgeGateway(way localnode.Way, wasHeard, routes bool, farSide []lnet.PingNI) error {
	failure := &lnd.ConnError{Stage: lnd.StageRoute, Fault: FaultGateway, Advice: "see 'lnetctl net show' on the gateway"}
	isUp := slices.ContainsFunc(farSide, func(ni lnet.PingNI) bool { return ni.Up })
	switch {
	case wasHeard && !routes:
		failure.Err = fmt.Errorf("the gateway %v has routing off", way.Gateway)
		failure.Advice = "unless it is out of service on purpose, run 'lnetctl set routing 1' there"
	case wasHeard && len(farSide) > 0 && !isUp:
		failure.Err = fmt.Errorf("the gateway %v reports its side on %v down", way.Gateway, way.Net)
		failure.Advice = fmt.Sprintf("check its link to %v, and that the servers there have a route through it: it marks a side down that nobody pings", way.Net)
	case wasHeard && len(farSide) == 0 && way.Hops == 1:
		failure.Err = fmt.Errorf("the gateway %v has no interface on %v, and the route has one hop", way.Gateway, way.Net)
	case way.Down != "":
		failure.Err = fmt.Errorf("the gateway %v takes a connection, but is not used: %s", way.Gateway, way.Down)
		failure.Advice = "if it has just come back, wait a minute for this host's next check of it; otherwise " + failure.Advice
	default:
		return nil
	}
	return failure
}

// pingThrough pings a peer beyond a gateway. If the kernel has to send, it takes the gateways
// in turn, so each gateway's test makes two pings, and one answer is enough.
func (r *run) pingThrough(t *test, s sender.Sender) (reply lnet.PingReply, err error) {
	if s.Node != nil {
		return s.Ping(r.ctx, t.peer.nid)
	}
	const pings = 2
	r.note(t, "the kernel sent the pings, since only it can use %v, and it chooses their gateway; use --source with another address to test through each", s.From)
	ctx, cancel := r.mostOfTheTime()
	defer cancel()
	var replies [pings]lnet.PingReply
	var errs [pings]error
	var pinging sync.WaitGroup
	for i := range pings {
		pinging.Go(func() { replies[i], errs[i] = s.Ping(ctx, t.peer.nid) })
	}
	pinging.Wait()
	answered := slices.Index(errs[:], nil)
	if answered < 0 {
		r.locked(func() { t.byKernel = true })
		return reply, errs[0]
	}
	if errors.Join(errs[:]...) != nil {
		r.warn(t, someLost)
	}
	return replies[answered], nil
}

const someLost = "some of the kernel's pings got no answer, so one of its gateways loses messages"

// noWayBack is the failure of a routed peer that takes a request, and whose reply does not come.
func noWayBack(stage lnd.Stage, evidence error, from nid.NID) error {
	return &lnd.ConnError{Stage: stage, Fault: FaultNoWayBack, Err: evidence, Advice: returnRouteAdvice(from)}
}

func returnRouteAdvice(from nid.NID) string {
	return fmt.Sprintf("see 'lnetctl route show -v' on the peer: it needs a route to %v that is up", from.Net())
}
