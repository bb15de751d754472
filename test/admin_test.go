package test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// administration is typed alike at stock's lnetctl and at ours.
// The rule with both --src and --dst comes first, since 2.17.0 imports it with the priority of any rule before it.
const administration = `set -e
	lnetctl lnet configure
	lnetctl net add --net o2ib --if eth0 --peer-credits 16 --credits 512
	lnetctl net add --net tcp --if eth1 --peer-timeout 120 --conns-per-peer 2
	lnetctl peer add --prim_nid 198.51.100.50@tcp --nid '192.0.2.[50-51]@o2ib'
	lnetctl route add --net tcp5 --gateway 198.51.100.9@tcp --hop 2 --prio 1
	lnetctl udsp add --src 192.0.2.1@o2ib --dst '192.0.2.[2-9]@o2ib'
	lnetctl udsp add --src o2ib --priority 1
	lnetctl set transaction_timeout 90
	lnetctl set retry_count 3
	lnetctl set routing 1
	lnetctl set tiny_buffers 4096`

var (
	// Stock says 3 for a router that is starting, and cannot import its own "true".
	settled = strings.NewReplacer("enable: 3", "enable: 1", "map_on_demand: true", "map_on_demand: 1")
	// self matches the peer that stock makes of itself when it pings its own interfaces.
	self = regexp.MustCompile(`(?m)^ {0,4}- +(primary )?nid: (192\.0\.2|198\.51\.100)\.1@\w+\n( {6}.*\n)*`)
	// peers matches each peer, since stock lists them as they hash.
	peers = regexp.MustCompile(`(?m)^ {0,4}- +(primary )?nid: .*\n( {6}.*\n)*`)
	// state matches the values that differ between two nodes with one configuration.
	state = regexp.MustCompile(`(?m)(: )(-?\d+|up|down|NA|(single|multi)-hop|(192\.0\.2|198\.51\.100)\.[12]@\w+)$`)
)

func TestInteropAdministration(t *testing.T) {
	releases := stockReleases(t)
	pair := ownPair(t, theLab(t), stockMemory)
	for _, release := range releases {
		step(t, pair, release.Name, stock{Lustre: release}.testAdministration)
	}
}

// comparableYAML takes out what may differ between stock and lnetd.
func comparableYAML(text string) string {
	text = settled.Replace(self.ReplaceAllString(text, ""))
	sorted := slices.Sorted(slices.Values(peers.FindAllString(text, -1)))
	return peers.ReplaceAllStringFunc(text, func(string) string {
		next := sorted[0]
		sorted = sorted[1:]
		return next
	})
}

func (s stock) testAdministration(t *testing.T, a, b guest) {
	restart := func() {
		s.unload(a)
		must(t, s.Load(a.ctx(), a.Guest, nil))
	}
	restart()
	layout := "2.17"
	if a.runs215() {
		layout = "2.15"
	}
	theirs := func(line string) string { return comparableYAML(a.sh(line)) }
	ours := func(line string) string { return comparableYAML(b.sh("export LNETD_LAYOUT=" + layout + "; " + line)) }
	same := func(what, theirs, ours string) {
		t.Helper()
		if diff := cmp.Diff(theirs, ours); diff != "" {
			t.Errorf("%s (-stock +lnetd):\n%s", what, diff)
		}
	}
	feed := func(text string) string { return "lnetctl import <<'END'\n" + text + "END" }
	b.sh(`ln -sf "$(command -v lnetd)" /usr/sbin/lnetctl`)
	b.serve("--networks lo")
	a.sh(administration)
	ours(administration)
	for _, show := range []string{"net show", "net show -v 2", "net show -v 4", "peer show -v 2", "peer list", "route show -v", "routing show", "udsp show", "export"} {
		same(show, state.ReplaceAllString(theirs("lnetctl "+show), "$1"), state.ReplaceAllString(ours("lnetctl "+show), "$1"))
	}
	const backup = "lnetctl export --backup"
	want, mine := theirs(backup), b.sh(backup+" --layout "+layout)
	same("the backups", want, comparableYAML(mine))
	for _, export := range []string{backup, "lnetctl export"} {
		ours("lnetctl lnet unconfigure; " + feed(a.sh(export)))
		same("stock's "+export+" in lnetd", want, ours(backup))
	}
	if layout == "2.15" { // 2.15 cannot import a gateway as a peer, or rules, even from its own exports
		mine, _, _ = strings.Cut(regexp.MustCompile(`.* primary nid: 198.51.100.9@tcp\n( {6}.*\n)*`).ReplaceAllString(mine, ""), "udsp:")
		want, _, _ = strings.Cut(want, "udsp:")
	}
	restart()
	a.sh(feed(mine))
	unsetPriority := "      action:\n          priority: 4294967295\n" // 2.17.0 adds this to an imported pair
	same("our backup in stock", strings.ReplaceAll(theirs(backup), unsetPriority, ""), want)
}
