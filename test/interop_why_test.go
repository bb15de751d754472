package test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/diag/why"
	"github.com/lnetd/lnetd/test/internal/lab"
)

var calm = flag.Duration("calm", 20*time.Second, "how long TestInteropWhy wants no incident under load")

// troubledSite is a file system, a client beside it on o2ib, and a client on tcp behind a router of ours. Each host records.
type troubledSite struct {
	t                 *testing.T
	server, near, far guest
	began             time.Time // of the step
}

// TestInteropWhy plants faults around a real file system, and asks each host afterwards.
func TestInteropWhy(t *testing.T) {
	for _, release := range stockReleases(t) {
		t.Run(release.Name, func(t *testing.T) {
			if missing := release.MissingForFileSystem(); len(missing) > 0 {
				t.Skipf("not run: this Lustre folder has no servers; it lacks %s", strings.Join(missing, ", "))
			}
			c := bootChain(t, release)
			router := c.middle.router("1")
			mountTroubledSite(c, release)
			step := func(name string, test func(troubledSite)) {
				c.step(name, func(c chain) { test(troubledSite{c.t, c.ib, c.middle, c.eth, time.Now()}) })
			}
			step("a calm site under load", troubledSite.testCalm)
			step("a frozen server", troubledSite.testFrozenServer)
			step("lossy rails", troubledSite.testLoss)
			step("an administrator evicts a client", troubledSite.testAdminEviction)
			step("a dead router", func(s troubledSite) {
				s.near.end(router, syscall.SIGKILL)
				s.far.awaitRoute("1", "down")
				c.middle.router("1")
				s.far.awaitRoute("1", "up")
				s.server.awaitRoute("1", "up")
				s.awaitConnected(s.far)
				s.wants(s.far, "route", why.InRouter, ".12@")
			})
			step("a cut rail", troubledSite.testCutRail)
			step("a wrong MTU", troubledSite.testWrongMTU)
			step("a client that holds a lock is cut off", troubledSite.testLockEviction)
			step("wrong settings", troubledSite.testSettings)
			step("the packaged unit", troubledSite.testUnit)
			c.wantSoundKernels()
		})
	}
}

// shortTimeouts make Lustre give up within seconds. Its messages are the same as with the defaults.
const shortTimeouts = `lnetctl set transaction_timeout 10; lctl set_param timeout=80 at_min=1 at_max=6 jobid_var=procname_uid
	echo 8 >/sys/module/ptlrpc/parameters/ldlm_enqueue_min; echo 0 >/sys/module/libcfs/parameters/libcfs_console_ratelimit`

// asExporter has the capabilities of lnetd-kernel.service.
const asExporter = "setpriv --bounding-set -all,+sys_admin,+syslog --no-new-privs "

func mountTroubledSite(c chain, release *lab.Lustre) {
	must(c.t, release.Load(c.middle.ctx(), c.middle.Guest, map[string]string{"lnet": chainOptions}))
	c.middle.sh("lnetctl net add --net o2ib --if eth0")
	c.addRoutes("1")
	c.atBothEnds(func(e kernelEnd) error { return release.LoadFileSystem(e.ctx(), e.Guest) })
	must(c.t, release.LoadFileSystem(c.middle.ctx(), c.middle.Guest))
	for name, g := range map[string]guest{"oss": c.ib, "near": c.middle, "far": c.eth} {
		g.sh("hostname " + name + "; " + shortTimeouts)
	}
	must(c.t, lab.ServeFileSystem(c.ib.ctx(), c.ib.Guest, "demo", c.ib.NID("o2ib")))
	for _, client := range []guest{c.middle, c.eth} {
		client.sh(fmt.Sprintf(`set -e; mount.lustre %s:/demo /mnt; lctl set_param 'osc.*.idle_timeout=0'; until lfs setstripe -i 0 /mnt/$(hostname); do sleep 1; done`, c.ib.NID("o2ib")))
	}
	for _, g := range []guest{c.ib, c.middle, c.eth} {
		recorder := g.start(asExporter + "lnetd serve --networks none --record /run/record --metrics 127.0.0.1:9988 --metrics-kernel --metrics-per-peer")
		must(c.t, recorder.Await(g.ctx(), "\tready\t"))
	}
}

const (
	writeOnce = "dd if=/dev/zero of=/mnt/$(hostname) bs=1M count=1 oflag=direct conv=notrunc status=none"
	states    = "lctl get_param -n '[om][sd]c.*-[0-9a-f]*.import' | grep ' state:'"
)

// load has a client write until stop is called.
func (troubledSite) load(client guest) (stop func()) {
	writer := client.start("sh -c 'rm -f /run/stop; until [ -e /run/stop ]; do " + writeOnce + "; done; true'")
	return func() {
		client.await("[ ! -e /run/stop ]")
		client.sh("touch /run/stop")
		client.finish(writer)
		client.sh("rm /run/stop")
	}
}

