package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// railRate is low enough that the link, and not an emulated CPU, is the limit.
const railRate = "16mbit"

func (b *bed) onBoth(ctx context.Context, line string) error {
	_, errA := b.A.Output(ctx, line)
	_, errB := b.B.Output(ctx, line)
	return errors.Join(errA, errB)
}

// daemons are those that a group of rows has started.
type daemons []*lab.Process

// start runs a daemon on the socket /run/NAME, and gives it a command.
func (d *daemons) start(ctx context.Context, g *lab.Guest, name, flags, command string) error {
	socket := "--socket /run/" + name
	p, err := g.Serve(ctx, socket+" "+flags)
	if err != nil {
		return err
	}
	if *d = append(*d, p); command != "" {
		_, err = g.Output(ctx, "lnetd "+socket+" "+command)
	}
	return err
}

func (d *daemons) stop(ctx context.Context) (err error) {
	for _, p := range *d {
		_, stopErr := p.Stop(ctx)
		err = errors.Join(err, stopErr)
	}
	return err
}

// through measures with one of guest A's daemons as the client.
func (b *bed) through(name, daemon, arguments string) contender {
	c := b.lnetd(fmt.Sprintf("--socket /run/%s %s", daemon, arguments))
	c.name = name
	return c
}

func (b *bed) railRows() []row {
	const server = "192.0.2.22@o2ib"
	one := b.through("lnetd, one rail", "rails", server+" --source 192.0.2.21@o2ib")
	return []row{{"lab, two shaped rails", work(bench.Write, 64<<10, 8), 1.8, b.through("lnetd", "rails", server), []contender{one}}}
}

func (b *bed) measureRails(ctx context.Context, t *table) (err error) {
	var started daemons
	defer func() {
		err = errors.Join(err, started.stop(ctx), b.onBoth(ctx, "tc qdisc del dev eth0 root && tc qdisc del dev eth1 root"))
	}()
	for _, g := range []*lab.Guest{b.A, b.B} {
		if err := started.start(ctx, g, "rails", fmt.Sprintf("--selftest --nid 192.0.2.2%d@o2ib --nid 198.51.100.2%[1]d@o2ib", g.Number), ""); err != nil {
			return err
		}
	}
	if err := b.onBoth(ctx, "for dev in eth0 eth1; do tc qdisc add dev $dev root netem rate "+railRate+" limit 100000; done"); err != nil {
		return err
	}
	return t.add(ctx, b.railRows())
}

// routerRows have the router alone in guest B. Both ends are lnetd nodes in guest A, a pair for each router.
func (b *bed) routerRows() (rows []row) {
	ours, theirs := b.through("lnetd", "near2", "198.51.100.21@tcp"), []contender{b.through("kernel router", "near", "198.51.100.1@tcp")}
	if b.lustre == nil {
		theirs = nil
	}
	for _, c := range []bench.Case{work(bench.Write, 1<<20, 8), work(bench.Read, 1<<20, 8), work(bench.Write, 4<<10, 8)} {
		rows = append(rows, row{"lab, router", c, 0.95, ours, theirs})
	}
	return rows
}

func (b *bed) measureRouters(ctx context.Context, t *table) (err error) {
	var started daemons
	defer func() { err = errors.Join(err, started.stop(ctx)) }()
	// ends starts a pair whose addresses, like their router's, begin their last number with digit.
	ends := func(digit, flags string) error {
		fill := strings.NewReplacer("D", digit).Replace
		return errors.Join(
			started.start(ctx, b.A, "near"+digit, fill("--nid 192.0.2.D1@o2ib"), fill("route add --net tcp --gateway 192.0.2.D2@o2ib")),
			started.start(ctx, b.A, "far"+digit, fill("--selftest --nid 198.51.100.D1@tcp ")+flags, fill("route add --net o2ib --gateway 198.51.100.D2@tcp")))
	}
	if b.lustre != nil {
		if err := errors.Join(b.lustre.Unload(ctx, b.A), b.lustre.Unload(ctx, b.B)); err != nil {
			return err
		}
		if err := b.lustre.LoadRouter(ctx, b.B); err != nil {
			return err
		}
		if err := ends("", ""); err != nil {
			return err
		}
	}
	const ownPort = "--accept-port 989" // the kernel has 988 on every address
	if err := started.start(ctx, b.B, "router", "--nid 192.0.2.22@o2ib --nid 198.51.100.22@tcp "+ownPort, "set routing 1"); err != nil {
		return err
	}
	if err := ends("2", ownPort); err != nil {
		return err
	}
	// A kernel router reports a side as down until it has been pinged from there.
	if b.lustre != nil {
		if _, err := b.A.Output(ctx, "timeout 60 sh -c 'until lnetd --socket /run/near ping --timeout 2 198.51.100.1@tcp; do sleep 1; done'"); err != nil {
			return err
		}
	}
	return t.add(ctx, b.routerRows())
}
