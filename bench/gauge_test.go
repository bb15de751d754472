package bench

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func TestTheCPUIsTheLimitOnlyWhereItsCoresAreFullAndTheLinkIsNot(t *testing.T) {
	client, server := nid.MustParse("1@gni"), nid.MustParse("2@gni")
	for name, c := range map[string]struct {
		used  wire.Port // by the server, in a second at 100 Gb/s
		isCPU bool
	}{
		"idle":                    {wire.Port{BusyMillis: 300, Cores: 8, Lanes: 1}, false},
		"one connection's core":   {wire.Port{BusyMillis: 980, Cores: 8, Lanes: 1, MbitPerS: 400_000}, true},
		"two connections":         {wire.Port{BusyMillis: 980, Cores: 8, Lanes: 2}, false},
		"checks on other cores":   {wire.Port{BusyMillis: 3300, AsideMillis: 3000, Cores: 8, Lanes: 1}, false},
		"checks on all the cores": {wire.Port{BusyMillis: 1950, AsideMillis: 1700, Cores: 2, Lanes: 1}, true},
		"a full link":             {wire.Port{BusyMillis: 980, Cores: 8, Lanes: 1, MbitPerS: 100_000}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			ports, r := map[nid.NID]wire.Port{server: {Cores: c.used.Cores}}, Result{MiBPerS: 11_500}
			g := gauge{read: func(_ context.Context, node, _ nid.NID) (wire.Port, error) { return ports[node], nil }}
			g.connect(client, server)
			g.begin(t.Context())
			time.Sleep(time.Second)
			ports[server] = c.used
			g.end(t.Context(), &r)
			if (r.CPULimit == server) != c.isCPU {
				t.Errorf("%s: the limit is %v", name, r.CPULimit)
			}
		})
	}
}
