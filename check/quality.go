package check

// A path that answers can still be bad: it loses packets, has a small MTU, or has failed the kernel lately.

import (
	"context"
	"fmt"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/service/sender"
	"github.com/lnetd/lnetd/nid"
)

const (
	// At a loss of 10%, all samplePings are on time once in 800 runs. A busy host can delay one ping, so up to morePings follow a single late one.
	samplePings, morePings = 64, 256
	// proofOfLoss is the least number of late pings, or of retransmits, for a warning.
	proofOfLoss = 2
	sampleTime  = time.Second
	maxSamplers = 256
	// lateBy is a little less than TCP's and RDMA's shortest waits before they send again.
	lateBy = 150 * time.Millisecond
	// largestMTU is as far as TCP's segments follow the MTU. Beyond it the peer's window bounds them.
	largestMTU = 16000
)

// sample pings a peer that has passed some more, so that a loss shows.
func (r *run) sample(t *test, s sender.Sender) {
	if r.local.OnePing {
		return
	}
	select {
	case r.samplers <- struct{}{}:
		defer func() { <-r.samplers }()
	case <-r.ctx.Done():
	}
	sent, late, fastest := 0, 0, sampleTime
	pingWhile := func(isWanted func() bool) {
		for end := time.Now().Add(min(sampleTime, r.timeLeft()-sampleTime/2)); isWanted() && time.Now().Before(end); sent++ {
			ctx, cancel := context.WithTimeout(r.ctx, sampleTime/2+4*fastest)
			began := time.Now()
			_, err := s.Ping(ctx, t.peer.nid)
			took := time.Since(began)
			cancel()
			fastest = min(fastest, took)
			if err != nil || took > lateBy+4*fastest {
				late++
			}
		}
	}
	pingWhile(func() bool { return sent < samplePings })
	pingWhile(func() bool { return late > 0 && late < proofOfLoss && sent < samplePings+morePings })
	r.locked(func() { t.latePings = uint32(late) })
	isCounted := s.From.Net().Type == nid.TCP && !s.Gateway.IsValid() // TCP's own count is surer
	switch {
	case sent == 0:
		r.note(t, "no time was left to look for packet loss; raise --timeout")
	case late > 0 && late < proofOfLoss:
		r.note(t, "%d of %d pings was late or lost, which is too few to tell a lossy path from a busy host", late, sent)
	case late > 0 && !isCounted:
		r.warn(t, "%d of %d pings were late or lost, while the fastest took %v: the path loses packets, or a node on it is overloaded",
			late, sent, fastest.Round(10*time.Microsecond))
	}
}

// warnOfHealth passes on what the kernel thinks of the NIDs on a test's way.
func (r *run) warnOfHealth(t *test) {
	const format = "the kernel rates the health of %v at %d of %d, so its messages have failed there lately"
	if !r.local.kernel.Has(t.from) {
		return
	}
	if health, err := r.local.host.LocalHealth(t.from); err == nil && health < lnet.MaxHealth {
		r.warn(t, format, t.from, health, lnet.MaxHealth)
	}
	if health, err := r.local.host.PeerHealth(t.firstHop); err == nil && health < lnet.MaxHealth {
		r.warn(t, format, t.firstHop, health, lnet.MaxHealth)
	}
}

// traffic sums a pair's established connections.
type traffic struct {
	depth                           int
	segments, retransmits, needless uint32
	localMTU, pathMTU               int
	latePings                       uint32
}

// losesPackets passes over a few needless retransmits, which TCP also makes for a peer that is slow to answer.
// They mean that the answers are lost if they are many, or come with late pings: a slow peer's kernel acknowledges long before a ping is late.
func (t traffic) losesPackets() bool {
	const few, fewShare = 2, 0.05
	areMany := t.retransmits > few && float64(t.retransmits) > fewShare*float64(t.segments)
	return t.retransmits >= t.needless+proofOfLoss || areMany || min(t.retransmits, t.latePings) >= proofOfLoss
}

func trafficOf(nodes ...*lnet.Node) map[pair]traffic {
	sums := map[pair]traffic{}
	for _, node := range nodes {
		for _, c := range node.Connections() {
			if c.State != "established" || c.Peer.IsUser() {
				continue
			}
			key := pair{c.Local, c.Peer.NID}
			sum := sums[key]
			sums[key] = traffic{c.Depth, sum.segments + c.TCP.Segments, sum.retransmits + c.TCP.Retransmits, sum.needless + c.TCP.Needless, c.TCP.LocalMTU, c.TCP.PathMTU, 0}
		}
	}
	return sums
}

func (l *local) trafficSinceStart() map[pair]traffic {
	if l.Node == nil {
		return trafficOf(l.senders.Started()...)
	}
	sums := trafficOf(l.Node)
	for key, now := range sums {
		before := l.before[key]
		now.segments -= min(before.segments, now.segments) // a connection may have been replaced
		now.retransmits -= min(before.retransmits, now.retransmits)
		now.needless -= min(before.needless, now.needless)
		sums[key] = now
	}
	return sums
}

// addTraffic adds what TCP has seen on the first hop. peerMTU is 0 if it is not known.
func (r *Result) addTraffic(sum traffic, peerMTU int) {
	const rule = "hosts on one network should have one MTU"
	hop := "the peer"
	if r.Gateway.IsValid() {
		hop = "the gateway"
	}
	r.Retransmits, r.MTU = sum.retransmits, sum.pathMTU
	if sum.losesPackets() {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the path to %s loses packets: %d of %d TCP segments were retransmitted", hop, sum.retransmits, sum.segments))
	}
	switch {
	case sum.pathMTU < min(sum.localMTU, largestMTU):
		r.Warnings = append(r.Warnings, fmt.Sprintf("the MTU is %d here, and only %d at %s or on the way; %s", sum.localMTU, sum.pathMTU, hop, rule))
	case sum.localMTU > 0 && sum.localMTU < min(peerMTU, largestMTU):
		r.Warnings = append(r.Warnings, fmt.Sprintf("the MTU is %d at %s, and only %d here; %s", peerMTU, hop, sum.localMTU, rule))
	}
}
