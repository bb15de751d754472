package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// slowShare is the part of the typical rate below which a pair is slow.
const slowShare = 0.5

// runMatrix measures one ordered pair at a time, so that a slow one slows no other. One that fails has a rate of 0.
func runMatrix(ctx context.Context, node *lnet.Node, plan Plan, observer Observer) (failures error) {
	for _, c := range plan.Cases {
		for _, from := range plan.To {
			for _, to := range plan.To {
				if from == to {
					continue
				}
				pair := plan
				pair.Matrix, pair.Cases, pair.From, pair.To = false, []Case{c}, []nid.NID{from}, []nid.NID{to}
				result := (&runner{plan: pair}).newResult(c)
				err := Run(ctx, node, pair, Observer{Progress: observer.Progress, Result: func(r Result) { result = r }})
				if ctx.Err() != nil {
					return err
				}
				if result.From, result.To = from, to; err != nil {
					result.Errors, result.FirstError = max(result.Errors, 1), err.Error()
					failures = errors.Join(failures, fmt.Errorf("%v to %v: %w", from, to, err))
				}
				observer.Result(result)
			}
		}
	}
	return failures
}

// Matrix is one case's results for every ordered pair of nodes.
type Matrix struct {
	Case  Case
	Nodes []nid.NID
	pairs map[[2]nid.NID]Result
}

// Matrices groups the results of a [Plan.Matrix] run by case.
func Matrices(results []Result) (matrices []*Matrix) {
	for _, r := range results {
		if !r.From.IsValid() {
			continue
		}
		i := slices.IndexFunc(matrices, func(m *Matrix) bool { return m.Case == r.Case })
		if i < 0 {
			i, matrices = len(matrices), append(matrices, &Matrix{Case: r.Case, pairs: map[[2]nid.NID]Result{}})
		}
		m := matrices[i]
		m.Nodes, m.pairs[[2]nid.NID{r.From, r.To}] = distinct(append(m.Nodes, r.From, r.To)), r
	}
	return matrices
}

// Pair returns the result with from as the client and to as the server, if that was measured.
func (m *Matrix) Pair(from, to nid.NID) (Result, bool) {
	r, ok := m.pairs[[2]nid.NID{from, to}]
	return r, ok
}

// Typical returns the RPC rate of a healthy pair. It is the upper quartile,
// since among few nodes one slow node is in most of the pairs.
func (m *Matrix) Typical() float64 {
	var rates []float64
	for _, r := range m.pairs {
		rates = append(rates, r.OpsPerS)
	}
	slices.Sort(rates)
	return rates[len(rates)*3/4]
}

// Suspects names each node whose pairs are all slow, as client or as server, and then each other slow link.
func (m *Matrix) Suspects() (suspects []string) {
	typical := m.Typical()
	isSlow := func(from, to nid.NID) bool {
		r, ok := m.Pair(from, to)
		return ok && (r.OpsPerS < slowShare*typical || r.Ops == 0)
	}
	asClient, asServer := map[nid.NID]bool{}, map[nid.NID]bool{}
	for _, n := range m.Nodes {
		others := slices.DeleteFunc(slices.Clone(m.Nodes), func(other nid.NID) bool { return other == n })
		asClient[n] = len(others) > 1 && !slices.ContainsFunc(others, func(to nid.NID) bool { return !isSlow(n, to) })
		asServer[n] = len(others) > 1 && !slices.ContainsFunc(others, func(from nid.NID) bool { return !isSlow(from, n) })
		if role := map[[2]bool]string{{true, true}: "with every peer", {true, false}: "as a client of every peer", {false, true}: "as a server to every peer"}[[2]bool{asClient[n], asServer[n]}]; role != "" {
			suspects = append(suspects, fmt.Sprintf("the node %v is slow %s", n, role))
		}
	}
	for _, from := range m.Nodes {
		for _, to := range m.Nodes {
			if r, _ := m.Pair(from, to); isSlow(from, to) && !asClient[from] && !asServer[to] {
				suspects = append(suspects, fmt.Sprintf("the link from client %v to server %v is slow: %.0f%% of the typical rate", from, to, 100*r.OpsPerS/max(typical, 1e-9)))
			}
		}
	}
	return suspects
}
