package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// Rates in the lab move by a third from run to run, and counts by a few percent. A contender runs briefly and
// then for longer, and the difference is divided by that in operations. So its start and its end cancel out.
const (
	countRounds = 3
	shortRun    = time.Second
	// maxStep is how much more one size may cost than the next smaller, beyond what its bytes explain.
	maxStep = 1.5
	// countNoise is how far apart two counts of the same work can be.
	countNoise = 1.02
)

// job does some work for about a given time, and returns the exact number of operations.
type job func(ctx context.Context, c bench.Case, length time.Duration) (ops float64, err error)

func (b *bed) benchJob(of build, daemon, arguments string) job {
	return func(ctx context.Context, c bench.Case, length time.Duration) (float64, error) {
		out, err := b.A.Output(ctx, of.command(daemon, fmt.Sprintf("bench %s --warmup 0s %s", arguments, benchFlags(c, length))))
		var result bench.Result
		if err == nil {
			err = json.Unmarshal([]byte(out), &result)
		}
		return float64(result.Ops), err
	}
}

func (b *bed) kernelJob(n network) job {
	return func(ctx context.Context, c bench.Case, length time.Duration) (float64, error) {
		roughRate := min(800, float64(30<<20)/float64(c.Size))
		loop := int(roughRate*length.Seconds())/c.Concurrency + 1
		session, err := b.startLST(ctx, n, loop, c)
		if err != nil {
			return 0, err
		}
		// Asking lst whether it has finished would count too.
		return float64(loop * c.Concurrency), errors.Join(awaitIdle(b.B), session.Finish(ctx), session.End(ctx))
	}
}

func awaitIdle(g *lab.Guest) error {
	const period, idle = 300 * time.Millisecond, 3_000_000
	var before lab.Instructions
	for {
		now, err := g.Instructions()
		if err != nil || now.Kernel-before.Kernel < idle {
			return err
		}
		before = now
		time.Sleep(period)
	}
}

// cost is the instructions for one operation. Guest A has the client, and guest B the server or the router.
type cost struct{ a, b, userB float64 }

func (c cost) plus(other cost, times float64) cost {
	return cost{c.a + times*other.a, c.b + times*other.b, c.userB + times*other.userB}
}

func (b *bed) spent() (cost, error) {
	inA, errA := b.A.Instructions()
	inB, errB := b.B.Instructions()
	return cost{float64(inA.User + inA.Kernel), float64(inB.User + inB.Kernel), float64(inB.User)}, errors.Join(errA, errB)
}

func (b *bed) countOnce(ctx context.Context, run job, c bench.Case) (cost, error) {
	var (
		difference cost
		ops        float64
	)
	for i, length := range []time.Duration{shortRun, shortRun + *duration} {
		sign := float64(2*i - 1)
		before, beforeErr := b.spent()
		done, err := run(ctx, c, length)
		after, afterErr := b.spent()
		if err := errors.Join(beforeErr, err, afterErr); err != nil {
			return cost{}, err
		}
		difference = difference.plus(after.plus(before, -1), sign)
		ops += sign * done
	}
	return cost{}.plus(difference, 1/ops), nil
}

// count returns the medians of some rounds.
func (b *bed) count(ctx context.Context, run job, c bench.Case) (cost, error) {
	if _, err := run(ctx, c, shortRun); err != nil { // which connects, and makes the buffers
		return cost{}, err
	}
	var inA, inB, userB []float64
	for range min(*rounds, countRounds) {
		one, err := b.countOnce(ctx, run, c)
		if err != nil {
			return cost{}, err
		}
		inA, inB, userB = append(inA, one.a), append(inB, one.b), append(userB, one.userB)
	}
	return cost{container.Median(inA), container.Median(inB), container.Median(userB)}, nil
}

// countRows prints a line for each contender that can be counted.
func (b *bed) countRows(ctx context.Context, t *table, rows []row) error {
	for _, r := range wanted(rows...) {
		var ours cost
		for i, who := range r.contenders() {
			if who.job == nil {
				continue
			}
			got, err := b.count(ctx, who.job, r.work)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", r.name(), who.name, err)
			}
			target := ""
			switch {
			case i == 0 && r.userAtMost > 0:
				target = t.judge(got.userB <= r.userAtMost, fmt.Sprintf("%.0f in user mode", r.userAtMost))
			case who.isStock:
				target = t.judge(ours.a <= countNoise*got.a && ours.b <= countNoise*got.b, "no fewer than lnetd")
			}
			if i == 0 {
				ours = got
			}
			fmt.Printf("| %s | %s | %.0f | %.0f | %.0f | %s |\n", r.name(), who.name, got.a, got.b, got.userB, target)
		}
	}
	return nil
}

// stepSizes lie on both sides of each size at which a driver changes its way.
var stepSizes = []int{8, 3976, 3984, 8 << 10, 8<<10 + 8, 64<<10 - 8, 64<<10 + 8, 128 << 10, 128<<10 + 8, 1 << 20}

func (b *bed) stepRows(n network) (rows []row) {
	for _, size := range stepSizes {
		rows = append(rows, row{where: "lab, " + n.name + ", sizes", work: work(bench.Write, size, 8), lnetd: b.direct(n)})
	}
	return rows
}

// countSteps compares each size with the one before it.
func (b *bed) countSteps(ctx context.Context, t *table, rows []row) error {
	var perByte float64
	for _, r := range wanted(rows...) {
		got, err := b.count(ctx, r.lnetd(currentBuild).job, r.work)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name(), err)
		}
		target, before := "", perByte
		perByte = (got.a + got.b) / float64(r.work.Size)
		if before > 0 {
			target = t.judge(perByte <= maxStep*before, fmt.Sprintf("%.1f times the cost of a byte above: %.2f", maxStep, perByte/before))
		}
		fmt.Printf("| %s | lnetd | %.0f | %.0f | %.0f | %s |\n", r.name(), got.a, got.b, got.userB, target)
	}
	return nil
}
