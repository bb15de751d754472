package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// bed is the lab with every server running. lnetd has addresses of its own, so that it can take turns with the kernel's LNet.
type bed struct {
	*lab.Pair
	lustre *lab.Lustre
	counts bool // it measures instructions, and not rates
}

// network is one of the two between the guests.
type network struct{ name, device, subnet string }

var (
	o2ib = network{"o2ib", "eth0", "192.0.2"}
	tcp  = network{"tcp", "eth1", "198.51.100"}
)

// ownPort keeps lnetd off the kernel's port, 988, which the kernel holds on every address.
const ownPort = "--accept-port 989"

// command returns a command line for the build's daemon of the given name.
func (b build) command(daemon, arguments string) string {
	return fmt.Sprintf("%s --socket /run/%s-%s %s", b.program, b.name, daemon, arguments)
}

// bench measures with one of guest A's daemons as the client.
func (b *bed) bench(of build, daemon, arguments string) contender {
	return contender{name: of.name, job: b.benchJob(of, daemon, arguments), run: func(ctx context.Context, c bench.Case, timed timer) error {
		return timed.command(ctx, b.A.Output, of.command(daemon, "bench "+arguments+" --warmup 1s "+benchFlags(c, *duration)), benchRate)
	}}
}

// direct measures against a build's daemon in guest B.
func (b *bed) direct(n network) func(build) contender {
	return func(of build) contender {
		return b.bench(of, "direct", fmt.Sprintf("%s.%s2@%s", n.subnet, of.directDigit, n.name))
	}
}

// startLST has the kernel in guest A run a case against the one in guest B.
func (b *bed) startLST(ctx context.Context, n network, loop int, c bench.Case) (*lab.LST, error) {
	session, err := lab.NewLST(ctx, b.A, b.A.NID(n.name), b.B.NID(n.name))
	if err != nil {
		return nil, err
	}
	return session, session.Start(ctx, loop, c)
}

func (b *bed) kernel(n network) []contender {
	if b.lustre == nil {
		return nil
	}
	return []contender{{name: "kernel lst", isStock: true, job: b.kernelJob(n), run: func(ctx context.Context, c bench.Case, timed timer) error {
		session, err := b.startLST(ctx, n, -1, c)
		if err != nil {
			return err
		}
		time.Sleep(time.Second)
		return errors.Join(timed(func() (float64, error) { return session.Rate(ctx, "c", c, *duration) }), session.Stop(ctx, false), session.End(ctx))
	}}}
}

func (b *bed) writeLoop(ctx context.Context, c bench.Case, timed timer) error {
	// The side that has the data does the WRITEs, in LNet too.
	from, to := b.A, b.B
	if c.Op == bench.Read {
		from, to = to, from
	}
	line := fmt.Sprintf("writeloop 192.0.2.%d:9000 %d %v", to.Number, c.Size, *duration)
	return timed.command(ctx, from.Output, line, func(out string) (float64, error) { return strconv.ParseFloat(strings.TrimSpace(out), 64) })
}

func (b *bed) writeBandwidth(ctx context.Context, c bench.Case, timed timer) error {
	const roughRate = 15
	tool := fmt.Sprintf("ib_write_bw -d rxe0 -x 1 -F -s %d -t %d -n %d", c.Size, c.Concurrency, int(duration.Seconds()*roughRate))
	return perftest(ctx, b.A, b.B, tool, timed, func(out string) (float64, error) { return lastFigure(out, 1) })
}

func perftest(ctx context.Context, from, to *lab.Guest, tool string, timed timer, parse parser) error {
	server, err := to.Start(ctx, "exec stdbuf -oL "+tool)
	if err == nil {
		err = server.Await(ctx, "Waiting for client")
	}
	if err != nil {
		return err
	}
	err = timed.command(ctx, from.Output, fmt.Sprintf("%s 192.0.2.%d", tool, to.Number), parse)
	_, stopErr := server.Stop(ctx)
	return errors.Join(err, stopErr)
}

func (b *bed) rdmaRows() []row {
	const where = "lab, o2ib"
	lnetd, kernel := b.direct(o2ib), b.kernel(o2ib)
	bulk := append(slices.Clip(kernel), contender{name: "bare WRITE loop", run: b.writeLoop})
	if kernel == nil {
		bulk = append(bulk, contender{name: "ib_write_bw", run: b.writeBandwidth})
	}
	return []row{
		{where: where, work: work(bench.Write, 1<<20, 8), atLeast: 0.95, lnetd: lnetd, others: bulk},
		{where: where, work: work(bench.Read, 1<<20, 8), atLeast: 0.95, lnetd: lnetd, others: bulk},
		{where: where, work: work(bench.Write, 4<<10, 8), atLeast: 1.6, lnetd: lnetd, others: kernel},
		{where: where, work: work(bench.Ping, 0, 8), atLeast: 2, lnetd: lnetd, others: kernel, userAtMost: 5800},
		{where: where, work: work(bench.Ping, 0, 1), atLeast: 1, lnetd: lnetd, others: kernel, userAtMost: 9000},
	}
}

func (b *bed) tcpRows() []row {
	const where = "lab, tcp"
	lnetd, kernel := b.direct(tcp), b.kernel(tcp)
	return []row{
		{where: where, work: work(bench.Write, 1<<20, 8), atLeast: 0.95, lnetd: lnetd, others: kernel},
		{where: where, work: work(bench.Write, 4<<10, 8), atLeast: 1.3, lnetd: lnetd, others: kernel},
		{where: where, work: work(bench.Ping, 0, 8), atLeast: 3, lnetd: lnetd, others: kernel, userAtMost: 4600},
		{where: where, work: work(bench.Ping, 0, 1), atLeast: 1, lnetd: lnetd, others: kernel, userAtMost: 7000},
	}
}

