package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// What it costs to watch the kernel's LNet.
const (
	maxProbesShare = 0.05
	watchedPeers   = 10_000
	// sampleBudget is 0.5% of the 60 s that a sample of as many peers rests, on a core that runs 3 billion instructions a second.
	sampleBudget = 900_000_000
)

func probeRow(n network) row {
	return row{where: "lab, " + n.name + ", kernel with probes", work: work(bench.Ping, 0, 8)}
}

var samplingRow = row{where: "lab, a sample of 10,000 kernel peers", work: work(bench.Ping, 0, 1)}

func watchingRows() []row { return []row{probeRow(o2ib), probeRow(tcp), samplingRow} }

func (b *bed) countWatching(ctx context.Context, t *table) error {
	if b.lustre == nil || !anyWanted(watchingRows()...) {
		return nil
	}
	for _, n := range []network{o2ib, tcp} {
		if err := b.kernelOn(ctx, n); err != nil {
			return err
		}
		for _, r := range wanted(probeRow(n)) {
			if err := b.countProbes(ctx, t, r, b.kernelJob(n)); err != nil {
				return err
			}
		}
	}
	if !anyWanted(samplingRow) {
		return nil
	}
	return b.countSampling(ctx, t)
}

// countProbes counts the smallest RPC, to which the probes add the largest share.
func (b *bed) countProbes(ctx context.Context, t *table, r row, run job) error {
	plain, err := b.count(ctx, run, r.work)
	if err != nil {
		return err
	}
	top, err := b.B.Start(ctx, "exec lnetd top --kernel --interval 1h")
	if err != nil {
		return err
	}
	_, attachErr := b.B.Output(ctx, "timeout 60 sh -c 'until grep -q lnet_finalize /sys/kernel/debug/kprobes/list; do sleep 1; done'")
	probed, err := b.count(ctx, run, r.work)
	_, stopErr := top.Stop(ctx)
	if err := errors.Join(attachErr, err, stopErr); err != nil {
		return err
	}
	share := probed.b/plain.b - 1
	target := t.judge(share < maxProbesShare, fmt.Sprintf("under %.0f%% more than %.0f: %.1f%%", 100*maxProbesShare, plain.b, 100*share))
	fmt.Printf("| %s | kernel lst | | %.0f | | %s |\n", r.name(), probed.b, target)
	return nil
}

func (b *bed) countSampling(ctx context.Context, t *table) error {
	const addPeers = `for i in $(seq $((%d / 100))); do (echo peer:; seq -f "    - primary nid: 10.1.$i.%%g@tcp" 100) | lnetctl import; done; wc -l </sys/kernel/debug/lnet/peers`
	rows, err := b.B.Output(ctx, fmt.Sprintf(addPeers, watchedPeers))
	if err != nil {
		return err
	}
	if len(strings.TrimSpace(rows)) < len(fmt.Sprint(watchedPeers)) {
		return fmt.Errorf("the kernel has only these peers: %s", rows)
	}
	got, err := b.count(ctx, samplesOf(b.B), samplingRow.work)
	if err != nil {
		return err
	}
	fmt.Printf("| %s | top --kernel | lnetd | | %.0f | %.0f | %s |\n", samplingRow.where, got.b, got.userB, t.judge(got.b <= sampleBudget, fmt.Sprint(sampleBudget)))
	return nil
}

func samplesOf(g *lab.Guest) job {
	return func(ctx context.Context, _ bench.Case, length time.Duration) (float64, error) {
		count := int(length.Seconds())
		_, err := g.Output(ctx, fmt.Sprintf("lnetd top --kernel --json --interval 100ms --count %d", count))
		return float64(count), err
	}
}
