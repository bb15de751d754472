package test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// router starts a router between o2ib and tcp on guest B's addresses that end in digit and 2.
func (g guest) router(digit string) *lab.Process {
	g.t.Helper()
	p := g.serve(fmt.Sprintf("--socket /run/router%s --nid 192.0.2.%[1]s2@o2ib --nid 198.51.100.%[1]s2@tcp", digit))
	g.sh(fmt.Sprintf("lnetd --socket /run/router%s set routing 1", digit))
	return p
}

// routedDaemon starts a daemon on one net, with routes to the remote net.
func (g guest) routedDaemon(socket, net, remote, gateways string) {
	g.t.Helper()
	g.serve(fmt.Sprintf("--selftest %s --nid %s", socket, g.NID(net)))
	g.sh(fmt.Sprintf("set -e; for g in %s; do lnetd %s route add --net %s --gateway $g; done", gateways, socket, remote))
}

// beyond starts the guest's daemon on o2ib and a second on tcp, which reach each other through gateways. It returns the second's NID.
func (g guest) beyond(onO2IB, onTCP string) string {
	g.t.Helper()
	g.routedDaemon("", "o2ib", "tcp", onO2IB)
	g.routedDaemon("--socket /run/far", "tcp", "o2ib", onTCP)
	return g.NID("tcp")
}

func crossRouter(a guest, server string) {
	a.t.Helper()
	a.await("lnetd ping " + server)
	a.bench(server + " --op ping,write,read --size 4k,1M --concurrency 4")
	a.bench("--socket /run/far " + a.NID("o2ib") + " --op write,read --size 1M --concurrency 4")
}

func testTwoRouters(_ *testing.T, a, b guest) {
	b.addAddresses()
	routers := []*lab.Process{b.router("1"), b.router("2")}
	server := a.beyond("192.0.2.12@o2ib 192.0.2.22@o2ib", "198.51.100.12@tcp 198.51.100.22@tcp")
	crossRouter(a, server)
	a.rideThrough("a router is killed", server, 6*time.Second, func() {
		a.awaitRail(1)
		b.end(routers[0], syscall.SIGKILL)
	})
	a.await("lnetd route show -v | grep 'state: down'")
	a.bench(server + " --op read --size 1M")
}

func testSlowReceiver(t *testing.T, a, b guest) {
	const buffers, offered, sender = 8, 48, "192.0.2.11@o2ib"
	a.addAddresses()
	b.addAddresses()
	router := b.router("1")
	b.sh(fmt.Sprint("lnetd --socket /run/router1 set large_buffers ", buffers))
	other := a.beyond("192.0.2.12@o2ib", "198.51.100.12@tcp")
	a.serve("--selftest --socket /run/sender --nid " + sender)
	a.serve("--socket /run/slow --nid 198.51.100.11@tcp")
	a.sh("lnetd --socket /run/sender route add --net tcp --gateway 192.0.2.12@o2ib && lnetd --socket /run/slow route add --net o2ib --gateway 198.51.100.12@tcp")
	a.await("lnetd ping " + other + " && lnetd --socket /run/slow ping " + sender)
	before, _ := b.usage(router.PID)

	b.sh(`set -e; tc qdisc add dev eth1 root handle 1: prio; tc qdisc add dev eth1 parent 1:3 netem rate 4mbit limit 20
		tc filter add dev eth1 parent 1: protocol ip u32 match ip dst 198.51.100.11 flowid 1:3`)
	defer b.sh("tc qdisc del dev eth1 root")
	slowReads := a.start(fmt.Sprintf("lnetd --socket /run/slow bench --op read --size 1M --concurrency %d --check full --warmup 0 --duration 1 --timeout 120 %s", offered, sender))
	a.await("lnetd --socket /run/sender peer show -v | grep 'available_tx_credits: -'")
	others := a.bench(other + " --op write --size 1M --concurrency 2 --duration 2")[0]
	after, _ := b.usage(router.PID)
	pool := parseLines[struct {
		Large lnet.PoolInfo `json:"large"`
	}](t, b.sh("lnetd --socket /run/router1 routing show --json"))[0].Large
	t.Logf("with %d MiB on their way to the slow receiver, the router grew by %d MiB and its pool to %d; the others moved %.1f MiB/s", offered, (after-before)>>10, pool.Bytes>>20, others.MiBPerS)
	if pool.Credits.Available == buffers || pool.Credits.Min < 0 {
		t.Errorf("want the slow receiver to hold some of the %d buffers, and nobody to wait for one, got %+v", buffers, pool)
	}
	if pool.Bytes > buffers<<20 {
		t.Errorf("the router's pool has %d MiB, want at most %d", pool.Bytes>>20, buffers)
	}
	if grown := after - before; grown > 2*buffers<<10 {
		t.Errorf("the router grew by %d KiB, want at most %d", grown, 2*buffers<<10)
	}

	b.sh("tc filter del dev eth1 parent 1:")
	a.finish(slowReads)
}
