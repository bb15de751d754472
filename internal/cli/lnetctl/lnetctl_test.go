package lnetctl_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

var must = testnet.Must

// onLoopback moves the second rail of the transcripts, which is tcp, to addresses that every host has.
var onLoopback = strings.NewReplacer("198.51.100.", "127.0.9.", "eth1", "lo")

// newSite returns the commands of a node that has no nets yet, on a host with a simulated RDMA
// device, and a second node to talk to.
func newSite(t *testing.T) (*clitest.Shell, *lnet.Node) {
	t.Helper()
	node, other := newNodes(t)
	return shellFor(t, routesFor(node, node)), other
}

func newNodes(t *testing.T) (node, other *lnet.Node) {
	t.Helper()
	site := testnet.NewSite(t, 1)
	other = site.Start(t, testnet.NIDs("192.0.2.2@o2ib", "127.0.9.2@tcp"))
	return site.Start(t, testnet.NIDs("192.0.2.1@o2ib"), func(c *lnet.Config) { c.Interfaces = nil }), other
}

// routesFor serves a node, which lnetctl's commands reach through administered.
func routesFor(node *lnet.Node, administered control.Node) *http.ServeMux {
	routes := control.NewHandler(node)
	admin := control.NewAdmin(routes, administered, config.Kept{}, func() config.Change { return config.Change{Verb: config.Add, Fresh: true} })
	admin.Host = func() (config.Host, error) {
		return config.ParseHost("eth0=192.0.2.1/24,lo=127.0.9.1/8,lo=127.0.9.11/8")
	}
	return routes
}

// noLimits fails a test whose commands reach a limit.
type noLimits struct{ t *testing.T }

func (n noLimits) LimitReached(limit lnd.Limit, _ nid.NID) { n.t.Errorf("reached %s", limit.Name) }

func shellFor(t *testing.T, routes *http.ServeMux) *clitest.Shell {
	t.Helper()
	s := clitest.NewShell(t, 0)
	listener, err := control.Listen(s.Socket)
	must(t, err)
	options := control.ServerOptions{Timeout: time.Minute, Log: zap.NewNop(), Audit: zap.NewNop(), Limits: noLimits{t}}
	server, ended := control.NewServer(context.Background(), routes, options), make(chan error)
	go func() { ended <- server.Serve(listener) }()
	t.Cleanup(func() {
		if err := errors.Join(server.Close(), <-ended); !errors.Is(err, http.ErrServerClosed) {
			t.Errorf("the server ended with %v, want %v", err, http.ErrServerClosed)
		}
	})
	return s
}

var (
	transcriptEntry = regexp.MustCompile(`(?ms)^\$ lnetctl ([^\n]*)\n(.*?)^\[exit (\d+)\]`)
	// history matches the values that depend on what the two nodes have said to each other.
	history = regexp.MustCompile(`(?m)^( *(\w+_count|\w+_length|put|get|reply|ack|msgs_\w+|rst_alloc|\w+_(tx|rtr)_credits|refcount|peer state|state|type|next_ping|ping_count|health value|dropped):).*`)
	// onlyOurs matches the comments that hold what stock has no key for.
	onlyOurs = regexp.MustCompile(`(?m)^ *` + config.Private + `.*\n`)
	// stray matches the record that stock keeps of a NID that it could not reach.
	stray = regexp.MustCompile(`(?m)^ *- +(primary )?nid: 127.0.9.2@tcp7\n( {6}.*\n)*`)
	// ghost matches the half of a peer that 2.15 keeps after a failed 'peer add'.
	ghost = regexp.MustCompile(`(?m)^ *- primary nid: 192.0.2.60@o2ib\n( {6}.*\n)*`)
)

// TestStocksTranscripts types what was typed at stock's lnetctl, and expects its output.
func TestStocksTranscripts(t *testing.T) {
	for release, timeout := range map[string]string{"2.17": "150", "2.15": "50"} {
		t.Run(release, func(t *testing.T) {
			t.Setenv("LNETD_LAYOUT", release)
			s, _ := newSite(t)
			s.All("lnet configure", "net add --net o2ib --if eth0", "net add --net tcp --if lo", "set transaction_timeout "+timeout)
			entries := map[string][][]string{}
			for _, name := range []string{"ping", "net", "peer", "udsp", "route", "export", "global"} {
				text, err := os.ReadFile(filepath.Join("testdata/lnetctl", release, name+".txt"))
				must(t, err)
				entries[name] = transcriptEntry.FindAllStringSubmatch(onLoopback.Replace(string(text)), -1)
			}
			session := slices.Concat(entries["ping"], entries["net"], entries["peer"], entries["udsp"], entries["route"][:5], entries["export"], entries["route"][5:], entries["global"])
			for _, e := range session {
				replay(s, e[1], e[2], e[3] == "0")
			}
		})
	}
}

