package test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// TestInteropCheck runs check, ping and doctor on stock clients that reach each other through two routers.
func TestInteropCheck(t *testing.T) {
	for _, release := range stockReleases(t) {
		t.Run(release.Name, func(t *testing.T) {
			c := bootChain(t, release)
			for _, digit := range []string{"1", "2"} {
				c.middle.router(digit)
				c.addRoutes(digit)
			}
			c.undisturbedStep("a server behind routers", testRoutedCheck)
			c.undisturbedStep("a net that the kernel lacks", testKernelLacksNet)
			c.undisturbedStep("a router that swallows packets", testSwallowingRouter)
			c.undisturbedStep("without privilege", testCheckWithoutPrivilege)
			c.step("a missing return route", func(c chain) { testReturnRoute(c, release) })
			c.step("a kernel ping that hangs", testHangingKernelPing)
			c.step("all routes are down", testRoutesDown)
			c.wantSoundKernels()
		})
	}
}

// undisturbedStep is a step after which both kernels must have the very connections that they had before.
func (c chain) undisturbedStep(name string, test func(chain)) {
	c.step(name, func(c chain) {
		onO2IB, onTCP := c.ib.settledKernelConnections(), c.eth.sh(kernelConnections)
		test(c)
		c.ib.expectKernelConnections(onO2IB)
		c.eth.expectKernelConnections(onTCP)
	})
}

const patientCheck = "lnetd check --timeout 60 "

func expectCause(t *testing.T, result check.Result, want string) {
	t.Helper()
	if !strings.Contains(result.Cause, want) {
		t.Errorf("check %v: want %q in the cause %q", result.NID, want, result.Cause)
	}
}

func testRoutedCheck(c chain) {
	servers := map[string]string{"o2ib": c.ib.NID("o2ib"), "tcp": c.eth.NID("tcp")}
	for _, e := range c.ends() {
		server := servers[e.remote]
		for i, r := range e.checks(patientCheck+server, server+" ping ok", server+" ping ok") {
			if want := gateway(fmt.Sprint(i+1), e.net); r.Gateway.String() != want || r.Source.String() != e.NID(e.net) {
				c.t.Errorf("want a test from the kernel's NID through %s, got %+v", want, r)
			}
		}
		e.prints("lnetd ping --timeout 60 "+server, "primary nid: "+server, map[string]string{"o2ib": "the kernel's LNet sent the ping", "tcp": "as a user process"}[e.net])
		findings, _ := e.doctor("")
		expectFindings(c.t, findings, "ok its routes to "+e.remote+` are up \(2\)`, "ok its peers' NIDs are healthy")
	}
}

func testKernelLacksNet(c chain) {
	const server = "198.51.100.2@tcp1"
	c.middle.serve("--nid " + server)
	expectCause(c.t, c.eth.checks(patientCheck+server, server+" local no-interface")[0], "this client has no net or route for tcp1")
	c.eth.refuses("lnetd ping "+server, "has no net or route for tcp1")
}

func testSwallowingRouter(c chain) {
	server := c.ib.NID("o2ib")
	c.middle.sh(onRouter("2", "fault drop add -r 1 -s", c.eth.NID("tcp"), "-d", server))
	defer c.middle.sh(onRouter("2", "fault drop del -a"))
	for range 3 {
		results := c.eth.checks("lnetd check --timeout 6 "+server, server+" ping ok", server+" ping gateway")
		expectCause(c.t, results[1], "and not through "+gateway("2", "tcp"))
	}
}

func testCheckWithoutPrivilege(c chain) {
	router := gateway("1", "tcp")
	expectNote(c.t, c.eth.checks(asNobody+patientCheck+router, router+" handshake unprivileged")[0], "its nets and routes were not seen")
}

func testReturnRoute(c chain, release *lab.Lustre) {
	server := c.ib.NID("o2ib")
	c.eth.addAddresses()
	bulk := "lnetd check --timeout 15 --bulk --source " + c.eth.alias("tcp") + " " + server
	c.eth.checks(bulk, server+" bulk not-tested", server+" bulk not-tested")
	must(c.t, release.LoadSelftest(c.ib.ctx(), c.ib.Guest))
	c.eth.checks(strings.Replace(bulk, "15", "60", 1), server+" bulk ok", server+" bulk ok")
	// The gateways stay the kernel's routers, but only to another net.
	const each = "set -e; for g in 192.0.2.12 192.0.2.22; do lnetctl route add --net %s --gateway $g@o2ib; lnetctl route del --net %s --gateway $g@o2ib; done"
	c.ib.sh(fmt.Sprintf(each, "tcp9", "tcp"))
	defer c.ib.sh(fmt.Sprintf(each, "tcp", "tcp9"))
	c.eth.checks(bulk, server+" bulk no-return-route", server+" bulk no-return-route")
}

// testHangingKernelPing leaves the kernel with a connect that nothing answers.
func testHangingKernelPing(c chain) {
	c.ib.sh("ip neighbour replace 192.0.2.99 lladdr 52:54:00:00:09:09 dev eth0")
	began := time.Now()
	c.ib.refuses("bash -o pipefail -c 'lnetd ping --timeout 2 192.0.2.99@o2ib | cat'", "gave the kernel's LNet no answer")
	if took := time.Since(began); took > 15*time.Second {
		c.t.Errorf("ping --timeout 2 took %v", took)
	}
	c.ib.sh("pgrep -f '^lnetd kernel-ping'")
	c.ib.sh("lnetctl peer set --nid 192.0.2.99@o2ib --health 300")
	findings, _ := c.ib.doctor("")
	expectFindings(c.t, findings, `warning messages to 1 of .* 192.0.2.99@o2ib \(health ([123]00|0),`)
}

