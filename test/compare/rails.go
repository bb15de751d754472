package main

import (
	"cmp"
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

// start runs a build's daemon under the given name, and then a command on it, unless that is empty.
func (d *daemons) start(ctx context.Context, g *lab.Guest, of build, name, flags, command string) error {
	p, err := g.Serve(ctx, of.command(name, "serve "+flags))
	if err != nil {
		return err
	}
	*d = append(*d, p)
	if command != "" {
		_, err = g.Output(ctx, of.command(name, command))
	}
	return err
}

// startEnds runs a client on o2ib and a server on tcp, which reach each other through a router in guest B.
// The last number of all their addresses, and of the router's, begins with digit.
func (d *daemons) startEnds(ctx context.Context, g *lab.Guest, of build, digit, serverFlags string) error {
	fill := strings.NewReplacer("D", digit).Replace
	return errors.Join(
		d.start(ctx, g, of, "near"+digit, fill("--nid 192.0.2.D1@o2ib"), fill("route add --net tcp --gateway 192.0.2.D2@o2ib")),
		d.start(ctx, g, of, "far"+digit, fill("--selftest --nid 198.51.100.D1@tcp ")+serverFlags, fill("route add --net o2ib --gateway 198.51.100.D2@tcp")),
		d.startSenders(ctx, g, of, digit))
}

func (d *daemons) stop(ctx context.Context) (err error) {
	for _, p := range *d {
		_, stopErr := p.Stop(ctx)
		err = errors.Join(err, stopErr)
	}
	return err
}

func (b *bed) railRows() []row {
	bothRails := func(of build) contender { return b.bench(of, "rails", "192.0.2."+of.groupDigit+"2@o2ib") }
	oneRail := b.bench(currentBuild, "rails", fmt.Sprintf("192.0.2.%s2@o2ib --source 192.0.2.%[1]s1@o2ib", currentBuild.groupDigit))
	oneRail.name = "lnetd, one rail"
	return []row{{where: "lab, two shaped rails", work: work(bench.Write, 64<<10, 8), atLeast: 1.8, lnetd: bothRails, others: []contender{oneRail}}}
}

func (b *bed) measureRails(ctx context.Context, t *table) (err error) {
	var started daemons
	defer func() {
		err = errors.Join(err, started.stop(ctx), b.onBoth(ctx, "tc qdisc del dev eth0 root && tc qdisc del dev eth1 root"))
	}()
	for _, g := range []*lab.Guest{b.A, b.B} {
		for _, of := range builds() {
			flags := fmt.Sprintf("--selftest --nid 192.0.2.%s%d@o2ib --nid 198.51.100.%[1]s%[2]d@o2ib", of.groupDigit, g.Number)
			if err := started.start(ctx, g, of, "rails", flags, ""); err != nil {
				return err
			}
		}
	}
	if err := b.onBoth(ctx, "for dev in eth0 eth1; do tc qdisc add dev $dev root netem rate "+railRate+" limit 100000; done"); err != nil {
		return err
	}
	return t.add(ctx, b.railRows())
}

// senders is how many clients share a router in the rows that have several.
const senders = 8

// senderAddress returns that of a client of the router whose digit is given, from 1 to senders.
func senderAddress(digit string, number int) string {
	return fmt.Sprintf("192.0.2.1%s%d", cmp.Or(digit, "0"), number)
}

func (d *daemons) startSenders(ctx context.Context, g *lab.Guest, of build, digit string) error {
	for i := 1; i <= senders; i++ {
		address := senderAddress(digit, i)
		if _, err := g.Output(ctx, "ip address add "+address+"/24 dev eth0"); err != nil {
			return err
		}
		if err := d.start(ctx, g, of, address, "--selftest --nid "+address+"@o2ib", "route add --net tcp --gateway 192.0.2."+digit+"2@o2ib"); err != nil {
			return err
		}
	}
	return nil
}

// routerRows have the router alone in guest B. Both ends are lnetd nodes in guest A, a set for each router.
func (b *bed) routerRows() []row {
	alone := func(digit string) string { return "198.51.100." + digit + "1@tcp" }
	together := func(digit string) string {
		arguments := fmt.Sprintf("--distribute %d:1 --to %s", senders, alone(digit))
		for i := 1; i <= senders; i++ {
			arguments += " --from " + senderAddress(digit, i) + "@o2ib"
		}
		return arguments
	}
	return append(b.routedRows("lab, router", 8, alone), b.routedRows(fmt.Sprintf("lab, router, %d senders", senders), 1, together)...)
}

func (b *bed) routedRows(where string, concurrency int, ends func(digit string) string) (rows []row) {
	ours := func(of build) contender { return b.bench(of, "near"+of.groupDigit, ends(of.groupDigit)) }
	var theirs []contender
	if b.lustre != nil {
		kernel := b.bench(currentBuild, "near", ends(""))
		kernel.name, kernel.isStock = "kernel router", true
		theirs = append(theirs, kernel)
	}
	for _, c := range []bench.Case{work(bench.Write, 1<<20, concurrency), work(bench.Read, 1<<20, concurrency), work(bench.Write, 4<<10, concurrency)} {
		rows = append(rows, row{where: where, work: c, atLeast: 0.95, lnetd: ours, others: theirs})
	}
	return rows
}

func (b *bed) startKernelRouter(ctx context.Context, started *daemons) error {
	if err := errors.Join(b.lustre.Unload(ctx, b.A), b.lustre.Unload(ctx, b.B)); err != nil {
		return err
	}
	if err := b.lustre.LoadRouter(ctx, b.B); err != nil {
		return err
	}
	if err := started.startEnds(ctx, b.A, currentBuild, "", ""); err != nil {
		return err
	}
	// A kernel router reports a side as down until it has been pinged from there.
	ping := currentBuild.command("near", "ping --timeout 2 198.51.100.1@tcp")
	_, err := b.A.Output(ctx, "timeout 60 sh -c 'until "+ping+"; do sleep 1; done'")
	return err
}

func (b *bed) measureRouters(ctx context.Context, t *table) (err error) {
	var started daemons
	defer func() { err = errors.Join(err, started.stop(ctx)) }()
	if b.lustre != nil {
		if err := b.startKernelRouter(ctx, &started); err != nil {
			return err
		}
	}
	for _, of := range builds() {
		flags := fmt.Sprintf("--nid 192.0.2.%s2@o2ib --nid 198.51.100.%[1]s2@tcp %s", of.groupDigit, ownPort)
		if err := started.start(ctx, b.B, of, "router", flags, "set routing 1"); err != nil {
			return err
		}
		if err := started.startEnds(ctx, b.A, of, of.groupDigit, ownPort); err != nil {
			return err
		}
	}
	return b.measure(ctx, t, b.routerRows())
}