func (b *bed) setUp(ctx context.Context, g *lab.Guest) error {
	const addAddresses = "set -e; for n in %s%d %s%[2]d; do ip address add 192.0.2.$n/24 dev eth0; ip address add 198.51.100.$n/24 dev eth1; done"
	for _, of := range builds() {
		if _, err := g.Output(ctx, fmt.Sprintf(addAddresses, of.directDigit, g.Number, of.groupDigit)); err != nil {
			return err
		}
		serve := fmt.Sprintf("serve --selftest %s --nid 192.0.2.%s%d@o2ib --nid 198.51.100.%[2]s%[3]d@tcp", ownPort, of.directDigit, g.Number)
		if _, err := g.Serve(ctx, of.command("direct", serve)); err != nil {
			return err
		}
	}
	loop, err := g.Start(ctx, fmt.Sprintf("exec writeloop 192.0.2.%d:9000", g.Number))
	if err != nil {
		return err
	}
	return loop.Await(ctx, "listening")
}

// kernelOn gives the kernel one network, since with two it would use both.
func (b *bed) kernelOn(ctx context.Context, n network) error {
	if b.lustre == nil {
		return nil
	}
	for _, g := range []*lab.Guest{b.A, b.B} {
		if err := errors.Join(b.lustre.Unload(ctx, g), b.lustre.Load(ctx, g, nil)); err != nil {
			return err
		}
		if _, err := g.Output(ctx, "lnetctl net add --net "+n.name+" --if "+n.device); err != nil {
			return err
		}
		if err := b.lustre.LoadSelftest(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func guestPrograms() []lab.Program {
	programs := []lab.Program{{Name: "writeloop", Package: "test/writeloop"}}
	for _, of := range builds() {
		programs = append(programs, lab.Program{Name: of.program, Binary: *of.binary})
	}
	return programs
}

func (b *bed) sleepingRows() []row {
	return slices.Concat(b.rdmaRows(), b.tcpRows(), b.railRows(), b.routerRows(), b.stepRows(o2ib), b.stepRows(tcp), watchingRows())
}

func compareInLab(ctx context.Context, t *table) (err error) {
	if b := new(bed); !anyWanted(b.sleepingRows()...) && !anyWanted(b.pollingRows()...) {
		return nil
	}
	l, err := lab.New(ctx, guestPrograms()...)
	if err != nil {
		return err
	}
	log.Printf("the lab: Soft-RoCE on Linux %s, QEMU accelerator %s", l.Kernel(), l.Accelerator)
	defer func() { err = errors.Join(err, l.Close()) }()
	if measures("rates") {
		if err := errors.Join(comparePolling(ctx, t, l), new(bed).compareSleeping(ctx, t, l)); err != nil {
			return err
		}
	}
	if !measures("instructions") {
		return nil
	}
	counting, err := l.WithCounters(ctx)
	if err != nil {
		return err
	}
	fmt.Println("\nInstructions for one operation.\n\n| Where | Work | Who | Client | Server or router | In user mode | Target |\n|---|---|---|---|---|---|---|")
	return (&bed{counts: true}).compareSleeping(ctx, t, counting)
}

func (b *bed) measure(ctx context.Context, t *table, rows []row) error {
	if b.counts {
		return b.countRows(ctx, t, rows)
	}
	return t.add(ctx, rows)
}

func (b *bed) measureDirect(ctx context.Context, t *table, n network, rows []row) error {
	if !anyWanted(rows...) {
		return nil
	}
	if err := b.kernelOn(ctx, n); err != nil {
		return err
	}
	return b.measure(ctx, t, rows)
}

// compareSleeping uses two guests with one CPU each, where nothing can poll.
func (b *bed) compareSleeping(ctx context.Context, t *table, l *lab.Lab) (err error) {
	if !anyWanted(b.sleepingRows()...) {
		return nil
	}
	switch lustres, err := lab.FindLustres(); {
	case err != nil:
		return err
	case len(lustres) > 0 && !*noKernel:
		b.lustre = lustres[0]
	case !*noKernel:
		log.Print("kernel LNet is not measured: LNETD_LUSTRE_DIR is not set")
	}
	b.Pair, err = l.Boot(ctx, 3072)
	if err != nil {
		return err
	}
	defer b.Close()
	if err := errors.Join(b.setUp(ctx, b.A), b.setUp(ctx, b.B)); err != nil {
		return err
	}
	if err := b.measureDirect(ctx, t, o2ib, b.rdmaRows()); err != nil {
		return err
	}
	if err := b.measureDirect(ctx, t, tcp, b.tcpRows()); err != nil {
		return err
	}
	if b.counts {
		err = errors.Join(b.countSteps(ctx, t, b.stepRows(o2ib)), b.countSteps(ctx, t, b.stepRows(tcp)))
	} else if anyWanted(b.railRows()...) {
		err = b.measureRails(ctx, t)
	}
	if err == nil && anyWanted(b.routerRows()...) {
		err = b.measureRouters(ctx, t)
	}
	if err == nil && b.counts {
		err = b.countWatching(ctx, t)
	}
	return err
}
