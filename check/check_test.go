package check_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/testing/mgstest"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

func TestMain(m *testing.M) {
	check.UseNoNameServer()
	goleak.VerifyTestMain(m)
}

var must = testnet.Must

// options check from address 0 of a network.
func options(n *testnet.Network) check.Options {
	return check.Options{Timeout: time.Minute, Source: n.NID(0), AcceptPort: n.Port, NodeOptions: n.Options()}
}

func run(t *testing.T, o check.Options, targets ...string) []check.Result {
	t.Helper()
	results, err := check.Run(t.Context(), targets, o)
	must(t, err)
	return results
}

func expect(t *testing.T, results []check.Result, wants ...string) {
	t.Helper()
	var got []string
	for _, r := range results {
		verdict := "ok"
		if !r.OK {
			verdict = map[bool]string{true: "skipped", false: string(r.Fault)}[r.Optional]
			if isUnknown := r.Optional || r.Fault == check.FaultNotTested; isUnknown != (r.Verdict == check.Unknown) || isUnknown != r.Skipped {
				t.Errorf("want what was not tested to be unknown, and nothing else: %+v", r)
			}
			if r.Evidence == "" || r.Cause == "" || r.Advice == "" {
				t.Errorf("a failure lacks its evidence, cause or advice: %+v", r)
			}
		}
		got = append(got, fmt.Sprint(r.Stage, " ", verdict))
	}
	if strings.Join(got, ", ") != strings.Join(wants, ", ") {
		t.Fatalf("got %q, want %q:\n%+v", got, wants, results)
	}
}

func expectNote(t *testing.T, r check.Result, want string) {
	t.Helper()
	if !strings.Contains(strings.Join(r.Notes, "\n"), want) {
		t.Errorf("want a note with %q in %q", want, r.Notes)
	}
}

func each(t *testing.T, test func(*testing.T, *testnet.Network)) {
	t.Helper()
	t.Run("tcp", func(t *testing.T) { test(t, testnet.TCP(t)) })
	t.Run("o2ib", func(t *testing.T) { simulated(t, 3, test) })
}

func simulated(t *testing.T, devices int, test func(*testing.T, *testnet.Network)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := testnet.Simulated(t, 1, devices)
		defer time.Sleep(time.Minute) // for what closes in the background
		test(t, n)
	})
}

func serveSelftest(t *testing.T, node *lnet.Node) {
	t.Helper()
	server, err := bench.Serve(node, nil)
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
}

// listen runs another program on LNet's port.
func listen(t *testing.T, addr netip.Addr, port uint16, serve func(net.Conn)) {
	t.Helper()
	listener, err := net.Listen("tcp", netip.AddrPortFrom(addr, port).String())
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			serving.Go(func() {
				serve(c)
				_ = c.Close()
			})
		}
	})
	t.Cleanup(func() {
		must(t, listener.Close())
		serving.Wait()
	})
}

func staySilent(c net.Conn) { _, _ = io.Copy(io.Discard, c) }

func twoRails(n *testnet.Network) func(*lnet.Config) {
	return func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, n.Config(2).Interfaces...) }
}

func TestEveryRailIsTestedOnce(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Network) {
		serveSelftest(t, n.Start(t, 1, twoRails(n)))
		o := options(n)
		results := run(t, o, fmt.Sprintf("%v:%[1]v", n.NID(1)))
		expect(t, results, "ping ok", "ping ok")
		if isNoted := strings.Contains(fmt.Sprint(results[0].Notes), "large packets were not tested"); isNoted != (n.Sim != nil) {
			t.Errorf("want large packets tested on tcp, and a note on o2ib: %q", results[0].Notes)
		}
		if r := results[1]; r.NID != n.NID(2).String() || r.AdvertisedBy != n.NID(1) {
			t.Errorf("got %+v, want %v advertised by %v", r, n.NID(2), n.NID(1))
		}
		o.Bulk = true
		expect(t, run(t, o, n.NID(1).String(), n.NID(2).String()), "bulk ok", "bulk ok")
		// The session is gone, or another console would find the server busy.
		o.Node, o.Source = n.Start(t, 0), nid.NID{}
		plan := bench.Plan{To: []nid.NID{n.NID(1)}, Cases: []bench.Case{{Op: bench.Ping, Concurrency: 1, Check: bench.CheckNone}}, Duration: time.Millisecond}
		if n.Sim != nil {
			n.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond}) // or its clock would stand still
		}
		must(t, bench.Run(t.Context(), o.Node, plan, bench.Observer{}))
		expect(t, run(t, o, n.NID(1).String()), "bulk ok", "bulk ok")
	})
}

