package daemon_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

var nearSide, farSide = nid.MustParse("127.0.8.1@tcp1"), nid.MustParse("127.0.8.2@tcp2")

func startRouter(t *testing.T, flags ...string) *service {
	t.Helper()
	routing := clitest.NewShell(t, 0).File("options lnet forwarding=enabled\n")
	s := startService(t, append(flags, "--accept", "all", "--config", routing, "--nid", nearSide.String(), "--nid", farSide.String())...)
	s.expect("^READY=1")
	return s
}

// startNode starts a node that the router can reach.
func (s *service) startNode(config lnet.Config, nids ...nid.NID) *lnet.Node {
	config.AcceptPort, config.Accept = s.Port, tcp.AcceptAll
	for _, id := range nids {
		config.Interfaces = append(config.Interfaces, lnet.InterfaceOf(id))
	}
	node, err := lnet.New(config)
	must(s.T, err)
	s.T.Cleanup(func() { must(s.T, node.Close(context.Background())) })
	return node
}

// sendThrough keeps pinging through the router, and returns the spare router that the senders could take. A deaf sender does not notice a drain.
func (s *service) sendThrough(deaf bool) (spare *lnet.Node) {
	t, spareSides := s.T, testnet.NIDs("127.0.8.21@tcp1", "127.0.8.22@tcp2")
	spare = s.startNode(lnet.Config{Routing: true}, spareSides...)
	start := func(id, gateway, spareGateway nid.NID, remote nid.Net) *lnet.Node {
		config := lnet.Config{Tunables: lnet.DefaultTunables()}
		config.Routes = []lnet.Route{{Net: remote, Gateway: gateway}, {Net: remote, Gateway: spareGateway, Priority: 1}}
		config.Tunables.Discovery = !deaf
		return s.startNode(config, id)
	}
	to := nid.MustParse("127.0.8.12@tcp2")
	start(to, farSide, spareSides[1], nearSide.Net())
	client := start(nid.MustParse("127.0.8.11@tcp1"), nearSide, spareSides[0], farSide.Net())
	ping := func() bool {
		_, err := client.Ping(t.Context(), to, lnet.PingOptions{})
		return err == nil
	}
	testnet.Eventually(t, "a ping passes the router", ping)
	if deaf {
		time.Sleep(300 * time.Millisecond) // for the gateway checks at the start, which would tell of a drain
	}
	var pinger sync.WaitGroup
	t.Cleanup(pinger.Wait)
	pinger.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
			ping()
		}
	})
	return spare
}

func get(t *testing.T, url string) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	must(t, err)
	body, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func TestADrainedRouterStaysOutOfService(t *testing.T) {
	address := fmt.Sprint("127.0.8.3:", testnet.FreePort(t))
	s := startRouter(t, "--metrics", address)
	wantState := func(state, readiness string) {
		t.Helper()
		s.Shows("routing show --json", `"state":"`+state+`"`, `"large":{`)
		s.Same("/readyz", readiness, get(t, "http://"+address+"/readyz"))
		if want := `lnetd_router_state{state="` + state + `"} 1`; !strings.Contains(get(t, "http://"+address+"/metrics"), want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
	wantState("on", "200 ready\n")
	s.sendThrough(false)
	s.All("set alive_router_check_interval 1", "set router_ping_timeout 1")
	s.Shows("routing drain", "state: drained", "senders: 0")
	wantState("drained", "503 not ready: the router is drained\n")
	s.Shows("top --count 1 --interval 100ms", "router drained")
	if _, out, _ := s.Run(t.Context(), "doctor"); !strings.Contains(out, "the router is drained") {
		t.Errorf("want doctor to say that the router is drained:\n%s", out)
	}
	testnet.Eventually(t, "forwarding stops", func() bool { return strings.Contains(s.OK("routing show"), "forwarding: 0") })
	s.reload("serving")
	wantState("drained", "503 not ready: the router is drained\n")
	if export := s.OK("export"); strings.Contains(export, "drain") {
		t.Errorf("the export has a section that stock lacks:\n%s", export)
	}
	s.OK("set routing 1")
	s.reload("serving")
	wantState("on", "200 ready\n")
	s.All("lnet unconfigure", "lnet configure --all")
	wantState("on", "200 ready\n")
}

func TestTheLastRouterStaysInService(t *testing.T) {
	s := startRouter(t)
	must(t, s.sendThrough(false).Close(t.Context()))
	if code, out, log := s.Run(t.Context(), "routing drain"); code != cmdline.ExitFailure || out != "" || !strings.Contains(log, "have no other route") {
		t.Errorf("exit %d, want 1 and the stranded peers named:\n%s%s", code, out, log)
	}
	s.Shows("routing show --json", `"state":"on"`)
}

func TestADrainTimesOutWhileAPeerSends(t *testing.T) {
	s := startRouter(t, "--drain-timeout", "1500ms")
	s.sendThrough(true)
	code, out, log := s.Run(t.Context(), "routing drain --timeout 200ms")
	if code != cmdline.ExitFailure || !strings.Contains(out, "state: draining") || !strings.Contains(log, "not drained after 200ms") {
		t.Errorf("exit %d, want 1 and the timeout named:\n%s%s", code, out, log)
	}
	began := time.Now()
	must(t, s.process.Process.Signal(syscall.SIGTERM))
	s.expect("^STOPPING=1\nSTATUS=draining\nEXTEND_TIMEOUT_USEC=7500000$")
	s.expect("^STATUS=draining: ")
	must(t, s.process.Wait())
	if took := time.Since(began); took < 1500*time.Millisecond {
		t.Errorf("the router stopped after %v, want it to wait for the drain timeout", took)
	}
}

func TestASecondSignalEndsADrain(t *testing.T) {
	s := startRouter(t, "--drain-timeout", "1h")
	s.sendThrough(true)
	must(t, s.process.Process.Signal(syscall.SIGTERM))
	s.expect("^STOPPING=1")
	s.expect("^STATUS=draining: ") // only now is routing off
	s.Shows("routing show", "forwarding: 1")
	must(t, s.process.Process.Signal(syscall.SIGTERM))
	if err := s.process.Wait(); err == nil || !strings.Contains(err.Error(), "terminated") {
		t.Errorf("the daemon ended with %v, want the signal", err)
	}
}

func TestARouterStopsOnceItsPeersHaveLeft(t *testing.T) {
	for _, busy := range []bool{false, true} {
		t.Run(fmt.Sprint("busy=", busy), func(t *testing.T) {
			s := startRouter(t, "--drain-timeout", "1h")
			if busy {
				s.sendThrough(false)
			}
			must(t, s.process.Process.Signal(syscall.SIGTERM))
			s.expect("^STOPPING=1\nSTATUS=draining")
			must(t, s.process.Wait())
		})
	}
}

func TestTheUnitGivesADrainItsTime(t *testing.T) {
	unit, err := os.ReadFile("../../packaging/lnetd.service")
	must(t, err)
	setting := regexp.MustCompile(`(?m)^TimeoutStopSec=(\d+)$`).FindSubmatch(unit)
	if setting == nil {
		t.Fatal("the unit has no TimeoutStopSec")
	}
	allowed, err := time.ParseDuration(string(setting[1]) + "s")
	must(t, err)
	if needed := daemon.DefaultDrainTimeout + daemon.StopTimeout + daemon.FlushTimeout; allowed <= needed {
		t.Errorf("TimeoutStopSec is %v, want more than %v", allowed, needed)
	}
}
