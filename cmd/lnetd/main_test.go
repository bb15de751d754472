package main

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/internal/testnet"
)

// TestMain lets the test binary be a daemon, as for a bench with no target, and lnetctl.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" || filepath.Base(os.Args[0]) == lnetctlName {
		main()
	}
	os.Exit(m.Run())
}

var must = testnet.Must

func run(ctx context.Context, args []string, out, log io.Writer) int {
	return (&app{name: "lnetd", in: strings.NewReader(""), out: out, log: log}).run(ctx, args)
}

// shell runs commands with one control socket and one accept port.
type shell struct {
	t      *testing.T
	socket string
	port   uint16
}

func newShell(t *testing.T, port uint16) *shell {
	t.Helper()
	dir, err := os.MkdirTemp("", "") // t.TempDir can be too long for a socket
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return &shell{t, filepath.Join(dir, "socket"), port}
}

func (s *shell) runWith(ctx context.Context, line string) (code int, out, log string) {
	var stdout, stderr strings.Builder
	args := strings.Fields("--socket " + s.socket + " " + strings.ReplaceAll(line, "$PORT", fmt.Sprint("--accept-port ", s.port)))
	return run(ctx, args, &stdout, &stderr), stdout.String(), stderr.String()
}

func (s *shell) ok(line string) string {
	s.t.Helper()
	code, out, log := s.runWith(s.t.Context(), line)
	if code != 0 {
		s.t.Fatalf("%s: exit %d: %s", line, code, log)
	}
	return out
}

func (s *shell) fails(line string, wantCode int, want string) string {
	s.t.Helper()
	code, out, log := s.runWith(s.t.Context(), line)
	if code != wantCode || !strings.Contains(log, want) || strings.Count("\n"+log, "\nlnetd: ") != 1 {
		s.t.Errorf("%s: exit %d, want %d with one message that holds %q:\n%s", line, code, wantCode, want, log)
	}
	return out
}

func (s *shell) serve(flags string) {
	s.t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan int, 1)
	go func() {
		code, _, _ := s.runWith(ctx, "serve $PORT --accept all --log-level error "+flags)
		ended <- code
	}()
	s.t.Cleanup(func() {
		stop()
		if code := <-ended; code != 0 {
			s.t.Errorf("the daemon exited with %d", code)
		} else if _, err := os.Stat(s.socket); err == nil {
			s.t.Error("the daemon left its socket")
		}
	})
	testnet.Eventually(s.t, "the daemon is ready", func() bool {
		_, err := control.Dial(ctx, s.socket)
		return err == nil || len(ended) > 0
	})
}

func TestBenchWithNoTarget(t *testing.T) {
	s := newShell(t, 0)
	lines := strings.Split(strings.TrimSpace(s.ok("bench --json --duration 30ms --warmup 0 --op read,ping --size 8,4KiB --concurrency 1,2")), "\n")
	for _, line := range lines {
		var fields map[string]json.RawMessage
		must(t, json.Unmarshal([]byte(line), &fields))
		const want = "bytes check concurrency cpu_seconds errors latency_us mib_per_s op ops ops_per_s seconds size transport"
		if got := strings.Join(slices.Sorted(maps.Keys(fields)), " "); got != want || len(lines) != 6 ||
			string(fields["errors"]) != "0" || string(fields["ops"]) == "0" || string(fields["check"]) != `"full"` {
			t.Errorf("%d lines, among them %s", len(lines), line)
		}
	}
	if table := s.ok("bench --duration 30ms --op write --size 1M"); !strings.Contains(table, "MiB/s") || !strings.Contains(table, "write       1M") {
		t.Error(table)
	}
}

func TestBenchReportsAndThresholds(t *testing.T) {
	s, dir := newShell(t, 0), t.TempDir()
	const quick = "bench --duration 20ms --warmup 0 --op write --size 4k "
	s.ok(quick + "--min-bandwidth 0.0001 --max-p99 1m")
	s.fails(quick+"--max-p99 1ns", exitFailure, "above --max-p99")
	s.fails(quick+"--html="+dir+"/missing/out", exitFailure, "cannot write the results")
	s.fails(quick+"--json --csv", exitUsage, "name a file")
	records, err := csv.NewReader(strings.NewReader(s.fails(quick+"--csv --html "+dir+"/out.html --min-bandwidth 1e9", exitFailure, "below --min-bandwidth"))).ReadAll()
	page, readErr := os.ReadFile(dir + "/out.html")
	if must(t, errors.Join(err, readErr)); len(records) != 2 || records[1][2] != "4096" || !strings.Contains(string(page), `style="width: 85%"`) {
		t.Errorf("%q\n%s", records, page)
	}
}

func TestTextFromPeersStaysText(t *testing.T) {
	var page, sheet strings.Builder
	results := []bench.Result{{Errors: 1, FirstError: `=cmd("<script>")`}}
	if must(t, errors.Join(writeHTML(&page, results), writeCSV(&sheet, results))); strings.Contains(page.String(), "<script") ||
		!strings.Contains(page.String(), "&lt;script&gt;") || !strings.Contains(sheet.String(), `,"'=cmd(""<script>"")"`) {
		t.Errorf("%s\n%s", &page, &sheet)
	}
}

