package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
)

// dropInput has a guest lose the packets that match, until mend is called.
func (g guest) dropInput(match string) (mend func()) {
	g.t.Helper()
	g.sh(fmt.Sprintf("nft 'add table inet gray; add chain inet gray in { type filter hook input priority 0; }; add rule inet gray in %s drop'", match))
	return func() { g.sh("nft delete table inet gray") }
}

// loseLargePackets has eth0 pass only small packets between a's daemon and the target, for a while.
func loseLargePackets(a, other guest, target, op string, log func() string) {
	a.t.Helper()
	a.awaitBothRails(target)
	blamed := strings.Count(log(), "loses large packets")
	load := a.start(fmt.Sprintf("lnetd bench --json --op %s --size 64k --concurrency 2 --check full --warmup 0 --duration 16 %s", op, target))
	a.awaitRail(0)
	func() {
		defer a.dropInput("iifname eth0 meta length gt 600")()
		defer other.dropInput("iifname eth0 meta length gt 600")()
		a.logLongest("large packets are lost under "+op, a.finish(load).Stdout, 10*time.Second)
	}()
	if strings.Count(log(), "loses large packets") == blamed {
		a.t.Errorf("want the log to name the MTU:\n%s", log())
	}
	a.awaitBothRails(target)
}

func testLargePacketsLost(_ *testing.T, a, b guest) {
	const flags = "--selftest --networks 'o2ib(eth0),o2ib1(eth1)'"
	daemon := a.serve(flags)
	b.serve(flags)
	loseLargePackets(a, b, b.NID("o2ib"), "write", func() string { return a.logOf(daemon) })
}

func testLossyRail(t *testing.T, a, b guest) {
	const flags = "--selftest --networks 'o2ib(eth0),o2ib1(eth1)'"
	daemon := a.serve(flags)
	b.serve(flags)
	target := b.NID("o2ib")
	a.awaitBothRails(target)
	const work, lossy = " --op write --size 4k --concurrency 8 --duration 2", "numgen random mod 100 lt 3"
	func() {
		defer b.dropInput("iifname eth1 " + lossy)()
		// Each try of the lossy rail costs a stall, and the waits between them double.
		finding := a.bench(target + work + " --duration 30")[0].OpsPerS
		// The two take turns, since the rate of an emulated guest drifts.
		const turns = 4
		var alone, both float64
		for range turns {
			alone += a.bench("--source " + a.NID("o2ib") + " " + target + work)[0].OpsPerS / turns
			both += a.bench(target + work)[0].OpsPerS / turns
		}
		t.Logf("beside a lossy rail: %.2f of the sound rail's rate in the first 30 s, and then %.2f, in emulated guests", finding/alone, both/alone)
		if both < alone/2 {
			t.Errorf("the lossy rail holds the sound one back: %.0f RPCs a second, and %.0f without it", both, alone)
		}
	}()

	a.awaitBothRails(target)
	defer b.dropInput(lossy)()
	before := a.counters().Failovers
	a.bench(target + " --op write --size 4k --concurrency 8 --duration 20")
	failovers := a.counters().Failovers - before
	t.Logf("%d failovers in 20 s, with both rails lossy", failovers)
	if failovers > 2 { // one on each, before the other is known to be no better
		t.Errorf("want no flapping, got:\n%s", a.logOf(daemon))
	}
}

// testLargePacketsLost has the kernel take padded pings. It is also the sender whose large packets are lost.
func (s stock) testLargePacketsLost(_ *testing.T, a, b guest) {
	for _, op := range []string{"write", "read"} {
		s.load(a, nil)
		second := map[string]string{"eth0": "eth1", "eth1": "eth0"}[devices[s.net]]
		a.sh(fmt.Sprintf("lnetctl net add --net %s1 --if %s", s.net, second))
		daemon := b.serve(fmt.Sprintf("--selftest --networks '%s(%s),%[1]s1(%[3]s)'", s.net, devices[s.net], second))
		loseLargePackets(b, a, a.NID(s.net), op, func() string { return b.logOf(daemon) })
		b.stop(daemon)
	}
}

// testTheirRouterCutOff has the kernel route beside a router of ours.
func (s stock) testTheirRouterCutOff(t *testing.T, a, b guest) {
	s.unload(a)
	must(t, s.LoadRouter(a.ctx(), a.Guest))
	b.router("1")
	server := b.beyond(a.NID("o2ib")+" 192.0.2.12@o2ib", a.NID("tcp")+" 198.51.100.12@tcp")
	crossRouter(b, server)
	const down = "lnetd route show --json | grep '\"up\":false'"
	b.prints("lnetd ping --count 4 --interval 100ms "+server+" && ! "+down, "through "+a.NID("o2ib")+": 2 sent, 2 received")

	load := b.start("lnetd bench --json --op write --size 4k --concurrency 4 --check full --warmup 0 --duration 10 " + server)
	time.Sleep(2 * time.Second)
	func() {
		a.sh("tc qdisc add dev eth1 root netem loss 100%")
		defer a.sh("tc qdisc del dev eth1 root")
		b.logLongest("a stock router is cut off", b.finish(load).Stdout, 10*time.Second)
		b.prints(down+" | grep -v 192.0.2.12@", a.NID("o2ib"))
	}()
	b.await("! " + down)
}

// testCutSide cuts an idle router's tcp side off, with all settings at their defaults.
func testCutSide(c chain) {
	for _, e := range c.ends() {
		e.within(time.Minute, answers(gateway("1", e.net)), routingEvidence)
	}
	c.awaitRoutes("1", "up")
	before := c.middle.routerStats("1").Sent.Get
	time.Sleep(15 * time.Second)
	if sent := c.middle.routerStats("1").Sent.Get - before; sent > 16 {
		c.t.Errorf("an idle router sent %d pings in 15 s, want about one on each side every 3 s", sent)
	}
	c.ib.within(0, "grep ' up ' /sys/kernel/debug/lnet/routes", routingEvidence)

	func() {
		c.eth.sh("tc qdisc add dev eth1 root netem loss 100%")
		defer c.eth.sh("tc qdisc del dev eth1 root")
		began := time.Now()
		c.ib.within(20*time.Second, "grep ' down ' /sys/kernel/debug/lnet/routes", routingEvidence)
		c.t.Logf("the kernel left the router %.1f s after the cut", time.Since(began).Seconds())
		c.middle.prints(onRouter("1", "doctor || true"), gateway("1", "tcp")+" is down: nothing arrives")
	}()
	c.ib.awaitRoute("1", "up")
	c.ib.within(time.Minute, answers(c.eth.NID("tcp")), routingEvidence)
}

// logLongest reads a bench's result. Its limit is generous, and shows only that no RPC has waited out its timeout.
func (g guest) logLongest(what, result string, limit time.Duration) {
	g.t.Helper()
	r := parseLines[bench.Result](g.t, result)[0]
	g.t.Logf("%s: %d RPCs, %d retried, the longest %.2f s", what, r.Ops, r.Retries, r.Latency.Max/1e6)
	if r.Latency.Max/1e6 > limit.Seconds() {
		g.t.Errorf("%s: want the longest RPC to take under %v", what, limit)
	}
}
