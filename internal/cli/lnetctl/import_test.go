package lnetctl_test

import (
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
)

func TestADryRunListsTheChangesAndMakesNone(t *testing.T) {
	s, _ := newSite(t)
	s.All("net add --net o2ib --if eth0", "peer add --prim_nid 192.0.2.7@o2ib")
	before := s.OK("export --backup")
	file := s.File("net: [{net type: tcp, interfaces: lo}]\nglobal: {retry_count: 1}\npeer: [{peer ni: [192.0.2.7@o2ib, 192.0.2.8@o2ib]}]\n")
	s.Same("the changes", "lnd_timeout: 16 to 24\nretry_count: 2 to 1\nadded interface 127.0.9.1@tcp (lo)\npeer 192.0.2.7@o2ib other NIDs: [] to [192.0.2.8@o2ib]\n",
		s.OK("import --dry-run "+file))
	s.Same("the node", before, s.OK("export --backup"))
	s.Fails("import --dry-run "+s.File("net: [{net type: tcp, interfaces: eth9}]\n"), cmdline.ExitFailure, "no such interface")
	s.OK("import " + file)
	s.Same("the changes that are left", "", s.OK("import --dry-run "+file))
}

func TestAnExportHoldsWhatStockHasNoKeyFor(t *testing.T) {
	for _, layout := range []string{" --layout 2.17", " --layout 2.15"} {
		from, _ := newSite(t)
		from.OK("import " + from.File(`
net: [{net type: o2ib, interfaces: eth0, lnd tunables: {keys: register, shared_receives: 1, timeout: 9, tos: 104}}]
route: [{net: tcp5, gateway: 192.0.2.2@o2ib, health_sensitivity: 3}]
global: {path_timeout: 7, max_recovery_ping_interval: 5, ko2iblnd_retry_count: 2, allow: "*@o2ib 127.0.9.[1-9]@tcp"}
`))
		export := from.OK("export --backup" + layout)
		for line := range strings.Lines(export) {
			if strings.Contains(line, "keys:") != strings.Contains(line, config.Private+"keys: register") {
				t.Errorf("stock would read %q", line)
			}
		}
		to, _ := newSite(t)
		code, _, log := to.Run(t.Context(), "import "+to.File(export))
		if code != 0 || strings.Contains(log, "warning") {
			t.Errorf("importing it: exit %d: %s", code, log)
		}
		settings := func(text string) string { return strings.Split(text, `"peers":`)[0] }
		to.Same("the node"+layout, settings(from.OK("export --json")), settings(to.OK("export --json")))
	}
}

func TestOnlyAnExportHasPrivateComments(t *testing.T) {
	s, _ := newSite(t)
	s.All("net add --net o2ib --if eth0", "route add --net tcp5 --gateway 192.0.2.2@o2ib --health_sensitivity 3")
	s.Shows("export", config.Private+"health_sensitivity: 3")
	for _, level := range []string{"1", "2", "3", "4"} {
		if shown := s.OK("route show -v " + level); strings.Contains(shown, config.Private) {
			t.Errorf("level %s shows an export's comment:\n%s", level, shown)
		}
	}
}

func TestImportPingsAndDiscoversOnlyWithExec(t *testing.T) {
	s, _ := newSite(t)
	file := s.File("discover:\n  nids:\n    0: 192.0.2.2@o2ib\n")
	s.All("net add --net o2ib --if eth0", "import "+file)
	s.Same("the peers", "", s.OK("peer list"))
	s.Shows("import --exec "+file, "discover:\n- primary nid: 192.0.2.2@o2ib\n")
	s.Shows("peer list", "192.0.2.2@o2ib")
}

func TestHelpAndAdvice(t *testing.T) {
	s, _ := newSite(t)
	s.Shows("set --help", "Seconds that a message, and the wait for its response, may take (default 50)", "(default 200); stored, but has no effect")
	s.Fails("setup-sysctl --all", cmdline.ExitUsage, "'lnetd doctor'")
	s.All("net add --net o2ib --if eth0", "set health_sensitivity 0", "net set --nid 192.0.2.1@o2ib --health 0")
	s.Shows("debug recovery --local", "local NI recovery:\n    nid-0: 192.0.2.1@o2ib\n")
	s.Shows("net show --net o2ib", "status: down")
}
