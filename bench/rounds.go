package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/selftest"
	"github.com/lnetd/lnetd/nid"
)

// pairsAtOnce is the bound on a matrix's round. Each pair has one client.
func (p *Plan) pairsAtOnce() int { return cmp.Or(p.Parallel, len(p.To)) }

// matrixRun is a [Plan.Matrix] in progress.
type matrixRun struct {
	node     *lnet.Node
	plan     Plan
	observer Observer
	primary  map[nid.NID]nid.NID // two of the NIDs may be one node
	lost     map[nid.NID]error
	failed   []Result // with no node lost
	// These are of the current case.
	record  *record
	results []Result

	progressMu sync.Mutex // the observer's calls must not overlap
}

// runMatrix measures in rounds, in which no node is in two pairs. A pair that fails has a rate
// of 0. Once a node is lost or has failed, its pairs are not tried, since each could cost a timeout.
func runMatrix(ctx context.Context, node *lnet.Node, plan Plan, observer Observer) error {
	plan.Timeout = cmp.Or(plan.Timeout, 10*time.Second)
	m := &matrixRun{node: node, plan: plan, observer: observer, primary: map[nid.NID]nid.NID{}, lost: map[nid.NID]error{}}
	m.identify(ctx)
	m.markLost(ctx, plan.To)
	severalNodes := slices.ContainsFunc(plan.To, func(n nid.NID) bool { return m.primary[n] != m.primary[plan.To[0]] })
	if len(m.lost) == 0 && !severalNodes {
		return fmt.Errorf("a matrix needs two or more nodes, and these NIDs all belong to %v", m.primary[plan.To[0]])
	}
	for _, c := range plan.Cases {
		m.record, m.results = newRecord(), nil
		m.runBatches(ctx, c, plan.Pairs.of(plan.To))
		if matrices := Matrices(m.results); plan.Pairs != AllPairs && len(matrices) > 0 {
			matrices[0].SlowShare = plan.SlowShare
			m.runBatches(ctx, c, matrices[0].secondOpinions())
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	var failures error
	for _, n := range plan.To {
		failures = errors.Join(failures, m.lost[n])
	}
	if len(m.failed) > 0 {
		r := m.failed[0]
		failures = errors.Join(failures, fmt.Errorf("%d pairs failed, the first from %v to %v with: %s", len(m.failed), r.From, r.To, r.FirstError))
	}
	return failures
}

func (m *matrixRun) runBatches(ctx context.Context, c Case, batches iter.Seq[[]pair]) {
	for round := range m.rounds(batches) {
		results := m.runRound(ctx, c, round)
		if ctx.Err() != nil {
			return
		}
		for _, r := range results {
			m.observer.Result(r)
			if m.lossOf(r.From, r.To) != nil {
				continue
			}
			m.record.add(&r)
			m.results = append(m.results, r)
			if r.Errors > 0 {
				m.failed = append(m.failed, r)
			}
		}
	}
}

func (m *matrixRun) identify(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, m.plan.Timeout)
	defer cancel()
	primaries := slices.Clone(m.plan.To)
	// A node that does not answer counts as one of its own, and markLost says why.
	_ = selftest.Each(m.plan.To, func(i int, n nid.NID) error {
		reply, err := m.node.Ping(ctx, n, lnet.PingOptions{Source: m.plan.Source})
		if err == nil && len(reply.NIs) > 0 {
			primaries[i] = reply.NIs[0].NID
		}
		return err
	})
	for i, n := range m.plan.To {
		m.primary[n] = primaries[i]
	}
}

// markLost records as lost those nodes whose selftest does not answer. It changes nothing on them.
func (m *matrixRun) markLost(ctx context.Context, nodes []nid.NID) {
	session := selftest.NewCaller(m.node, m.plan.Source).NewSession(m.plan.Timeout, false)
	errs := make([]error, len(nodes))
	_ = selftest.Each(nodes, func(i int, n nid.NID) error {
		_, errs[i] = session.Refresh(ctx, n)
		return nil
	})
	for i, n := range nodes {
		if errs[i] != nil {
			m.lost[n] = fmt.Errorf("%s%w", lossPrefix(n), errs[i])
		}
	}
}

// lossPrefix begins the [Result.FirstError] of each pair that failed because n was lost.
func lossPrefix(n nid.NID) string { return fmt.Sprintf("the node %v was lost: ", n) }

func (m *matrixRun) lossOf(from, to nid.NID) error { return cmp.Or(m.lost[from], m.lost[to]) }

// rounds splits a batch where it is too large, or has a node twice.
func (m *matrixRun) rounds(batches iter.Seq[[]pair]) iter.Seq[[]pair] {
	return func(yield func([]pair) bool) {
		for waiting := range batches {
			waiting = slices.DeleteFunc(waiting, func(p pair) bool { return m.primary[p.from] == m.primary[p.to] })
			for len(waiting) > 0 {
				var now, later []pair
				busy := map[nid.NID]bool{}
				for _, p := range waiting {
					from, to := m.primary[p.from], m.primary[p.to]
					if busy[from] || busy[to] || len(now) == m.plan.pairsAtOnce() {
						later = append(later, p)
						continue
					}
					now = append(now, p)
					busy[from], busy[to] = true, true
				}
				waiting = later
				if !yield(now) {
					return
				}
			}
		}
	}
}

func (m *matrixRun) runRound(ctx context.Context, c Case, round []pair) []Result {
	results := make([]Result, len(round))
	var running sync.WaitGroup
	for i, p := range round {
		running.Go(func() { results[i] = m.runPair(ctx, c, p) })
	}
	running.Wait()
	var suspects []nid.NID
	for _, r := range results {
		if r.Errors > 0 && m.lossOf(r.From, r.To) == nil {
			suspects = append(suspects, r.From, r.To)
		}
	}
	m.markLost(ctx, suspects)
	for i, r := range results {
		if loss := m.lossOf(r.From, r.To); loss != nil {
			results[i].FirstError = loss.Error()
		}
	}
	return results
}

func (m *matrixRun) runPair(ctx context.Context, c Case, p pair) Result {
	plan := m.plan
	plan.Matrix, plan.Parallel, plan.Pairs, plan.Distribute = false, 0, AllPairs, Distribution{}
	plan.Cases, plan.From, plan.To = []Case{c}, []nid.NID{p.from}, []nid.NID{p.to}
	result := (&runner{plan: plan}).newResult(c)
	err := cmp.Or(m.lossOf(p.from, p.to), m.record.failure(p, c.Op))
	if err == nil {
		err = Run(ctx, m.node, plan, Observer{
			Result: func(r Result) { result = r },
			Progress: func(r Result) {
				m.progressMu.Lock()
				defer m.progressMu.Unlock()
				r.Kind = KindPair
				m.observer.Progress(r)
			},
		})
	}
	result.Kind = KindPair
	if err != nil {
		result.Errors, result.FirstError = max(result.Errors, 1), err.Error()
	}
	return result
}
