package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
)

// A chain's kernel on tcp has a second interface.
const (
	secondAddress = "198.51.100.13"
	secondNID     = secondAddress + "@tcp"
)

// TestInteropRouting has stock kernels judge lnetd as their router, and as a node behind one.
func TestInteropRouting(t *testing.T) {
	for _, release := range stockReleases(t) {
		t.Run(release.Name, func(t *testing.T) {
			c := bootChain(t, release)
			c.atBothEnds(func(e kernelEnd) error { return release.LoadSelftest(e.ctx(), e.Guest) })
			c.eth.addTCPInterface("second", secondAddress)
			c.middle.router("1")
			c.addRoutes("1")
			c.step("a push through a router", testRoutedPush)
			c.step("Multi-Rail across a router", testRoutedMultiRail)
			c.step("another NID at the last hop", testLastHop)
			c.step("routing is turned off", testRoutingOff)
			c.step("an asymmetric route in transit", testAsymmetricTransit)
			c.step("a dead next hop", testDeadHop)
			c.step("a side that is cut off", testCutSide)
			c.step("a side that nobody pings", testUnpingedSide)
			c.wantSoundKernels()
		})
	}
}

// addTCPInterface gives a kernel another NID, on a device of its own. A kernel dials from the last
// address of a device, so with an alias the loss of one address would end the other NID's connections too.
func (g guest) addTCPInterface(device, address string) {
	g.t.Helper()
	g.sh(fmt.Sprintf(`set -e; modprobe macvlan; ip link add %s link eth1 type macvlan; ip address add %s/24 dev %[1]s; ip link set %[1]s up
		lnetctl net add --net tcp --if %[1]s`, device, address))
}

// answers returns a line that succeeds if a kernel's ping is answered. The exit code of 2.15's lnetctl does not tell.
func answers(target string) string {
	return fmt.Sprintf("lnetctl ping --timeout 3 %s | grep 'primary nid'", target)
}

// testRoutedPush has a kernel discover lnetd, which sends nothing of its own, and so can learn the kernel's NIDs only by its pushes.
func testRoutedPush(c chain) {
	const thirdAddress = "198.51.100.23"
	const third = thirdAddress + "@tcp"
	c.middle.routedDaemon("", "o2ib", "tcp", gateway("1", "o2ib"))
	c.middle.await("lnetd route show -v | grep 'state: up'")
	peer := "lnetd peer show --nid " + c.eth.NID("tcp")
	c.eth.prints("lnetctl discover "+c.middle.NID("o2ib"), "primary nid: "+c.middle.NID("o2ib"))
	c.middle.within(20*time.Second, peer+" | grep "+secondNID, "lnetd peer show")
	c.eth.addTCPInterface("third", thirdAddress)
	func() {
		defer c.eth.sh("lnetctl net del --net tcp --if third && ip link del third")
		c.middle.within(20*time.Second, peer+" | grep "+third, "lnetd peer show")
	}()
	c.middle.within(20*time.Second, fmt.Sprintf("%s >/run/peer && ! grep %s /run/peer", peer, third), "lnetd peer show")
}

// receivedByNID returns how many messages each of a kernel's two NIs on tcp has received.
func (g guest) receivedByNID() (counts [2]int) {
	g.t.Helper()
	_, err := fmt.Sscan(g.sh("lnetctl net show --net tcp -v | awk '/ recv_count:/ { print $2 }'"), &counts[0], &counts[1])
	must(g.t, err)
	return counts
}

// testRoutedMultiRail counts selftest pings, since for those the kernel receives nothing at a NID of its own choice.
func testRoutedMultiRail(c chain) {
	c.middle.routedDaemon("", "o2ib", "tcp", gateway("1", "o2ib"))
	server := c.eth.NID("tcp")
	c.middle.await("lnetd ping " + server)
	c.middle.bench(server + " --op write,read --size 4k,1M --concurrency 4")
	before := c.eth.receivedByNID()
	c.middle.bench(server + " --op ping --concurrency 4 --duration 3")
	after := c.eth.receivedByNID()
	first, second := after[0]-before[0], after[1]-before[1]
	c.t.Logf("the kernel's NIDs received %d and %d messages", first, second)
	if 3*min(first, second) < first+second {
		c.t.Errorf("the kernel's NIDs received %d and %d messages, want at least a third at each", first, second)
	}
}

