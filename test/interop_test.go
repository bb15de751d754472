package test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

var (
	races          = flag.Int("races", 200, "how many simultaneous connects the interop suite makes")
	kernelFailover = flag.Bool("kernel-failover", false, "report how two kernels fare when a rail is cut")
)

const allSizes = " --size 8,4k,68k,1M --concurrency 2"

// firstPing is for a ping that has to connect. lnetctl's own timeout, a second, leaves no room for one lost packet of the set-up.
const firstPing = "lnetctl ping --timeout 5 "

// stockMemory is the MiB that a guest needs to run stock Lustre.
const stockMemory = 3072

// stockReleases returns the releases to test against, and skips the test if there are none.
func stockReleases(t *testing.T) []*lab.Lustre {
	t.Helper()
	slow(t)
	releases, err := lab.FindLustres()
	must(t, err)
	if len(releases) == 0 {
		t.Skip("not run: LNETD_LUSTRE_DIR does not name a folder of Lustre modules and tools")
	}
	return releases
}

// kernelConnections lists the connections of a guest's own LNet, on o2ib and on tcp.
const kernelConnections = "rdma resource show cm_id | grep CONNECT | grep ko2iblnd | sort; ss -Htn state established | awk '{print $3, $4}' | sort"

// settledKernelConnections lists the kernel's connections, of which there must be some.
func (g guest) settledKernelConnections() string {
	g.t.Helper()
	time.Sleep(3 * time.Second) // the kernel makes further connections to a peer after the first
	connections := g.sh(kernelConnections)
	if connections == "" {
		g.t.Error("want the kernel to have connections, got none")
	}
	return connections
}

func (g guest) expectKernelConnections(want string) {
	g.t.Helper()
	if got := g.sh(kernelConnections); got != want {
		g.t.Errorf("the kernel's connections are\n%swant, as before,\n%s", got, want)
	}
}

var kernelFault = regexp.MustCompile(`.*(ASSERTION|LBUG|Oops|BUG:|general protection|blocked for more).*`)

func (g guest) wantSoundKernel() {
	g.t.Helper()
	if fault := kernelFault.FindString(g.Console() + g.sh("dmesg")); fault != "" {
		g.t.Errorf("guest %d: want a kernel log without faults, got: %s", g.Number, fault)
	}
}

// stock is one release of Lustre on one network. The kernel runs in guest A, and lnetd in B.
type stock struct {
	*lab.Lustre
	net string
}

// runs215 knows the loaded release by a parameter that came later: the modules' own version never changes.
func (g guest) runs215() bool {
	g.t.Helper()
	parameters := g.sh("ls /sys/module/lnet/parameters || true")
	return parameters != "" && !strings.Contains(parameters, "max_recovery_ping_interval")
}

// unload removes the modules. Where stock's own removal hangs, or might panic, the machine is restarted.
func (s stock) unload(g guest) {
	g.t.Helper()
	// 2.15 asserts if its shutdown overtakes the destroy of a connection, and its console makes some to itself.
	if g.Number == 1 && g.runs215() {
		connections := g.sh("sleep 1; rdma resource show cm_id | grep 'CONNECT.*ko2iblnd' || true")
		if connections != "" {
			must(g.t, g.Crash(g.ctx()))
		}
	}
	ctx, cancel := context.WithTimeout(g.ctx(), 15*time.Second)
	defer cancel()
	if err := s.Unload(ctx, g.Guest); err != nil {
		g.t.Logf("guest %d cannot unload Lustre:\n%s", g.Number, g.sh(`for p in $(ps -eo pid,stat | awk '$2 ~ /D/ { print $1 }'); do cat /proc/$p/comm; head -5 /proc/$p/stack; done; dmesg | tail -5`))
		must(g.t, g.Crash(g.ctx()))
	}
}

