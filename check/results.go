package check

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd"
)

// collector turns the tests into results, as they stand.
type collector struct {
	*run
	lasted     time.Duration
	sums       map[pair]traffic
	neighbours func() map[netip.Addr]host.Neighbour
	listed     map[*peer][]Result
	results    []Result
}

func (r *run) results() []Result {
	c := &collector{run: r, sums: r.traffic(), neighbours: sync.OnceValue(host.Neighbours), listed: map[*peer][]Result{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	c.lasted = time.Since(r.began)
	for _, n := range r.names {
		if n.peer == nil {
			c.results = append(c.results, c.resultOf(&n.lookup))
		} else {
			c.listWithAdvertised(n.peer)
		}
	}
	for _, m := range r.mounts {
		for _, p := range m.servers {
			c.listWithAdvertised(p)
		}
	}
	for _, m := range r.mounts {
		c.results = append(c.results, c.verdict(m))
	}
	return c.results
}

func (c *collector) listWithAdvertised(p *peer) {
	c.list(p)
	for _, further := range p.advertised {
		if !further.isNamed {
			c.list(further)
		}
	}
}

func (c *collector) list(p *peer) {
	if c.listed[p] != nil {
		return
	}
	for _, t := range p.tests {
		result := c.resultOf(t)
		result.Host, result.Targets = p.host, slices.Compact(slices.Sorted(slices.Values(p.targets)))
		result.Skipped = result.Skipped || (isUnusable(t.err) && !p.isRequired)
		if !p.isNamed {
			result.AdvertisedBy = p.advertisedBy
		}
		if p.reportedDown {
			result.Notes = append(result.Notes, "the peer itself reports this NID as down")
		}
		if isLeftAside := c.local.node != nil && c.local.guesses(p.nid); c.local.note != "" && !isLeftAside {
			result.Notes = append(result.Notes, c.local.note)
		}
		c.listed[p] = append(c.listed[p], result)
	}
	c.results = append(c.results, c.listed[p]...)
}

func (c *collector) resultOf(t *test) Result {
	result, err := t.result, t.err
	result.Notes, result.Warnings = slices.Clone(result.Notes), slices.Clone(result.Warnings)
	isBeyondGateway := t.way.Gateway.IsValid() && t.hop != t.way.Gateway
	if !t.ended {
		result.Seconds, err = c.lasted.Seconds(), context.DeadlineExceeded
		if isBeyondGateway && result.Stage == StagePing {
			err = errLostBeyond
		}
	}
	switch {
	case err == nil:
		result.OK = true
		result.addTraffic(c.sums[pair{t.way.From.NID, t.way.Hop(t.peer.nid)}], t.seen.PeerMTU)
	case errors.Is(err, errLostBeyond):
		t.blame(&result)
	case errors.Is(err, errUnproven):
		result.Skipped, result.Fault, result.Evidence = true, lnd.FaultNotTested, err.Error()
		result.Cause, result.Advice = "the way beyond the gateway was not tested", errBorrowed.Advice
	default:
		c.explain(t, err, &result)
	}
	return result
}

func (c *collector) explain(t *test, err error, result *Result) {
	result.fail(err)
	if !slices.Contains([]Stage{StageLocal, StagePing, StageBulk}, result.Stage) && result.Fault != lnd.FaultGateway {
		result.SourcePort, result.Port = t.seen.LocalPort, t.seen.RemotePort
	}
	if result.isUnanswered(t.hop) {
		table := c.neighbours()
		result.weighARP(t.hop, table[t.hop.Addr()], time.Since(c.began))
	}
	result.diagnose(t.hop)
	isGatewaysFault := t.hop == t.way.Gateway && result.Stage != StageLocal
	if t.way.Gateway.IsValid() && isGatewaysFault && result.Fault != lnd.FaultGateway {
		result.Cause = fmt.Sprintf("the gateway %v fails: %s", t.way.Gateway, result.Cause)
	}
}
