package config

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/nid"
)

func TestWhatSitesType(t *testing.T) {
	const kfi = "- net type: kfi\n  local NI(s):\n  - interfaces: {0: cxi0}\n"
	for _, c := range [][]string{
		{"net:\n- net type: tcp\n  interfaces:\n    0: eth0\n    lnd tunables: {conns_per_peer: 3}\n", eth0 + " conns_per_peer=3", "warning 5: `lnd tunables` stands under"},
		{netEth0 + kfi + "route: [{net: tcp2, gateway: 1@kfi}]\n", eth0, "warning 7: lnetd has no driver for the network kfi", "warning 8: the route to tcp2 is skipped"},
		{"options lnet networks=gni,tcp(eth0),efa\n", eth0, "warning 1: lnetd has no driver for the network gni", "network efa"},
		{"global: {max_intf: 300}\n", "max_interfaces=300", "no effect in lnetd: max_intf"},
		{netEth0 + "    tunables: {credits: -1, peer_timeout: -1}\nroute: {net: tcp2, gateway: 12345-192.0.2.1@tcp, priority: -1}\n", eth0 + "; tcp2 via 192.0.2.1@tcp -1/0"},
		{"options lnet accept_port=7000 accept_port_bulk=7001\n", eth0 + "; accept_port=7000 accept_port_bulk=7001"},
		{netEth0 + "    lnd tunables: {timeout: 0}\nglobal: {transaction_timeout: 31}\n", eth0 + " timeout=10; transaction_timeout=31"},
		{"global:\n  # lnetd-only: path_timeout: 9\n  # lnetd-only: this is a remark\n", "path_timeout=9"},
		{"net: [{net type: o2ib, lnd tunables: {keys: lasting}}]\n", "203.0.113.10@o2ib(ib0) keys=3", "warning 1: only lnetd knows `keys`"},
		{"ping: {nids: [192.0.2.1@tcp]}\n", "", "warning 0: `ping` and `discover` sections are skipped"},
	} {
		expect(t, siteHost(t), c[:1], c[1], c[2:]...)
	}
}

func TestFindingsNameTheKeyAsWrittenOnItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"options lnet networks=o2ib\noptions ko2iblnd \\\n credits=64 \\\n peer_credits_hiw=9\n": "warning 4: peer_credits_hiw must be below",
		"options lnet \\\n  lnet_retry_count=999 \\\n  networks=tcp\n":                           "error 2: lnet_retry_count is 999",
		"options lnet networks=tcp \\\nfuture=1\n":                                               "warning 2: lnet has no option `future`",
		"buffers:\n  tiny: x\n":                          "error 2: tiny has the invalid value",
		"global:\n  Retry-Count:\n":                      "warning 2: `Retry-Count` has no value",
		netEth0 + "    tunables: {peercredits_hiw: 4}\n": "it belongs under `lnd tunables`\n",
		"global:\n  \"a\\e[31m\\nlnetd: fake\": 1\n":     "`a\\u001b[31m\\u000alnetd: fake`",
	} {
		if said := findings(new(State).use(siteHost(t), Add, text)); !strings.Contains(said, want) {
			t.Errorf("%q: want %q in:\n%s", text, want, said)
		}
	}
}

func TestHostNamesAreLookedUp(t *testing.T) {
	lookup := func(target naming.Target) (nid.NID, error) {
		if target.Host != "gw" {
			return nid.NID{}, errors.New("no such host")
		}
		return nid.FromAddr(netip.MustParseAddr("192.0.2.1"), target.Net), nil
	}
	d, report := Read(lookup, File{"f", []byte("route:\n- {net: tcp2, gateway: gw@tcp1}\n- {net: tcp3, gateway: gone@tcp1}\n")})
	if len(d.Routes) != 1 || d.Routes[0].Gateway.String() != "192.0.2.1@tcp1" {
		t.Errorf("the routes are %v", d.Routes)
	}
	if want := "error 3: gone@tcp1 is neither a NID nor a host that can be resolved: no such host\n"; findings(report) != want {
		t.Errorf("the findings are %q, want %q", findings(report), want)
	}
}

func TestConnectionsFollowTheLinksSpeed(t *testing.T) {
	for speed, want := range map[int]int{0: 1, 1000: 1, 2500: 1, 10000: 2, 25000: 3, 100000: 4, 400000: 5} {
		h, s := siteHost(t), State{}
		h.Speed = func(string) int { return speed }
		report := s.use(h, Add, netEth0)
		must(t, report.Err())
		if got := s.Node.Interfaces[0].ConnsPerPeer; got != want {
			t.Errorf("a link of %d Mbit/s has %d connections, want %d", speed, got, want)
		}
	}
}

// Every export has "timeout: 50", which must not outrank a longer transaction_timeout.
func TestTheDefaultTimeoutFollowsTheNode(t *testing.T) {
	for given, want := range map[int]time.Duration{DefaultLNDTimeout: 0, 7: 7 * time.Second} {
		var s State
		report := s.use(siteHost(t), Add, fmt.Sprintf("%s    lnd tunables: {timeout: %d}\n", netEth0, given))
		must(t, report.Err())
		if got := s.Node.Interfaces[0].Timeout; got != want {
			t.Errorf("timeout: %d gives %v, want %v", given, got, want)
		}
	}
}

func TestAnOverfullPeerIsRefusedOnce(t *testing.T) {
	text := "peer:\n"
	for i := range 400 {
		text += fmt.Sprintf("- {primary nid: 10.9.9.9@tcp, peer ni: [10.0.%d.%d@tcp]}\n", i/200, i%200)
	}
	if report := new(State).use(siteHost(t), Add, text); len(report.Errors) != 1 {
		t.Errorf("want one error in:\n%s", findings(report))
	}
}