// load starts the kernel's LNet afresh, with zero copy on, which a virtual machine otherwise never uses.
func (s stock) load(g guest, options map[string]string) {
	g.t.Helper()
	s.unload(g)
	must(g.t, s.Load(g.ctx(), g.Guest, options))
	g.sh(fmt.Sprintf("echo 4096 >/sys/module/ksocklnd/parameters/zc_min_payload && lnetctl net add --net %s --if %s", s.net, devices[s.net]))
	must(g.t, s.LoadSelftest(g.ctx(), g.Guest))
}

func (s stock) serve(b guest, flags string) *lab.Process {
	b.t.Helper()
	return b.serve("--selftest --nid " + b.NID(s.net) + " " + flags)
}

func newLST(console guest, client, server string) *lab.LST {
	console.t.Helper()
	session, err := lab.NewLST(console.ctx(), console.Guest, client, server)
	must(console.t, err)
	return session
}

// runLST has the stock console run every kind of test, which must end without an error.
func runLST(console guest, client, server string, sizes ...int) {
	console.t.Helper()
	cases := []bench.Case{{Op: bench.Ping, Concurrency: 2}}
	for _, size := range sizes {
		cases = append(cases, bench.Case{Op: bench.Read, Size: size, Concurrency: 2, Check: bench.CheckFull}, bench.Case{Op: bench.Write, Size: size, Concurrency: 2, Check: bench.CheckFull})
	}
	runLSTCases(console, client, server, 4, cases...)
}

// runLSTCases has the stock console repeat the cases so many times, in a session of their own.
func runLSTCases(console guest, client, server string, loops int, cases ...bench.Case) {
	console.t.Helper()
	session := newLST(console, client, server)
	must(console.t, session.Start(console.ctx(), loops, cases...))
	must(console.t, session.Finish(console.ctx()))
	must(console.t, session.End(console.ctx()))
}

func TestInterop(t *testing.T) {
	releases := stockReleases(t)
	must(t, theLab(t).Build(t.Context(), lab.Program{Name: "stress", Package: "test/stress"}))
	for _, release := range releases {
		t.Run(release.Name, func(t *testing.T) {
			pair := ownPair(t, theLab(t), stockMemory)
			guest{pair.B, t}.addAddresses()
			for _, net := range nets {
				t.Run(net, func(t *testing.T) {
					s := stock{release, net}
					s.load(guest{pair.A, t}, nil)
					step(t, pair, "one-shot commands", s.testOneShot)
					step(t, pair, "first contact", s.testFirstContact)
					step(t, pair, "pairings", s.testPairings)
					step(t, pair, "dead consoles", s.testDeadConsoles)
					step(t, pair, "counters", s.testCounters)
					step(t, pair, "races", s.testRaces)
					step(t, pair, "restarts", s.testRestarts)
					step(t, pair, "unequal limits", s.testUnequalLimits)
					step(t, pair, "partitions", s.testPartitions)
					step(t, pair, "other settings", s.testOtherSettings)
					step(t, pair, "shared address", s.testSharedAddress)
					step(t, pair, "label and ports", s.testLabelAndPorts)
					step(t, pair, "spent health", s.testSpentHealth)
					step(t, pair, "large packets lost", s.testLargePacketsLost)
					step(t, pair, "watching the kernel", s.testWatchingTheKernel)
					step(t, pair, "probing the kernel", s.testProbingTheKernel)
					step(t, pair, "mesh of kernels", s.testMeshOfKernels)
					step(t, pair, "matrix of kernels", s.testMatrixOfKernels)
					step(t, pair, "the kernel's selftest", s.testKernelsSelftest)
					step(t, pair, "beside a kernel client", s.testBesideAKernel)
				})
			}
			step(t, pair, "two rails", stock{release, "o2ib"}.testTwoRails)
			step(t, pair, "shared rails", stock{release, "o2ib"}.testSharedRails)
			for _, fault := range railFaults {
				step(t, pair, "a rail is cut by "+fault.name, func(_ *testing.T, a, b guest) { stock{release, "o2ib"}.testCutRail(a, b, fault) })
			}
			step(t, pair, "through our router", stock{release, "o2ib"}.testThroughOurRouter)
			step(t, pair, "through their router", stock{release, "o2ib"}.testThroughTheirRouter)
			step(t, pair, "their router cut off", stock{release, "o2ib"}.testTheirRouterCutOff)
			step(t, pair, "IPv6", stock{release, "tcp"}.testIPv6)
			step(t, pair, "only accept_port", stock{release, "tcp"}.testOnlyAcceptPort)
			step(t, pair, "the kernel comes first", stock{release, "tcp"}.testKernelComesFirst)
			step(t, pair, "second NIDs", stock{release, "o2ib"}.testSecondNIDs)
			guest{pair.A, t}.wantSoundKernel()
			guest{pair.B, t}.wantSoundKernel()
		})
	}
}