func (g guest) routing(digit string) lnet.RoutingInfo {
	g.t.Helper()
	return parseLines[lnet.RoutingInfo](g.t, g.sh(onRouter(digit, "routing show --json")))[0]
}

func testRoutingOff(c chain) {
	c.middle.router("2")
	c.addRoutes("2")
	defer c.deleteRoutes("2")
	session := newLST(c.ib, c.ib.NID("o2ib"), c.eth.NID("tcp"))
	must(c.t, session.Start(c.ib.ctx(), -1,
		bench.Case{Op: bench.Write, Size: 256 << 10, Concurrency: 4, Check: bench.CheckFull},
		bench.Case{Op: bench.Read, Size: 256 << 10, Concurrency: 4, Check: bench.CheckFull}))
	c.middle.awaitForwarding("2")
	c.middle.sh(onRouter("2", "set routing 0"))
	if state := c.middle.routing("2"); state.Routing || !state.Forwarding {
		c.t.Errorf("want routing off and forwarding on, got %+v", state)
	}
	c.awaitRoutes("2", "down")
	c.middle.within(2*time.Minute, onRouter("2", `routing show --json | grep '"drained":true'`), onRouter("2", "routing show --json"))
	drained := c.middle.routerStats("2")
	c.middle.awaitForwarding("1")
	if now := c.middle.routerStats("2"); now.Routed != drained.Routed || len(now.Drops) > 0 {
		c.t.Errorf("want no drop, and no message after the %d until it was drained, got %+v", drained.Routed, now)
	}
	must(c.t, session.Stop(c.ib.ctx(), false))
	must(c.t, session.End(c.ib.ctx()))
}

// testAsymmetricTransit sends pings through two routers in a row, of which the second has no route back.
// The answers return through router 1.
func testAsymmetricTransit(c chain) {
	const first, second = "192.0.2.22@tcp1", "192.0.2.2@tcp1"
	c.middle.serve("--socket /run/router2 --nid 192.0.2.22@o2ib --nid " + first)
	c.middle.serve("--socket /run/router3 --nid 198.51.100.22@tcp --nid " + second)
	c.middle.sh(strings.Join([]string{
		onRouter("3", "set routing 1"), onRouter("3", "set drop_asym_route 1"), onRouter("2", "set routing 1"),
		onRouter("2", "route add --net tcp --gateway", second),
	}, " && "))
	c.middle.await(onRouter("2", "route show -v | grep 'state: up'"))
	// The route through router 1 stays, as the less preferred, so that its gateway stays known.
	c.ib.sh(`set -e; lnetctl route del --net tcp --gateway 192.0.2.12@o2ib; lnetctl route add --net tcp --gateway 192.0.2.12@o2ib --hop 1 --priority 1
		lnetctl route add --net tcp --gateway 192.0.2.22@o2ib --hop 2; lnetctl route add --net tcp1 --gateway 192.0.2.22@o2ib --hop 1`)
	defer c.ib.sh("lnetctl route del --net tcp --gateway 192.0.2.22@o2ib; lnetctl route del --net tcp1 --gateway 192.0.2.22@o2ib")
	c.ib.within(time.Minute, "[ $(grep -c ' up 192.0.2.22@' /sys/kernel/debug/lnet/routes) = 2 ]", routingEvidence)

	c.ib.within(20*time.Second, answers(c.eth.NID("tcp")), routingEvidence)
	if stats := c.middle.routerStats("3"); stats.Routed == 0 || stats.Drops[lnet.DropAsymmetric] > 0 {
		c.t.Errorf("want the second router to pass the ping on, got %+v", stats)
	}
	c.ib.sh("! " + answers(second))
	if drops := c.middle.routerStats("3").Drops; drops[lnet.DropAsymmetric] == 0 {
		c.t.Errorf("want the second router to drop the ping to itself as %s, got the drops %v", lnet.DropAsymmetric, drops)
	}
}

