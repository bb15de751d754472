package test

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

var soak = flag.Duration("soak", 0, "repeat the faults for this long")

// faultBed is a daemon in each guest, on the guest's only RDMA device. The daemon in A runs the load against the one in B.
type faultBed struct {
	a, b           guest
	client, server *lab.Process
	provider       string // rxe or siw
}

const faultFlags = "--selftest --networks 'o2ib(eth0)'"

func (f *faultBed) replug(g guest) {
	began := time.Now()
	g.sh(fmt.Sprintf("rdma link delete %s0", f.provider))
	g.t.Logf("guest %d: rdma link delete took %v", g.Number, time.Since(began).Round(time.Millisecond))
	g.await("lnetd net show | grep 'status: down'")
	g.sh(fmt.Sprintf("rdma link add %s0 type %[1]s netdev eth0", f.provider))
}

func (f *faultBed) faults() []func() {
	faults := []func(){
		func() { f.replug(f.b) },
		func() { f.replug(f.a) },
	}
	if *quick {
		return faults
	}
	faults = append(faults, f.flap, func() {
		f.b.signal(f.server, syscall.SIGSTOP)
		time.Sleep(3 * time.Second)
		f.b.signal(f.server, syscall.SIGCONT)
	})
	if *soak > 0 { // a flap's outcome depends on what is in flight, so it needs the most tries
		faults = append(faults, f.flap, f.flap, f.flap)
	}
	return faults
}

func (f *faultBed) flap() {
	// The kernel would repeat the packets of a dial left over from the last fault, and on a dead link that stops Soft-RoCE's CM.
	f.b.await("! lnetd conn show | grep -E ' (resolving|connecting|accepting|closing) '")
	f.b.sh("ip link set eth0 down")
	f.b.await("lnetd net show | grep 'status: down'")
	f.b.sh("ip link set eth0 up")
}

// stallEvidence shows what the daemon, the queue pairs, the CM and the link each hold.
const stallEvidence = `exec 2>&1; lnetd conn show --json; lnetd stats show --json; rdma resource show qp; rdma statistic show
	grep . /sys/class/infiniband/*/ports/1/cm_[rt]x_msgs/*re[qp]; ip neighbour; tc -s qdisc show dev eth0; dmesg | tail -5`

// awaitResumption waits for traffic. If that takes long, it logs the state in the stall, and what the daemons said of its end.
func (f *faultBed) awaitResumption() {
	described := make(chan struct{})
	stalled := time.AfterFunc(25*time.Second, func() {
		defer close(described)
		for _, g := range []guest{f.a, f.b} {
			status, err := g.Run(g.ctx(), stallEvidence)
			g.t.Logf("guest %d in a stall: %v\n%s", g.Number, err, status.Stdout)
		}
	})
	defer func() {
		if !stalled.Stop() {
			<-described
			f.a.t.Logf("the client's log ends with:\n%s\nthe server's with:\n%s", lastLines(f.a.logOf(f.client)), lastLines(f.b.logOf(f.server)))
		}
	}()
	f.b.awaitTraffic()
}

func lastLines(log string) string {
	lines := strings.Split(log, "\n")
	return strings.Join(lines[max(0, len(lines)-12):], "\n")
}

// footprint describes what a daemon holds, apart from its memory.
func footprint(g guest, daemon *lab.Process) string {
	g.t.Helper()
	out := g.sh(fmt.Sprintf("rdma resource show | cut -d: -f2-; ls /proc/%d/fd | wc -l", daemon.PID))
	goroutines := g.counters().Goroutines
	for range 2 { // a chore, or the command's own request, may have one for a moment
		goroutines = min(goroutines, g.counters().Goroutines)
	}
	return fmt.Sprint(strings.Fields(out), goroutines, " goroutines")
}

func residentMiB(g guest, daemon *lab.Process) int {
	g.t.Helper()
	kib, err := strconv.Atoi(strings.Fields(g.sh(fmt.Sprintf("grep RssAnon /proc/%d/status", daemon.PID)))[1])
	must(g.t, err)
	return kib >> 10
}

// settled replugs the devices, which ends all connections, and returns both daemons' footprints.
func (f *faultBed) settled() string {
	for _, g := range []guest{f.a, f.b} {
		f.replug(g)
		g.await("! lnetd net show | grep 'status: down'")
	}
	return footprint(f.a, f.client) + "; " + footprint(f.b, f.server)
}

