// Package test holds the suites that run in the lab.
package test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// patience bounds every step. It is generous, since the guests may be emulated on a busy machine.
const patience = 4 * time.Minute

var countsInstructions = flag.Bool("instructions", false, "also log the routers' instructions in TestInteropFileSystem")

var quick = flag.Bool("quick", false, "leave out the tests that only 'make test-all' runs")

var (
	must    = testnet.Must
	nets    = []string{"o2ib", "tcp"}
	devices = map[string]string{"o2ib": "eth0", "tcp": "eth1"}
	built   *lab.Lab
	build   = sync.OnceValue(func() (err error) {
		built, err = lab.New(context.Background(),
			lab.Program{Name: "lnetd", Package: "cmd/lnetd"}, lab.Program{Name: "lnetd-tcp", Package: "cmd/lnetd", NoCgo: true},
			lab.Program{Name: "lnet.test", Test: true}, lab.Program{Name: "conn.test", Package: "conn", Test: true})
		return err
	})
)

// sharedGuests is the pair that tests take turns on, or nil until a test needs it.
var sharedGuests *lab.Pair

func TestMain(m *testing.M) {
	code := m.Run()
	if sharedGuests != nil {
		sharedGuests.Close()
	}
	if built != nil {
		if err := built.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "cannot remove the lab's folder:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// slow marks a test that 'make test-all' runs and 'make test' leaves out.
func slow(t *testing.T) {
	t.Helper()
	if *quick {
		t.Skip("'make test-all' runs it")
	}
}

// mustHaveLab skips the test if err says that this machine cannot run the lab, except in CI. Any other error fails the test.
func mustHaveLab(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, lab.ErrUnavailable) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
}

// theLab returns the lab, with the usual programs built.
func theLab(t *testing.T) *lab.Lab {
	t.Helper()
	if testing.Short() {
		t.Skip("the lab does not run with -short")
	}
	mustHaveLab(t, build())
	return built
}

func bootPair(t *testing.T, l *lab.Lab, memory int) *lab.Pair {
	t.Helper()
	began := time.Now()
	pair, err := l.Boot(t.Context(), memory)
	must(t, err)
	t.Logf("booted Linux %s under %s in %v", l.Kernel(), l.Accelerator, time.Since(began).Round(time.Second))
	return pair
}

// ownPair returns two new guests with memory MiB each, which end with the test.
// It is for tests that need another kind of guest, or change more than the network.
func ownPair(t *testing.T, l *lab.Lab, memory int) *lab.Pair {
	t.Helper()
	pair := bootPair(t, l, memory)
	t.Cleanup(pair.Close)
	return pair
}

// sharedPair returns the shared guests, with their network as it was after booting.
// A test that fails may leave them in any state, so the next test then gets new ones.
func sharedPair(t *testing.T) *lab.Pair {
	t.Helper()
	l := theLab(t)
	t.Cleanup(func() {
		if t.Failed() && sharedGuests != nil {
			sharedGuests.Close()
			sharedGuests = nil
		}
	})
	if sharedGuests == nil {
		sharedGuests = bootPair(t, l, 1024)
		return sharedGuests
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, sharedGuests.Reset(ctx))
	return sharedGuests
}

// guest is a lab guest whose failures end a test.
type guest struct {
	*lab.Guest
	t *testing.T
}

// step runs a subtest on a pair that others share.
func step(t *testing.T, pair *lab.Pair, name string, test func(t *testing.T, a, b guest)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		defer logKernelsIfFailed(t, pair)
		test(t, guest{pair.A, t}, guest{pair.B, t})
	})
}

func logKernelsIfFailed(t *testing.T, pair *lab.Pair) {
	t.Helper()
	if !t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for _, g := range []*lab.Guest{pair.A, pair.B} {
		if lines, err := g.Output(ctx, "dmesg | tail -15"); err == nil {
			t.Logf("the kernel's log in guest %d ends with:\n%s", g.Number, lines)
		}
	}
}

// slowStep is a step that only 'make test-all' runs.
func slowStep(t *testing.T, pair *lab.Pair, name string, test func(t *testing.T, a, b guest)) {
	t.Helper()
	step(t, pair, name, func(t *testing.T, a, b guest) {
		slow(t)
		test(t, a, b)
	})
}

func (g guest) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	g.t.Cleanup(cancel)
	return ctx
}

func (g guest) sh(line string) string {
	g.t.Helper()
	out, err := g.Output(g.ctx(), line)
	must(g.t, err)
	return out
}

// prints runs a line whose output must hold each of wants.
func (g guest) prints(line string, wants ...string) {
	g.t.Helper()
	out := g.sh("exec 2>&1; " + line)
	for _, want := range wants {
		if !strings.Contains(out, want) {
			g.t.Errorf("%s: want %q in:\n%s", line, want, out)
		}
	}
}