func (s stock) testOneShot(t *testing.T, a, b guest) {
	b.prints("lnetd ping "+a.NID(s.net), "primary nid: "+a.NID(s.net)) // the ping's buffer is longer than the reply
	b.bench(a.NID(s.net) + allSizes)
	interrupted := b.start("lnetd bench --duration 1h --size 64k " + a.NID(s.net))
	time.Sleep(5 * time.Second)
	b.end(interrupted, syscall.SIGINT)
	b.bench(a.NID(s.net) + " --op ping --source " + b.alias(s.net)) // a console with another NID gets in only if the session is gone
	sent := "lnetctl stats show | grep -E ' (send_count|remote_dropped_count)'"
	before := a.sh(sent)
	time.Sleep(5 * time.Second)
	if recovering := a.sh("lnetctl debug recovery -p"); strings.Contains(recovering, "@") {
		t.Errorf("want no peer in the kernel's recovery queue, got:\n%s", recovering)
	}
	if after := a.sh(sent); after != before {
		t.Errorf("want the kernel to send nothing more, but its counters went from\n%sto\n%s", before, after)
	}
}

func (s stock) testFirstContact(_ *testing.T, a, b guest) {
	theirs := func() {
		a.prints(firstPing+b.NID(s.net)+" && lnetctl discover "+b.NID(s.net), "nid: "+b.NID(s.net), "discover:")
	}
	ours := func() {
		b.prints("lnetd ping "+a.NID(s.net)+" && lnetd discover "+a.NID(s.net), "Multi-Rail: true", "discover:")
	}
	for _, order := range [][]func(){{theirs, ours}, {ours, theirs}} {
		daemon := s.serve(b, "")
		order[0]()
		order[1]()
		b.stop(daemon)
	}
}

func (s stock) testPairings(_ *testing.T, a, b guest) {
	kernel, first, second := a.NID(s.net), b.NID(s.net), b.alias(s.net)
	s.serve(b, "")
	b.serve("--selftest --socket /run/second --nid " + second)
	for _, p := range [][2]string{{kernel, first}, {first, kernel}, {first, second}} {
		runLST(a, p[0], p[1], 8, 4<<10, 68<<10, 1<<20)
		b.bench(fmt.Sprintf("--socket /run/second --from %s --to %s --duration 1%s", p[0], p[1], allSizes))
	}
	b.bench(kernel + allSizes)
	session := newLST(a, kernel, first)
	must(a.t, session.Start(a.ctx(), -1, bench.Case{Op: bench.Ping, Concurrency: 2}))
	b.refuses("lnetd bench "+kernel, `session "lab" of `+kernel, "--force")
	// The kernel's running batch is taken over, then one of ours is killed, and one interrupted.
	takeOver := func(op string) *lab.Process {
		return b.start(fmt.Sprintf("lnetd bench --force --socket /run/none --source %s --from %s --to %s --op %s --size 64k --duration 1h",
			strings.Replace(second, ".12@", ".22@", 1), kernel, first, op))
	}
	console := takeOver("write")
	b.awaitTraffic()
	b.end(console, syscall.SIGKILL)
	console = takeOver("read") // the killed console's writes go on for a while, so only sent bytes show these reads
	b.awaitBytes(func() uint64 { return b.counters().SentBytes })
	b.end(console, syscall.SIGINT)
	b.bench(kernel + " --op ping")
	a.sh("LST_SESSION=1 lst end_session; ! ps -e -o wchan:30 | grep flush_work")
}

