package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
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
	server, client := clitest.NewShell(t, port), clitest.NewShell(t, port)
	server.Serve("--selftest --nid 127.0.9.2@tcp --nid 127.0.9.3@tcp")
	for _, source := range []string{"127.0.0.1@tcp", "127.0.9.1@tcp"} {
		if source == "127.0.9.1@tcp" {
			client.Serve("--nid " + source)
		}
		expectAll(t, client.OK("check $PORT --timeout 60 --bulk 127.0.9.2"), "127.0.9.3@tcp: ok up to bulk", "from "+source, "advertised by 127.0.9.2@tcp")
		code, out, _ := client.Run(t.Context(), "check $PORT --timeout 60 --json 127.0.9.[3-4]@tcp")
		expectFields(t, out, "nid", "ok", "stage", "cause", "advice")
		if code != cmdline.ExitFailure || strings.Count(out, `"ok":true`) != 2 || !strings.Contains(out, `"stage":"connect"`) {
			t.Errorf("exit %d, want 1, with two NIDs ok and one failed at connect:\n%s", code, out)
		}
	}
	_, out, _ := client.Run(t.Context(), "check --json "+strings.Repeat("x", 64)+"[1-2]@o2ib") // too long for DNS, so no server is asked
	if strings.Count(out, `"stage":"resolve"`) != 2 {
		t.Errorf("want two names that do not resolve in:\n%s", out)
	}
	client.Fails("check 1.2.3.4@bogus", cmdline.ExitUsage, "bogus")
}

func TestDoctorNamesWhoHasThePort(t *testing.T) {
	port := testnet.FreePort(t)
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.9.1:", port))
	must(t, err)
	defer func() { must(t, listener.Close()) }()
	_, out, _ := clitest.NewShell(t, port).Run(t.Context(), "doctor $PORT --json")
	expectFields(t, out, "topic", "level", "finding", "remedy")
	expectAll(t, out, fmt.Sprintf("TCP 127.0.9.1:%d is held by ", port), fmt.Sprintf("(process %d)", os.Getpid()))
}

// These hold with the kernel's view and without it. The lab has both.
func TestTraceAndHistory(t *testing.T) {
	s := clitest.NewShell(t, testnet.FreePort(t))
	s.Serve("--trace --nid 127.0.9.1@tcp")
	var out string
	testnet.Eventually(t, "a trace overlaps a failure", func() bool {
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			defer stop()
			_, out, _ = s.Run(t.Context(), "trace --json --failures --peer 127.0.9.4 --duration 300ms")
		}()
		for ctx.Err() == nil {
			s.Run(t.Context(), "ping 127.0.9.[4-5]")
			time.Sleep(50 * time.Millisecond)
		}
		return strings.Contains(out, "FAILURE_RECORDED")
	})
	expectFields(t, out, "time", "event", "status", "reason", "src", "dst")
	expectAll(t, out, `"reason":"connection refused"`, `"event":"SUMMARY"`)
	if strings.Contains(out, "127.0.9.5") {
		t.Errorf("--peer lets another through:\n%s", out)
	}
	if shown := s.OK("conn show"); strings.Count(shown, "daemon  FAILURE_RECORDED: connection refused") != 2 {
		t.Errorf("want the last failure of each peer in:\n%s", shown)
	}
	expectFields(t, s.OK("conn show --json"), "peer", "last_failure", "history")
	s.Fails("trace --port 70000", cmdline.ExitUsage, "65535")
}