func replay(s *clitest.Shell, line, want string, succeeds bool) {
	s.T.Helper()
	code, got, log := s.Run(s.T.Context(), line)
	switch {
	case line == "ping 127.0.9.2": // 2.17 refuses a NID without a net, and 2.15 calls it primary
		s.Same(line, "0", fmt.Sprint(code))
		return
	case (code == 0) != succeeds, code != 0 && (got != "" || !strings.HasPrefix(log, "lnetd: ")):
		s.T.Errorf("%s: exit %d, want success to be %v, and a failure to print only a message\n%s%s", line, code, succeeds, got, log)
	case strings.HasPrefix(line, "ping"): // stock gives its own record here, and lnetd what the peer says
		want = strings.NewReplacer("false", "true", "False", "True").Replace(want)
	case strings.HasPrefix(line, "export"):
		want = strings.ReplaceAll(want, "map_on_demand: true", "map_on_demand: 1")
		got = onlyOurs.ReplaceAllString(got, "")
	}
	if succeeds {
		want = strings.ReplaceAll(ghost.ReplaceAllString(stray.ReplaceAllString(want, ""), ""), "enable: 3", "enable: 1")
		s.Same(line, history.ReplaceAllString(want, "$1"), history.ReplaceAllString(got, "$1"))
	}
}

func TestStocksExportsImport(t *testing.T) {
	for _, release := range []string{"2.17", "2.15"} {
		text, err := os.ReadFile(filepath.Join("testdata/lnetctl", release, "export.txt"))
		must(t, err)
		exports := transcriptEntry.FindAllStringSubmatch(onLoopback.Replace(string(text)), -1)
		sorted := func(text string) string { // stock lists peers as they hash
			return strings.Join(slices.Sorted(strings.Lines(strings.ReplaceAll(text, "demand: true", "demand: 1"))), "")
		}
		for _, e := range exports {
			s, _ := newSite(t)
			s.OK("import " + s.File(e[2]))
			s.Same(release+" "+e[1], sorted(exports[0][2]), sorted(onlyOurs.ReplaceAllString(s.OK("export --backup --layout "+release), "")))
		}
	}
}

// TestExportsOfEveryReleaseOpenWhole guards users' saved files. Never edit a sample: add one when the export changes.
func TestExportsOfEveryReleaseOpenWhole(t *testing.T) {
	backups, err := filepath.Glob("testdata/exports/*-backup.conf")
	must(t, err)
	if len(backups) == 0 {
		t.Fatal("there is no sample")
	}
	for _, backup := range backups {
		want, err := os.ReadFile(backup)
		must(t, err)
		for _, path := range []string{backup, strings.Replace(backup, "-backup", "-full", 1)} {
			s, _ := newSite(t)
			if code, _, log := s.Run(t.Context(), "import "+path); code != 0 || strings.Contains(log, "warning") {
				t.Errorf("%s: exit %d, want 0 and no warning: %s", path, code, log)
			}
			got := s.OK("export --backup")
			for line := range strings.Lines(string(want)) { // a later release may add lines
				var found bool
				if _, got, found = strings.Cut(got, line); !found {
					t.Fatalf("%s has lost %q", path, line)
				}
			}
		}
	}
}

// everything sets all that an export holds.
var everything = []string{
	"net add --net o2ib1 --if eth0 --peer-credits 32 --credits 512 --peer-buffer-credits 64 --peer-timeout 90 --cpt [0-1] --tos 104",
	"net add --ip2net tcp2(lo)\t127.0.9.1 -m 2", "net add --nid 127.0.9.11@tcp2", "net set --net o2ib1 --lnd-timeout 30",
	"peer add --prim_nid 192.0.2.50@o2ib1 --nid 127.0.9.[50-51]@tcp2,2001:db8::50@tcp", "peer add --prim_nid 192.0.2.60@o2ib1 --non_mr",
	"route add --net o2ib --gate 192.0.2.50@o2ib1 --hop-count 2 --prio 3", "route add -n tcp9 -g 192.0.2.50@o2ib1",
	"udsp add --src o2ib1 --prio 1", "udsp add --dst *@tcp9 --rte 192.0.2.50@o2ib1 --idx 0",
	"set routing 1", "set large_buffers 99", "set discovery 0", "set numa_range 5", "set transaction_timeout 31", "set recovery_limit 600",
}