// testCounters has lst watch a node of ours while lnetd bench measures the same
// run. It cannot watch the kernel too: taking its session would abort the RPCs.
func (s stock) testCounters(t *testing.T, a, b guest) {
	s.serve(b, "")
	agree := func(what string, ours, theirs float64) {
		t.Logf("%s: lnetd bench %.1f, stock %.1f", what, ours, theirs)
		if math.Abs(theirs/ours-1) > 0.05 {
			t.Errorf("%s: stock counted %.1f, want within 5%% of lnetd's %.1f", what, theirs, ours)
		}
	}
	moved := func() (bytes float64) {
		_, err := fmt.Sscan(a.sh(`lnetctl stats show | awk '/ (send|recv)_length/ { sum += $2 } END { printf "%.0f", sum }'`), &bytes)
		must(t, err)
		return bytes
	}
	session := newLST(a, b.NID(s.net), b.NID(s.net))
	for _, c := range []bench.Case{{Op: bench.Write, Size: 4096}, {Op: bench.Read, Size: 68 << 10}} {
		// lst's sample spans the whole run, so that both count the same RPCs.
		const period = 10 * time.Second
		before, flags := moved(), fmt.Sprintf("--op %s --size %d %s", c.Op, c.Size, a.NID(s.net))
		load := b.start(`sh -c "sleep 3; lnetd bench --json --warmup 0 --duration 4 ` + flags + `"`)
		rate, err := session.Rate(a.ctx(), "c", c, period)
		status, waitErr := load.Wait(b.ctx())
		must(t, errors.Join(err, waitErr))
		results := parseLines[bench.Result](t, status.Stdout)
		if len(results) == 0 {
			t.Fatalf("bench %s: want a result, got none:\n%s", flags, status.Stderr)
		}
		ops := float64(results[0].Ops)
		agree(flags+", RPCs by lst stat", ops, rate*period.Seconds())
		agree(flags+", RPCs by the kernel's bytes", ops, (moved()-before)/float64(c.Size+320))
	}
	must(t, session.End(a.ctx()))
}

func (s stock) testRaces(t *testing.T, a, b guest) {
	out := b.sh(fmt.Sprintf("stress -n %d race %s %s %s", *races, b.NID(s.net), b.alias(s.net), a.NID(s.net)))
	t.Log(strings.Split(out, "\n")[0])
	if !strings.Contains(out, " 0 errors") {
		t.Errorf("want no errors at the peer, got:\n%s", out)
	}
}

func (s stock) testRestarts(t *testing.T, a, b guest) {
	daemon := s.serve(b, "")
	session := newLST(a, a.NID(s.net), b.NID(s.net))
	must(t, session.Start(a.ctx(), -1, bench.Case{Op: bench.Write, Size: 1 << 20, Concurrency: 8, Check: bench.CheckFull}))
	b.awaitTraffic()
	b.end(daemon, syscall.SIGKILL)
	s.serve(b, "")
	a.await("lnetctl ping " + b.NID(s.net))
	must(t, session.Stop(a.ctx(), true))
	runLST(a, a.NID(s.net), b.NID(s.net), 1<<20) // lst's streams stop at their first error, so a new run is needed

	b.start("lnetd bench --op read --size 1M --check full --duration 1h --timeout 200 " + a.NID(s.net))
	b.awaitTraffic()
	must(t, a.Crash(a.ctx())) // and not an unload: stock's selftest module hangs if it is removed under load
	s.load(a, nil)
	b.awaitTraffic()
}

