package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testnet"
	"github.com/lnetd/lnetd/nid"
)

func expectFields(t *testing.T, lines string, names ...string) {
	t.Helper()
	for line := range strings.SplitSeq(strings.TrimSpace(lines), "\n") {
		var fields map[string]json.RawMessage
		must(t, json.Unmarshal([]byte(line), &fields))
		for _, name := range names {
			if fields[name] == nil {
				t.Errorf("no %s in %s", name, line)
			}
		}
	}
}

func expectAll(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func TestCheckCommand(t *testing.T) {
	port := testnet.FreePort(t)
	server, client := newShell(t, port), newShell(t, port)
	server.serve("--selftest --nid 127.0.9.2@tcp --nid 127.0.9.3@tcp")
	for _, source := range []string{"127.0.0.1@tcp", "127.0.9.1@tcp"} {
		if source == "127.0.9.1@tcp" {
			client.serve("--nid " + source)
		}
		expectAll(t, client.ok("check $PORT --timeout 60 --bulk 127.0.9.2"), "127.0.9.3@tcp: ok up to bulk", "from "+source, "advertised by 127.0.9.2@tcp")
		code, out, _ := client.runWith(t.Context(), "check $PORT --timeout 60 --json 127.0.9.[3-4]@tcp")
		if expectFields(t, out, "nid", "ok", "stage", "cause", "advice"); code != exitFailure || strings.Count(out, `"ok":true`) != 2 || !strings.Contains(out, `"stage":"connect"`) {
			t.Errorf("exit %d:\n%s", code, out)
		}
	}
	_, out, _ := client.runWith(t.Context(), "check --json "+strings.Repeat("x", 64)+"[1-2]@o2ib") // too long for DNS, so no server is asked
	if strings.Count(out, `"stage":"resolve"`) != 2 {
		t.Errorf("want two names that do not resolve in:\n%s", out)
	}
	client.fails("check 1.2.3.4@bogus", exitUsage, "bogus")
}

func TestDoctorNamesWhoHasThePort(t *testing.T) {
	port := testnet.FreePort(t)
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.9.1:", port))
	must(t, err)
	defer func() { must(t, listener.Close()) }()
	_, out, _ := newShell(t, port).runWith(t.Context(), "doctor $PORT --json")
	expectFields(t, out, "topic", "level", "finding", "remedy")
	expectAll(t, out, fmt.Sprintf("TCP 127.0.9.1:%d is held by ", port), fmt.Sprintf("(process %d)", os.Getpid()))
}

// These hold with the kernel's view and without it. The lab has both.
func TestTraceAndHistory(t *testing.T) {
	s := newShell(t, testnet.FreePort(t))
	s.serve("--trace --nid 127.0.9.1@tcp")
	var out string
	testnet.Eventually(t, "a trace overlaps a failure", func() bool {
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			defer stop()
			_, out, _ = s.runWith(t.Context(), "trace --json --failures --peer 127.0.9.4 --duration 300ms")
		}()
		for ctx.Err() == nil {
			s.runWith(t.Context(), "ping 127.0.9.[4-5]")
			time.Sleep(50 * time.Millisecond)
		}
		return strings.Contains(out, "FAILURE_RECORDED")
	})
	expectFields(t, out, "time", "event", "status", "reason", "src", "dst")
	if expectAll(t, out, `"reason":"connection refused"`, `"event":"SUMMARY"`); strings.Contains(out, "127.0.9.5") {
		t.Errorf("--peer lets another through:\n%s", out)
	}
	if shown := s.ok("conn show"); strings.Count(shown, "daemon  FAILURE_RECORDED: connection refused") != 2 {
		t.Errorf("want the last failure of each peer in:\n%s", shown)
	}
	expectFields(t, s.ok("conn show --json"), "peer", "last_failure", "history")
	s.fails("trace --port 70000", exitUsage, "65535")
}

func TestCMEventsAndRejectsAreCounted(t *testing.T) {
	n := testnet.Simulated(t, 1, 3)
	start := func(i int, config lnet.Config) (*lnet.Node, *diagnosisPart) {
		part, _ := new(app).diagnosisParts()[0].(*diagnosisPart)
		config.Interfaces = n.Config(i).Interfaces
		node, err := lnet.New(config, append(n.Options(), part.options()...)...)
		must(t, err)
		t.Cleanup(func() { must(t, node.Close(context.Background())) })
		return node, part
	}
	onlyAnother, err := nid.ParseRanges(n.NID(2).String())
	must(t, err)
	client, ours := start(0, lnet.Config{})
	_, theirs := start(1, lnet.Config{Allow: onlyAnother})
	for _, to := range []nid.NID{n.NID(1), n.NID(2)} {
		if _, err := client.Ping(t.Context(), to, lnet.PingOptions{}); err == nil {
			t.Fatalf("%v answers", to)
		}
	}
	const refused = "request refused (LNet reason 3)"
	got := fmt.Sprint(
		testutil.ToFloat64(ours.cmEvents.WithLabelValues("REJECTED")), testutil.ToFloat64(theirs.cmEvents.WithLabelValues("CONNECT_REQUEST")),
		testutil.ToFloat64(ours.rejects.WithLabelValues("o2ib", "received", refused)), testutil.ToFloat64(ours.rejects.WithLabelValues("o2ib", "received", "no listener")),
		testutil.ToFloat64(theirs.rejects.WithLabelValues("o2ib", "sent", refused)))
	if got != "2 1 1 1 1" {
		t.Error(got)
	}
}
