package cli_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestAnInterruptedBenchKeepsItsFiguresAndIsUnknown(t *testing.T) {
	s, dir := servers(t, 3), t.TempDir()
	s.Serve("--nid 127.0.13.1@tcp")
	for flags, want := range map[string]int{"127.0.13.[2-3] --per-node --concurrency 1,2": 4, "127.0.13.[2-3] --matrix": 1} {
		// A slow host may have no figure at first.
		var code int
		testnet.Eventually(t, "an interrupted bench has saved a result", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			code, _, _ = s.Run(ctx, "bench --op ping --warmup 0 --duration 1h --csv="+dir+"/r.csv --html="+dir+"/r.html "+flags)
			_, err := os.Stat(dir + "/r.csv")
			return err == nil
		})
		sheet, err := os.ReadFile(dir + "/r.csv")
		must(t, err)
		page, err := os.ReadFile(dir + "/r.html")
		must(t, err)
		f, err := report.Read(strings.NewReader(string(sheet)))
		must(t, err)
		if code != cmdline.ExitUnknown || len(f.Records) != want || f.Records[0].Ops == 0 || strings.Contains(string(page), "PASS") {
			t.Errorf("%s: got the status %d, want 3, no PASS on the page, and %d results in:\n%s", flags, code, want, sheet)
		}
		if code, _, log := s.Run(t.Context(), "report "+dir+"/r.csv"); code != cmdline.ExitUnknown || !strings.Contains(log, "cut short") {
			t.Errorf("%s: report exits with %d, want 3 and the reason:\n%s", flags, code, log)
		}
		must(t, os.Remove(dir+"/r.csv"))
	}
}

func TestAnOutputNeverReplacesAnInput(t *testing.T) {
	s, dir := servers(t, 2), t.TempDir()
	const bench = "bench $PORT --op ping --duration 20ms --warmup 0 "
	must(t, os.WriteFile(dir+"/nodes.csv", []byte("127.0.13.2\n"), 0o600))
	must(t, os.Symlink("nodes.csv", dir+"/link"))
	s.Fails(bench+"^"+dir+"/nodes.csv --csv="+dir+"/link", cmdline.ExitUsage, "is an input")
	s.Fails(bench+"127.0.13.2 --csv="+dir+"/a --html="+dir+"/./a", cmdline.ExitUsage, "one place")
	s.Fails("report "+dir+"/nodes.csv --html "+dir+"/link", cmdline.ExitUsage, "is an input")
	s.Shows(bench+"--csv --timeout 60 "+dir+"/nodes.csv", "mib_per_s")

	s.OK(bench + "127.0.13.2 --csv=" + dir + "/link")
	info, err := os.Lstat(dir + "/nodes.csv")
	must(t, err)
	if entries, _ := os.ReadDir(dir); info.Size() < 100 || info.Mode() != 0o600 || len(entries) != 2 {
		t.Errorf("want the results behind the link, with the mode as it was, and no other file; got %v and %v", info, entries)
	}
}
