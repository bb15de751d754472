package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const netEth0 = "net:\n- net type: tcp\n  local NI(s):\n  - interfaces: {0: eth0}\n"

func TestKindsOfFiles(t *testing.T) {
	const route = "; tcp2 via 192.0.2.1@tcp -1/0"
	for _, c := range [][]string{
		{"route: [{net: tcp2, gateway: 192.0.2.1@tcp}]\npeer:\nglobal: {}\nudsp: []\n" + netEth0, eth0 + route},
		{netEth0 + "route: {net: tcp2, gateway: 192.0.2.1@tcp}\nnet: {net type: tcp1, interfaces: [eth1]}\n---\nglobal:\n- discovery: no\n- retry_count: '0x3'\n",
			eth0 + "; 198.51.100.10@tcp1(eth1)" + route + "; discovery=0 retry_count=3"},
		{`{"net": [{"net type": "tcp", "local NI(s)": [{"nid": "198.51.100.10@tcp"}]}]}`, "198.51.100.10@tcp(eth1)"},
		{"net:\n- net type: o2ib\n  local NI(s):\n  - {interfaces: 'ib0,ib1', tunables: [{credits: 64}], CPT: [1, 0]}\n",
			"203.0.113.10@o2ib(ib0)[0,1] credits=64; 203.0.113.11@o2ib(ib1)[0,1] credits=64"},
		{"net:\n- {net type: tcp, interfaces: eth0, tunables: &t {credits: 64}}\n- {net type: tcp1, interfaces: eth0, tunables: {<<: *t, peer_credits: 4}}\n",
			eth0 + " credits=64; 192.0.2.10@tcp1(eth0) credits=64 peer_credits=4", "warning 3: stock lnetctl does not merge"},
		{"global: {retry_count: 1}\nglobal: {retry_count: 3}\n", "retry_count=3", "warning 2: retry_count is set again: 3 replaces the 1 from f0: line 1"},
		{"global: {future_knob: 1, path_timeout: 9}\n", "path_timeout=9", "warning 1: `global` has no key `future_knob`", "lnetctl 2.17 refuses"},
		{"routing:\n- cpt[0]: {tiny: {nbuffers: 1}}\n- enable: 3\nbuffers: {tiny: 4096}\nstatistics: {errors: 1}\n", "routing=1 tiny_buffers=4096"},
		{"udsp: [{src: tcp, dst: tcp, action: {priority: 4294967295}}]", "rule tcp>tcp> 0", "warning 1: a rule that pairs"},
		{"routing: {enable: 2}\n", "", "read as 0"},
		{"peer:\n- primary nid: 10.0.0.1@tcp\n  peer ni:\n  - nid: 10.0.0.[1-2]@tcp\n  - 10.0.0.3@tcp\n- {primary nid: 10.0.0.9@tcp, Multi-Rail: False}\n- peer ni: {0: 10.0.0.7@tcp}\n",
			"peer [10.0.0.1@tcp 10.0.0.2@tcp 10.0.0.3@tcp]; peer [10.0.0.9@tcp] single; peer [10.0.0.7@tcp]"},
		{netEth0 + "peer: [{primary nid: 192.0.2.10@tcp}]\n", eth0, "warning 5: 192.0.2.10@tcp is this node's own NID"},
		{"udsp:\n- {idx: 1, src: tcp, dst: NA, action: {priority: 2}}\n- {idx: 0, dst: '*@tcp', rte: 10.0.0.1@tcp}\n", "rule >*@tcp>10.0.0.1@tcp 0; rule tcp>> 2"},
		{netEth0 + "route: {net: tcp2, gateway: 192.0.2.1@tcp}\npeer: {peer ni: [192.0.2.1@tcp, 10.0.0.1@tcp2]}\nudsp:\n- {src: tcp, action: {priority: 1}}\n- {src: tcp, dst: tcp}\n",
			eth0 + route + "; peer [192.0.2.1@tcp 10.0.0.1@tcp2]; rule tcp>> 1; rule tcp>tcp> 0", "note 6: stock lnetctl does not configure a peer", "note 9: lnetctl 2.17.0 gives"},
		{"ip2nets:\n- {net-spec: o2ib, ip-range: {0: 203.0.113.*}}\n", "203.0.113.10@o2ib(ib0); 203.0.113.11@o2ib(ib1)"},
		{"net: [{net type: o2ib, lnd tunables: {map_on_demand: true}}]\n", "203.0.113.10@o2ib(ib0)", "warning 1: write map_on_demand as 1"},
		{"options lnet ip2nets=\"tcp1(eth1) 198.51.100.*; \\\n  o2ib 10.*.*.*; tcp(eth0) 10.0.0.1 192.0.2.[2-20/2]\"\n", "198.51.100.10@tcp1(eth1); " + eth0},
		{"options lnet \"networks=tcp(eth0), o2ib(ib1[0])\"\noptions ksocklnd peer-credits=4 # few\n", eth0 + " peer_credits=4; 203.0.113.11@o2ib(ib1)"},
		{"options lnet networks = 'tcp(eth0)'\n", eth0, "warning 1: remove the spaces", "single quotes"},
		{"options lnet networks=o2ib networks=tcp\noptions ko2iblnd require_privileged_port=1\n", eth0, "warning 1: `networks` is set again", "warning 2: lnetd does not implement"},
		{"options ko2iblnd ipif_name=ib1 service=1987\noptions lnet networks=o2ib\n", "203.0.113.11@o2ib(ib1); service=1987"},
		{"options lnet routes=\"o2ib[1-2] 2 192.0.2.[1-3/2]@tcp:5; tcp 10.0.0.1@o2ib; tcp9 10.0.0.1@o2ib\"\n",
			eth0 + "; o2ib1 via 192.0.2.1@tcp 2/5; o2ib1 via 192.0.2.3@tcp 2/5; o2ib2 via 192.0.2.1@tcp 2/5; o2ib2 via 192.0.2.3@tcp 2/5", "no route goes through o2ib"},
		{"options lnet routes=\"o2ib 192.0.2.10@tcp\"\n", eth0 + "; routing=1"},
		{"options lnet routes=\"o2ib 192.0.2.10@tcp\" forwarding=disabled\n", eth0},
		{"# old \\\noptions lnet networks=o2ib\noptions lnet networks=\"\"", eth0, "warning 2: the comment above ends in a backslash"},
		{"tcp2: {hop: 2, gateway: 192.0.2.[1,3]@tcp} # two\n", eth0 + "; tcp2 via 192.0.2.1@tcp 2/0; tcp2 via 192.0.2.3@tcp 2/0", "warning 1: lustre_routes_config skips"},
	} {
		expect(t, siteHost(t), c[:1], c[1], c[2:]...)
	}
}

