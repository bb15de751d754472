package config

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/lnetd/lnetd/internal/testing/testnet"
)

var must = testnet.Must

func siteHost(tb testing.TB) Host {
	tb.Helper()
	h, err := ParseHost("lo=127.0.0.1/8,eth0=192.0.2.10/24,eth1=198.51.100.10/24,ib0=203.0.113.10/24,ib1=203.0.113.11/24")
	must(tb, err)
	return h
}

func (s *State) use(h Host, verb Verb, texts ...string) Report {
	var files []File
	for i, text := range texts {
		files = append(files, File{fmt.Sprint("f", i), []byte(text)})
	}
	document, report := Read(NoLookup, files...)
	if len(report.Errors) == 0 {
		report.Merge(s.Apply(Change{Verb: verb, Document: document, Fresh: true}, h))
	}
	return report
}

// meaning lists what differs from the defaults.
func (s *State) meaning(h Host) string {
	var parts []string
	changed := func(values, defaults Values) (text string) {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if values[name] != defaults[name] && name != "lnd_timeout" {
				text += fmt.Sprintf(" %s=%d", name, values[name])
			}
		}
		return text
	}
	sum, blank := s.Summary(h), State{}
	for _, i := range sum.Interfaces {
		var plain State
		plain.use(h, Add, fmt.Sprintf("options lnet networks=%v", i.NID.Net()))
		parts = append(parts, fmt.Sprintf("%v(%s)%s%s", i.NID, i.Name, strings.TrimPrefix(i.CPT, "[0]"), changed(i.Tunables, plain.Summary(h).Interfaces[0].Tunables)))
	}
	for _, r := range sum.Routes {
		parts = append(parts, fmt.Sprintf("%v via %v %d/%d", r.Net, r.Gateway, r.Hop, r.Priority))
	}
	for _, p := range s.Node.Peers {
		parts = append(parts, fmt.Sprint("peer ", p.NIDs(), map[bool]string{true: " single"}[p.NonMultiRail]))
	}
	for _, r := range sum.Rules {
		parts = append(parts, fmt.Sprintf("rule %v>%v>%v %d", r.Source, r.Destination, r.Gateway, r.Priority))
	}
	if text := changed(sum.Settings, blank.Summary(h).Settings); text != "" {
		parts = append(parts, text[1:])
	}
	return strings.Join(parts, "; ")
}

// findings lists a report as "error 3: ...".
func findings(r Report) (text string) {
	for i, list := range [][]Finding{r.Errors, r.Warnings, r.Notes} {
		for _, f := range list {
			text += fmt.Sprintf("%s %d: %s\n", []string{"error", "warning", "note"}[i], f.Line, f.Message)
		}
	}
	return text
}

// expect checks a reading. Errors and warnings are allowed only if some are wanted.
func expect(t *testing.T, h Host, texts []string, meaning string, wants ...string) {
	t.Helper()
	var s State
	said := findings(s.use(h, Add, texts...))
	got := s.meaning(h)
	if got != meaning {
		t.Errorf("%.300q means\n%s\nwant\n%s\n%s", texts, got, meaning, said)
	}
	for _, want := range wants {
		if !strings.Contains(said, want) {
			t.Errorf("%.300q: want %q in:\n%s", texts, want, said)
		}
	}
	for _, kind := range []string{"error ", "warning "} {
		if strings.Contains("\n"+said, "\n"+kind) && !slices.ContainsFunc(wants, func(w string) bool { return strings.HasPrefix(w, kind) }) {
			t.Errorf("%.300q: unexpected %sin:\n%s", texts, kind, said)
		}
	}
	s.use(h, Add, texts...)
	if s.meaning(h) != got {
		t.Errorf("%.300q: a second reading changed it to %s", texts, s.meaning(h))
	}
}

const eth0 = "192.0.2.10@tcp(eth0)"