// testDeadHop pings a host that never answers, not even with an error, more often than the sender has credits.
func testDeadHop(c chain) {
	const pings = 24
	c.middle.sh("ip neighbour replace 198.51.100.99 lladdr 52:54:00:00:09:09 dev eth1")
	healthy := answers(c.eth.NID("tcp"))
	c.ib.within(20*time.Second, healthy, routingEvidence)
	const queued = "lnetctl stats show | awk '/ (send_count|msgs_alloc):/ { sum += $2 } END { print sum }'"
	c.ib.sh(fmt.Sprintf(`from=$(%s); for i in $(seq %d); do lnetctl ping --timeout 1 198.51.100.99@tcp >/dev/null 2>&1 & done
		until [ $(%[1]s) -ge $((from + %[2]d)) ]; do sleep 0.2; done`, queued, pings))
	began := time.Now()
	c.ib.within(time.Minute, healthy, routingEvidence)
	took := time.Since(began)
	c.t.Logf("after %d pings of a dead host, a healthy one answered in %.1f s", pings, took.Seconds())
	if took > 20*time.Second {
		c.t.Errorf("a healthy host answered after %.0f s; want under 20, so that the ping has not waited for a connect to time out", took.Seconds())
	}
}

// testLastHop uses pings, which a kernel sends to the very NID that is named, unless it has discovered the destination.
// So it comes before the steps that run selftest between the kernels.
func testLastHop(c chain) {
	evidence := onRouter("1", "conn show") + "; " + onRouter("1", "peer show --json --nid", secondNID) + "; " + onRouter("1", "ping --json", c.eth.NID("tcp"))
	awaitSecondNID := func() {
		c.ib.within(time.Minute, answers(secondNID), routingEvidence)
		c.middle.within(time.Minute, onRouter("1", "conn show | grep '^"+secondNID+" .* established  *active'"), evidence)
	}
	awaitSecondNID()
	c.middle.within(20*time.Second, onRouter("1", "peer show --nid", c.eth.NID("tcp"), "| grep", secondNID), onRouter("1", "peer show"))
	faults := []struct{ name, begin, end string }{
		{"silent", "ip rule add from %s blackhole", "ip rule del from %s blackhole"},
		// 2.17 goes on reporting the NID as down once its address is back, until the interface is added anew.
		{"reported down", "ip address del %s/24 dev second", "ip address add %s/24 dev second; lnetctl net del --net tcp --if second; lnetctl net add --net tcp --if second"},
	}
	for _, fault := range faults {
		c.eth.sh(fmt.Sprintf(fault.begin, secondAddress))
		func() {
			defer c.eth.sh(fmt.Sprintf(fault.end, secondAddress))
			// A router expects no answers, so it takes a flow to show it a silent NID. These pings may be lost.
			c.ib.sh(fmt.Sprintf("for i in 1 2 3; do lnetctl ping %s >/dev/null 2>&1 & sleep 1; done", secondNID))
			began := time.Now()
			c.ib.within(0, answers(secondNID), routingEvidence)
			c.t.Logf("after three pings of a NID that is %s, the next was answered in %.1f s", fault.name, time.Since(began).Seconds())
		}()
		awaitSecondNID()
	}
	c.ib.prints("lnetctl peer show --nid "+secondNID, "primary nid: "+secondNID) // so it was not the sender that chose the other
}

// testUnpingedSide cuts the router's tcp side off, and leaves its carrier on. The kernel on o2ib
// keeps its own side alive with plain pings, whose answers it does not read, and so learns only by pushes.
func testUnpingedSide(c chain) {
	for _, e := range c.ends() { // a kernel's own check may still be waiting for an earlier step's fault
		e.within(time.Minute, answers(gateway("1", e.net)), routingEvidence)
		e.start(fmt.Sprintf("sh -c 'while sleep 1; do lnetctl ping %s; done' >/dev/null", gateway("1", e.net)))
	}
	c.awaitRoutes("1", "up")
	c.middle.sh(onRouter("1", "set alive_router_check_interval 5") + " && " + onRouter("1", "set router_ping_timeout 5"))
	c.ib.sh("echo 3600 >/sys/module/lnet/parameters/alive_router_check_interval")
	time.Sleep(12 * time.Second) // longer than the router's period, which the pings must keep from running out
	c.ib.within(0, "grep ' up ' /sys/kernel/debug/lnet/routes", routingEvidence)

	c.eth.sh("tc qdisc add dev eth1 root netem loss 100%")
	began := time.Now()
	func() {
		defer c.eth.sh("tc qdisc del dev eth1 root")
		c.ib.awaitRoute("1", "down")
	}()
	c.t.Logf("the kernel left the router %.1f s after the cut", time.Since(began).Seconds())
	c.ib.awaitRoute("1", "up")
	c.ib.within(time.Minute, answers(c.eth.NID("tcp")), routingEvidence)
}
