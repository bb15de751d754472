package test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

var sites = flag.Bool("sites", false, "run the packages under systemd and Slurm, the manifests' commands, a matrix of 64 processes, and silent rails")

func TestSite(t *testing.T) {
	if !*sites {
		t.Skip("'make sites' runs it")
	}
	dist := buildPackages(t)
	t.Run("64 processes", func(t *testing.T) { testManyProcesses(t, dist) })
	t.Run("mesh", func(t *testing.T) { testMesh(t, dist) })
	t.Run("silent rails", func(t *testing.T) { testSilentRails(t, dist) })
	t.Run("slurm", func(t *testing.T) { testSlurm(t, dist) })
	t.Run("kubernetes", func(t *testing.T) { testKubernetes(t, dist) })
	t.Run("systemd", func(t *testing.T) { testSystemd(t, dist) })
}

// newHub returns a sandbox at 192.0.2.number with the package from dist installed, and a bridge for others like it.
func newHub(t *testing.T, hostname string, number int, dist string, shared ...string) sandbox {
	t.Helper()
	hub := newSandbox(t, hostname, append(shared, dist)...)
	hub.sh("ip link add eth0 type bridge")
	hub.join(number, dist)
	return hub
}

// addNode returns a sandbox with the package from dist installed, on the bridge of s. Its port there is named hostname.
func (s sandbox) addNode(hostname string, number int, dist string, shared ...string) sandbox {
	s.t.Helper()
	node := newSandbox(s.t, hostname, append(shared, dist)...)
	must(s.t, node.box.Plug(s.ctx(), s.box, hostname))
	s.sh("ip link set " + hostname + " master eth0 up")
	node.join(number, dist)
	return node
}

func (s sandbox) join(number int, dist string) {
	s.t.Helper()
	s.sh(fmt.Sprintf("dpkg --install %s/*.deb && ip address add 192.0.2.%d/24 dev eth0 && ip link set eth0 up", dist, number))
}

func testManyProcesses(t *testing.T, dist string) {
	const nodes, killed, frozen = 64, 17, 42
	s := newSandbox(t, "many", dist)
	s.sh("dpkg --install " + dist + "/*.deb")
	daemons := map[int]*lab.Process{}
	for n := 1; n <= nodes; n++ {
		daemons[n] = s.serve(fmt.Sprintf("--selftest --nid 127.0.1.%d@tcp --socket /run/lnetd/%[1]d", n))
	}
	began := time.Now()
	matrix := s.start("lnetd bench --matrix '127.0.1.[1-64]' --size 64k --concurrency 1 --check full --duration 40ms --warmup 0 --timeout 15 --json --html=" + dist + "/matrix.html >/tmp/results")
	s.await("[ $(wc -l </tmp/results) -gt 1000 ]")
	s.end(daemons[killed], syscall.SIGKILL)
	s.await("[ $(wc -l </tmp/results) -gt 3000 ]")
	_, err := daemons[frozen].Signal(syscall.SIGSTOP) // as a node that has lost power, it does not even refuse
	must(t, err)
	status, err := matrix.Wait(s.ctx())
	must(t, err)
	s.end(daemons[frozen], syscall.SIGKILL)
	t.Logf("the matrix took %v", time.Since(began).Round(time.Second))

	lost := map[string]bool{fmt.Sprintf("127.0.1.%d@tcp", killed): true, fmt.Sprintf("127.0.1.%d@tcp", frozen): true}
	for node := range lost {
		if status.Code != 1 || !strings.Contains(status.Stderr, "lnetd: the node "+node+" was lost: ") {
			t.Errorf("want exit code 1 and %s reported as lost, got %d and:\n%s", node, status.Code, status.Stderr)
		}
	}
	pairs := map[string]bool{}
	for _, r := range parseLines[bench.Result](t, s.sh("cat /tmp/results")) {
		pairs[fmt.Sprint(r.From, r.To)] = true
		healthy := !lost[r.From.String()] && !lost[r.To.String()]
		failed := r.Errors > 0 || r.Ops == 0
		if healthy && failed {
			t.Errorf("want some RPCs and no errors between healthy nodes, got %+v", r)
		}
	}
	if len(pairs) != nodes*(nodes-1) {
		t.Errorf("%d pairs have a result, want %d", len(pairs), nodes*(nodes-1))
	}
	for n, daemon := range daemons {
		status, err := daemon.Stop(s.ctx())
		must(t, err)
		if strings.Contains(status.Stderr, "taken over") {
			t.Errorf("want node %d in one pair at a time, but its session was taken over:\n%s", n, status.Stderr)
		}
	}
	must(t, os.Rename(dist+"/matrix.html", t.ArtifactDir()+"/matrix.html"))
}