func setEverything(s *clitest.Shell) {
	s.T.Helper()
	for _, line := range everything {
		var log strings.Builder
		args := strings.FieldsFunc(line+" --socket "+s.Socket, func(c rune) bool { return c == ' ' })
		if clitest.Run(s.T.Context(), args, "", &log, &log) != 0 {
			s.T.Fatalf("%s: %s", line, &log)
		}
	}
}

func TestExportImportExport(t *testing.T) {
	s, _ := newSite(t)
	setEverything(s)
	backup, path := s.OK("export --backup"), s.File("precious")
	s.Shows("export --backup", "peer_credits: 32", "peercredits_hiw: 16", "peer_buffer_credits: 64", "map_on_demand: 1\n", "timeout: 30", "tos: 104", `CPT: "[0,1]"`,
		"nid: 127.0.9.11@tcp2", "nid: 2001:db8::50@tcp", "hop: 2\n      priority: 3", "- idx: 0\n      dst: \"*@tcp9\"", "large: 99", "numa_range: 5", "lnd_timeout: 10")
	for _, form := range []string{"export --backup ", "export "} {
		s.All(form+path, "import "+path)
		s.Same("after an import", backup, s.OK("export --backup"))
		s.All("import --del "+path, "import --del "+path, "set numa_range 0")
		if left := s.OK("export --backup"); !strings.HasPrefix(left, "global:") || strings.Contains(left, "udsp") {
			t.Errorf("a deleting import left this, want only the global section:\n%s", left)
		}
		s.All("import "+path, "import --add "+path)
		s.Same("after deleting and importing", backup, s.OK("export --backup"))
	}
	s.Shows("import --show "+s.File("route:\n- net: tcp9\nglobal:\n"), "route:\n-     net: tcp9\n      gateway: 192.0.2.50@o2ib1\n      hop: -1", "global:\n")
	var log strings.Builder
	s.OK("lnet unconfigure")
	s.Same("net show", "net:\n-     net type: lo\n      local NI(s):\n      -     nid: 0@lo\n            status: up\n", s.OK("net show"))
	if clitest.Run(t.Context(), []string{"import", "--socket", s.Socket}, backup, &log, &log) != 0 {
		t.Errorf("want an import from standard input to succeed: %s", &log)
	}
	s.Same("from standard input", backup, s.OK("export --backup"))
}

func TestAnImportAppliesWhollyOrNotAtAll(t *testing.T) {
	s, _ := newSite(t)
	s.OK("net add --net o2ib --if eth0")
	before := s.OK("export --backup")
	const good = "global: {retry_count: 1, numa_range: 9}\npeer: [{primary nid: 192.0.2.9@o2ib}]\nnet: [{net type: tcp, interfaces: lo}]\n"
	s.Fails("import "+s.File(good+"route: [{net: tcp3, gateway: 10.0.0.1@tcp2}]\n"), cmdline.ExitFailure, "lnet.conf: line 4: no route goes through tcp2")
	// This fails only in the node: the real host has no such interface.
	if code, _, log := s.Run(t.Context(), "import "+s.File(good+"net: [{net type: tcp1, interfaces: eth0}]\n")); code != cmdline.ExitFailure || !strings.Contains(log, "192.0.2.1") {
		t.Errorf("exit %d, want 1 and the address named: %s", code, log)
	}
	s.Same("the configuration", before, s.OK("export --backup"))
}

func TestManyPeersImport(t *testing.T) {
	s, _ := newSite(t)
	var text strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&text, "peer: {peer ni: [10.0.%d.%d@tcp, 10.1.%[1]d.%[2]d@o2ib]}\n", i/256, i%256)
	}
	s.OK("import --timeout 5m " + s.File(text.String()))
	s.Same("lines", "10001", fmt.Sprint(strings.Count(s.OK("peer list --timeout 5m"), "\n")))
}

func TestChangesLeaveConnectionsAloneAndNumbersAreReal(t *testing.T) {
	s, other := newSite(t)
	s.All("net add --net o2ib --if eth0", "set discovery 0", "ping 192.0.2.2@o2ib")
	s.All("net add --net tcp --if lo", "peer add --prim_nid 192.0.2.8@o2ib --nid 192.0.2.9@o2ib", "set retry_count 1", "udsp add --src o2ib --priority 4", "net del --net tcp --if lo")
	s.OK("import " + s.File(s.OK("export")))
	if conns := other.Connections(); len(conns) != 1 || conns[0].State != "established" || conns[0].LastFailure != "" {
		t.Errorf("got %+v, want one established connection that never failed", conns)
	}
	s.All("stats reset", "ping -t 1m -s 192.0.2.1@o2ib 192.0.2.2@o2ib", "ping 192.0.2.2@o2ib")
	testnet.Eventually(t, "two pings are counted", func() bool { return strings.Contains(s.OK("stats show"), "\n    send_count: 2\n") })
	s.Shows("net show --net o2ib -v4", "net priority: 4", "sent_stats:\n                  put: 0\n                  get: 2\n")
	s.Shows("peer show --verb 2 --nid 192.0.2.2@o2ib", "recv_count: 2", "reply: 2")
	s.OK("peer set --nid 192.0.2.9@o2ib --health 400")
	s.Shows("peer show -n 192.0.2.9@o2ib --verbose=3", "peer state: 9\n", "health value: 400")
	s.All("peer del --prim_nid 192.0.2.2@o2ib", "net set --all --health 1000 --conns-per-peer 3")
	s.Same("peer list", "peer list:\n-     nid: 192.0.2.8@o2ib\n", s.OK("peer list"))
	s.Shows("net show --json", `"conns_per_peer":3`)
}