func TestRefusals(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Network) {
		n.Start(t, 1)
		o := options(n)
		expect(t, run(t, o, n.NID(2).String()), "connect no-listener")
		o.Source = nid.MustParse(n.NID(0).String() + "5")
		results := run(t, o, n.NID(1).String()+"5")
		expect(t, results, "handshake wrong-nid")
		if len(results[0].Candidates) < 2 {
			t.Errorf("LNet gives no reason, so there must be candidates: %+v", results[0])
		}
	})
}

func TestBulkWithoutAServer(t *testing.T) {
	simulated(t, 2, func(t *testing.T, n *testnet.Network) {
		n.Start(t, 1)
		o := options(n)
		o.Bulk = true
		expect(t, run(t, o, n.NID(1).String()), "bulk not-tested")
	})
}

func TestCorruptBulk(t *testing.T) {
	simulated(t, 2, func(t *testing.T, n *testnet.Network) {
		serveSelftest(t, n.Start(t, 1))
		n.Sim.SetFaults(rdmasim.Faults{Corrupt: func(data []byte) { data[len(data)/2]++ }})
		o := options(n)
		o.Bulk = true
		if r := run(t, o, n.NID(1).String())[0]; r.OK || r.Stage != check.StageBulk || !strings.Contains(r.Cause, "corrupt") {
			t.Errorf("got %+v, want corrupt data at the bulk stage", r)
		}
	})
}

func TestQueueDepthIsANote(t *testing.T) {
	simulated(t, 2, func(t *testing.T, n *testnet.Network) {
		n.Start(t, 1, testnet.Depth(32))
		for own, want := range map[int]string{0: "8 here and 32 there; connections use 8", 128: "128 here and 32 there; connections use 32"} {
			o := options(n)
			o.Interface.PeerCredits = own
			results := run(t, o, n.NID(1).String())
			expect(t, results, "ping ok")
			expectNote(t, results[0], want)
		}
	})
}

func TestOneDeadRail(t *testing.T) {
	simulated(t, 3, func(t *testing.T, n *testnet.Network) {
		n.Start(t, 1, twoRails(n))
		n.Sim.RemoveDevice(n.Addr(2))
		synctest.Wait()
		o := options(n)
		for range 2 { // from a node of its own, and from one that could fall back to the other rail
			results := run(t, o, n.NID(1).String())
			expect(t, results, "ping ok", "address unreachable")
			expectNote(t, results[1], "reports this NID as down")
			if o.Node == nil {
				o.Node, o.Source = n.Start(t, 0), nid.NID{}
				_, err := o.Node.Discover(t.Context(), n.NID(1), lnet.PingOptions{})
				must(t, err)
			}
		}
	})
}

func TestNetsThatThisHostLacks(t *testing.T) {
	n := testnet.TCP(t)
	other := nid.MustParse(n.NID(2).String() + "1")
	n.Start(t, 1, func(c *lnet.Config) {
		c.Interfaces = append(c.Interfaces, lnet.Interface{Net: other.Net(), Addr: other.Addr()})
	})
	o := check.Options{Node: n.Start(t, 0), Timeout: time.Minute}
	for range 2 { // the second time, the node would take the peer's other NID
		expect(t, run(t, o, n.NID(1).String()), "ping ok", "local skipped")
		expect(t, run(t, o, other.String()), "local no-interface")
		_, err := o.Node.Discover(t.Context(), n.NID(1), lnet.PingOptions{})
		must(t, err)
	}
	noRDMA := lnet.WithFabric(func() (rdma.Fabric, error) { return nil, rdma.ErrUnavailable })
	expect(t, run(t, check.Options{NodeOptions: []lnet.Option{noRDMA}}, "127.0.7.2@o2ib", "5@gni"), "local no-interface", "local no-interface")
}

