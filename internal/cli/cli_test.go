package cli_test

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestMain(m *testing.M) { clitest.Main(m) }

var must = testnet.Must

func TestBenchWithNoTarget(t *testing.T) {
	s := clitest.NewShell(t, 0)
	lines := strings.Split(strings.TrimSpace(s.OK("bench --json --duration 30ms --warmup 0 --op read,ping --size 8,4KiB --concurrency 1,2")), "\n")
	for _, line := range lines {
		var fields map[string]json.RawMessage
		must(t, json.Unmarshal([]byte(line), &fields))
		const want = "bytes check clients command concurrency cpu_seconds errors from from_host kind latency_us link mean_latency_us mib_per_s op ops ops_per_s " +
			"packets planned run seconds servers size stack thresholds time to transport verdict version"
		for _, name := range []string{"spread", "cpu_limit", "losses"} { // which only a busy host gives so short a case
			delete(fields, name)
		}
		if got := strings.Join(slices.Sorted(maps.Keys(fields)), " "); got != want || len(lines) != 6 ||
			string(fields["errors"]) != "0" || string(fields["ops"]) == "0" || string(fields["check"]) != `"full"` {
			t.Errorf("%d lines, among them %s; want 6, fully checked, with RPCs, no errors and the fields %s", len(lines), line, want)
		}
	}
	if table := s.OK("bench --duration 30ms --op write --size 1M"); !strings.Contains(table, "MiB/s") || !strings.Contains(table, "write       1M") {
		t.Errorf("want a header and a row for the write in:\n%s", table)
	}
}

func TestBenchReportsAndThresholds(t *testing.T) {
	s, dir := clitest.NewShell(t, 0), t.TempDir()
	const quick = "bench --duration 20ms --warmup 0 --op write --size 4k "
	s.OK(quick + "--min-bandwidth 0.0001 --max-p99 1m")
	s.Fails(quick+"--max-p99 1ns", cmdline.ExitFailure, "above --max-p99")
	s.Fails(quick+"--html="+dir+"/missing/out", cmdline.ExitFailure, "cannot write the results")
	s.Fails(quick+"--json --csv", cmdline.ExitUsage, "name a file")
	records, err := csv.NewReader(strings.NewReader(s.Fails(quick+"--csv --html "+dir+"/out.html --min-bandwidth 1e9", cmdline.ExitFailure, "below --min-bandwidth"))).ReadAll()
	page, readErr := os.ReadFile(dir + "/out.html")
	must(t, errors.Join(err, readErr))
	if len(records) != 2 || records[1][2] != "4096" || !strings.Contains(string(page), "<svg") {
		t.Errorf("want one record of size 4096 in %q, and a chart in:\n%s", records, page)
	}
}

func TestCommandsWithAndWithoutADaemon(t *testing.T) {
	port := testnet.FreePort(t)
	server, client, bare := clitest.NewShell(t, port), clitest.NewShell(t, port), clitest.NewShell(t, port)
	server.Serve("--selftest --nid 127.0.8.2@tcp --nid 127.0.8.3@tcp1")
	client.Serve("--nid 127.0.8.1@tcp")
	const answer = ":\n- primary nid: 127.0.8.2@tcp\n  Multi-Rail: true\n  peer_ni:\n  - nid: 127.0.8.2@tcp\n  - nid: 127.0.8.3@tcp1\n"
	for _, s := range []*clitest.Shell{bare, client} {
		if out := s.Fails("ping $PORT 127.0.8.[9,2]", 1, "cannot connect to 127.0.8.9@tcp (connect): connection refused; start LNet"); out != "ping"+answer {
			t.Errorf("got:\n%s\nwant:\nping%s", out, answer)
		}
		s.OK("ping 0@lo")
		s.OK("bench $PORT 127.0.8.2 --duration 20ms --warmup 0 --op ping")
	}
	bare.OK("ping $PORT --source 127.0.8.1 127.0.8.2") // harmlessly, beside the daemon
	bare.Fails("bench $PORT --source 127.0.8.1 127.0.8.2", 1, "another address")
	client.OK("peer add --prim_nid 192.0.2.50@o2ib --nid 192.0.2.[51-52]@o2ib")
	client.OK("peer del --prim_nid 192.0.2.50@o2ib --nid 192.0.2.52@o2ib")
	client.Fails("peer add --prim_nid 192.0.2.60@o2ib --nid 192.0.2.51@o2ib", 1, "belongs to the peer 192.0.2.50@o2ib")
	client.Fails("peer show --nid 192.0.2.52@o2ib", 1, "peer list")
	for _, c := range [][2]string{
		{"discover 127.0.8.2", "discover" + answer},
		{"ping --json 127.0.8.2", `{"nid":"127.0.8.2@tcp","ok":true,"primary_nid":"127.0.8.2@tcp","nis":[{"nid":"127.0.8.2@tcp","up":true},`},
		{"peer list", "-     nid: 192.0.2.50@o2ib\n"},
		{"peer show --nid 192.0.2.51@o2ib", "peer:\n-     primary nid: 192.0.2.50@o2ib\n      Multi-Rail: true\n      peer ni:\n      -     nid: 192.0.2.50@o2ib\n            state: NA\n      -     nid: 192.0.2.51@o2ib\n"},
		{"peer show -v 3", "            sent_stats:\n                  put: "},
		{"net show", "-     net type: tcp\n      local NI(s):\n      -     nid: 127.0.8.1@tcp\n            status: up\n            interfaces:\n                  0: lo\n"},
		{"stats show", "    remote_dropped_count: 1\n"},
		{"conn show", "connection refused"},
		{"conn show --json", `"state":"established","type":"control"`},
	} {
		if out := client.OK(c[0]); !strings.Contains(out, c[1]) {
			t.Errorf("%s: want %q in:\n%s", c[0], c[1], out)
		}
	}
	client.Fails("serve $PORT --nid 127.0.8.4@tcp", 1, "another daemon uses the control socket")
	bare.Fails("serve $PORT --nid 127.0.8.2@tcp", 1, "another LNet node has this address")
}