func TestFaultRules(t *testing.T) {
	s, _ := newSite(t)
	s.All("net add --net o2ib --if eth0", "set discovery 0", "ping 192.0.2.2@o2ib")
	s.All("fault drop add -s *@o2ib -d * -r 1 -m GET -p 0 -e local_error", "fault delay add --source 192.0.2.7@o2ib --dest * --interval 5 --latency 2")
	s.Fails("ping 192.0.2.2@o2ib", cmdline.ExitFailure, "a fault rule failed the message")
	s.Shows("fault drop show", "fault:\n-     rule_type: 0\n      fa_src: o2ib\n", "fa_msg_mask: 4", "ds_dropped: 1")
	s.Shows("stats show", "local_error_count: 1")
	s.OK("fault drop reset")
	s.Shows("fault drop show", "ds_dropped: 0")
	s.Fails("fault drop del -s 192.0.2.7@o2ib -d *", cmdline.ExitFailure, "no rule has")
	s.All("fault drop del -s 255.255.255.255@o2ib -d *", "ping 192.0.2.2@o2ib")
	s.Shows("fault delay show", "la_latency: 2")
	s.OK("fault delay del -a")
	s.Same("rules", "", s.OK("fault drop show")+s.OK("fault delay show"))
}

func TestLnetctlsMistakes(t *testing.T) {
	s, _ := newSite(t)
	s.All("net add --net o2ib --if eth0", "route add --net tcp --gateway 192.0.2.2@o2ib")
	for line, want := range map[string]string{
		"net add --net o2ib --auth-key 1": `"-a, --auth-key" flag: lnetd does not support it`, "lnet configure --large": "--large",
		"peer set --all --state 1": "--state", "net add --net tcp --peer 1": "unknown flag: --peer", "net add --if lo": "--net", "net set --all": "health",
		"route add --net tcp": "gateway", "set retries 1": "unknown command", "set routing maybe": "whole number", "udsp del --all=false": "--idx",
		"net show --layout 2.12": "2.17 or 2.15", "fault drop add -s * -r 1 -m NAK": "choose PUT", "fault delay add -s * -r 1": "--latency",
		"net set --all --health 1001": "0 to 1000", "import --add --del": "none of the others", "net add --net tcp --cpt x": "CPU partitions",
	} {
		s.Fails(line, cmdline.ExitUsage, want)
	}
	for line, want := range map[string]string{
		"net add --net o2ib --if eth0": "on eth0 already", "net add --net tcp --if lo": "needs no route", "net del --net o2ib --if ib0": "no interface ib0 on o2ib",
		"net del --net lo": "always there", "net show --net tcp": "no net tcp", "net set --nid 10.0.0.1@tcp --health 1": "no net 10.0.0.1@tcp",
		"route add --net tcp --gateway 192.0.2.2@o2ib --hop 3": "delete it first", "route del --net tcp1 --gateway 192.0.2.2@o2ib": "no route to tcp1",
		"peer add --prim_nid 192.0.2.2@o2ib": "is the gateway", "peer del --prim_nid 192.0.2.2@o2ib": "is the gateway",
		"peer add --prim_nid 192.0.2.1@o2ib": "own NID", "peer add --non_mr --prim_nid 192.0.2.5@o2ib --nid 192.0.2.6@o2ib": "only one NID", "peer del --prim_nid 192.0.2.99@o2ib": "peer list",
		"udsp add --src tcp": "needs a priority", "udsp del --idx 0": "no such rule", "udsp show --idx 0": "no rule 0",
		"fault drop add -s *": "a rate or an interval", "import /nonexistent": "no such file", "export /nonexistent/f": "cannot write /nonexistent/f",
	} {
		s.Fails(line, cmdline.ExitFailure, want)
	}
}
