package daemon_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func (s *service) stop() {
	s.T.Helper()
	must(s.T, s.process.Process.Signal(syscall.SIGTERM))
	must(s.T, s.process.Wait())
}

func TestChangesAreLoggedWithWhoMadeThem(t *testing.T) {
	var log strings.Builder
	s := startLogging(t, &log, "--json", "--nid", "127.0.8.1@tcp")
	s.expect("^READY=1")
	var want []string
	run := func(line, changes string) {
		s.OK(line)
		want = append(want, changes)
	}
	for i := range 30 { // more than the rate limit lets through
		run(fmt.Sprint("set recovery_limit ", i+1), fmt.Sprintf("recovery_limit: %d to %d", i, i+1))
	}
	run("net add --nid 127.0.8.5@tcp1", "added interface 127.0.8.5@tcp1 (lo)")
	run("route add --net tcp7 --gateway 127.0.8.9@tcp1", "added route to tcp7 via 127.0.8.9@tcp1")
	run("net del --net tcp1", "deleted interface 127.0.8.5@tcp1 (lo); deleted route to tcp7 via 127.0.8.9@tcp1")
	run("peer add --prim_nid 192.0.2.1@tcp", "added peer 192.0.2.1@tcp")
	run("peer add --prim_nid 192.0.2.1@tcp --nid 192.0.2.2@tcp", "peer 192.0.2.1@tcp other NIDs: [] to [192.0.2.2@tcp]")
	run("peer del --prim_nid 192.0.2.1@tcp", "deleted peer 192.0.2.1@tcp")
	run("udsp add --src tcp --priority 1", `udsp: [] to [{"src":"tcp","priority":1}]`)
	run("net set --nid 127.0.8.1@tcp --health 500", "health of 127.0.8.1@tcp: set to 500")
	run("fault drop add -s 192.0.2.1@tcp -r 2", `added fault rule {"source":"192.0.2.1@tcp","rate":2}`)
	run("fault drop del -a", `deleted fault rule {"source":"192.0.2.1@tcp","rate":2}`)
	run("stats reset", "reset the statistics")
	run("import "+s.File("routing: {enable: 1}\n"), "routing: 0 to 1")
	run("routing drain", "routing: 1 to 0")
	s.All("net show", "set routing 0")
	s.Fails("set retry_count 200", cmdline.ExitFailure, "cannot be above")
	s.stop()

	self, err := user.Current()
	must(t, err)
	var got, refusals []string
	for text := range strings.Lines(log.String()) {
		var line struct {
			Msg, User, Reason string
			UID, PID          int
			Changes           []string
		}
		must(t, json.Unmarshal([]byte(text), &line))
		switch line.Msg {
		case "changed by a command":
			got = append(got, strings.Join(line.Changes, "; "))
		case "refused a command":
			refusals = append(refusals, line.Reason)
		default:
			continue
		}
		if line.UID != os.Geteuid() || line.User != self.Username || line.PID != os.Getpid() {
			t.Errorf("want this process named in %s", text)
		}
	}
	s.Same("the changes", strings.Join(want, "\n"), strings.Join(got, "\n"))
	if want := []string{"retry_count (200) cannot be above transaction_timeout (50)"}; !slices.Equal(refusals, want) {
		t.Errorf("the refusals are %q, want %q", refusals, want)
	}
}

func TestTheDaemonOutlivesTheReaderOfItsLog(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	must(t, reader.Close())
	s := startLogging(t, writer, "--nid", "127.0.8.1@tcp")
	must(t, writer.Close())
	s.expect("^READY=1")
	s.OK("set retry_count 1")
	s.stop()
}

func TestAReachedLimitIsNamedEverywhere(t *testing.T) {
	address := fmt.Sprint("127.0.8.3:", testnet.FreePort(t))
	s := startService(t, "--nid", "127.0.8.1@tcp", "--accept", "all", "--metrics", address)
	s.expect("^READY=1")
	s.Shows("stats show --json", `"limits":[]`)
	for range 1100 { // one address's share, and some more
		c, err := net.Dial("tcp", address)
		must(t, err)
		defer func() { must(t, c.Close()) }()
	}
	const series = "\nlnetd_limits_reached_total{limit=\"metrics_connections\"} "
	if text := get(t, "http://"+address+"/metrics"); !strings.Contains(text, series) || strings.Contains(text, series+"0") {
		t.Errorf("want a count above 0 for%s", series)
	}
	s.Shows("stats show --json", `"limits":[{"name":"metrics_connections"`)
	const finding = "the daemon reached metrics_connections "
	if _, out, _ := s.Run(t.Context(), "doctor"); !strings.Contains(out, "warning  limits       "+finding) {
		t.Errorf("doctor does not warn of the limit:\n%s", out)
	}
	if code, _, log := s.Run(t.Context(), "check 127.0.8.1@tcp"); code != 0 || !strings.Contains(log, "warning: "+finding) {
		t.Errorf("check exits with %d, want 0 and a warning:\n%s", code, log)
	}
	s.OK("stats reset")
	if !strings.Contains(get(t, "http://"+address+"/metrics"), series+"0\n") {
		t.Errorf("want 0 after a reset for%s", series)
	}
}
