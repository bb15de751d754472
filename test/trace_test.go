package test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/diag/trace"
	"github.com/lnetd/lnetd/test/internal/lab"
)

func TestTraceOnLinux612(t *testing.T) {
	slow(t)
	l, err := theLab(t).WithKernel(t.Context(), "6.12")
	mustHaveLab(t, err)
	step(t, ownPair(t, l, 1024), "trace", testTrace)
}

func (g guest) startTrace(line, views string) *lab.Process {
	g.t.Helper()
	p := g.start(line)
	must(g.t, p.Await(g.ctx(), "lnetd: tracing"))
	if log := g.logOf(p); !strings.Contains(log, views) {
		g.t.Fatalf("want a trace with %q, got:\n%s", views, log)
	}
	return p
}

// timelines ends a trace in JSON. It returns a line for each connection: the peer, and one view's events.
func (g guest) timelines(p *lab.Process) map[trace.View]string {
	g.t.Helper()
	time.Sleep(time.Second) // for the daemon's last events to arrive
	status, err := p.Stop(g.ctx())
	must(g.t, err)
	if status.Code != 0 {
		g.t.Fatalf("%v: exit code %d, want 0: %s", p, status.Code, status.Stderr)
	}
	lines := map[trace.View]map[int]string{trace.Kernel: {}, trace.Daemon: {}, "": {}}
	for i, e := range parseLines[trace.Line](g.t, status.Stdout) {
		if e.Conn == 0 {
			e.Conn = -i
		}
		if lines[e.View][e.Conn] == "" {
			lines[e.View][e.Conn] = fmt.Sprintf("#%d %v", e.Conn, e.Dst.Addr())
		}
		lines[e.View][e.Conn] += " | " + e.Text()
	}
	joined := map[trace.View]string{}
	for view, byConn := range lines {
		for _, number := range slices.Sorted(maps.Keys(byConn)) {
			joined[view] += byConn[number] + "\n"
		}
	}
	return joined
}

// expectTimelines wants count lines that match, or more after retries, and returns the number of the first one's connection.
func expectTimelines(t *testing.T, lines string, count int, want string) string {
	t.Helper()
	found := regexp.MustCompile(`(?m)^(#\S+) `+strings.ReplaceAll(want, " | ", `[^|\n]* \| `)+`[^|\n]*$`).FindAllStringSubmatch(lines, -1)
	if len(found) < count {
		t.Errorf("want %d times %q in:\n%s", count, want, lines)
		return ""
	}
	return found[0][1]
}

func testTrace(t *testing.T, a, b guest) {
	const (
		all       = "16 kernel tracepoints"
		enough    = "+bpf,+perfmon,+dac_read_search"
		requested = " | ADDR_RESOLVED | ROUTE_RESOLVED | REQ_SENT | "
		connected = requested + "CONNECT_RESPONSE | RTU_SENT | "
		released  = " | LAST_REF_DROPPED | ID_DESTROYED"
	)
	b.addAddresses()
	b.sh("ip address replace 192.0.2.32/24 dev eth0; ip address replace 192.0.2.42/24 dev eth0")
	a.serve("--trace --nid 192.0.2.1@o2ib --nid 198.51.100.1@tcp")
	ours := a.startTrace("lnetd trace --json", all+" and the daemon's view")
	b.sh("sysctl -w kernel.perf_event_paranoid=2") // at Debian's 3, only root may trace
	theirs := b.startTrace(asNobody+"--inh-caps "+enough+" --ambient-caps "+enough+" lnetd trace --json", all)
	pings := func(targets string) { a.sh("lnetd ping --timeout 100 " + targets + " || true") }

	pings("192.0.2.42@o2ib 198.51.100.22@tcp")
	b.freeze("--nid 192.0.2.22@o2ib")
	// rping names no source, so its ids are bound to no device, and are all 0.
	timingOut := a.start(`sh -c 'for i in 1 2; do rping -c -a 192.0.2.98 -p 987 & done; lnetd ping --timeout 100 "192.0.2.[22,99]@o2ib"; wait'`)
	b.serve("--nid 192.0.2.32@o2ib --nid 192.0.2.12@o2ib5")
	leaving := b.serve("--socket /run/leaving --nid 192.0.2.2@o2ib --nid 198.51.100.2@tcp")
	pings("'192.0.2.[2,12,32]@o2ib' 198.51.100.2@tcp")
	b.stop(leaving)
	_, err := timingOut.Wait(a.ctx())
	must(t, err)
	a.sh("rdma link delete rxe0 && rdma link add rxe0 type rxe netdev eth0")
	a.prints("lnetd conn show", "kernel  ADDR_ERROR", "daemon  FAILURE_RECORDED: request refused (LNet reason 3)", "kernel  RESET_RECEIVED")

	seen := a.timelines(ours)
	for _, want := range []struct{ peer, kernel, daemon string }{
		{"192.0.2.2", connected + "DISCONNECTED | DISCONNECTING | ID_DESTROYED", " | DIAL | ESTABLISHED | CLOSE_RECORDED" + released},
		{"192.0.2.42", requested + "REJECTED: no listener | ID_DESTROYED", " | DIAL | FAILURE_RECORDED" + released},
		{"192.0.2.12", requested + "REJECTED: refused by the application | ID_DESTROYED", " | DIAL | FAILURE_RECORDED: request refused .LNet reason 3" + released},
		{"192.0.2.99", " | ADDR_ERROR: .*ETIMEDOUT | ID_DESTROYED", " | DIAL | FAILURE_RECORDED: ADDR_ERROR" + released},
		{"192.0.2.22", requested + "ID_DESTROYED | REJ_SENT: .*after an MRA", " | DIAL | FAILURE_RECORDED: no answer" + released},
		{"192.0.2.32", connected + ".*ID_DESTROYED", " | DIAL | ESTABLISHED | FAILURE_RECORDED: the RDMA device was removed" + released},
		{"198.51.100.22", " | SYN_SENT.* | RESET_RECEIVED | CLOSE", " | FAILURE_RECORDED: connection refused"},
	} {
		peer := regexp.QuoteMeta(want.peer) + `\b`
		kernel := expectTimelines(t, seen[trace.Kernel], 1, peer+want.kernel)
		daemon := expectTimelines(t, seen[trace.Daemon], 1, peer+want.daemon)
		if kernel != daemon {
			t.Errorf("%s: want one connection in both views, got %s in the kernel's and %s in the daemon's", want.peer, kernel, daemon)
		}
	}
	// The listener hears first, and the daemon may end the connection before its own event.
	expectTimelines(t, seen[trace.Kernel], 1, "0.0.0.0 | DEVICE_REMOVAL")
	expectTimelines(t, seen[trace.Kernel], 2, "192.0.2.98 | ADDR_ERROR | ID_DESTROYED")
	expectTimelines(t, seen[trace.Kernel], 3, "198.51.100.2 | SYN_SENT.* | ESTABLISHED.* | CLOSE")
	expectTimelines(t, seen[""], 1, `192.0.2.12 | SUMMARY: request refused`)

	passive := b.timelines(theirs)[trace.Kernel]
	expectTimelines(t, passive, 1, "192.0.2.1 | CONNECT_REQUEST | REJ_SENT: refused by the application | ID_DESTROYED")
	if !strings.Contains(passive, "MRA_SENT") || !strings.Contains(passive, "REJ_SENT: no listener") {
		t.Errorf("want an MRA and the kernel's own reject in:\n%s", passive)
	}
}