// sites gives each sample's meaning, and then what must be said of it. They are model-labelled.
var sites = map[string][]string{
	"yaml-comments-only":              {"", "note 0: nothing was configured"},
	"yaml-document-marker-only":       {"", "note 0: nothing was configured"},
	"yaml-nid-copied-from-other-host": {eth0, "warning 4: nid 192.0.2.77 is not on eth0; using 192.0.2.10"},
	"yaml-statistics-noise":           {eth0 + "[0,1] conns_per_peer=2"},
	"yaml-new-wide-dash-cpt-range":    {eth0 + "[0,1]", "note 6: no effect in lnetd: CPT"},
	"yaml-old-flat-nid-smp": {
		eth0 + " credits=512 peer_credits=16 peer_timeout=120; tcp3 via 192.0.2.1@tcp 2/0; large_buffers=256 small_buffers=4096",
		"warning 3: begin the entry with `net type`", "warning 19: write `buffers`",
	},
	"yaml-tab-indented":            {"192.0.2.10@tcp1(eth0); 198.51.100.10@tcp1(eth1)", "warning 2: stock lnetctl refuses tabs"},
	"yaml-net-instead-of-net-type": {"192.0.2.10@tcp1(eth0); tcp2 via 192.0.2.1@tcp1 -1/0", "warning 2: write `net type`"},
	"yaml-uppercase-lnd-tunables":  {"203.0.113.10@o2ib(ib0) concurrent_sends=64 peer_credits=32 peercredits_hiw=16", "warning 9: write `lnd tunables`", "exact case"},
	"yaml-lnd-keys-under-tunables": {
		"203.0.113.10@o2ib2(ib0) concurrent_sends=64 credits=1024 peer_credits=64 peercredits_hiw=32; o2ib via 203.0.113.1@o2ib2 -1/0; discovery=0",
		"warning 11: `peer_credits_hiw`", "spelt `peercredits_hiw`", "warning 12: `concurrent_sends`", "warning 13: `map_on_demand`", "warning 15: `ntx`",
	},
	"yaml-unexpanded-nid-routing-list": {"192.0.2.10@tcp1(eth0); 198.51.100.10@tcp2(eth1); routing=1", "warning 4: ", "not an address; using eth0's"},
	"yaml-ip2nets-rules":               {eth0, "note 7: the rule is masked"},
	"yaml-o2ib-legacy-fmr-tunables": {
		"203.0.113.10@o2ib3(ib0)[0,1] concurrent_sends=256 credits=2048 fmr_flush_trigger=256 fmr_pool_size=1024 map_on_demand=32 peer_credits=128 peer_timeout=100 peercredits_hiw=96",
		"no effect in lnetd: peer_timeout, map_on_demand, fmr_pool_size, fmr_flush_trigger, fmr_cache",
	},
	"modprobe-unquoted-multi-net-multi-if":   {"203.0.113.10@o2ib1(ib0); 203.0.113.11@o2ib1(ib1); " + eth0 + "; 198.51.100.10@tcp(eth1)"},
	"modprobe-net-without-interface":         {"192.0.2.10@tcp1(eth0); 198.51.100.10@tcp2(eth1); 203.0.113.10@o2ib(ib0)", "note 1: o2ib names no interface; using ib0"},
	"modprobe-accept-port-only":              {eth0 + "; accept_default_port=1 accept_port=6988 accept_port_bulk=6988"},
	"modprobe-repeated-options-lines":        {"203.0.113.10@o2ib(ib0) concurrent_sends=32 peer_credits=16 peercredits_hiw=8; discovery=0 retry_count=3 transaction_timeout=120", "libcfs are skipped"},
	"modprobe-ip2nets-comment-swallows-rule": {eth0, "warning 1: the comment hides the rule `tcp1(eth1) 198.51.100.[10,11]`; end it with `;`"},
	"modprobe-ko2iblnd-alias-install":        {eth0, "note 5: the `install` command for ko2iblnd is not run", "note 2: the options of ko2iblnd-opa apply only"},
	"modprobe-network-singular-typo":         {"", "error 1: lnet has no option `network`; did you mean `networks`?"},
	"routes-braces-ranges": {eth0 + "; tcp2 via 192.0.2.1@tcp 1/1; tcp3 via 192.0.2.2@tcp -1/0; o2ib via 192.0.2.3@tcp 2/4; " +
		"o2ib1 via 192.0.2.4@tcp 3/9; o2ib1 via 192.0.2.5@tcp 3/9; o2ib1 via 192.0.2.6@tcp 3/9"},
}

func siteFiles(tb testing.TB) map[string]string {
	tb.Helper()
	paths, err := filepath.Glob("testdata/sites/*.conf")
	must(tb, err)
	files := map[string]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(tb, err)
		files[strings.TrimSuffix(filepath.Base(path), ".conf")] = string(content)
	}
	return files
}

func TestSitesFiles(t *testing.T) {
	files := siteFiles(t)
	if len(files) != len(sites) {
		t.Fatalf("%d files have %d meanings", len(files), len(sites))
	}
	for name, text := range files {
		t.Run(name, func(t *testing.T) { expect(t, siteHost(t), []string{text}, sites[name][0], sites[name][1:]...) })
	}
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for way, save := range map[string]func(string) string{
		"BOM":                  func(s string) string { return "\ufeff" + s },
		"CRLF":                 replace("\n", "\r\n"),
		"CR":                   replace("\n", "\r"),
		"trailing blanks":      replace("\n", " \t\n"),
		"no last line feed":    func(s string) string { return strings.TrimRight(s, "\n") },
		"a comment in Latin-1": func(s string) string { return "\n# Z\xfcrich\n\n" + s },
		"tabs for 8 spaces":    replace("\n        ", "\n\t"),
		"from a web page":      replace("\n ", "\n\u00a0", `="`, "=“", "\"\n", "”\n", `: "`, ": “"),
		"upper case":           replace("net type", "Net Type", "tunables", "TUNABLES", "@tcp", "@TCP", "options lnet", "OPTIONS LNET", "gateway", "Gateway"),
		"UTF-16": func(s string) string {
			var b []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + s)) {
				b = append(b, byte(unit), byte(unit>>8))
			}
			return string(b)
		},
	} {
		for name, text := range siteFiles(t) {
			var s State
			if report := s.use(siteHost(t), Add, save(text)); s.meaning(siteHost(t)) != sites[name][0] {
				t.Errorf("%s with %s means %s, want %s\n%s", name, way, s.meaning(siteHost(t)), sites[name][0], findings(report))
			}
		}
	}
}

func TestOptionsOfTheOmniPathAlias(t *testing.T) {
	h, texts := siteHost(t), []string{siteFiles(t)["modprobe-ko2iblnd-alias-install"], "net: {net type: o2ib, interfaces: ib0}"}
	expect(t, h, texts, "203.0.113.10@o2ib(ib0) concurrent_sends=16 peer_credits=16 peercredits_hiw=8")
	h.OmniPath = true
	expect(t, h, texts, "203.0.113.10@o2ib(ib0) concurrent_sends=128 conns_per_peer=2 credits=512 fmr_flush_trigger=256 fmr_pool_size=1024 map_on_demand=256 ntx=1024 peer_credits=16 peercredits_hiw=15",
		"warning 4: peer_credits is set again")
}
