package lnetctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

const (
	maxCount = 1_000_000
	// maxSeries is how many targets are pinged repeatedly at once. Each spends most of its time waiting.
	maxSeries = 4096
)

// repetition holds --count and --interval.
type repetition struct {
	count    int
	interval time.Duration
}

func (r repetition) check(flags *pflag.FlagSet) error {
	switch {
	case flags.Changed("count") && (r.count < 1 || r.count > maxCount):
		return cmdline.Usagef("--count must be from 1 to %d", maxCount)
	case flags.Changed("interval") && r.count == 0:
		return cmdline.Usagef("--interval needs --count")
	}
	return nil
}

// pingSeries is what --count adds to a line of JSON. It counts all pings to a target, or those through one Gateway.
type pingSeries struct {
	Gateway     nid.NID    `json:"gateway,omitzero"`
	Sent        int        `json:"sent"`
	Received    int        `json:"received"`
	RTT         *roundTrip `json:"rtt_us,omitempty"`
	Retransmits *uint32    `json:"retransmits,omitempty"` // of the tcp connections to the target
	// Gateways has a part for each router that the pings took in turn, if there are several.
	Gateways []pingSeries `json:"gateways,omitempty"`

	times []time.Duration
}

// chooseGateways returns those that the source can reach, unless there is no choice.
func chooseGateways(ctx context.Context, p pinger, to, source nid.NID) (list []pingSeries) {
	for _, gateway := range p.gateways(ctx, to) {
		if !source.IsValid() || source.Net() == gateway.Net() {
			list = append(list, pingSeries{Gateway: gateway})
		}
	}
	if len(list) < 2 {
		return nil
	}
	return list
}

type roundTrip struct {
	Min float64 `json:"min"`
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// summarize leaves out the first of several times, which may include connecting.
func summarize(times []time.Duration) *roundTrip {
	if len(times) == 0 {
		return nil
	}
	times = slices.Sorted(slices.Values(times[min(1, len(times)-1):]))
	at := func(percent int) float64 {
		rank := max((len(times)*percent+99)/100, 1)
		return float64(times[rank-1]) / float64(time.Microsecond)
	}
	return &roundTrip{at(0), at(50), at(99), at(100)}
}

func retransmitsByPeer(connections []lnet.ConnectionInfo) map[nid.NID]uint32 {
	counts := map[nid.NID]uint32{}
	for _, c := range connections {
		if c.Local.Net().Type == nid.TCP && c.State == "established" && !c.Peer.IsUser() {
			counts[c.Peer.NID] += c.TCP.Retransmits
		}
	}
	return counts
}

// pingRepeatedly prints a line for each target at the end. An interrupt ends the series early.
func (a *app) pingRepeatedly(ctx context.Context, targets []cmdline.Target, source nid.NID, p pinger, repeat repetition) (failure error) {
	before := retransmitsByPeer(p.connections(ctx))
	results := make([]pingResult, len(targets))
	var pinging errgroup.Group
	pinging.SetLimit(maxSeries)
	if _, isDaemon := p.(daemonPinger); isDaemon { // which takes only so many requests at once
		pinging.SetLimit(maxPings)
	}
	for i, t := range targets {
		pinging.Go(func() error {
			results[i] = a.series(ctx, t, source, p, repeat)
			return nil
		})
	}
	_ = pinging.Wait() // none fails
	after := retransmitsByPeer(p.connections(ctx))
	for i, r := range results {
		if now, onTCP := after[targets[i].NID]; onTCP {
			r.Retransmits = new(now - min(now, before[targets[i].NID]))
		}
		if !r.OK {
			failure = cmdline.ErrReported
			a.Complain(errors.New(r.Error))
		}
		if r.Note != "" && !a.JSON {
			a.Notef("%s: %s", r.NID, r.Note)
		}
		cmdline.Present(a.App, r.NID+": "+r.describe(), r)
	}
	return failure
}

func (a *app) series(ctx context.Context, t cmdline.Target, source nid.NID, p pinger, repeat repetition) pingResult {
	r := pingResult{NID: t.Name, pingSeries: new(pingSeries)}
	r.Gateways = chooseGateways(ctx, p, t.NID, source)
	began, lastErr := time.Now(), t.Err
	for t.Err == nil && r.Sent < repeat.count {
		due := time.After(repeat.interval)
		through := new(pingSeries)
		if len(r.Gateways) > 0 {
			through = &r.Gateways[r.Sent%len(r.Gateways)]
		}
		got, err := p.ping(ctx, control.PingRequest{To: t.NID, Source: source, Gateway: through.Gateway, Timeout: a.Timeout})
		if ctx.Err() != nil {
			break
		}
		r.Sent++
		through.Sent++
		if err != nil {
			lastErr = err
		} else {
			r.take(got, t.NID)
			r.times = append(r.times, got.took)
			through.times = append(through.times, got.took)
		}
		if r.Sent < repeat.count {
			select {
			case <-due:
			case <-ctx.Done():
			}
		}
	}
	r.Received, r.RTT, r.Seconds = len(r.times), summarize(r.times), time.Since(began).Seconds()
	for i := range r.Gateways {
		g := &r.Gateways[i]
		g.Received, g.RTT = len(g.times), summarize(g.times)
	}
	switch {
	case t.Err != nil:
		r.Error = t.Err.Error()
	case r.Sent == 0:
		r.Error = fmt.Sprintf("%s: interrupted before the first answer", r.NID)
	case lastErr != nil:
		r.Error = fmt.Sprintf("%d of %d pings failed; the last: %v", r.Sent-r.Received, r.Sent, lastErr)
	}
	r.OK = r.Error == ""
	return r
}

// describe returns a line, and one more for each gateway.
func (s *pingSeries) describe() string {
	lost := 100 * float64(s.Sent-s.Received) / float64(max(s.Sent, 1))
	text := fmt.Sprintf("%d sent, %d received, %.3g%% lost", s.Sent, s.Received, lost)
	if s.Retransmits != nil {
		text += fmt.Sprintf(", %d TCP retransmits", *s.Retransmits)
	}
	if t := s.RTT; t != nil {
		text += fmt.Sprintf("; round trip min %.0f, median %.0f, p99 %.0f, max %.0f µs", t.Min, t.P50, t.P99, t.Max)
	}
	text += "\n"
	for _, g := range s.Gateways {
		text += fmt.Sprintf("  through %v: %s", g.Gateway, g.describe())
	}
	return text
}