func (s stock) testUnequalLimits(t *testing.T, a, b guest) {
	type limits struct{ credits, conns int }
	for _, c := range []struct{ kernel, ours limits }{
		{limits{128, 4}, limits{8, 1}},
		{limits{120, 4}, limits{8, 1}},
		{limits{8, 1}, limits{128, 4}},
	} {
		options := fmt.Sprintf("peer_credits=%d conns_per_peer=%d", c.kernel.credits, c.kernel.conns)
		s.load(a, map[string]string{"ko2iblnd": options, "ksocklnd": options})
		settled := map[string]string{"o2ib": `established, depth 8, failure ""`, "tcp": `established, depth 0, failure ""`}[s.net]
		b.prints(fmt.Sprintf("stress send %s %d %s", b.NID(s.net), c.ours.credits, a.NID(s.net)), settled)
		a.await("lnetctl stats show | grep 'drop_count: 10000$'")
		if c.kernel.credits == 128 && s.net == "o2ib" {
			continue // the kernel cannot dial with 128 credits: its completion queue would be too large for Soft-RoCE
		}

		sink := b.start(fmt.Sprintf("stress swallow %s %d", b.NID(s.net), c.ours.credits))
		must(t, sink.Await(b.ctx(), "ready"))
		session := newLST(a, a.NID(s.net), b.NID(s.net))
		must(t, session.Start(a.ctx(), 1, slices.Repeat([]bench.Case{{Op: bench.Ping, Concurrency: 1000}}, 10)...))
		must(t, sink.Await(b.ctx(), "done"))
		must(t, session.Stop(a.ctx(), true))
		a.sh("LST_SESSION=1 lst end_session")
		status, err := sink.Stop(b.ctx())
		must(t, err)
		if !strings.Contains(status.Stdout, settled) {
			t.Errorf("want a connection that is %q, got:\n%s", settled, status.Stdout)
		}

		daemon := s.serve(b, fmt.Sprintf("--peer-credits %d --conns-per-peer %d", c.ours.credits, c.ours.conns))
		b.bench(a.NID(s.net) + " --size 68k --concurrency 32")
		b.stop(daemon)
	}
}

// testPartitions moves checked data over four connections, with a node that has four partitions as client and then as server.
func (s stock) testPartitions(t *testing.T, a, b guest) {
	const partitions, conns = 4, 4
	options := fmt.Sprint("conns_per_peer=", conns)
	s.load(a, map[string]string{"ko2iblnd": options, "ksocklnd": options})
	kernel := a.NID(s.net)
	for _, traffic := range []func(){
		func() { b.bench(kernel + " --op write,read --size 4k,1M --concurrency 8 --duration 1") },
		func() { runLST(a, kernel, b.NID(s.net), 4<<10, 1<<20) },
	} {
		daemon := s.serve(b, fmt.Sprintf("--partitions %d --conns-per-peer %d", partitions, conns))
		traffic()
		b.await(fmt.Sprintf(`[ "$(lnetd conn show | grep -c established)" -ge %d ]`, conns))
		stats := parseLines[struct {
			Partitions int `json:"partitions"`
		}](t, b.sh("lnetd stats show --json"))[0]
		if stats.Partitions != partitions {
			t.Errorf("stats show has %d partitions, want %d", stats.Partitions, partitions)
		}
		if failures := b.counters().Failures; len(failures) > 0 {
			t.Errorf("want no failed message, got %+v", failures)
		}
		b.stop(daemon)
	}
}

func (s stock) testOtherSettings(_ *testing.T, a, b guest) {
	s.load(a, map[string]string{"lnet": "accept_port=7988 accept_port_bulk=7988 lnet_peer_discovery_disabled=1", "ko2iblnd": "service=7987 require_privileged_port=1"})
	b.refuses("lnetd ping "+a.NID(s.net), "(connect)", "check that its")
	s.serve(b, "--accept-port 7988 --service 7987")
	b.prints("lnetd discover "+a.NID(s.net)+" && lnetd peer show", "Multi-Rail: false")
	runLST(a, a.NID(s.net), b.NID(s.net), 68<<10)
}

