package qualify

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/quirks"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/rdma"
)

func optionsOn(n *testnet.Network) Options {
	return Options{Local: n.NID(0), Peer: n.NID(1), OwnPeer: true, Measure: 20 * time.Millisecond, Fabric: n.Open}
}

// exceptions lists the trials that did not pass.
func exceptions(t *testing.T, o Options) (list string, report Report) {
	t.Helper()
	report, err := Run(t.Context(), o)
	testnet.Must(t, err)
	var names []string
	for _, trial := range report.Trials {
		if trial.Outcome != Passed {
			names = append(names, fmt.Sprint(trial.Name, " ", trial.Outcome))
		}
	}
	return strings.Join(names, ", "), report
}

func TestEachFamilyQualifies(t *testing.T) {
	const noWindows = "keys window skipped"
	wants := map[string]string{"hfi1": noWindows, "bnxt_re": noWindows, "iwarp": noWindows + ", shared receives skipped"}
	for _, profile := range rdmasim.Profiles {
		t.Run(profile.Name, func(t *testing.T) {
			t.Parallel()
			got, report := exceptions(t, optionsOn(testnet.Family(t, profile)))
			if got != wants[profile.Name] || !report.OK || !strings.Contains(report.Best, "--keys") {
				t.Errorf("want all passed but for %q, and the best settings; got %+v", wants[profile.Name], report)
			}
		})
	}
}

func TestAnUnmendedQuirkFails(t *testing.T) {
	// It has iWARP's lack of retries and does not say so, so lnetd shares its receive buffers.
	network := testnet.Family(t, rdmasim.Profile{NoReceiverRetry: true})
	if got, report := exceptions(t, optionsOn(network)); got != "shared receives FAILED" || report.OK {
		t.Errorf("want only shared receives to fail, got %+v", report)
	}
}

func TestDamagedDataFails(t *testing.T) {
	network := testnet.Simulated(t, 1, 2)
	network.Sim.SetFaults(rdmasim.Faults{Corrupt: func(data []byte) {
		if len(data) == 8200 {
			data[4500]++
		}
	}})
	const want = "keys auto FAILED, keys window FAILED, keys register FAILED, keys lasting FAILED"
	if got, report := exceptions(t, optionsOn(network)); got != want || strings.Contains(report.Best, "--keys") || !strings.Contains(report.Trials[0].Detail, "8200 bytes") {
		t.Errorf("want each key mode to fail at 8200 bytes, and none recommended; got %+v", report)
	}
}

func TestAgainstAPeer(t *testing.T) {
	network := testnet.Simulated(t, 1, 2)
	o := optionsOn(network)
	o.OwnPeer = false
	if _, err := Run(t.Context(), o); !strings.Contains(fmt.Sprint(err), "cannot be tested against") {
		t.Errorf("a peer that is not running gave %v, want no report", err)
	}
	server, err := bench.Serve(network.Start(t, 1, testnet.Depth(32)), nil)
	testnet.Must(t, err)
	defer func() { testnet.Must(t, server.Close()) }()
	if got, report := exceptions(t, o); got != "depth 128 skipped, depth 255 skipped, crossing connects skipped" || !report.OK {
		t.Errorf("want only what the peer cannot do skipped, got %+v", report)
	}
}

func TestBestKeepsTheDefaultsUnlessAnotherIsClearlyFaster(t *testing.T) {
	got := best([]Trial{
		{Outcome: Passed, keys: "auto", Rates: Rates{Write: 100, Read: 100}}, {Outcome: Passed, keys: "window", Rates: Rates{Write: 102, Read: 102}},
		{Outcome: Failed, keys: "register", Rates: Rates{Write: 900}},
		{Outcome: Passed, depth: 8, Rates: Rates{Small: 50}}, {Outcome: Passed, depth: 32, Rates: Rates{Small: 90}}, {Outcome: Passed, depth: 128, Rates: Rates{Small: 91}},
	})
	if want := "--keys auto --peer-credits 32"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyKeysThatAreFitForServiceAreRecommended(t *testing.T) {
	for _, c := range []struct {
		device rdma.DeviceInfo
		want   string
	}{
		{rdma.DeviceInfo{Kind: quirks.Kind{Driver: "mlx5_core"}}, "auto window register"},
		{rdma.DeviceInfo{Kind: quirks.Kind{SoftRoCE: true}}, "auto register"},
	} {
		var modes []string
		for _, p := range (&runner{adapter: describe(c.device, 1)}).plan() {
			if p.keys != "" {
				modes = append(modes, p.keys)
			}
		}
		if got := strings.Join(modes, " "); got != c.want {
			t.Errorf("%+v may be told to use %q, want %q", c.device, got, c.want)
		}
	}
}

func TestChoosePair(t *testing.T) {
	on := func(prefix string, device uint32) host.Address {
		return host.Address{Prefix: netip.MustParsePrefix(prefix), Interface: fmt.Sprint("ib", device)}
	}
	candidates := []host.Address{on("198.51.100.1/24", 1), on("192.0.2.1/24", 1), on("192.0.2.2/24", 2), on("192.0.2.3/24", 2)}
	for first, want := range map[string]string{"": "[192.0.2.2 192.0.2.3]", "192.0.2.1": "has two IPv4 addresses", "198.51.100.1": "has two IPv4 addresses"} {
		addr, _ := netip.ParseAddr(first)
		if pair, err := choosePair(candidates, addr); !strings.Contains(fmt.Sprint(pair, err), want) {
			t.Errorf("from %q: got %v, %v; want %s", first, pair, err, want)
		}
	}
}