func testTraceWithoutPrivilege(t *testing.T, a, _ guest) {
	const user = asNobody + "lnetd --socket /tmp/nobody/socket "
	a.refuses(user+"trace", "nothing to trace with", "run as root", "no daemon is running")
	must(t, a.start(user+"serve --service 7987 --nid 192.0.2.1@o2ib").Await(a.ctx(), "\tready\t"))
	alone := a.startTrace(user+"trace --json --failures --peer 192.0.2.2", "the daemon's view alone")
	a.sh(user + "ping --timeout 100 192.0.2.2@o2ib 192.0.2.12@o2ib || true")
	seen := a.timelines(alone)[trace.Daemon]
	expectTimelines(t, seen, 1, "192.0.2.2 | REJECTED: no listener | FAILURE_RECORDED")
	if strings.Contains(seen, "192.0.2.12") {
		t.Errorf("want only 192.0.2.2 with --peer, got:\n%s", seen)
	}
}

// TestInteropDiagnosis has a stock server in guest A, and a stock client in B.
func TestInteropDiagnosis(t *testing.T) {
	for _, release := range stockReleases(t) {
		step(t, ownPair(t, theLab(t), stockMemory), release.Name, func(t *testing.T, a, b guest) {
			const patient = "lnetd check --timeout 100 "
			s := stock{release, "o2ib"}
			s.load(a, map[string]string{"ko2iblnd": "peer_credits=16 require_privileged_port=1"})
			a.sh("lnetctl net add --net tcp --if eth1")
			good := b.checks(patient+"--bulk 192.0.2.1@o2ib", "192.0.2.1@o2ib bulk ok", "198.51.100.1@tcp bulk ok")
			expectNote(t, good[0], "8 here and 16 there")
			b.checks(patient+"192.0.2.1@o2ib5 198.51.100.1@tcp5", "192.0.2.1@o2ib5 handshake wrong-nid", "198.51.100.1@tcp5 handshake wrong-nid")
			b.checks("chmod 666 /dev/infiniband/*; "+asNobody+patient+"192.0.2.1@o2ib 198.51.100.1@tcp", "192.0.2.1@o2ib handshake unprivileged", "198.51.100.1@tcp handshake unprivileged")

			s.load(b, nil)
			tracing := b.startTrace("lnetd trace --json", "16 kernel tracepoints")
			a.addAddresses()
			b.sh("lnetctl net add --net tcp --if eth1; lnetctl ping 192.0.2.11@o2ib 2>&1; lnetctl ping 192.0.2.1@o2ib; lnetctl ping 198.51.100.1@tcp")
			seen := b.timelines(tracing)[trace.Kernel]
			for _, want := range []string{`192.0.2.11 \| ADDR_RESOLVED .* REJECTED: .* ID_DESTROYED`, `192.0.2.1 \| ADDR_RESOLVED .* ESTABLISHED`} {
				if !regexp.MustCompile(want).MatchString(seen) {
					t.Errorf("want %q among the kernel client's connections:\n%s", want, seen)
				}
			}

			before := b.settledKernelConnections()
			expectNote(t, b.checks(patient+"192.0.2.1@o2ib", "192.0.2.1@o2ib ping ok", "198.51.100.1@tcp ping ok")[0], "the kernel sent the ping")
			b.checks(patient+"--bulk 198.51.100.1@tcp", "198.51.100.1@tcp bulk not-tested", "192.0.2.1@o2ib bulk not-tested")
			b.expectKernelConnections(before)
			findings, _ := b.doctor("")
			expectFindings(t, findings, "warning loaded .lnet, ko2iblnd, ksocklnd.*; it has 192.0.2.2@o2ib, 198.51.100.2@tcp", "ok RDMA .* the kernel's ko2iblnd", "ok TCP .* the kernel's LNet")
		})
	}
}
