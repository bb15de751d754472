package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/nid"
)

// serversOf returns the servers of client i.
func (d Distribution) serversOf(i int, servers []nid.NID) (own []nid.NID) {
	for j := range d.Servers {
		own = append(own, servers[(i/d.Clients*d.Servers+j)%len(servers)])
	}
	return own
}

// conductor runs a case as the console of other nodes, in the legs that flow.go describes.
type conductor struct {
	*runner
	work  selftest.Work
	nodes []nid.NID // the clients, and then the other servers
	flows []*flow   // that have not failed
	meter *meter
	// The warm-up ends at warm. The case ends at deadline, if it has not been measured for its duration by then.
	warm, deadline time.Time
	notBefore      time.Time // of the next leg
}

func (r *runner) conduct(ctx context.Context, c Case) error {
	k := &conductor{runner: r, work: c.work(), nodes: container.Distinct(slices.Concat(r.plan.From, r.plan.To)), meter: r.newMeter(c)}
	for i, client := range r.plan.From {
		for _, server := range r.plan.Distribute.serversOf(i, r.plan.To) {
			k.flows = append(k.flows, &flow{pair: pair{client, server}})
		}
	}
	for len(k.flows) > 0 && !k.isOver() {
		if err := sched.Sleep(ctx, time.Until(k.notBefore)); err != nil {
			return err
		}
		if err := r.inSession(ctx, func(s session) error { return k.newLeg(s).run(ctx) }); err != nil {
			return err
		}
	}
	k.meter.sample()
	k.meter.report(r.observer.Result)
	return nil
}

func (k *conductor) isOver() bool {
	return k.meter.hasEnough() || (!k.deadline.IsZero() && time.Now().After(k.deadline))
}

// newLeg picks the flows that run next.
func (k *conductor) newLeg(session session) *leg {
	l := &leg{conductor: k, session: session, stage: loading, tests: map[nid.NID][]*test{}, progress: map[nid.NID]progress{}}
	for _, f := range k.flows {
		l.stage = min(l.stage, f.stage)
	}
	for _, f := range k.flows {
		others := l.tests[f.from]
		waits := len(others) > 0 && (f.isSuspect || others[0].isSuspect)
		if l.stage == proving && (f.stage > proving || waits) {
			continue
		}
		if len(others) == 0 {
			l.clients = append(l.clients, f.from)
		}
		t := f.test(l.stage, k.work.Concurrency)
		l.tests[f.from] = append(others, t)
		l.all = append(l.all, t)
	}
	return l
}

// nameServers finds by which NIDs each client may know its servers. The nodes have joined the session.
func (k *conductor) nameServers(ctx context.Context, session session) error {
	ctx, cancel := context.WithTimeout(ctx, k.plan.Timeout)
	defer cancel()
	replies := make([]lnet.PingReply, len(k.nodes))
	if err := selftest.Each(k.nodes, func(i int, node nid.NID) (err error) {
		if replies[i], err = k.ping(ctx, node); err != nil {
			return fmt.Errorf("cannot ask %v for its NIDs: %w", node, err)
		}
		return nil
	}); err != nil {
		return err
	}
	described, clientWith := map[nid.NID]*lnet.PingReply{}, map[nid.NID]nid.NID{}
	for i, node := range k.nodes {
		described[node] = &replies[i]
	}
	for _, client := range k.plan.From {
		if other, isTwice := clientWith[client]; isTwice {
			return fmt.Errorf("the clients %v and %v are one node, whose counters cannot tell them apart: name it once", other, client)
		}
		for _, ni := range described[client].NIs {
			clientWith[ni.NID] = client
		}
	}
	if !slices.ContainsFunc(k.plan.From, func(client nid.NID) bool { return session.Destination(client).Positional }) {
		k.meter.result.Stack = StackKernel
	}
	for _, f := range k.flows {
		f.names = []nid.NID{f.to}
		if isStock := !session.Destination(f.from).Positional; isStock {
			f.names, f.retries = namesFor(f.to, described[f.from], described[f.to]), selftest.StockRetries
		}
	}
	return nil
}

// inSession calls use with a new session, which it ends afterwards. Stock nodes free a test's buffers only with its session.
func (r *runner) inSession(ctx context.Context, use func(session) error) error {
	session := r.newSession()
	err := use(session)
	return cmp.Or(err, session.End(ctx))
}