func TestBehindARouter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site, gateway := testnet.NewSite(t, 1), testnet.NIDs("10.0.0.9@o2ib", "10.0.1.9@o2ib1")
		defer time.Sleep(time.Minute)
		router := site.Start(t, gateway, testnet.Routing)
		site.Start(t, testnet.NIDs("10.0.1.2@o2ib1"), testnet.Via(gateway[0].Net(), gateway[1]))
		o := check.Options{Node: site.Start(t, testnet.NIDs("10.0.0.1@o2ib"), testnet.Via(gateway[1].Net(), gateway[0]))}
		expect(t, run(t, o, "10.0.1.[2-3]@o2ib1", "10.0.2.2@o2ib2"), "ping ok", "ping no-answer", "local no-interface")
		must(t, router.Close(t.Context()))
		time.Sleep(time.Second)
		if r := run(t, o, "10.0.1.2@o2ib1")[0]; !r.Failed() || !strings.Contains(r.Cause, gateway[0].String()) {
			t.Errorf("want the gateway blamed: %+v", r)
		}
	})
}

func TestHarmlessBesideAnotherNode(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Network) {
		n.Start(t, 1)
		client := n.Start(t, 0)
		_, err := client.Ping(t.Context(), n.NID(1), lnet.PingOptions{})
		must(t, err)
		before := len(client.Connections())
		expect(t, run(t, options(n), n.NID(1).String()), map[nid.Type]string{nid.TCP: "ping ok", nid.O2IB: "handshake ok"}[n.Net.Type])
		_, err = client.Ping(t.Context(), n.NID(1), lnet.PingOptions{})
		must(t, err)
		if after := client.Connections(); len(after) != before || after[0].LastFailure != "" {
			t.Errorf("the client has %+v, want its %d connections unharmed", after, before)
		}
	})
}

func TestOtherListeners(t *testing.T) {
	n := testnet.TCP(t)
	listen(t, n.Addr(1), n.Port, func(c net.Conn) {
		_, _ = io.WriteString(c, "SSH-2.0-OpenSSH_9.2\r\n")
		staySilent(c)
	})
	expect(t, run(t, options(n), n.NID(1).String()), "handshake not-lnet")
	listen(t, n.Addr(2), n.Port, func(net.Conn) {})
	if os.Geteuid() == 0 { // otherwise the source port would explain it
		expect(t, run(t, options(n), n.NID(2).String()), "handshake not-lnet")
	}
}

func TestSilentListenersHoldNobodyUp(t *testing.T) {
	n := testnet.TCP(t)
	n.Start(t, 1)
	const silent = 300 // more than a node dials, or has credits for, at once
	var targets, wants []string
	for i, addr := 0, netip.MustParseAddr("127.0.8.1"); i < silent; i, addr = i+1, addr.Next() {
		listen(t, addr, n.Port, staySilent)
		targets = append(targets, addr.String())
		wants = append(wants, "handshake silent")
	}
	o := check.Options{Node: n.Start(t, 0), Timeout: 4 * time.Second}
	expect(t, run(t, o, append(targets, n.NID(1).String())...), append(wants, "ping ok")...)
}

// The simulator's clock is exact, so these two hold on any machine.

func TestAThousandTargetsEndWithTheTimeout(t *testing.T) {
	simulated(t, 1001, func(t *testing.T, n *testnet.Network) {
		n.Sim.SetFaults(rdmasim.Faults{DropEvent: 1})
		var targets []string
		for i := range 1000 {
			targets = append(targets, n.NID(i+1).String())
		}
		o, began := options(n), time.Now()
		o.Timeout = 2 * time.Second
		results := run(t, o, targets...)
		if took := time.Since(began); took < o.Timeout || took > o.Timeout+500*time.Millisecond || len(results) != len(targets) {
			t.Errorf("%d results after %v, want %d within 500 ms after %v", len(results), took, len(targets), o.Timeout)
		}
		for _, r := range results {
			if r.Fault != lnd.FaultUnreachable {
				t.Fatalf("got %+v, want the fault %v", r, lnd.FaultUnreachable)
			}
		}
	})
}

func TestCancelReturnsAtOnce(t *testing.T) {
	simulated(t, 2, func(t *testing.T, n *testnet.Network) {
		n.Sim.SetFaults(rdmasim.Faults{DropEvent: 1})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		began := time.Now()
		if _, err := check.Run(ctx, []string{n.NID(1).String()}, options(n)); !errors.Is(err, context.Canceled) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v, want cancellation after 1s", err, time.Since(began))
		}
	})
}

