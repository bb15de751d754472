// Package test holds the suites that run in the lab.
package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/internal/testnet"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// patience bounds every step. It is generous, since the guests may be emulated on a busy machine.
const patience = 4 * time.Minute

var (
	must    = testnet.Must
	nets    = []string{"o2ib", "tcp"}
	devices = map[string]string{"o2ib": "eth0", "tcp": "eth1"}
	built   *lab.Lab
	build   = sync.OnceValue(func() (err error) {
		built, err = lab.New(context.Background(),
			lab.Program{Name: "lnetd", Package: "cmd/lnetd"}, lab.Program{Name: "lnetd-tcp", Package: "cmd/lnetd", NoCgo: true},
			lab.Program{Name: "stress", Package: "test/stress"}, lab.Program{Name: "lnet.test", Test: true},
			lab.Program{Name: "conn.test", Package: "conn", Test: true})
		return err
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	if built != nil && built.Close() != nil {
		code = 1
	}
	os.Exit(code)
}

// boot returns two new guests, which end with the test.
func boot(t *testing.T, memory int) *lab.Pair {
	t.Helper()
	return bootKernel(t, memory, "")
}

// bootKernel is boot with a series of Debian's kernels other than the default.
func bootKernel(t *testing.T, memory int, series string) *lab.Pair {
	t.Helper()
	if testing.Short() {
		t.Skip("the lab does not run with -short")
	}
	err := build()
	chosen := built
	if err == nil && series != "" {
		chosen, err = built.WithKernel(t.Context(), series)
	}
	if errors.Is(err, lab.ErrUnavailable) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	pair, err := chosen.Boot(t.Context(), memory)
	must(t, err)
	t.Cleanup(pair.Close)
	t.Logf("Linux %s under %s", chosen.Kernel(), chosen.Accelerator)
	return pair
}

// guest is a lab guest whose failures end a test.
type guest struct {
	*lab.Guest
	t *testing.T
}

// step runs a subtest on a pair that others share.
func step(t *testing.T, pair *lab.Pair, name string, test func(t *testing.T, a, b guest)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { test(t, guest{pair.A, t}, guest{pair.B, t}) })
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
	for _, want := range wants {
		if status.Code != 1 || !strings.Contains(status.Stderr, want) || strings.Count("\n"+status.Stderr, "\nlnetd: ") != 1 {
			g.t.Errorf("%s: exit %d, want one message with %q:\n%s", line, status.Code, want, status.Stderr)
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

// stop ends a daemon, which must go cleanly.
func (g guest) stop(p *lab.Process) {
	g.t.Helper()
	status, err := p.Stop(g.ctx())
	if must(g.t, err); status.Code != 0 || strings.Contains(status.Stderr, "cannot release") {
		g.t.Errorf("the daemon exited with %d:\n%s", status.Code, status.Stderr)
	}
}

// end ends a command that must still be running.
func (g guest) end(p *lab.Process, signal syscall.Signal) {
	g.t.Helper()
	if status, err := p.Signal(signal); err != nil || status.Ended {
		g.t.Fatalf("it ended by itself: %v\n%s", err, status.Stderr)
	}
	_, err := p.Wait(g.ctx())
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

func (g guest) awaitBytes(count func() uint64) {
	g.t.Helper()
	from, deadline := count(), time.Now().Add(patience/2)
	for ; count() < from+2<<20; time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			g.t.Fatalf("traffic does not flow:\n%s", g.sh("lnetd conn show"))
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
			g.t.Errorf("bench %s: %+v", flags, r)
		}
	}
	if len(results) == 0 {
		g.t.Errorf("bench %s printed nothing", flags)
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

// alias returns the guest's NID at the first of those addresses.
func (g guest) alias(net string) string {
	return strings.Replace(g.NID(net), fmt.Sprintf(".%d@", g.Number), fmt.Sprintf(".1%d@", g.Number), 1)
}
