package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/nid"
)

const (
	// failuresToLeaveOut is with how many working partners a node must fail before its other pairs are left out.
	failuresToLeaveOut = 2
	// recheckPasses bounds how often the suspects are measured again. A pass can turn one finding into another.
	recheckPasses = 4
)

// matrixRun is a [Plan.Matrix] in progress.
type matrixRun struct {
	*runner
	members map[nid.NID]*member
	// These are of the current case.
	matrix     *Matrix
	worked     map[nid.NID]bool
	failedWith map[nid.NID][]nid.NID

	failed, untested []Result   // with no node lost
	progressMu       sync.Mutex // the observer's calls must not overlap
}

// runMatrix measures in rounds, in which no node is in two pairs. A pair that fails has a rate of 0.
func (r *runner) runMatrix(ctx context.Context) error {
	m := &matrixRun{runner: r, members: map[nid.NID]*member{}}
	m.survey(ctx)
	m.planned = 0
	for batch := range m.plan.Pairs.of(m.plan.To) {
		m.planned += len(slices.DeleteFunc(batch, m.isOneNode)) * len(m.plan.Cases)
	}
	if m.planned == 0 {
		return fmt.Errorf("a matrix needs two or more nodes, and these NIDs all belong to %v", m.primary(m.plan.To[0]))
	}
	for _, c := range m.plan.Cases {
		m.runCase(ctx, c)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	var failures error
	for _, n := range m.plan.To {
		failures = errors.Join(failures, m.members[n].lost)
	}
	if len(m.failed) > 0 {
		r := m.failed[0]
		return errors.Join(failures, fmt.Errorf("%d pairs failed, the first from %v to %v with: %s", len(m.failed), r.From, r.To, cmp.Or(r.FirstError, "no RPC ended")))
	}
	if len(m.untested) > 0 {
		return errors.Join(failures, fmt.Errorf("%d pairs were not tested, the first since %s", len(m.untested), m.untested[0].Untested))
	}
	return failures
}

// runCase puts off the pairs of a node with which nothing works, since each would cost a timeout. They run if it works after all.
func (m *matrixRun) runCase(ctx context.Context, c Case) {
	m.matrix = &Matrix{Case: c, Nodes: slices.SortedFunc(slices.Values(m.plan.To), nid.NID.Compare), SlowShare: m.plan.SlowShare, MixedSpeeds: m.plan.MixedSpeeds}
	m.worked, m.failedWith = map[nid.NID]bool{}, map[nid.NID][]nid.NID{}
	var putOff []pair
	for batch := range m.plan.Pairs.of(m.plan.To) {
		for round := range m.rounds(ctx, batch) {
			var hopeful []pair
			for _, p := range round {
				if m.hopelessNode(p).IsValid() {
					putOff = append(putOff, p)
				} else {
					hopeful = append(hopeful, p)
				}
			}
			m.runRound(ctx, KindPair, hopeful)
		}
	}
	for round := range m.rounds(ctx, putOff) {
		m.runRound(ctx, KindPair, round)
	}
	for range recheckPasses {
		rechecks := m.matrix.rechecks()
		if len(rechecks) == 0 {
			return
		}
		for round := range m.rounds(ctx, rechecks) {
			m.runRound(ctx, KindRecheck, round)
		}
	}
}

// hopelessNode returns the node, if any, for which a pair is not worth a try. That node is still tried as a client
// of its neighbours, which most likely share its switch: its other partners may all have been beyond a dead uplink.
func (m *matrixRun) hopelessNode(p pair) nid.NID {
	for _, n := range []nid.NID{p.from, p.to} {
		working := 0
		for _, partner := range m.failedWith[n] {
			if m.worked[partner] {
				working++
			}
		}
		if m.worked[n] || working < failuresToLeaveOut || m.lossOf(p) != nil {
			continue
		}
		if n != p.from || !slices.Contains(m.matrix.neighbours(n, 2), p.to) {
			return n
		}
	}
	return nid.NID{}
}

func (m *matrixRun) primary(n nid.NID) nid.NID { return m.members[n].nids[0] }

func (m *matrixRun) isOneNode(p pair) bool { return m.primary(p.from) == m.primary(p.to) }

func (m *matrixRun) lossOf(p pair) error { return cmp.Or(m.members[p.from].lost, m.members[p.to].lost) }

// rounds splits a batch where it is too large, or has a node twice. It stops when ctx ends.
func (m *matrixRun) rounds(ctx context.Context, waiting []pair) iter.Seq[[]pair] {
	return func(yield func([]pair) bool) {
		waiting = slices.DeleteFunc(waiting, m.isOneNode)
		for len(waiting) > 0 && ctx.Err() == nil {
			var now, later []pair
			busy := map[nid.NID]bool{}
			for _, p := range waiting {
				from, to := m.primary(p.from), m.primary(p.to)
				if busy[from] || busy[to] || len(now) == cmp.Or(m.plan.Parallel, len(m.plan.To)) {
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

func (m *matrixRun) runRound(ctx context.Context, kind Kind, round []pair) {
	results := make([]Result, len(round))
	var running sync.WaitGroup
	for i, p := range round {
		running.Go(func() { results[i] = m.runPair(ctx, kind, p) })
	}
	running.Wait()
	if ctx.Err() != nil {
		return
	}
	var suspects []nid.NID
	for i, p := range round {
		if results[i].failedItsTest() && m.lossOf(p) == nil {
			suspects = append(suspects, p.from, p.to)
		}
	}
	m.readPorts(ctx, suspects)
	if ctx.Err() != nil {
		return
	}
	for i, p := range round {
		m.record(p, results[i])
	}
}

func (m *matrixRun) record(p pair, r Result) {
	switch loss := m.lossOf(p); {
	case loss != nil:
		r.Errors, r.FirstError, r.Untested = max(r.Errors, 1), loss.Error(), ""
	case r.failedItsTest():
		m.failed = append(m.failed, r)
		m.failedWith[p.from] = container.Distinct(append(m.failedWith[p.from], p.to))
		m.failedWith[p.to] = container.Distinct(append(m.failedWith[p.to], p.from))
	case r.Untested != "":
		m.untested = append(m.untested, r)
	default:
		m.worked[p.from], m.worked[p.to] = true, true
	}
	m.matrix.add(r)
	m.observer.Result(r)
}

func (m *matrixRun) runPair(ctx context.Context, kind Kind, p pair) Result {
	r := *m.runner
	r.plan.From, r.plan.To, r.plan.Distribute, r.isHeld = []nid.NID{p.from}, []nid.NID{p.to}, Distribution{1, 1}, m.isHeld(p)
	var result Result
	keep := func(latest Result) {
		result = latest
		result.Kind, result.FromPort, result.ToPort = kind, m.members[p.from].port, m.members[p.to].port
	}
	r.observer = Observer{Result: keep, Progress: func(latest Result) {
		keep(latest)
		m.progressMu.Lock()
		defer m.progressMu.Unlock()
		m.observer.Progress(result)
	}}
	keep(r.newResult(m.matrix.Case))
	if n := m.hopelessNode(p); n.IsValid() {
		result.Untested = fmt.Sprintf("%v failed with every peer, and its other pairs were left out", n)
	}
	if m.lossOf(p) != nil || result.Untested != "" {
		return result
	}
	tellRails := m.watchRails(ctx, p)
	err := r.conduct(ctx, m.matrix.Case)
	result.addError(err)
	tellRails(&result)
	return result
}