func (f *faultBed) underLoad(faults ...func()) {
	t := f.a.t
	load := f.a.start("lnetd bench --json --op write --size 128k --check full --duration 1h --timeout 120 " + f.b.NID("o2ib"))
	defer func() {
		if t.Failed() {
			t.Logf("the bench has said:\n%s", f.a.logOf(load))
		}
	}()
	f.b.awaitTraffic()
	for i, fault := range faults {
		fault()
		repaired := time.Now()
		f.awaitResumption()
		took := time.Since(repaired).Round(time.Millisecond)
		t.Logf("fault %d of %d: traffic resumed after %v", i+1, len(faults), took)
		if took > 40*time.Second && !*quick {
			t.Errorf("traffic resumed after %v; want under 40 s, so that it has not waited out the timeout of 50", took)
		}
	}
	f.a.end(load, syscall.SIGINT)
	if log := f.b.logOf(f.server); strings.Contains(log, "bad data") {
		t.Errorf("want every write intact, but the server saw corrupt data:\n%s", log)
	}
}

// describeIfFailed shows whether a guest's kernel is stuck, and whether rping, which has nothing of ours, still connects.
func describeIfFailed(guests ...guest) {
	for _, g := range guests {
		if g.t.Failed() {
			status, err := g.Run(g.ctx(), fmt.Sprintf(`exec 2>&1; dmesg | tail -20
				for task in $(grep -l '^State:.D' /proc/[0-9]*/task/*/status); do cat ${task%%status}comm ${task%%status}stack; done
				timeout -s KILL 20 rping -s -C 1 -a 192.0.2.%d >/dev/null 2>&1 & sleep 3; timeout -s KILL 15 rping -c -v -C 1 -a 192.0.2.%[1]d >/run/rping 2>&1 &
				sleep 16; echo "rping says: $(cat /run/rping)"`, g.Number))
			g.t.Logf("guest %d: %v\n%s", g.Number, err, status.Stdout)
		}
	}
}

// testFaults needs guests whose only RDMA device is on eth0.
func testFaults(t *testing.T, a, b guest, provider string) {
	f := &faultBed{a, b, a.serve(faultFlags), b.serve(faultFlags), provider}
	defer describeIfFailed(a, b)
	f.underLoad(func() {
		b.end(f.server, syscall.SIGKILL)
		f.server = b.serve(faultFlags)
	})
	before, memory := f.settled(), residentMiB(a, f.client)+residentMiB(b, f.server)
	for end := time.Now().Add(*soak); !t.Failed(); {
		f.underLoad(f.faults()...)
		if !time.Now().Before(end) {
			break
		}
		underLoss(a, b, "")
		b.sh("LNETD_TEST_RDMA='192.0.2.2 192.0.2.2' conn.test -test.run AbortedConnects -aborts 200")
	}
	after := f.settled()
	for tries := 0; after != before && tries < 10; tries++ { // a command's own socket may still be open
		after = footprint(a, f.client) + "; " + footprint(b, f.server)
	}
	grown := residentMiB(a, f.client) + residentMiB(b, f.server) - memory
	t.Logf("%s; memory grew by %d MiB", after, grown)
	if after != before {
		t.Errorf("after the faults the daemons hold %s; want, as before them, %s", after, before)
	}
	if grown > 24 {
		t.Errorf("the daemons' memory grew by %d MiB, want at most 24", grown)
	}
	a.stop(f.client)
	b.stop(f.server)
}

func TestFaults(t *testing.T) {
	pair := sharedPair(t)
	step(t, pair, "traffic resumes and nothing leaks", func(t *testing.T, a, b guest) {
		a.sh("rdma link delete rxe1")
		b.sh("rdma link delete rxe1")
		testFaults(t, a, b, "rxe")
	})
	// Windows for each transfer are left out: Soft-RoCE itself fails with them under loss.
	for _, keys := range []string{"auto", "register", "lasting"} {
		slowStep(t, pair, "1% loss with keys "+keys, func(t *testing.T, a, b guest) {
			b.serve(faultFlags + " --keys " + keys)
			for _, r := range underLoss(a, b, "--keys "+keys) {
				t.Logf("%s %d: %d RPCs", r.Op, r.Size, r.Ops)
			}
		})
	}
}

func underLoss(a, b guest, flags string) []bench.Result {
	for _, g := range []guest{a, b} {
		g.sh("tc qdisc add dev eth0 root netem loss 1% limit 100000")
		defer g.sh("tc qdisc del dev eth0 root")
	}
	return a.bench(b.NID("o2ib") + " --op write,read --size 4k,16k --duration 1s " + flags)
}