func TestNames(t *testing.T) {
	n := testnet.TCP(t)
	n.Start(t, 1, func(c *lnet.Config) { c.Interfaces[0].Addr = netip.MustParseAddr("127.0.0.1") })
	tooLong := strings.Repeat("x", 64) // for DNS, so no server is asked
	results := run(t, options(n), "localhost", "127.0.0.1@tcp", tooLong+"@o2ib")
	expect(t, results, "ping ok", "resolve unresolved")
	if results[1].NID != tooLong+"@o2ib" {
		t.Errorf("got %+v, want the name and its net as the NID", results[1])
	}
	for _, bad := range []string{"", "1.2.3.4@bogus", "10.[0-255].[0-255].[0-255]@tcp"} {
		if _, err := check.Run(t.Context(), []string{bad}, options(n)); err == nil {
			t.Errorf("%q passes for a target", bad)
		}
	}
}

func TestABusyServerGetsOnlySafeAdvice(t *testing.T) {
	simulated(t, 3, func(t *testing.T, n *testnet.Network) {
		serveSelftest(t, n.Start(t, 1))
		must(t, selftest.NewCaller(n.Start(t, 2), nid.NID{}).NewSession(time.Minute, false).Join(t.Context(), n.NID(1)))
		o := options(n)
		o.Bulk = true
		results := run(t, o, n.NID(1).String())
		expect(t, results, "bulk not-tested")
		if text := fmt.Sprint(results); !strings.Contains(text, "is busy") || strings.Contains(text, "--force") || strings.Contains(text, "end_session") {
			t.Errorf("want a busy server, and neither --force nor end_session: %s", text)
		}
	})
}

func TestLatePingsAreAWarning(t *testing.T) {
	simulated(t, 2, func(t *testing.T, n *testnet.Network) {
		server := n.Start(t, 1)
		if r := run(t, options(n), n.NID(1).String())[0]; len(r.Warnings) > 0 {
			t.Errorf("a sound path has the warnings %q", r.Warnings)
		}
		all, err := nid.ParsePattern("*@o2ib")
		must(t, err)
		must(t, server.AddFault(lnet.Fault{Source: all, Destination: all, Rate: 10, Delay: 300 * time.Millisecond}))
		if r := run(t, options(n), n.NID(1).String())[0]; !r.OK || !strings.Contains(fmt.Sprint(r.Warnings), "pings were late or lost") {
			t.Errorf("want a pass with a warning: %+v", r)
		}
	})
}

func TestADeadlineBlamesNobody(t *testing.T) {
	simulated(t, 2, func(t *testing.T, n *testnet.Network) {
		serveFileSystem(t, n.Start(t, 1), new(mgstest.Log).Add(0, "demo-MDT0000", n.NID(1).String()))
		n.Sim.SetFaults(rdmasim.Faults{Delay: 5 * time.Millisecond})
		var seen [3]int
		for limit := time.Duration(0); limit < time.Second; limit += 10 * time.Millisecond {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			results, err := check.Run(ctx, []string{n.NID(1).String() + ":/demo"}, options(n))
			cancel()
			must(t, err)
			if seen[check.Sum(results)]++; check.Sum(results) == check.Fail {
				t.Errorf("a deadline after %v gave a failure: %+v", limit, results)
			}
			time.Sleep(time.Minute) // for what closes in the background
		}
		if seen[check.Unknown] == 0 || seen[check.Pass] == 0 {
			t.Errorf("got the verdicts %v, want some unknown and some passed", seen)
		}
	})
}

func TestEachLocalPortIsTested(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		ports := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib")
		site.Start(t, testnet.NIDs("10.0.0.2@o2ib"))
		o := check.Options{Node: site.Start(t, ports)}
		expect(t, run(t, o, "10.0.0.2@o2ib"), "ping ok", "ping ok")
		site.Sim.SetSilent(ports[1].Addr(), true)
		results := run(t, o, "10.0.0.2@o2ib")
		if r := results[1]; !results[0].OK || !r.Failed() || r.Source != ports[1] || !slices.Equal(r.Suspects, ports[1:]) {
			t.Errorf("want only the second port failed and suspected: %+v", results)
		}
	})
}