func testRoutesDown(c chain) {
	for _, digit := range []string{"1", "2"} {
		c.middle.sh(onRouter(digit, "set routing 0"))
		c.eth.awaitRoute(digit, "down")
	}
	findings, code := c.eth.doctor("")
	expectFindings(c.t, findings, "problem it cannot reach o2ib: the routes through "+gateway("1", "tcp")+", "+gateway("2", "tcp"))
	if code != 1 {
		c.t.Errorf("doctor exited with %d, want 1", code)
	}
	server := c.ib.NID("o2ib")
	expectCause(c.t, c.eth.checks(patientCheck+server, server+" route gateway", server+" route gateway")[0], "has routing off")
}

// mgsState changes if a client stays connected, holds a lock, or has turned imperative recovery down.
const mgsState = "lctl get_param mgs.MGS.num_exports 'm[dg]?.*.num_exports' 'obdfilter.*.num_exports' ldlm.namespaces.MGS.lock_count; lctl get_param 'mgs.MGS.live.*' | grep -E 'state|nonir'"

// testCheck asks each real MGS: as a user process beside a mounted client, and from a host that has no Lustre.
func (fileSystems) testCheck(c chain) {
	onO2IB, onTCP := c.ib.NID("o2ib"), c.eth.NID("tcp")
	before := c.ib.sh(mgsState)
	file := built.Out("mgs.pcap")
	capture := c.eth.start("tcpdump -Z root -U --immediate-mode -B 16384 -i eth1 -w " + file)
	must(c.t, capture.Await(c.eth.ctx(), "listening on"))
	results := c.eth.checks(patientCheck+"17@kfi,"+onO2IB+":/o2ib", "17@kfi local no-interface", onO2IB+" ping ok", onO2IB+" ping ok", onO2IB+" mounted ok", onO2IB+" filesystem ok")
	_, err := capture.Stop(c.eth.ctx())
	must(c.t, err)
	wantMGSRequests(c.t, file)
	if got := fmt.Sprint(results[1].Targets); got != "[o2ib-MDT0000 o2ib-OST0000 o2ib-OST0001]" || !results[0].Skipped {
		c.t.Errorf("want the kfi NID skipped, and three targets: %+v", results)
	}
	c.eth.checks(patientCheck+onO2IB+":/nosuchfs", onO2IB+" ping ok", onO2IB+" ping ok", onO2IB+" filesystem no-filesystem")

	c.middle.checks(patientCheck+onO2IB+":/o2ib", onO2IB+" ping ok", onO2IB+" filesystem ok")
	c.middle.checks(patientCheck+onTCP+":/tcp", onTCP+" ping ok", onTCP+" filesystem ok")
	guard := firstContainer(c.t, "check-before-mount.yaml")
	guard.Env[0].Value = "198.51.100.99@tcp:" + onTCP + ":/tcp"
	c.middle.prints(guard.line(), "would mount through "+onTCP+"; failover 198.51.100.99@tcp is down")
	if after := c.ib.sh(mgsState); after != before {
		c.t.Errorf("the servers have\n%swant, as before,\n%s", after, before)
	}

	mounted := c.ib.checks(patientCheck+onTCP+":/tcp", onTCP+" ping ok", onTCP+" ping ok", onTCP+" mounted ok", onTCP+" filesystem ok")
	if want := "the mounted client lists 3 targets"; !strings.Contains(mounted[3].Evidence, want) {
		c.t.Errorf("want %q in %+v", want, mounted[3])
	}
	c.t.Log(c.eth.sh(patientCheck + onO2IB + ":/o2ib"))
	c.wantNoFailedRPC()
}

// wantMGSRequests has tshark read what a user process has sent: only pings, a connect, the three requests that read a log, and a disconnect.
func wantMGSRequests(t *testing.T, file string) {
	t.Helper()
	requests := func(filter string, fields ...string) []string {
		args := append([]string{"-r", file, "-Y", "lustre.ptlrpc_body.pb_type == 4711 && " + filter, "-T", "fields"}, fields...)
		out, err := exec.Command("tshark", args...).Output()
		must(t, err)
		return slices.Compact(strings.Fields(string(out)))
	}
	streams := requests("lustre.ptlrpc_body.pb_opc in {250,251,501..503}", "-e", "tcp.stream") // the kernel's requests take others
	ours := "tcp.stream in {" + strings.Join(streams, ",") + "}"
	// tshark does not know the fourth buffer of 501, which stock clients send too.
	if malformed := requests(ours+" && _ws.malformed && lustre.ptlrpc_body.pb_opc != 501", "-e", "frame.number"); len(malformed) > 0 {
		t.Errorf("tshark calls the frames %v malformed", malformed)
	}
	if got := fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(requests(ours, "-e", "lustre.ptlrpc_body.pb_opc"))))); got != "[250 251 400 501 502 503]" {
		t.Errorf("tshark saw the requests %s", got)
	}
}
