package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func servers(t *testing.T, last int) *clitest.Shell {
	t.Helper()
	port := testnet.FreePort(t)
	for n := 2; n <= last; n++ {
		clitest.NewShell(t, port).Serve(fmt.Sprintf("--selftest --nid 127.0.13.%d@tcp", n))
	}
	return clitest.NewShell(t, port)
}

func TestSavedResultsAreJudgedAndDrawnAgain(t *testing.T) {
	s := servers(t, 3)
	const bench = "bench $PORT --source 127.0.13.1@tcp 127.0.13.[2-3] --op ping --duration 50ms --warmup 0 --json "
	out := s.OK(bench + "--per-node")
	file, err := report.Read(strings.NewReader(out))
	must(t, err)
	records := file.Records
	if total := records[0]; len(records) != 3 || total.Verdict != "PASS" || total.Version == "" || total.Link.Interface != "lo" || !strings.Contains(total.Command, "--per-node") {
		t.Errorf("want a total that says how it was run, and two servers:\n%s", out)
	}
	saved := s.File(out)
	s.Shows("report "+saved, "TRANSPORT", "  server 127.0.13.3@tcp\n")
	s.Shows("report "+saved+" --baseline "+saved, "+0.0%", "PASS")
	records[0].OpsPerS *= 10
	faster, err := json.Marshal(records[0])
	must(t, err)
	if code, out, _ := s.Run(t.Context(), "report "+saved+" --baseline "+s.File(string(faster))); code != cmdline.ExitFailure || !strings.Contains(out, "-90.0%") {
		t.Errorf("against a faster baseline: exit %d:\n%s", code, out)
	}
	s.Fails("report "+s.File("hello\n"), cmdline.ExitFailure, "no results")
	s.Fails("report "+saved+" --html "+saved, cmdline.ExitUsage, "overwrite")

	lines := strings.Split(strings.TrimSpace(s.OK(bench+"--matrix --pairs ring --slow-below 0")), "\n")
	if len(lines) != 2 || !strings.Contains(lines[1], `"summary":{"verdict":"PASS"`) {
		t.Errorf("want two pairs, and the verdict on the last: %q", lines)
	}
	s.Fails(bench+"--slow-below 70", cmdline.ExitUsage, "--per-node")
	s.Fails(bench+"--pairs ring", cmdline.ExitUsage, "only a matrix")
	s.Fails(bench+"--concurrency 0", cmdline.ExitUsage, "concurrency 0")
}

func TestTopShowsAMeshsPings(t *testing.T) {
	s, web := servers(t, 2), fmt.Sprint("127.0.13.1:", testnet.FreePort(t))
	s.Serve("--nid 127.0.13.1@tcp --metrics " + web + " --mesh-interval 100ms --mesh 127.0.13.1 127.0.13.2")
	testnet.Eventually(t, "top has the target among the busiest", func() bool {
		var frame activity.Frame
		must(t, json.Unmarshal([]byte(s.OK("top --json --interval 300ms --count 1")), &frame))
		return len(frame.Busiest) == 1 && frame.Busiest[0].RTT > 0 && frame.Sent.Messages > 0
	})
	if out := s.OK("top --interval 100ms --count 2"); strings.Count(out, "\n") != 3 || !strings.HasPrefix(out, "TIME") {
		t.Errorf("want a heading and two lines:\n%s", out)
	}
	response, err := http.Get("http://" + web + "/metrics")
	must(t, err)
	page, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	if want := `lnetd_mesh_lost_total{source="127.0.13.1@tcp",target="127.0.13.2@tcp"} 0`; !strings.Contains(string(page), want) {
		t.Errorf("the metrics lack %s", want)
	}
	s.Fails("serve --mesh 127.0.13.2", cmdline.ExitUsage, "--mesh needs --metrics")
	s.Fails("serve 127.0.13.2", cmdline.ExitUsage, "unexpected argument")
}