func TestMistakesGetOneClearMessage(t *testing.T) {
	s := clitest.NewShell(t, testnet.FreePort(t))
	for line, want := range map[string]string{
		"ping 192.0.2.300@tcp": "not an IP address", "ping 192.0.2.1@ib": "write tcp or o2ib", "ping": "at least 1", "ping 10.*.*.*": "narrow it",
		"pnig": `did you mean "ping"`, "peer frob": "unknown command", "peer del": "--prim_nid", "peer add --nid 192.0.2.5@tcp": "--prim_nid", "net show 3": "unexpected", "ping --timeout soon x": "like 5s",
		"bench --size 4100": "multiple of 8", "bench --size 2M": "1 MiB", "bench --size big": "like 4096", "bench --op copy": "write, read or ping",
		"bench --concurrency 0": "1 to 1024", "bench --check some": "none, simple or full", "bench --duration 0": "above 0", "bench --from 127.0.0.9": "--to",
		"serve --networks tcp(": "write them like", "serve --accept some": "secure, all or none", "serve --allow nobody": "bad NID", "serve --keys x": "choose auto",
	} {
		s.Fails(line, cmdline.ExitUsage, want)
	}
	for line, want := range map[string]string{
		"stats show": "start one with 'lnetd serve'", "serve --timeout 300ms --log-level warn --networks tcp(nothing0)": "no such interface: nothing0; use one of: lo",
		"ping 5@kfi": "drivers for tcp and o2ib only", "serve --networks kfi(lo)": "no driver", "serve --nid 127.0.8.1@o2ib": "RDMA is not available",
	} {
		s.Fails(line, cmdline.ExitFailure, want)
	}
	silent, err := net.Listen("tcp", fmt.Sprint("127.0.8.7:", s.Port))
	must(t, err)
	s.Fails("ping $PORT --timeout 2 127.0.8.7", cmdline.ExitFailure, "(handshake): no answer in time; check that it is LNet")
	must(t, errors.Join(silent.Close(), os.WriteFile(s.Socket, []byte("precious"), 0o600)))
	s.Fails("serve $PORT --nid 127.0.8.1", cmdline.ExitFailure, "is not a socket")
}

func TestParallelBelongsToAMatrix(t *testing.T) {
	s := clitest.NewShell(t, 0)
	s.Fails("bench --parallel 2", cmdline.ExitUsage, "--parallel needs --matrix")
	s.Fails("bench --matrix 127.0.0.[2-3] --parallel 0", cmdline.ExitUsage, "1 or more pairs")
}

