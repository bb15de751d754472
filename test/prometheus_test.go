package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/testing/testnet"
)

const prometheusExamples = "../packaging/prometheus/"

// fetchPrometheus unpacks Debian's programs into the cache, so that no service is installed, and returns their folder.
func fetchPrometheus(t *testing.T) (dir string, err error) {
	t.Helper()
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	dir = filepath.Join(cache, "lnetd-lab", "prometheus")
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	must(t, os.MkdirAll(filepath.Dir(dir), 0o755))
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial")
	must(t, err)
	defer func() { err = errors.Join(err, os.RemoveAll(partial)) }()
	// From Debian 13 on, promtool is a package of its own.
	unpack := exec.CommandContext(t.Context(), "sh", "-ec",
		`for name in prometheus promtool; do [ -x usr/bin/$name ] || { apt-get -q download $name; dpkg -x $name*.deb .; }; done`)
	unpack.Dir = partial
	if out, err := unpack.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot get Debian's prometheus, which needs 'apt-get update': %w: %s", err, out)
	}
	return dir, os.Rename(filepath.Join(partial, "usr", "bin"), dir)
}

// startOnHost runs a program until the test ends.
func startOnHost(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
}

// page returns what a URL serves, or nothing while that fails.
func page(address string) string {
	response, err := http.Get(address)
	if err != nil {
		return ""
	}
	body, err := io.ReadAll(response.Body)
	if errors.Join(err, response.Body.Close()) != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

// awaitSeries waits until a query of Prometheus has a result.
func awaitSeries(t *testing.T, server, query string) {
	t.Helper()
	testnet.Eventually(t, "Prometheus has "+query, func() bool {
		var answer struct {
			Data struct{ Result []json.RawMessage }
		}
		text := page("http://" + server + "/api/v1/query?query=" + url.QueryEscape(query))
		return json.Unmarshal([]byte(text), &answer) == nil && len(answer.Data.Result) > 0
	})
}

func readExample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(prometheusExamples + name)
	must(t, err)
	return string(text)
}

// adaptExample writes the example configuration with each key replaced by its value, and returns its path.
func adaptExample(t *testing.T, changes map[string]string) string {
	t.Helper()
	text, path := readExample(t, "prometheus.yml"), filepath.Join(t.TempDir(), "prometheus.yml")
	for from, to := range changes {
		if !strings.Contains(text, from) {
			t.Fatalf("want %q in the example prometheus.yml", from)
		}
		text = strings.ReplaceAll(text, from, to)
	}
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// fillHandshakes opens more silent connections than a node lets wait for their first bytes.
func fillHandshakes(t *testing.T, address string) {
	t.Helper()
	for range 1100 {
		silent, err := net.Dial("tcp", address)
		must(t, err)
		t.Cleanup(func() { must(t, silent.Close()) })
	}
}

func TestPrometheus(t *testing.T) {
	slow(t)
	if testing.Short() {
		t.Skip("Prometheus does not run with -short")
	}
	programs, err := fetchPrometheus(t)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	promtool := func(t *testing.T, input string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), filepath.Join(programs, "promtool"), args...)
		cmd.Dir, cmd.Stdin = prometheusExamples, strings.NewReader(input)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, out)
		}
	}

	// Each listener has an address of its own, so two ports that are the same do not clash.
	const peer, absent = "127.0.11.2@tcp", "127.0.11.3@tcp"
	dir, acceptPort, webPort := t.TempDir(), fmt.Sprint(testnet.FreePort(t)), testnet.FreePort(t)
	lnetd, exporter, server := filepath.Join(dir, "lnetd"), fmt.Sprint("127.0.11.8:", webPort), fmt.Sprint("127.0.11.9:", webPort)
	onHost(t, "go", "build", "-o", lnetd, "./cmd/lnetd")
	serve := func(id string, flags ...string) {
		socket := filepath.Join(dir, id)
		startOnHost(t, append([]string{lnetd, "serve", "--socket", socket, "--log-level=error", "--accept=all", "--accept-port", acceptPort, "--nid", id}, flags...)...)
		testnet.Eventually(t, id+" is ready", func() bool { _, err := os.Stat(socket); return err == nil })
	}
	serve(peer)
	serve("127.0.11.1@tcp", "--metrics", exporter, "--metrics-per-peer", "--metrics-lustre-names", "--probe-target", peer+","+absent)
	rules, err := filepath.Abs(prometheusExamples + "alerts.yml")
	must(t, err)
	config := adaptExample(t, map[string]string{
		"127.0.0.1:9988": exporter, "192.0.2.2@o2ib": peer, "192.0.2.3@o2ib": absent, "15s": "2s", "alerts.yml, kernel.yml, mesh.yml": rules,
	})
	startOnHost(t, filepath.Join(programs, "prometheus"), "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"),
		"--web.listen-address", server, "--log.level=error")

	t.Run("promtool accepts the rules", func(t *testing.T) {
		promtool(t, "", "check", "config", "prometheus.yml")
		promtool(t, "", "check", "rules", "alerts.yml")
		promtool(t, "", "test", "rules", "alerts_test.yml", "kernel_test.yml", "mesh_test.yml")
		for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readExample(t, "alerts.yml"), -1) {
			if !strings.Contains(readExample(t, "alerts_test.yml"), "alertname: "+alert[1]+"\n") {
				t.Errorf("want a test in alerts_test.yml in which %s fires", alert[1])
			}
		}
	})
	t.Run("promtool accepts the metrics", func(t *testing.T) {
		stranger, err := net.Dial("tcp", "127.0.11.1:"+acceptPort) // for the daemon to reject
		must(t, err)
		_, err = io.WriteString(stranger, strings.Repeat("this is not LNet\n", 8))
		must(t, errors.Join(err, stranger.Close()))
		for _, path := range []string{"/probe?target=" + peer, "/probe?target=" + absent, "/metrics"} {
			text := page("http://" + exporter + path)
			if text == "" {
				t.Errorf("want metrics at %s, got none", path)
			}
			promtool(t, text, "check", "metrics")
		}
	})
	t.Run("Prometheus scrapes them", func(t *testing.T) {
		for _, query := range []string{
			`up{job="lnetd"} == 1`,
			`probe_success{instance="` + peer + `"} == 1`,
			`ALERTS{alertname="LNetProbeFailed",instance="` + absent + `"}`,
			`rate(lnetd_peer_messages_total{peer="` + peer + `",direction="sent"}[1m]) > 0`,
			`lustre_send_count_total{nid="127.0.11.1@tcp"} > 0`,
			`lnetd_rejects_total{transport="tcp",direction="sent"} > 0`,
			`histogram_quantile(0.5, lnetd_operation_duration_seconds_bucket{op="get"}) > 0`,
		} {
			awaitSeries(t, server, query)
		}
		fillHandshakes(t, "127.0.11.1:"+acceptPort) // a limit has no series until it is reached
		for _, name := range regexp.MustCompile(`lnetd_\w+`).FindAllString(readExample(t, "alerts.yml"), -1) {
			if name != "lnetd_route_up" { // this daemon has no route
				awaitSeries(t, server, name)
			}
		}
	})
}
