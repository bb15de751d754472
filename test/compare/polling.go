package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// pollingRows have both ends in one guest with two CPUs, so that each end can poll on a core of the host.
func (b *bed) pollingRows() []row {
	lnetd := func(of build) contender { return b.bench(of, "client", "192.0.2."+of.groupDigit+"1@o2ib") }
	return []row{{where: "lab, o2ib, polling", work: work(bench.Ping, 0, 1), atLeast: 0.3, lnetd: lnetd, others: []contender{{name: "ib_send_lat", run: b.sendLatency}}}}
}

func (b *bed) sendLatency(ctx context.Context, _ bench.Case, timed timer) error {
	const roughRate, meanFromEnd = 10_000, 3
	tool := fmt.Sprintf("ib_send_lat -d rxe0 -x 1 -F -s 272 -n %d", int(duration.Seconds()*roughRate))
	return perftest(ctx, b.A, b.A, tool, timed, func(out string) (float64, error) {
		oneWay, err := lastFigure(out, meanFromEnd)
		return 1e6 / (2 * oneWay), err
	})
}

func comparePolling(ctx context.Context, t *table, l *lab.Lab) (err error) {
	b := new(bed)
	if !anyWanted(b.pollingRows()...) {
		return nil
	}
	if b.Pair, err = l.WithCPUs(2).Boot(ctx, 3072); err != nil {
		return err
	}
	defer b.Close()
	var started daemons
	for _, of := range builds() {
		flags := "--selftest "
		if of == currentBuild {
			flags += "--busy-poll "
		}
		for name, digit := range map[string]string{"client": of.directDigit, "server": of.groupDigit} {
			address := "192.0.2." + digit + "1"
			_, addErr := b.A.Output(ctx, "ip address add "+address+"/24 dev eth0")
			if err := errors.Join(addErr, started.start(ctx, b.A, of, name, flags+"--nid "+address+"@o2ib", "")); err != nil {
				return err
			}
		}
	}
	return t.add(ctx, b.pollingRows())
}
