package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// dashboardQueries returns those of the Grafana dashboard, as Grafana would send them.
func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	text, err := os.ReadFile("../packaging/grafana/lnetd.json")
	must(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	return queries
}

// watchedSite is a sandbox in which Prometheus scrapes a mesh of daemons.
type watchedSite struct {
	sandbox
	programs string
}

const meshNodes = 64

func startWatchedSite(t *testing.T, dist string) watchedSite {
	t.Helper()
	programs, err := fetchPrometheus(t)
	must(t, err)
	s := watchedSite{newSandbox(t, "mesh", dist, programs), programs}
	s.sh("dpkg --install " + dist + "/*.deb")
	var exporters []string
	for n := 1; n <= meshNodes; n++ {
		exporters = append(exporters, fmt.Sprintf(`"127.0.1.%d:9988"`, n))
		s.serve(fmt.Sprintf("--nid 127.0.1.%d@tcp --socket /run/lnetd/%[1]d --metrics 127.0.1.%[1]d:9988 --mesh '127.0.1.[1-%d]'", n, meshNodes))
	}
	config := fmt.Sprintf(`{global: {scrape_interval: 15s, evaluation_interval: 15s}, rule_files: [/usr/share/lnetd/prometheus/mesh.yml],
  scrape_configs: [{job_name: lnetd, static_configs: [{targets: [%s]}]}]}`, strings.Join(exporters, ","))
	must(t, os.WriteFile(filepath.Join(dist, "mesh-test.yml"), []byte(config), 0o600))
	s.start(fmt.Sprintf("%s/prometheus --config.file %s/mesh-test.yml --storage.tsdb.path /tmp/data --web.listen-address 127.0.0.1:9090 --log.level=error", programs, dist))
	s.await(s.query(fmt.Sprint("count(target:lnetd_mesh_bad_pings:ratio1m) == ", meshNodes)) + " | grep -q .")
	return s
}

func (s watchedSite) query(expression string) string {
	return fmt.Sprintf("%s/promtool query instant http://127.0.0.1:9090 '%s'", s.programs, expression)
}

func testMesh(t *testing.T, dist string) {
	const lossy = "127.0.1.17"
	s := startWatchedSite(t, dist)
	pair := regexp.MustCompile(`source="([\d.]+)@tcp", target="([\d.]+)@tcp"`).FindStringSubmatch(
		s.sh(s.query(`lnetd_mesh_pings_total{source="127.0.1.5@tcp",target!="` + lossy + `@tcp"}`)))
	s.sh(fmt.Sprintf(`nft -f - <<'END'
table inet faults {
	chain in {
		type filter hook input priority 0
		tcp sport 9988 accept
		tcp dport 9988 accept
		ip saddr %s numgen random mod 100 < 5 drop
		ip daddr %[1]s numgen random mod 100 < 5 drop
		ip saddr %s ip daddr %s numgen random mod 100 < 30 drop
	}
}
END`, lossy, pair[1], pair[2]))
	began := time.Now()
	s.await(s.query(`ALERTS{alertname="LNetMeshBadNode"}`) + " | grep -q .")
	took := time.Since(began)
	t.Logf("a node that loses 5%% of its packets was named after %v", took.Round(time.Second))
	if took > time.Minute {
		t.Error("want that within a minute")
	}
	s.injectOtherFaults()
	time.Sleep(45 * time.Second) // three more scrapes
	for query, want := range map[string]string{
		`max_over_time(ALERTS{alertname="LNetMeshBadNode"}[10m])`: `target="` + lossy + `@tcp"`,
		`ALERTS{alertname="LNetMeshBadPair"}`:                     pair[2] + "@tcp",
	} {
		answer := s.sh(s.query(query))
		for line := range strings.Lines(answer) {
			if !strings.Contains(line, want) {
				t.Errorf("%s: want only %s, got:\n%s", query, want, answer)
			}
		}
	}
	for _, query := range dashboardQueries(t) {
		// The lab's kernels have the other series.
		if answer := s.sh(s.query(query)); strings.TrimSpace(answer) == "" && !strings.Contains(query, "lnetd_kernel_") {
			t.Errorf("the dashboard's query has no result: %s", query)
		}
	}
}

// injectOtherFaults has node 1 use a live router and a dead one, and node 2 drop what it cannot route.
func (s watchedSite) injectOtherFaults() {
	s.serve("--nid 127.0.2.1@tcp1 --socket /run/lnetd/far")
	s.sh(`set -e; on() { node=$1; shift; lnetd --socket /run/lnetd/$node "$@"; }
		on 3 net add --nid 127.0.2.3@tcp1; on 3 set routing 1
		on far route add --net tcp --gateway 127.0.2.3@tcp1
		on 1 route add --net tcp1 --gateway 127.0.1.3@tcp; on 1 route add --net tcp2 --gateway 127.0.1.200@tcp
		on 1 ping 127.0.2.1@tcp1
		on 2 fault drop add --source 127.0.2.9@tcp --dest 127.0.1.2@tcp --rate 1`)
	s.start("lnetd --socket /run/lnetd/1 ping --count 100 --timeout 1 127.0.2.1@tcp1 127.0.1.201@tcp")
	s.start("lnetd --socket /run/lnetd/none ping --count 100 --timeout 1 --source 127.0.2.9@tcp 127.0.1.2@tcp")
}