func (s stock) testBesideAKernel(t *testing.T, a, b guest) {
	s.load(a, nil)
	s.load(b, nil)
	defer func() { must(t, s.Unload(b.ctx(), b.Guest)) }()
	server := a.NID(s.net)
	b.sh("lnetctl discover " + server)
	before := b.settledKernelConnections()
	sender := map[string]string{"o2ib": "the kernel's LNet sent the ping", "tcp": "another node on this host has " + b.NID(s.net)}[s.net]
	b.prints("lnetd ping "+server+" && lnetd discover "+server, sender, "primary nid: "+server)
	if s.net == "o2ib" {
		b.prints("chmod 666 /dev/infiniband/*; "+asNobody+"lnetd ping "+server, "another node on this host has "+b.NID(s.net), "always rejected")
	}
	b.benchInKernel(server+" --op write --size 64k", 1)
	b.refuses("lnetd serve --nid "+b.NID(s.net), "the kernel's LNet has it", "another address")
	b.refuses("chmod 666 /dev/infiniband/*; "+asNobody+"lnetd bench "+server, "listens on", "another address", "as root")
	b.bench(server + " --op write --source " + b.alias(s.net))
	b.expectKernelConnections(before)
	b.bench(fmt.Sprintf("--source %s --from %s --to %s --duration 1%s", b.alias(s.net), a.NID(s.net), b.NID(s.net), allSizes))
}

func (s stock) testTwoRails(_ *testing.T, a, b guest) {
	s.load(a, nil)
	a.sh("lnetctl net add --net tcp --if eth1")
	// The kernel that ran in B may have left a socket in TIME_WAIT, which keeps other programs from its port.
	b.await("ss -Kt state time-wait src 198.51.100.2:988; ! ss -Htan src 198.51.100.2:988 | grep .")
	daemon := s.serve(b, "--nid "+b.NID("tcp"))
	a.prints("lnetctl discover "+b.NID("tcp"), "primary nid: "+b.NID("o2ib"))
	b.prints("lnetd peer show", "primary nid: "+a.NID("o2ib"), "nid: "+a.NID("tcp"))
	runLST(a, a.NID("o2ib"), b.NID("o2ib"), 4<<10, 1<<20) // the kernel spreads these over both rails
	runLST(a, b.NID("o2ib"), a.NID("o2ib"), 4<<10, 1<<20)
	a.sh("lnetctl net del --net tcp")
	b.await("! lnetd peer show | grep @tcp") // the kernel pushes its new list of NIDs
	a.sh("lnetctl net add --net tcp --if eth1")
	b.stop(daemon)
	s.serve(b, "--nid "+b.alias("tcp"))
	b.sh("lnetd discover " + a.NID("o2ib"))
	a.await(fmt.Sprintf("lnetctl peer show >/tmp/peers && grep %s /tmp/peers && ! grep %s /tmp/peers", b.alias("tcp"), b.NID("tcp")))
}

func (s stock) testIPv6(t *testing.T, a, b guest) {
	s.unload(a)
	must(t, s.Load(a.ctx(), a.Guest, nil))
	if status, err := a.Run(a.ctx(), "lnetctl ping 2001:db8::2@tcp"); err == nil && strings.Contains(status.Stdout+status.Stderr, "cannot parse NID") {
		t.Skip("this release has no IPv6")
	}
	a.sh("lnetctl net add --nid 2001:db8::1@tcp")
	for _, first := range []string{"theirs", "ours"} {
		daemon := b.serve("--nid 2001:db8::2@tcp")
		if first == "ours" {
			b.prints("lnetd discover 2001:db8::1@tcp", "primary nid: 2001:db8::1@tcp")
		}
		a.prints("lnetctl ping 2001:db8::2@tcp && lnetctl discover 2001:db8::2@tcp", "primary nid: 2001:db8::2@tcp")
		b.prints("lnetd ping 2001:db8::1@tcp", "primary nid: 2001:db8::1@tcp")
		b.stop(daemon)
	}
}
