package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/diag/doctor"
)

// TestDiagnosis makes real faults, which check, doctor and trace must name.
func TestDiagnosis(t *testing.T) {
	slow(t)
	pair := sharedPair(t)
	step(t, pair, "check", testCheck)
	step(t, pair, "check sees a bad path", testBadPath)
	step(t, pair, "check skips a private net", testPrivateNet)
	step(t, pair, "trace", testTrace)
	step(t, pair, "trace without privilege", testTraceWithoutPrivilege)
	step(t, pair, "doctor", testDoctor)
}

// checks runs a line that ends in "lnetd check". Each want is a NID with its stage and its fault, or "ok".
func (g guest) checks(line string, wants ...string) []check.Result {
	g.t.Helper()
	status, err := g.Run(g.ctx(), line+" --json")
	must(g.t, err)
	results := parseLines[check.Result](g.t, status.Stdout)
	var got []string
	for _, r := range results {
		outcome := "ok"
		if !r.OK {
			outcome = string(r.Fault)
		}
		got = append(got, fmt.Sprint(r.NID, " ", r.Stage, " ", outcome))
	}
	wantCode := map[check.Verdict]int{check.Fail: 1, check.Unknown: 3}[check.Sum(results)]
	if !slices.Equal(got, wants) || status.Code != wantCode {
		g.t.Fatalf("%s: want %q and exit code %d, got %q and %d:\n%s%s", line, wants, wantCode, got, status.Code, status.Stdout, status.Stderr)
	}
	return results
}

// filter adds u32 rules to both rails. Packets that match the last rule, and no earlier one, are dropped until remove is called.
func (g guest) filter(rules ...string) (remove func()) {
	g.t.Helper()
	var lines []string
	for _, device := range devices {
		lines = append(lines, "qdisc add dev "+device+" ingress")
		for i, rule := range rules {
			action := "pass"
			if i == len(rules)-1 {
				action = "drop"
			}
			lines = append(lines, fmt.Sprintf("filter add dev %s ingress protocol ip prio %d u32 %s action %s", device, i+1, rule, action))
		}
	}
	g.sh("tc -batch - <<END\n" + strings.Join(lines, "\n") + "\nEND")
	return func() { g.sh("tc qdisc del dev eth0 ingress; tc qdisc del dev eth1 ingress") }
}

// freeze starts a daemon and stops it in its tracks, so that its kernel takes requests and nobody answers them.
func (g guest) freeze(flags string) {
	g.t.Helper()
	frozen := g.serve("--socket /run/frozen " + flags)
	_, err := frozen.Signal(syscall.SIGSTOP)
	must(g.t, err)
	g.t.Cleanup(func() { g.end(frozen, syscall.SIGKILL) })
}

func expectNote(t *testing.T, result check.Result, want string) {
	t.Helper()
	if !strings.Contains(strings.Join(result.Notes, "\n"), want) {
		t.Errorf("check %v: want a note with %q, got %q", result.NID, want, result.Notes)
	}
}

func testCheck(t *testing.T, a, b guest) {
	const patient = "lnetd check --timeout 100 "
	b.addAddresses()
	b.sh("ip address add 192.0.2.32/24 dev eth0; ip address add 192.0.2.42/24 dev eth0")
	b.serve("--selftest --peer-credits 16 --nid 192.0.2.2@o2ib --nid 198.51.100.2@tcp")
	b.freeze("--nid 192.0.2.12@o2ib --nid 198.51.100.12@tcp")
	b.start("rping -s -P -a 192.0.2.32 -p 987")
	b.await("rdma resource show cm_id | grep 192.0.2.32:987")

	good := a.checks(patient+"--bulk 192.0.2.2@o2ib", "192.0.2.2@o2ib bulk ok", "198.51.100.2@tcp bulk ok")
	expectNote(t, good[0], "8 here and 16 there")
	a.checks(patient+"192.0.2.2@o2ib5 198.51.100.2@tcp5 192.0.2.32@o2ib 192.0.2.42@o2ib 198.51.100.22@tcp 203.0.113.1@tcp",
		"192.0.2.2@o2ib5 handshake wrong-nid", "198.51.100.2@tcp5 handshake wrong-nid", "192.0.2.32@o2ib handshake not-lnet",
		"192.0.2.42@o2ib connect no-listener", "198.51.100.22@tcp connect no-listener", "203.0.113.1@tcp route no-route")
	a.checks("chmod 666 /dev/infiniband/*; ulimit -l 64; "+asNobody+patient+"192.0.2.2@o2ib 198.51.100.2@tcp",
		"192.0.2.2@o2ib local locked-memory", "198.51.100.2@tcp handshake unprivileged")
	a.sh("ip link add plain0 up type dummy && ip address add 203.0.113.1/24 dev plain0")
	a.checks(patient+"203.0.113.2@o2ib", "203.0.113.2@o2ib local no-interface")

	unfilter := b.filter("match u32 22 0xff at 16") // to the addresses that end in 22
	a.checks("ip neigh flush all; lnetd check --timeout 10 '192.0.2.[12,22,99]@o2ib' '198.51.100.[12,22,99]@tcp'",
		"192.0.2.12@o2ib handshake silent", "192.0.2.22@o2ib connect filtered", "192.0.2.99@o2ib address unreachable",
		"198.51.100.12@tcp handshake silent", "198.51.100.22@tcp connect filtered", "198.51.100.99@tcp address unreachable")
	unfilter()

	b.sh("ip link set eth1 down")
	a.checks("ip neigh flush all; "+patient+"192.0.2.2@o2ib", "192.0.2.2@o2ib ping ok", "198.51.100.2@tcp address unreachable")
	b.sh("ip link set eth1 up")

	// A switch with a small MTU: packets of 2 KiB and more vanish.
	defer b.filter("match u16 0 0xf800 at 2", "match u32 0 0")()
	a.checks("ip neigh flush all; "+patient+"192.0.2.2@o2ib", "192.0.2.2@o2ib ping ok", "198.51.100.2@tcp bulk bulk")
	a.checks("lnetd check --timeout 15 --bulk 192.0.2.2@o2ib", "192.0.2.2@o2ib bulk bulk", "198.51.100.2@tcp bulk bulk")
}

