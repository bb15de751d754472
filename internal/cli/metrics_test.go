package cli_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func fetch(t *testing.T, url string, wantCode int) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	must(t, err)
	body, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	if response.StatusCode != wantCode {
		t.Errorf("%s: got %s, want %d: %s", url, response.Status, wantCode, body)
	}
	return string(body)
}

func TestServeMetrics(t *testing.T) {
	port := testnet.FreePort(t)
	plain, full := clitest.NewShell(t, port), clitest.NewShell(t, port)
	webPort := testnet.FreePort(t)
	for webPort == port {
		webPort = testnet.FreePort(t)
	}
	plainAddress, fullAddress := fmt.Sprint("127.0.10.1:", webPort), fmt.Sprint("127.0.10.2:", webPort)
	plain.Serve("--nid 127.0.10.1@tcp --metrics " + plainAddress)
	full.Serve("--nid 127.0.10.2@tcp --timeout 60 --metrics-per-peer --metrics-lustre-names --probe-target 127.0.10.[1,3]@tcp --metrics " + fullAddress)
	plainURL, fullURL := "http://"+plainAddress, "http://"+fullAddress

	fetch(t, plainURL+"/healthz", http.StatusOK)
	fetch(t, plainURL+"/readyz", http.StatusOK)
	fetch(t, plainURL+"/v1/stats", http.StatusNotFound) // the control socket's routes stay there
	fetch(t, plainURL+"/probe?target=127.0.10.2@tcp", http.StatusForbidden)
	expectAll(t, fetch(t, fullURL+"/probe?target=127.0.10.1@tcp", http.StatusOK), "\nprobe_success 1\n")
	expectAll(t, fetch(t, fullURL+"/probe?target=127.0.10.3", http.StatusOK), "\nprobe_success 0\n", `stage="connect"`)

	text := fetch(t, fullURL+"/metrics", http.StatusOK)
	expectAll(t, text, `lnetd_cm_events_total{event="ESTABLISHED"} 0`, `lnetd_peer_connected{peer="127.0.10.1@tcp"} 1`,
		`lustre_health_value{nid="127.0.10.2@tcp"} 1000`, `lnetd_operation_duration_seconds_count{op="get"} `, "\nlnetd_locked_memory_bytes ")
	if strings.Contains(text, `lnetd_operation_duration_seconds_count{op="get"} 0`) {
		t.Error("the probe's ping was not timed")
	}
	if text := fetch(t, plainURL+"/metrics", http.StatusOK); strings.Contains(text, "lustre_") || strings.Contains(text, "peer=") {
		t.Errorf("want no lustre_ or per-peer series in:\n%s", text)
	}

	const noPings = `lustre_send_count_total{nid="0@lo"} 0`
	full.OK("ping 0@lo")
	if strings.Contains(fetch(t, fullURL+"/metrics", http.StatusOK), noPings) {
		t.Error("the ping was not counted")
	}
	full.OK("stats reset")
	expectAll(t, fetch(t, fullURL+"/metrics", http.StatusOK), noPings)
	plain.OK("lnet unconfigure")
	expectAll(t, fetch(t, plainURL+"/readyz", http.StatusServiceUnavailable), "no network is configured")
	fetch(t, plainURL+"/healthz", http.StatusOK)
}

func TestBadMetricsFlags(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.10.1:0")
	must(t, err)
	defer func() { must(t, taken.Close()) }()
	s := clitest.NewShell(t, testnet.FreePort(t))
	const serve = "serve $PORT --log-level error --nid 127.0.10.4@tcp "
	for flags, want := range map[string]string{
		"--metrics 9988":                                     "write HOST:PORT",
		"--metrics 127.0.0.1:65536":                          "write HOST:PORT",
		"--metrics-per-peer":                                 "--metrics-per-peer needs --metrics",
		"--probe-target 127.0.10.1@tcp":                      "--probe-target needs --metrics",
		"--metrics 127.0.0.1:0 --probe-concurrency 0":        "must be 1 or more",
		"--metrics 127.0.0.1:0 --probe-target 127.0.0.1@foo": "--probe-target: ",
	} {
		s.Fails(serve+flags, cmdline.ExitUsage, want)
	}
	s.Fails(serve+"--metrics "+taken.Addr().String(), cmdline.ExitFailure, "address already in use")
}

func TestADaemonWithoutANetFailsNoHealthyServer(t *testing.T) {
	port := testnet.FreePort(t)
	server, exporter := clitest.NewShell(t, port), clitest.NewShell(t, port)
	address := fmt.Sprint("127.0.10.5:", port)
	server.Serve("--selftest --nid 127.0.10.4@tcp")
	exporter.Serve("--networks none --timeout 60 --probe-target 127.0.10.4@tcp --metrics " + address)
	exporter.All("ping $PORT 127.0.10.4", "discover $PORT 127.0.10.4", "bench $PORT 127.0.10.4 --duration 20ms --warmup 0 --op ping")
	expectAll(t, fetch(t, "http://"+address+"/probe?target=127.0.10.4@tcp", http.StatusOK), "\nprobe_success 1\n")
}