func (troubledSite) awaitConnected(client guest) {
	client.await(writeOnce + " && ! " + states + " | grep -v FULL")
}

func (s troubledSite) ask(g guest, arguments string) (incidents []why.Incident, status lab.Status) {
	s.t.Helper()
	status, err := g.Run(g.ctx(), "lnetd why --json "+arguments)
	must(s.t, err)
	return parseLines[why.Incident](s.t, status.Stdout), status
}

// since allows for the guests' clocks, which differ by a second.
func (s troubledSite) since() string {
	return fmt.Sprintf("--since %.0f", time.Since(s.began).Seconds()+2)
}

// wants an incident of this step whose cause has some words.
func (s troubledSite) wants(g guest, kind string, where why.Where, words string, files ...string) {
	s.t.Helper()
	incidents, status := s.ask(g, s.since()+" "+strings.Join(files, " "))
	s.t.Logf("guest %d says:\n%s%s", g.Number, status.Stdout, status.Stderr)
	if status.Code != 1 || !slices.ContainsFunc(incidents, func(i why.Incident) bool {
		return i.Kind == kind && i.Where == where && strings.Contains(i.Cause, words)
	}) {
		s.t.Errorf("want status 1, and an incident of the kind %s in the %s whose cause has %q; the log ends with:\n%s", kind, where, words, g.sh("dmesg | tail -20"))
	}
}

// bothLogs gives a client the server's log and its own, as files.
func (s troubledSite) bothLogs(client guest) string {
	for name, g := range map[string]guest{"oss": s.server, "client": client} {
		client.sh(fmt.Sprintf("cat >/run/%s.log <<'END'\n%sEND", name, g.sh("dmesg --time-format iso | grep -E 'Lustre|LNet'")))
	}
	return "/run/oss.log /run/client.log"
}

func (s troubledSite) testCalm() {
	defer s.load(s.near)()
	defer s.load(s.far)()
	frame := func(g guest) activity.Frame {
		return parseLines[activity.Frame](s.t, g.sh("lnetd top --kernel --json --count 2 --interval 2"))[1]
	}
	if f := frame(s.near); len(f.Targets) != 3 || f.Targets[0].Name != "demo-OST0000" || f.Targets[0].Written == 0 || f.Targets[0].Server.String() != s.server.NID("o2ib") ||
		len(f.Busiest) == 0 || f.Busiest[0].Traffic.Sent.Bytes == 0 || f.Interfaces[0].Packets == 0 {
		s.t.Errorf("want a client's top to show the target that it writes to, its server and the rail, got %+v", f)
	}
	if f := frame(s.server); len(f.Clients) < 2 || f.Clients[1].Written == 0 || len(f.Jobs) == 0 || f.Jobs[0].Name != "dd.0" || f.Jobs[0].Written == 0 ||
		len(f.Busiest) < 2 || f.Busiest[1].Traffic.Received.Bytes == 0 {
		s.t.Errorf("want the server's top to show both clients and their job, got %+v", f)
	}
	s.server.prints(scrapeMetrics, `lnetd_kernel_job_bytes_total{jobid="dd.0",op="write"`, `lnetd_kernel_client_bytes_total{op="write",peer="`+s.far.NID("tcp"),
		`lnetd_kernel_evictions_total{stack="kernel",target="demo-OST0000"} 0`)
	s.far.prints(scrapeMetrics, `lnetd_kernel_target_up{stack="kernel",target="demo-OST0000"} 1`, `lnetd_kernel_setting{name="lnet.lnet_retry_count",stack="kernel"} 1`,
		`lnetd_kernel_peer_health{peer="`+gateway("1", "tcp"))
	time.Sleep(time.Until(s.began.Add(*calm)))
	for _, g := range []guest{s.server, s.near, s.far} {
		if _, status := s.ask(g, s.since()); status.Code != 0 {
			s.t.Errorf("guest %d: want no incident, got status %d:\n%s%s", g.Number, status.Code, status.Stdout, status.Stderr)
		}
	}
}

func (s troubledSite) testLoss() {
	for device, client := range map[string]guest{"eth0": s.near, "eth1": s.far} {
		client.sh("tc qdisc add dev " + device + " root netem loss 3%")
		stop := s.load(client)
		time.Sleep(8 * time.Second)
		client.sh("tc qdisc del dev " + device + " root")
		stop()
	}
	s.wants(s.near, "loss", why.InNetwork, s.near.NID("o2ib"))
	s.wants(s.far, "loss", why.InNetwork, s.far.NID("tcp"))
}