func TestFilesAddUp(t *testing.T) {
	expect(t, siteHost(t), []string{"tcp2: { gateway: 203.0.113.1@o2ib }", netEth0 + "    tunables: {credits: 64}\n", "options lnet networks=o2ib,tcp\noptions ksocklnd credits=32 peer_credits=4"},
		"203.0.113.10@o2ib(ib0); "+eth0+" credits=64 peer_credits=4; tcp2 via 203.0.113.1@o2ib -1/0")
}

func TestMistakesNameTheLineAndChangeNothing(t *testing.T) {
	for text, want := range map[string]string{
		"nett:\n- net type: tcp\n": "1: an LNet configuration has no key `nett`; did you mean `net`?",
		"hosts: all\n":             "1: invalid key `hosts`",
		"tcp(eth0)\n":              "1: this is not lnet.conf",
		"```yaml\nnet:\n```\n":     "1: this is the fence",
		"\x7fELF\n\x00":            "2: this is not text",
		netEth0 + "    tunables: {peer_credit: 4}\n":                                            "5: `tunables` has no key `peer_credit`; did you mean `peer_credits`?",
		netEth0 + "    tunables: {credits: 1k}\n":                                               `5: credits has the invalid value "1k": write a whole number`,
		netEth0 + "    tunables: {credits: 010}\n":                                              "5: credits is 010, which Lustre may read as octal",
		netEth0 + "    tunables:\n      credits: {{ n }}\n":                                     "6: `credits` takes one value",
		netEth0 + "    interfaces: {0: eth1}\n":                                                 "5: an interface already has `interfaces`, on line 4",
		netEth0 + "  route: []\n":                                                               "5: invalid key `route`: check its indentation",
		netEth0 + "route:\n- net: tcp2\n- gateway: 192.0.2.1@tcp\n":                             "6: a route needs a remote `net` and a `gateway`",
		netEth0 + "route: {net: tcp2, gateway: 10.0.0.1@o2ib}\n":                                "5: no route goes through o2ib",
		netEth0 + "global: {health_sensitivity: 5000}\n":                                        "5: health_sensitivity is 5000: it goes from 0 to 1000",
		"global: {retry_count: 60}\n":                                                           "1: retry_count (60) cannot be above transaction_timeout",
		"global:\n  discovery:0\n":                                                              "2: `global` needs keys and values",
		"net:\n- net type: tcp\n  interfaces:\n  0: eth0\n":                                     "4: invalid key `0`: check its indentation",
		"net:\n- net type: tcp\n  interfaces: {0: eth9}\n":                                      "3: no such interface: eth9; use one of: lo, eth0",
		"net:\n- net type: tcp\n  nid: mds@tcp\n":                                               "3: bad NID",
		"net:\n- net type: kfi\n":                                                               "2: lnetd has no driver",
		"net:\n  - net type: tcp\n interfaces: x\n":                                             "2: bad YAML",
		"ip2nets:\n- net-spec: tcp\n  ip-range:\n    0: *.*.*.*\n":                              "4: bad YAML: did not find expected alphabetic or numeric character; put a value that begins with * in quotes",
		"ip2nets:\n- {net-spec: tcp, ip-range: 10.*.*.*}\n":                                     "2: no such interface: no rule of ip2nets matches",
		"peer:\n- peer ni: [1.1.1.1@tcp, 2.2.2.2@tcp]\n- peer ni: [3.3.3.3@tcp, 2.2.2.2@tcp]\n": "3: 2.2.2.2@tcp belongs to the peer 1.1.1.1@tcp",
		"udsp:\n- src: tcp\n":                                                                   "2: bad rule",
		"options lnet networks=tcp(eth0), o2ib(ib0)\n":                                          `1: cannot read "o2ib(ib0)"`,
		"\noptions lnet networks=\"tcp(eth0)\n":                                                 "2: cannot read",
		"options lnet networks=$(hostname)\n":                                                   "1: unknown network",
		"options lnet retry_count=1\n":                                                          "1: lnet has no option `retry_count`; did you mean `lnet_retry_count`?",
		"options lnet networks=tcp\noptions lnet ip2nets=\"tcp *\"":                             "2: both ip2nets and networks",
		"options lnet accept=some\n":                                                            "1: ",
		"option lnet networks=tcp\n":                                                            "1: modprobe has no such command",
		"tcp2: { gateway: 192.0.2.1@tcp, hops: 2 }\n":                                           "1: a route has no `hops`",
		"tcp2: { gateway: 192.0.2.1@tcp }\ntcp3 192.0.2.1@tcp\n":                                "2: this is not a route",
		"net:\n  - net type: tcp\n    local NI(s):\n      - interfaces: eth0\n      - interfaces: eth1\n\ttunables: {credits: 9}\n": "6: tabs and spaces leave the nesting of this line in doubt",
	} {
		expect(t, siteHost(t), []string{text}, "", "error "+want)
	}
}