func TestConfigCheck(t *testing.T) {
	s := clitest.NewShell(t, 0)
	const check = "config check --interfaces eth0=192.0.2.10/24,ib0=203.0.113.10/24 "
	nets, routes := s.File("options lnet networks=o2ib forwarding=enabled accept_port=6988 accept_port_bulk=6988\n"), s.File("route:\n- {net: tcp, Gateway: 203.0.113.1@o2ib}\n")
	s.Shows(check+nets+" "+routes, "nid: 203.0.113.10@o2ib\n", "peercredits_hiw: 4", "gateway: 203.0.113.1@o2ib", "#     accept_port: 6988\n")
	for files, want := range map[string]string{
		nets + " " + routes:      `["203.0.113.10@o2ib"] [{"net":"tcp","gateway":"203.0.113.1@o2ib","hop":-1,"priority":0}] true [{"file":"` + routes + `","line":2,"message":"write`,
		routes:                   "no file here gives the node the net o2ib",
		s.File("---\n"):          "[] [] false [] [] 0",
		s.File("\nroutes: []\n"): `"line":2,"message":"an LNet configuration has no key ` + "`routes`; did you mean `route`?\"}] 1",
	} {
		var v map[string]json.RawMessage
		code, out, _ := s.Run(t.Context(), check+"--json "+files)
		must(t, json.Unmarshal([]byte(out), &v))
		if got := fmt.Sprintf("%s %s %s %s %s %d", v["nids"], v["routes"], v["routing"], v["warnings"], v["errors"], code); !strings.Contains(got, want) {
			t.Errorf("want %s in %s", want, got)
		}
	}
	s.Fails("config check --interfaces eth0 "+nets, cmdline.ExitUsage, "like eth0=")
}

func TestBadHostListsAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("broken", []byte("n1\nn[2-\n"), 0o600))
	must(t, os.WriteFile("empty", []byte("# none yet\n"), 0o600))
	s := clitest.NewShell(t, 0)
	for arg, want := range map[string]string{
		"node[1-3": "brackets do not match", "node[3-1]@o2ib": "runs backwards", "node[1-2]@ib": "write tcp or o2ib", "n1,-n1": "no target is left",
		"n[0-99999]": fmt.Sprint("more than ", nid.MaxExpansion), "^missing": "no such file", "^broken": "broken:2: bad host list", "^empty": "names no target",
	} {
		s.Fails("ping "+arg, cmdline.ExitUsage, want)
	}
}

func TestPartitions(t *testing.T) {
	port := testnet.FreePort(t)
	s, bare := clitest.NewShell(t, port), clitest.NewShell(t, port)
	for _, line := range []string{"serve --partitions -1", "serve --partitions 1025", "bench --partitions many"} {
		s.Fails(line, cmdline.ExitUsage, "from 1 to 1024, or 0")
	}
	s.Serve("--selftest --nid 127.0.8.2@tcp --partitions 3")
	node, err := lnet.New(lnet.Config{}, lnet.WithPartitions(3))
	must(t, err)
	must(t, node.Close(t.Context()))
	s.Shows("stats show --json", fmt.Sprintf(`"partitions":%d}`, node.Partitions()))
	const quick = "bench --duration 20ms --warmup 0 --op write --size 4k --partitions 2 --conns-per-peer 2 "
	bare.All(quick, quick+"$PORT 127.0.8.2")
	client := clitest.NewShell(t, port)
	client.Serve("--nid 127.0.8.1@tcp")
	code, _, log := client.Run(t.Context(), quick+"127.0.8.2")
	if code != 0 || !strings.Contains(log, "and ignores --conns-per-peer, --partitions") {
		t.Errorf("exit %d, want 0 and a note that the daemon's settings apply:\n%s", code, log)
	}
}

func TestTheTrafficClass(t *testing.T) {
	port := testnet.FreePort(t)
	server, bare := clitest.NewShell(t, port), clitest.NewShell(t, port)
	server.Serve("--nid 127.0.8.2@tcp --tos 0x68")
	server.Shows("export --backup", "tos: 104")
	server.OK("net add --net tcp1 --nid 127.0.8.3@tcp1 --traffic-class 0")
	server.Shows("export --backup", "tos: 104", "tos: 0\n")
	bare.Shows("check $PORT --traffic-class 8 127.0.8.2", "tested in the traffic class 8 (as asked)")
	bare.Fails("check --tos 256 127.0.8.2", cmdline.ExitUsage, "from 0 to 255")
	bare.Shows("config check --json "+bare.File("options ko2iblnd retry_count=7 rnr_retry_count=0\n"), `"ko2iblnd_retry_count":7,"ko2iblnd_rnr_retry_count":0`)
}

func TestQualifyRefusesWhatItCannotTry(t *testing.T) {
	s := clitest.NewShell(t, 0)
	s.Fails("doctor 192.0.2.2@o2ib", cmdline.ExitUsage, "need --qualify")
	s.Fails("doctor --qualify 127.0.0.1@tcp", cmdline.ExitUsage, "one peer on an o2ib net")
	s.Fails("doctor --qualify 192.0.2.[1-2]@o2ib", cmdline.ExitUsage, "one peer on an o2ib net")
	s.Fails("doctor --qualify --source 127.0.0.1@tcp", cmdline.ExitUsage, "must be an o2ib NID")
}