func (s troubledSite) testAdminEviction() {
	s.server.sh("lctl set_param obdfilter.demo-OST0000.evict_client=nid:" + s.near.NID("o2ib"))
	s.awaitConnected(s.near)
	s.wants(s.server, "eviction", why.ByAdministrator, s.near.NID("o2ib"))
	s.wants(s.near, "eviction", why.Unknown, "only its log says why")
	s.wants(s.near, "eviction", why.ByAdministrator, s.near.NID("o2ib"), s.bothLogs(s.near))
}

func (s troubledSite) testLockEviction() {
	s.near.sh("echo held >>/mnt/near")
	mend := s.server.dropInput("ip saddr 192.0.2.2")
	s.far.sh("dd if=/dev/zero of=/mnt/near bs=1M count=2 conv=notrunc,fsync status=none")
	mend()
	s.awaitConnected(s.near)
	s.wants(s.server, "eviction", why.Unknown, "the server evicted "+s.near.NID("o2ib"))
	s.wants(s.near, "eviction", why.Unknown, "the server evicted "+s.near.NID("o2ib"), s.bothLogs(s.near))
}

func (s troubledSite) testFrozenServer() {
	const pauseRequests = "0x50a"
	s.server.sh("lctl set_param fail_val=20000 fail_loc=" + pauseRequests)
	stop := s.load(s.near)
	s.near.await("dmesg | grep 'slow reply'")
	s.server.sh("lctl set_param fail_loc=0")
	stop()
	s.awaitConnected(s.near)
	s.awaitConnected(s.far)
	s.wants(s.server, "timeout", why.InServer, "took too long")
	s.wants(s.near, "timeout", why.InServer, "took too long", s.bothLogs(s.near))
}

func (s troubledSite) testCutRail() {
	s.far.sh("sleep 4; ip link set eth1 down; sleep 6; ip link set eth1 up")
	s.far.awaitRoute("1", "up")
	s.awaitConnected(s.far)
	s.wants(s.far, "link", why.InHost, s.far.NID("tcp"))
	// The incident must end with the link's return, though the kernel goes on calling the interface down.
	s.far.within(20*time.Second, "lnetd why --json | grep 'on eth1 is up'", "lnetd why --json; lnetctl net show")
	time.Sleep(65 * time.Second) // failures in the minute after an outage count as its aftermath, so the next fault must wait
}

// testWrongMTU has both clients' paths lose jumbo frames, as a switch with the default MTU does.
func (s troubledSite) testWrongMTU() {
	mendIB, mendEth := s.server.dropInput("ip saddr 192.0.2.2 ip length gt 1500"), s.near.dropInput("ip saddr 198.51.100.3 ip length gt 1500")
	stopNear, stopFar := s.load(s.near), s.load(s.far)
	for _, g := range []guest{s.far, s.near, s.server} {
		g.within(3*time.Minute, "sleep 5; lnetd why | grep MTU", "lnetd why; dmesg | tail -40")
	}
	mendIB()
	mendEth()
	stopNear()
	stopFar()
	for _, client := range []guest{s.near, s.far} {
		s.awaitConnected(client)
		s.wants(client, "timeout", why.InNetwork, "MTU")
	}
	s.wants(s.server, "timeout", why.InNetwork, "MTU")
}

func (s troubledSite) testSettings() {
	s.near.sh("lnetctl net add --net kfi --if eth1; lnetctl ping 203.0.113.1@tcp7; lnetctl set discovery 0")
	s.wants(s.near, "modules", why.InHost, "could not load the driver")
	s.wants(s.near, "route", why.InSettings, "203.0.113.1@tcp7")
	s.near.prints("lnetd why; true", "switched off discovery")
}

// testUnit runs lnetd-kernel.service, with each option that needs more of the kernel.
func (s troubledSite) testUnit() {
	unit, err := os.ReadFile("../packaging/lnetd-kernel.service")
	must(s.t, err)
	options := "--metrics-kernel --metrics-per-peer --trace --mesh " + s.near.NID("o2ib")
	s.server.startSystemd()
	s.server.sh(fmt.Sprintf("cp $(command -v lnetd) /usr/bin; cat >/etc/systemd/system/lnetd-kernel.service <<'END'\n%sEND", strings.Replace(string(unit), "--metrics-kernel", options, 1)))
	s.server.sh(underSystemd + "sh -c 'systemctl daemon-reload && systemctl start lnetd-kernel'")
	scrape := strings.Replace(scrapeMetrics, "9988", "9989", 1)
	for _, series := range []string{"kernel_up", "kernel_interface_health", "kernel_client_bytes_total", "kernel_probes_up", "mesh_rtt_seconds_count", "trace_probes"} {
		s.near.sh(writeOnce)
		s.server.within(time.Minute, scrape+" | grep -E '^lnetd_"+series+"([{].*)? [1-9]'", underSystemd+"journalctl --no-pager --unit lnetd-kernel; "+scrape+" | grep ^lnetd_kernel")
	}
	s.server.await("grep -q 'Added LNI' /var/lib/lnetd-kernel/events.jsonl")
}
