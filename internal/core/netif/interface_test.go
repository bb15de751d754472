package netif_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestParseNetworks(t *testing.T) {
	for text, want := range map[string]string{
		"tcp": "tcp/", "o2ib(ib0), tcp1(eth0,eth1)": "o2ib/ib0 tcp1/eth0 tcp1/eth1", "tcp0(eth0[0,1])[2-3],lo": "tcp/eth0",
		"": "", "tcp(": "", "tcp()": "", "ib(ib0)": "", "tcp(a)(b)": "", "tcp,,o2ib": "",
	} {
		interfaces, err := lnet.ParseNetworks(text)
		var got []string
		for _, i := range interfaces {
			got = append(got, fmt.Sprint(i.Net, "/", i.Name))
		}
		if strings.Join(got, " ") != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func FuzzParseNetworks(f *testing.F) {
	f.Add("o2ib(ib0[0]),tcp1(eth0,eth1)[1]")
	f.Fuzz(func(t *testing.T, text string) {
		interfaces, _ := lnet.ParseNetworks(text)
		for _, i := range interfaces {
			if strings.ContainsAny(i.Name, "(),") || i.Addr != (netip.Addr{}) {
				t.Errorf("%q gave %+v", text, i)
			}
		}
	})
}

func TestAnInterfacesDefaultsAndBounds(t *testing.T) {
	tcp, o2ib := nid.Net{Type: nid.TCP}, nid.Net{Type: nid.O2IB}
	for given, want := range map[lnet.Interface]lnet.Interface{
		{Net: tcp, PeerCredits: 1}:  {Net: tcp, Credits: 256, PeerCredits: 1, ConnsPerPeer: 1},
		{Net: o2ib, PeerCredits: 1}: {Net: o2ib, Credits: 256, PeerCredits: 8, ConnsPerPeer: 1, HighWater: 4, ConcurrentSends: 8},
	} {
		got, err := netif.WithDefaults(given)
		testnet.Must(t, err)
		testnet.Want(t, "the interface", got, want)
	}
	for _, bad := range []lnet.Interface{{}, {Net: tcp, HighWater: -1}, {Net: tcp, Timeout: -1}} {
		_, err := netif.WithDefaults(bad)
		testnet.Want(t, fmt.Sprintf("%+v is refused", bad), err != nil, true)
	}
}
