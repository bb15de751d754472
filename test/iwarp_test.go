package test

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// TestSoftIWARP runs on a second real provider, whose connections are TCP's.
func TestSoftIWARP(t *testing.T) {
	slow(t)
	l := theLab(t)
	module, err := l.SoftIWARP(t.Context())
	mustHaveLab(t, err)
	pair := ownPair(t, l, 1024)
	for _, g := range []guest{{pair.A, t}, {pair.B, t}} {
		g.sh("set -e; rdma link delete rxe0; rdma link delete rxe1; modprobe libcrc32c; insmod " + module + "; rdma link add siw0 type siw netdev eth0")
		g.sh("prlimit --pid $PPID --memlock=unlimited") // for all that the agent starts: this driver holds even root to the limit
	}
	step(t, pair, "doctor finds its interface", func(_ *testing.T, a, _ guest) {
		a.prints("lnetd doctor | grep '^ok'", "eth0 (MTU 4200) 192.0.2.1/24", "siw0 opens, without memory windows")
	})
	step(t, pair, "a filtered peer holds up no other", testFilteredPeer)
	step(t, pair, "the library's suites", func(_ *testing.T, a, b guest) {
		inA := a.startSuites(nodeSuite("lnet.test", transferTests, connectionTests))
		inB := b.startSuites("conn.test -test.v -test.run Contract -aborts 200", nodeSuite("lnet.test", saturationTests))
		a.finishSuites(inA, "/o2ib-register")
		b.finishSuites(inB, "TestContract")
	})
	step(t, pair, "it qualifies", func(_ *testing.T, a, _ guest) {
		a.addAddresses()
		a.qualifies("", "keys window", "shared receives")
	})
	step(t, pair, "traffic resumes and nothing leaks", func(t *testing.T, a, b guest) { testFaults(t, a, b, "siw") })
	step(t, pair, "a node follows its bond", testBond)
}

// testFilteredPeer has the daemon dial hosts that drop every packet, for which TCP tries for two minutes.
func testFilteredPeer(t *testing.T, a, b guest) {
	daemon := a.serve(faultFlags)
	b.serve(faultFlags)
	for _, host := range []string{"192.0.2.98", "192.0.2.99"} {
		a.sh("ip neighbour replace " + host + " lladdr 52:54:00:00:09:09 dev eth0")
		a.start("lnetd ping --timeout 100 " + host + "@o2ib")
	}
	a.await("[ $(ss -Htn state syn-sent | wc -l) = 2 ]")
	a.prints("lnetd ping --timeout 5 "+b.NID("o2ib"), "primary nid")
	a.bench(b.NID("o2ib"))
	a.await("ss -Htn state syn-sent | grep .")
	began := time.Now()
	a.stop(daemon)
	took := time.Since(began)
	t.Logf("with connects under way, the daemon stopped in %.1f s", took.Seconds())
	if left := a.sh("ss -Htn state syn-sent"); took > 30*time.Second || left != "" {
		t.Errorf("the daemon stopped after %v, and left %q; want its connects ended, and not waited for", took, left)
	}
}

// testBond joins each guest's two rails in a bond whose hardware address follows the active one, as on IPoIB. It leaves them so.
func testBond(t *testing.T, a, b guest) {
	for _, g := range []guest{a, b} {
		g.sh(fmt.Sprintf(`set -e; rdma link add siw1 type siw netdev eth1; modprobe bonding max_bonds=0
			ip link add bond0 type bond mode active-backup fail_over_mac active miimon 100
			for dev in eth0 eth1; do ip address flush dev $dev; ip link set $dev down; ip link set $dev master bond0; done
			ip address add 192.0.2.%d/24 dev bond0; ip link set bond0 up`, g.Number))
		g.await("grep -x eth0 /sys/class/net/bond0/bonding/active_slave")
	}
	b.await("[ $(lnetd doctor | grep -c '^ok *devices.*active-backup bond) 192.0.2.2/24') = 2 ]")
	b.serve("--selftest --networks 'o2ib(bond0)'")
	a.serve("--networks 'o2ib(bond0)'")
	for _, rail := range []string{"0", "1", "0"} {
		began := time.Now()
		for _, g := range []guest{a, b} { // the rails do not meet, so both must move
			g.sh("ip link set bond0 type bond active_slave eth" + rail)
		}
		b.within(time.Minute, fmt.Sprintf("rdma resource show cm_id link siw%s | grep LISTEN", rail), "rdma resource show cm_id")
		a.within(time.Minute, "lnetd ping --timeout 3 "+b.NID("o2ib"), "lnetd conn show")
		t.Logf("on rail %s a ping was answered after %.1f s", rail, time.Since(began).Seconds())
		a.bench(b.NID("o2ib") + " --op write,read --size 64k")
		if pairs := b.sh("rdma resource show qp"); !strings.Contains(pairs, "siw"+rail) {
			t.Errorf("want the server's queue pairs on siw%s:\n%s", rail, pairs)
		}
	}
}