func testBadPath(t *testing.T, a, b guest) {
	server := b.NID("tcp")
	b.serve("--nid " + server)
	warns := func(want string) {
		t.Helper()
		if r := a.checks("ip route flush cache; "+patientCheck+server, server+" ping ok")[0]; !strings.Contains(fmt.Sprint(r.Warnings), want) {
			t.Errorf("want a warning with %q in %+v", want, r)
		}
	}
	for g, want := range map[guest]string{a: "4200 at the peer, and only 1500 here", b: "4200 here, and only 1500 at the peer"} {
		g.sh("ip link set eth1 mtu 1500")
		warns(want)
		g.sh("ip link set eth1 mtu 4200")
	}

	b.sh("modprobe nf_tables; nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c tcp dport 988 tcp flags & syn == 0 numgen inc mod 10 0 drop'")
	for range 4 {
		warns("TCP segments were retransmitted")
	}
	a.sh("lnetd ping --count 30 --interval 10ms --timeout 60 " + server + " | grep -E '30 received, 0% lost, [1-9][0-9]* TCP retransmits'")
	b.sh("nft delete table ip t")

	// The server is switched off while its ARP entry is fresh.
	a.sh("ip neigh flush all; lnetd ping " + server + "; ip neigh show 198.51.100.2 | grep REACHABLE")
	b.sh("tc qdisc add dev eth1 root netem loss 100%")
	defer b.sh("tc qdisc del dev eth1 root")
	if r := a.checks("lnetd check --timeout 2 "+server, server+" address unreachable")[0]; r.SourcePort == 0 || r.Port != 988 {
		t.Errorf("want both ports in %+v", r)
	}
}

// testPrivateNet has a server with a NID that the client's IP routes lead to, and that never answers.
func testPrivateNet(t *testing.T, a, b guest) {
	b.sh("ip link add private up type dummy; ip address add 10.9.0.1/24 dev private")
	b.serve("--nid 198.51.100.2@tcp --nid 10.9.0.1@tcp9")
	a.sh("ip neighbour replace 198.51.100.77 lladdr 52:54:00:00:07:07 dev eth1; ip route add 10.9.0.0/24 via 198.51.100.77")
	if results := a.checks("lnetd check --timeout 4 198.51.100.2@tcp", "198.51.100.2@tcp ping ok", "10.9.0.1@tcp9 connect no-answer"); check.Sum(results) != check.Pass {
		t.Errorf("want a pass, got %+v", results)
	}
}

func (g guest) doctor(prefix string) (findings []doctor.Finding, code int) {
	g.t.Helper()
	status, err := g.Run(g.ctx(), prefix+"lnetd doctor --json")
	must(g.t, err)
	return parseLines[doctor.Finding](g.t, status.Stdout), status.Code
}

func expectFindings(t *testing.T, findings []doctor.Finding, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !slices.ContainsFunc(findings, func(f doctor.Finding) bool {
			matches := regexp.MustCompile(want).MatchString(fmt.Sprint(f.Level, " ", f.Text))
			needsRemedy, hasRemedy := f.Level != doctor.OK, f.Remedy != ""
			return matches && needsRemedy == hasRemedy
		}) {
			t.Errorf("want a finding %q, with a remedy unless it is ok, in %q", want, findings)
		}
	}
}

func testDoctor(t *testing.T, _, b guest) {
	b.serve("--networks 'o2ib(eth0),tcp(eth1)'")
	findings, _ := b.doctor("chmod 666 /dev/infiniband/*; ulimit -l 64; " + asNobody)
	expectFindings(t, findings, "problem locked memory is limited to 64 KiB", "warning no CAP_NET_BIND_SERVICE", "warning no CAP_BPF")

	findings, code := b.doctor("ip address add 192.0.2.202/24 dev eth1; ")
	expectFindings(t, findings, `ok rxe0 port 1: ACTIVE.*eth0 \(MTU 4200\) 192.0.2.2/24`, "ok rxe1 opens", "ok RDMA 192.0.2.2:987 is held by lnetd", "ok TCP .*:988 is held by lnetd",
		"problem eth0 .*arp_ignore is 0", "problem eth1 .*from 192.0.2.202 leave through eth0")
	var remedies []string
	for _, f := range findings {
		for _, command := range regexp.MustCompile(`'([^']*)'`).FindAllStringSubmatch(f.Remedy, -1) {
			if f.Topic == "rails" && !slices.Contains(remedies, command[1]) {
				remedies = append(remedies, command[1])
			}
		}
	}
	cured, codeAfter := b.doctor(strings.Join(remedies, " >&2; ") + " >&2; ")
	if code != 1 {
		t.Errorf("doctor exited with %d before the remedies, want 1", code)
	}
	if codeAfter != 0 || slices.ContainsFunc(cured, func(f doctor.Finding) bool { return f.Level != doctor.OK && f.Topic != "modules" }) {
		t.Errorf("after %q, want exit code 0 and every finding ok but for Lustre's modules, got %d and %q", remedies, codeAfter, cured)
	}
}