func TestDeleting(t *testing.T) {
	const (
		kept = netEth0 + "peer: [{primary nid: 10.0.0.1@tcp}]\nudsp: [{src: tcp, action: {priority: 1}}]\nroute: [{net: tcp3, gateway: 192.0.2.1@tcp}]\n"
		gone = "net: [{net type: o2ib, interfaces: ib0}]\nroute: [{net: tcp2, gateway: 192.0.2.1@tcp}]\nrouting: {enable: 1}\nbuffers: {tiny: 9}\n" +
			"peer: [{primary nid: 10.0.0.1@tcp, peer ni: [10.0.0.2@tcp]}, {peer ni: [10.0.0.5@tcp, 10.0.0.6@tcp]}]\nudsp: [{idx: 0, dst: tcp, action: {priority: 1}}]\n"
	)
	var s, want State
	h := siteHost(t)
	for _, report := range []Report{want.use(h, Add, kept), s.use(h, Add, kept, gone)} {
		must(t, report.Err())
	}
	for round := range 2 {
		if report := s.use(h, Delete, gone); report.Err() != nil || s.meaning(h) != want.meaning(h) || len(report.Warnings) != 5*round {
			t.Errorf("got %s with\n%s\nwant %s with %d warnings", s.meaning(h), findings(report), want.meaning(h), 5*round)
		}
	}
	if said := findings(s.use(h, Delete, netEth0)); len(s.Node.Routes) > 0 || !strings.Contains(said, "deleted with its gateway's net") {
		t.Errorf("want the routes deleted with their net, and a warning of it in:\n%s", said)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestOversizedInputIsRefused(t *testing.T) {
	if _, err := loadFile("f", endless{}); err == nil || !strings.Contains(err.Error(), "larger than 16 MiB") {
		t.Error(err)
	}
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 25; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	for text, want := range map[string]string{
		bomb: "repeats too much",
		"options lnet " + strings.Repeat("a=1 ", 1000):  "more than 200 options",
		"global:\n" + strings.Repeat(" k: 1\n", 20_000): "names are unknown",
		"net: &a [*a]":                                                "repeats too much",
		"net: " + strings.Repeat("[", 100_000):                        "at most 8 levels",
		strings.Repeat("- ", 100) + "x":                               "deeper than 32",
		"net: [" + strings.Repeat("a,", 3<<20):                        "lines and list items",
		"peer: [{peer ni: '10.*.*.*@tcp'}]":                           "narrow it",
		"options lnet routes=\"tcp[1-60000] 10.0.[0-255].[1-9]@tcp\"": "narrow the ranges",
		strings.Repeat("tcp1: { gateway: 10.0.*.*@tcp }\n", 10_000):   "narrow the ranges",
	} {
		if _, report := Read(NoLookup, File{"f", []byte(text)}); !strings.Contains(findings(report), want) {
			t.Errorf("%.60q: want %q in %.600s", text, want, findings(report))
		}
	}
}

func manyPeers(count int) string {
	var text strings.Builder
	text.WriteString("peer:\n")
	for i := range count {
		fmt.Fprintf(&text, "- primary nid: 10.0.%d.%d@tcp\n  Multi-Rail: true\n  peer ni:\n  - nid: 10.0.%[1]d.%[2]d@tcp\n  - nid: 10.1.%[1]d.%[2]d@o2ib\n", i/256, i%256)
	}
	return text.String()
}

// BenchmarkPeers shows whether the time for a peer grows with their number.
func BenchmarkPeers(b *testing.B) {
	for _, count := range []int{1000, 10_000, 40_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for text := manyPeers(count); b.Loop(); {
				var s State
				if report := s.use(Host{}, Add, text); len(s.Node.Peers) != count {
					b.Fatal(findings(report))
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/peer")
		})
	}
}

// FuzzRead covers all three formats, and what their documents do to a state.
func FuzzRead(f *testing.F) {
	for _, text := range siteFiles(f) {
		f.Add(text)
	}
	f.Add(manyPeers(2) + "udsp: [{idx: 0, src: tcp, action: {priority: 1}}]\n")
	f.Add(`options lnet routes="o2ib[1-2] 2 192.0.2.[1-3/2]@tcp:5" accept=all`)
	h := siteHost(f)
	f.Fuzz(func(t *testing.T, text string) {
		snapshot := func(s *State) string {
			text, err := json.Marshal(s.Summary(h))
			must(t, err)
			return fmt.Sprint(string(text), s.Node.Peers)
		}
		var s State
		before := snapshot(&s)
		if report := s.use(h, Add, text); len(report.Errors) == 0 {
			must(t, s.Node.Check())
			before = snapshot(&s)
			s.use(h, Add, text)
		}
		if after := snapshot(&s); after != before {
			t.Errorf("a refused or repeated file changed\n%s\nto\n%s", before, after)
		}
		s.use(h, Delete, text)
		must(t, s.Node.Check())
	})
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"0x10", "[0-3,8]", "eth0=192.0.2.1/24", "tcp(eth0) 10.*.*.*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if v, err := ParseValue("x", text); err == nil {
			if again, _ := ParseValue("x", fmt.Sprint(v)); again != v {
				t.Errorf("%d became %d", v, again)
			}
		}
		if cpt, err := ParseCPT(text); err == nil {
			if again, _ := ParseCPT(cpt); again != cpt {
				t.Errorf("%s became %s", cpt, again)
			}
		}
		if h, err := ParseHost(text); err == nil && len(h.Addresses) == 0 {
			t.Error("a host with no address")
		}
		if rules, report := ReadIP2Nets(text); len(rules)+len(report.Errors) == 0 {
			t.Error("neither a rule nor an error")
		}
	})
}
