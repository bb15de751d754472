package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/test/internal/lab"
)

// Patterns for the root package's tests that run on a real RDMA device.
const (
	transferTests   = "Payloads|GetOf|Truncated|Lanes"
	connectionTests = "LostPeer|Simultaneous|Allow|ASecondNode"
	saturationTests = "BothDirections"
	allocationTests = "SteadyState"
)

// withWindows names the subtests that use memory windows, which Soft-RoCE has.
const withWindows = "/o2ib-window"

// nodeSuite returns a command line that runs the given tests of the root package, without their subtests on tcp.
func nodeSuite(program string, patterns ...string) string {
	return fmt.Sprintf("%s -test.v -test.run '%s' -test.skip './^tcp|././^tcp'", program, strings.Join(patterns, "|"))
}

// startSuites runs test binaries one after another, on the guest's first RDMA device.
func (g guest) startSuites(lines ...string) *lab.Process {
	g.t.Helper()
	g.addAddresses()
	return g.start(fmt.Sprintf(`env LNETD_TEST_PROVIDER=$(ls /sys/class/infiniband | head -1 | tr -d 0-9) LNETD_TEST_RDMA='192.0.2.%d 192.0.2.1%[1]d 192.0.2.2%[1]d' sh -ec "%s"`, g.Number, strings.Join(lines, "; ")))
}

// finishSuites waits for the test binaries, which must pass, skip nothing, and run a test with want in its name.
func (g guest) finishSuites(p *lab.Process, want string) {
	g.t.Helper()
	status := g.finish(p)
	out := status.Stdout + status.Stderr
	for line := range strings.Lines(out) {
		if strings.HasPrefix(line, "--- PASS") {
			g.t.Log(strings.TrimSpace(strings.TrimPrefix(line, "--- PASS:")))
		}
	}
	if strings.Contains(out, "--- SKIP") || strings.Contains(out, "no tests to run") {
		g.t.Errorf("%v: want every binary to run tests, and to skip none:\n%s", p, out)
	}
	if !strings.Contains(out, want) {
		g.t.Errorf("%v: want a test named %q among:\n%s", p, want, out)
	}
}

func testSuites(_ *testing.T, a, b guest) {
	aborts := "1000"
	if *quick {
		aborts = "200"
	}
	inA := a.startSuites(nodeSuite("lnet.test", transferTests, allocationTests, connectionTests))
	inB := b.startSuites("conn.test -test.v -test.run Contract -aborts "+aborts, nodeSuite("lnet.test", saturationTests))
	a.finishSuites(inA, withWindows)
	b.finishSuites(inB, withWindows)
}

// TestTwoCPUs runs real verbs on two cores at once, under the race detector.
// Only one guest works, so that both of its CPUs can have a core of the host.
func TestTwoCPUs(t *testing.T) {
	slow(t)
	l := theLab(t).WithCPUs(2)
	must(t, l.Build(t.Context(),
		lab.Program{Name: "lnet-race.test", Test: true, Race: true}, lab.Program{Name: "conn-race.test", Package: "conn", Test: true, Race: true}))
	pair := ownPair(t, l, 3072)
	if cpus := strings.TrimSpace(guest{pair.A, t}.sh("nproc")); cpus != "2" {
		t.Fatalf("the guest has %s CPUs, want 2", cpus)
	}
	for _, suite := range []struct{ name, line, want string }{
		{"transfers", nodeSuite("lnet-race.test", transferTests), withWindows},
		{"both directions saturated", nodeSuite("lnet-race.test", saturationTests), withWindows},
		{"the contract of conn", "conn-race.test -test.v -test.run Contract", "TestContract"},
	} {
		step(t, pair, suite.name, func(_ *testing.T, a, _ guest) { a.finishSuites(a.startSuites(suite.line), suite.want) })
	}
}