// refuses runs a line that must exit with 1, and print one message that holds each of wants.
func (g guest) refuses(line string, wants ...string) {
	g.t.Helper()
	status, err := g.Run(g.ctx(), line)
	must(g.t, err)
	messages := strings.Count("\n"+status.Stderr, "\nlnetd: ")
	for _, want := range wants {
		if status.Code != 1 || messages != 1 || !strings.Contains(status.Stderr, want) {
			g.t.Errorf("%s: want exit code 1 and one message with %q, got exit code %d and:\n%s", line, want, status.Code, status.Stderr)
		}
	}
}

// start begins a command, which ends with the test at the latest.
func (g guest) start(line string) *lab.Process {
	g.t.Helper()
	p, err := g.Start(g.ctx(), "exec "+line)
	must(g.t, err)
	g.t.Cleanup(func() {
		_, err := p.Stop(g.ctx())
		must(g.t, err)
	})
	return p
}

func (g guest) serve(flags string) *lab.Process {
	g.t.Helper()
	p := g.start("lnetd serve " + flags)
	must(g.t, p.Await(g.ctx(), "\tready\t"))
	return p
}

// finish waits for a command, which must succeed.
func (g guest) finish(p *lab.Process) lab.Status {
	g.t.Helper()
	status, err := p.Wait(g.ctx())
	must(g.t, err)
	if status.Code != 0 {
		g.t.Fatalf("%v: exit code %d, want 0:\n%s%s", p, status.Code, status.Stdout, status.Stderr)
	}
	return status
}

// stop ends a daemon, which must go cleanly.
func (g guest) stop(p *lab.Process) {
	g.t.Helper()
	status, err := p.Stop(g.ctx())
	must(g.t, err)
	if status.Code != 0 || strings.Contains(status.Stderr, "cannot release") {
		g.t.Errorf("%v: want exit code 0 and everything released, got exit code %d and:\n%s", p, status.Code, status.Stderr)
	}
}

// logOf returns what a command has written to its standard error so far.
func (g guest) logOf(p *lab.Process) string {
	g.t.Helper()
	status, err := p.Signal(0)
	must(g.t, err)
	return status.Stderr
}

func (g guest) signal(p *lab.Process, signal syscall.Signal) {
	g.t.Helper()
	_, err := p.Signal(signal)
	must(g.t, err)
}

// end ends a command that must still be running.
func (g guest) end(p *lab.Process, signal syscall.Signal) {
	g.t.Helper()
	status, err := p.Signal(signal)
	must(g.t, err)
	if status.Ended {
		g.t.Fatalf("%v: want it still running, but it exited with %d:\n%s", p, status.Code, status.Stderr)
	}
	_, err = p.Wait(g.ctx())
	must(g.t, err)
}

func (g guest) counters() control.Counters {
	g.t.Helper()
	return parseLines[control.Counters](g.t, g.sh("lnetd stats show --json"))[0]
}

// awaitTraffic returns once the guest's daemon has received some megabytes more.
func (g guest) awaitTraffic() {
	g.t.Helper()
	g.awaitBytes(func() uint64 { return g.counters().ReceivedBytes })
}

// awaitBytes returns once count has grown by 2 MiB.
func (g guest) awaitBytes(count func() uint64) {
	g.t.Helper()
	from, deadline := count(), time.Now().Add(patience/2)
	for ; count() < from+2<<20; time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			g.t.Fatalf("want 2 MiB of traffic within %v, got %d bytes:\n%s", patience/2, count()-from, g.sh("lnetd conn show"))
		}
	}
}

func parseLines[T any](t *testing.T, out string) (values []T) {
	t.Helper()
	for line := range strings.Lines(out) {
		var v T
		must(t, json.Unmarshal([]byte(line), &v))
		values = append(values, v)
	}
	return values
}

// bench runs cases that must all move data without an error.
func (g guest) bench(flags string) []bench.Result {
	g.t.Helper()
	results := parseLines[bench.Result](g.t, g.sh("lnetd bench --json --check full --timeout 60 --warmup 0 --duration 300ms "+flags))
	for _, r := range results {
		if r.Errors > 0 || r.Ops == 0 {
			g.t.Errorf("bench %s: want some RPCs and no errors, got %+v", flags, r)
		}
	}
	if len(results) == 0 {
		g.t.Errorf("bench %s: want a result, got none", flags)
	}
	return results
}

// await repeats a line until it succeeds.
func (g guest) await(line string) {
	g.t.Helper()
	g.sh(fmt.Sprintf("until { %s; } >/dev/null 2>&1; do sleep 0.2; done", line))
}

// addAddresses gives guest N the addresses 1N and 2N on both rails.
func (g guest) addAddresses() {
	g.t.Helper()
	g.sh(fmt.Sprintf("set -e; for n in 1%d 2%[1]d; do ip address replace 192.0.2.$n/24 dev eth0; ip address replace 198.51.100.$n/24 dev eth1; done", g.Number))
}

// alias returns the guest's NID at the address 1N, which addAddresses adds.
func (g guest) alias(net string) string {
	return strings.Replace(g.NID(net), fmt.Sprintf(".%d@", g.Number), fmt.Sprintf(".1%d@", g.Number), 1)
}