func TestCommandsWithAndWithoutADaemon(t *testing.T) {
	port := testnet.FreePort(t)
	server, client, bare := newShell(t, port), newShell(t, port), newShell(t, port)
	server.serve("--selftest --nid 127.0.8.2@tcp --nid 127.0.8.3@tcp1")
	client.serve("--nid 127.0.8.1@tcp")
	const answer = ":\n- primary nid: 127.0.8.2@tcp\n  Multi-Rail: true\n  peer_ni:\n  - nid: 127.0.8.2@tcp\n  - nid: 127.0.8.3@tcp1\n"
	for _, s := range []*shell{bare, client} {
		if out := s.fails("ping $PORT 127.0.8.[9,2]", 1, "cannot connect to 127.0.8.9@tcp (connect): connection refused; start LNet"); out != "ping"+answer {
			t.Error(out)
		}
		s.ok("ping 0@lo")
		s.ok("bench $PORT 127.0.8.2 --duration 20ms --warmup 0 --op ping")
	}
	bare.ok("ping $PORT --source 127.0.8.1 127.0.8.2") // harmlessly, beside the daemon
	bare.fails("bench $PORT --source 127.0.8.1 127.0.8.2", 1, "another address")
	client.ok("peer add --prim_nid 192.0.2.50@o2ib --nid 192.0.2.[51-52]@o2ib")
	client.ok("peer del --prim_nid 192.0.2.50@o2ib --nid 192.0.2.52@o2ib")
	client.fails("peer add --prim_nid 192.0.2.60@o2ib --nid 192.0.2.51@o2ib", 1, "belongs to the peer 192.0.2.50@o2ib")
	client.fails("peer show --nid 192.0.2.52@o2ib", 1, "peer list")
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
		if out := client.ok(c[0]); !strings.Contains(out, c[1]) {
			t.Errorf("%s printed:\n%s", c[0], out)
		}
	}
	client.fails("serve $PORT --nid 127.0.8.4@tcp", 1, "another daemon uses the control socket")
	bare.fails("serve $PORT --nid 127.0.8.2@tcp", 1, "another LNet node has this address")
}

func TestMistakesGetOneClearMessage(t *testing.T) {
	s := newShell(t, testnet.FreePort(t))
	for line, want := range map[string]string{
		"ping 192.0.2.300@tcp": "not an IP address", "ping 192.0.2.1@ib": "write tcp or o2ib", "ping": "at least 1", "ping 10.*.*.*": "narrow it",
		"pnig": `did you mean "ping"`, "peer frob": "unknown command", "peer del": "--prim_nid", "net show 3": "unexpected", "ping --timeout soon x": "like 5s",
		"bench --size 4100": "multiple of 8", "bench --size 2M": "1 MiB", "bench --size big": "like 4096", "bench --op copy": "write, read or ping",
		"bench --concurrency 0": "1 to 1024", "bench --check some": "none, simple or full", "bench --duration 0": "above 0", "bench --from 127.0.0.9": "--to",
		"serve --networks tcp(": "write them like", "serve --accept some": "secure, all or none", "serve --allow nobody": "bad NID", "serve --keys x": "choose auto",
	} {
		s.fails(line, exitUsage, want)
	}
	for line, want := range map[string]string{
		"stats show": "start one with 'lnetd serve'", "serve --timeout 300ms --log-level warn --networks tcp(nothing0)": "no such interface: nothing0; use one of: lo",
		"ping 5@kfi": "drivers for tcp and o2ib only", "serve --networks kfi(lo)": "no driver", "serve --nid 127.0.8.1@o2ib": "RDMA is not available",
	} {
		s.fails(line, exitFailure, want)
	}
	silent, err := net.Listen("tcp", fmt.Sprint("127.0.8.7:", s.port))
	must(t, err)
	s.fails("ping $PORT --timeout 2 127.0.8.7", exitFailure, "(handshake): no answer in time; check that it is LNet")
	must(t, errors.Join(silent.Close(), os.WriteFile(s.socket, []byte("precious"), 0o600)))
	s.fails("serve $PORT --nid 127.0.8.1", exitFailure, "is not a socket")
}

func TestTargetsAreSplitIntoNIDsAndHosts(t *testing.T) {
	for text, want := range map[string]string{
		"a@o2ib,b@o2ib:c@o2ib:/fs":                 "a@o2ib b@o2ib c@o2ib",
		"10.0.0.1@tcp:10.0.0.2@tcp:/fs/sub":        "10.0.0.1@tcp 10.0.0.2@tcp",
		"10.0.[1,2].3@tcp,mds":                     "10.0.[1,2].3@tcp mds",
		"2001:db8::1@tcp:2001:db8::2@tcp1,::1:/fs": "2001:db8::1@tcp 2001:db8::2@tcp1 ::1",
		"2001:db8::/126@tcp":                       "2001:db8::/126@tcp",
		"db1:db2:db3:/fs":                          "db1 db2 db3",
		"2001:db8::1,2001:db8::2":                  "2001:db8::1 2001:db8::2",
	} {
		if got := strings.Join(naming.Split(text), " "); got != want {
			t.Errorf("%s gave %q", text, got)
		}
	}
}

func FuzzArguments(f *testing.F) {
	f.Add("a@o2ib,10.0.[1,2].3@tcp:/fs")
	f.Add("4KiB")
	f.Fuzz(func(t *testing.T, text string) {
		for _, word := range naming.Split(text) {
			if word == "" || !strings.Contains(text, word) {
				t.Errorf("%q gave the word %q", text, word)
			}
		}
		if size, err := parseSize(text); err == nil && size > 0 {
			if again, _ := parseSize(formatSize(size)); again != size {
				t.Errorf("%d became %d", size, again)
			}
		}
	})
}
