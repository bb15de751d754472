package test

import (
	"fmt"
	"testing"
	"time"
)

// usage returns a process's resident memory, and the CPU time that it has used in hundredths of a second.
func (g guest) usage(pid int) (residentKiB, cpu int) {
	g.t.Helper()
	_, err := fmt.Sscan(g.sh(fmt.Sprintf(`awk '/VmRSS/ { print $2 }' /proc/%d/status; awk '{ print $14 + $15 }' /proc/%[1]d/stat`, pid)), &residentKiB, &cpu)
	must(g.t, err)
	return residentKiB, cpu
}

func testManyQueuePairs(t *testing.T, a, b guest) {
	const pairs, rails, target = 1000, 8, "192.0.2.101@o2ib"
	b.sh("set -e; for n in $(seq 101 108); do ip address add 192.0.2.$n/24 dev eth0; done")
	server := b.serve("--selftest --shared-receives --nid '192.0.2.[101-108]@o2ib'")
	client := a.serve(fmt.Sprintf("--conns-per-peer %d --nid %s", pairs/rails, a.NID("o2ib")))
	clientBefore, _ := a.usage(client.PID)
	serverBefore, _ := b.usage(server.PID)
	began := time.Now()
	a.sh("lnetd discover --timeout 60 " + target)
	a.bench(target + " --op ping --concurrency 1") // traffic makes the client connect to the other rails
	a.sh(fmt.Sprintf(`until [ "$(rdma resource show | awk '/rxe0/ { print $8 }')" -gt %d ] && [ "$(lnetd conn show | grep -c established)" = %[1]d ]; do sleep 2; done`, pairs))
	t.Logf("%d queue pairs connected in %v", pairs, time.Since(began).Round(time.Second))
	for rpcs := uint64(0); rpcs < 2*pairs; { // the queue pairs are used in turn, so this uses each
		rpcs += a.bench(target + " --op ping --concurrency 32 --duration 2")[0].Ops
	}
	a.bench(target + " --op write --size 64k")
	clientAfter, _ := a.usage(client.PID)
	serverAfter, cpu := b.usage(server.PID)
	time.Sleep(3 * time.Second)
	_, idle := b.usage(server.PID)
	t.Logf("resident: %d KiB at first, then %d KiB a connection, or %d with shared receives, the provider's queues included; %d ms of CPU in 3 idle seconds",
		serverBefore, (clientAfter-clientBefore)/pairs, (serverAfter-serverBefore)/pairs, 10*(idle-cpu))
	if s := a.counters(); len(s.Failures) > 0 {
		t.Errorf("want no failed message, got %+v; the client's log is:\n%s", s.Failures, a.logOf(client))
	}
	a.stop(client)
	b.stop(server)
}
