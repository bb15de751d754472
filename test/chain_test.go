package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// chain is a stock kernel on o2ib, another on tcp, and a guest between them for the routers.
type chain struct {
	t               *testing.T
	ib, middle, eth guest
}

// kernelEnd is one of a chain's stock kernels.
type kernelEnd struct {
	guest
	net, remote string
}

// chainOptions make a kernel check its routers often. A check that a router takes with it when it stops
// or freezes holds up the next one for the transaction timeout, so that is short too.
const chainOptions = "alive_router_check_interval=2 lnet_retry_count=1 lnet_transaction_timeout=30"

// bootChain starts three guests that end with the test, and LNet in the outer two.
func bootChain(t *testing.T, release *lab.Lustre) chain {
	t.Helper()
	l := theLab(t)
	if *countsInstructions {
		var err error
		l, err = l.WithCounters(t.Context())
		must(t, err)
	}
	guests, err := l.BootChain(t.Context(), stockMemory)
	must(t, err)
	t.Cleanup(guests.Close)
	c := chain{t, guest{guests.OnO2IB, t}, guest{guests.Middle, t}, guest{guests.OnTCP, t}}
	c.middle.addAddresses()
	c.atBothEnds(func(e kernelEnd) error {
		if err := release.Load(t.Context(), e.Guest, map[string]string{"lnet": chainOptions}); err != nil {
			return err
		}
		_, err := e.Output(e.ctx(), fmt.Sprintf("lnetctl net add --net %s --if %s", e.net, devices[e.net]))
		return err
	})
	return c
}

func (c chain) ends() []kernelEnd {
	return []kernelEnd{{c.ib, "o2ib", "tcp"}, {c.eth, "tcp", "o2ib"}}
}

// atBothEnds does slow work in both kernels at once.
func (c chain) atBothEnds(work func(kernelEnd) error) {
	c.t.Helper()
	var both errgroup.Group
	for _, e := range c.ends() {
		both.Go(func() error { return work(e) })
	}
	must(c.t, both.Wait())
}

// step runs a subtest, and reports whether it passed.
func (c chain) step(name string, test func(chain)) bool {
	return c.t.Run(name, func(t *testing.T) {
		test(chain{t, guest{c.ib.Guest, t}, guest{c.middle.Guest, t}, guest{c.eth.Guest, t}})
	})
}

func (c chain) wantSoundKernels() {
	c.t.Helper()
	for _, g := range []guest{c.ib, c.middle, c.eth} {
		g.wantSoundKernel()
	}
}

// gateway returns a NID of the router that guest.router starts for digit. With no digit it is the middle guest's own NID.
func gateway(digit, net string) string {
	subnet := map[string]string{"o2ib": "192.0.2", "tcp": "198.51.100"}[net]
	return fmt.Sprintf("%s.%s2@%s", subnet, digit, net)
}

// addRoutes has both kernels use a router.
func (c chain) addRoutes(digit string) {
	c.t.Helper()
	for _, e := range c.ends() {
		e.sh(fmt.Sprintf("lnetctl route add --net %s --gateway %s --hop 1", e.remote, gateway(digit, e.net)))
	}
	c.awaitRoutes(digit, "up")
}

func (c chain) deleteRoutes(digit string) {
	c.t.Helper()
	for _, e := range c.ends() {
		e.sh(fmt.Sprintf("lnetctl route del --net %s --gateway %s", e.remote, gateway(digit, e.net)))
	}
}

// awaitRoutes returns once both kernels hold their route through a router to be "up" or "down".
func (c chain) awaitRoutes(digit, state string) {
	c.t.Helper()
	for _, e := range c.ends() {
		e.awaitRoute(digit, state)
	}
}

// awaitRoute looks for either NID of the router, so that it serves both ends.
func (g guest) awaitRoute(digit, state string) {
	g.t.Helper()
	g.within(patience/2, fmt.Sprintf("grep -E ' %s +(%s|%s)' /sys/kernel/debug/lnet/routes", state, gateway(digit, "o2ib"), gateway(digit, "tcp")),
		routingEvidence)
}

// routingEvidence shows what a kernel thinks of its routers.
const routingEvidence = "cat /sys/kernel/debug/lnet/routes; lnetctl peer show -v 4 | grep -E 'nid:|state:|health value:'; dmesg | tail -20"

// within repeats a line until it succeeds. If that takes longer than limit, the test ends with the output of evidence.
func (g guest) within(limit time.Duration, line, evidence string) {
	g.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(300 * time.Millisecond) {
		status, err := g.Run(g.ctx(), line)
		must(g.t, err)
		if status.Code == 0 {
			return
		}
		if time.Now().After(deadline) {
			g.t.Fatalf("guest %d: want success within %v of: %s\n%s%s%s", g.Number, limit, line, status.Stdout, status.Stderr, g.sh(evidence))
		}
	}
}

// onRouter returns a command line for the router that guest.router starts for digit.
func onRouter(digit string, words ...string) string {
	return fmt.Sprintf("lnetd --socket /run/router%s %s", digit, strings.Join(words, " "))
}

func (g guest) routerStats(digit string) lnet.Stats {
	g.t.Helper()
	return parseLines[control.Counters](g.t, g.sh(onRouter(digit, "stats show --json")))[0].Stats
}

// awaitForwarding returns once a router has passed on some megabytes more.
func (g guest) awaitForwarding(digit string) {
	g.t.Helper()
	g.awaitBytes(func() uint64 { return g.routerStats(digit).RoutedBytes })
}
