package paths_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestEachTunableHasItsRange(t *testing.T) {
	testnet.Must(t, paths.CheckTunables(lnet.DefaultTunables()))
	for name, spoilers := range map[string][]func(*paths.Tunables){
		"retry_count":                {func(t *paths.Tunables) { t.Retries = -1 }, func(t *paths.Tunables) { t.Retries = 256 }},
		"health_sensitivity":         {func(t *paths.Tunables) { t.HealthSensitivity = -1 }, func(t *paths.Tunables) { t.HealthSensitivity = 1001 }},
		"response_tracking":          {func(t *paths.Tunables) { t.ResponseTracking = -1 }, func(t *paths.Tunables) { t.ResponseTracking = 4 }},
		"recovery_limit":             {func(t *paths.Tunables) { t.RecoveryLimit = -1 }},
		"max_recovery_ping_interval": {func(t *paths.Tunables) { t.MaxRecoveryInterval = 0 }},
		"path timeout":               {func(t *paths.Tunables) { t.PathTimeout = 0 }},
		"router_ping_timeout":        {func(t *paths.Tunables) { t.RouterCheckInterval = 0 }, func(t *paths.Tunables) { t.RouterPingTimeout = 0 }},
	} {
		for _, spoil := range spoilers {
			tunables := lnet.DefaultTunables()
			spoil(tunables)
			testnet.Want(t, "the error names "+name, strings.Contains(fmt.Sprint(paths.CheckTunables(tunables)), name), true)
		}
	}
}

func TestBadRoutesAndRulesAreRefused(t *testing.T) {
	gateway, all := testnet.RailsB[0], testnet.NIDPattern("o2ib")
	good := paths.Route{Net: testnet.Far, Gateway: gateway}
	for _, c := range []struct {
		route paths.Route
		want  string
	}{
		{paths.Route{Gateway: gateway}, "needs a remote net"},
		{paths.Route{Net: nid.Loopback().Net(), Gateway: gateway}, "needs a remote net"},
		{paths.Route{Net: testnet.Far}, "needs a remote net"},
		{paths.Route{Net: testnet.Far, Gateway: gateway, Hops: -1}, "hops"},
		{paths.Route{Net: testnet.Far, Gateway: gateway, Hops: 256}, "hops"},
		{paths.Route{Net: testnet.Far, Gateway: gateway, Priority: 1}, "twice"},
	} {
		err := paths.CheckRoutes([]paths.Route{good, c.route}, []nid.Net{testnet.Near})
		testnet.Want(t, fmt.Sprintf("the error for %+v says %q", c.route, c.want), strings.Contains(fmt.Sprint(err), c.want), true)
	}
	for i, bad := range []paths.Rule{{}, {Source: all, Gateway: all}, {Source: all, Destination: all, Priority: 1}, {Destination: all, Gateway: all, Priority: 1}} {
		testnet.Want(t, fmt.Sprint("rule ", i, " is refused"), paths.CheckRule(bad) != nil, true)
	}
}

func TestTheEndsOfEachRangeAreAllowed(t *testing.T) {
	lowest := paths.Tunables{MaxRecoveryInterval: time.Second, PathTimeout: time.Second, RouterCheckInterval: time.Second, RouterPingTimeout: time.Second}
	testnet.WantErr(t, "the lowest tunables", paths.CheckTunables(&lowest))
	highest := lnet.DefaultTunables()
	highest.Retries, highest.HealthSensitivity, highest.ResponseTracking = 255, 1000, 3
	testnet.WantErr(t, "the highest", paths.CheckTunables(highest))
	longest := paths.Route{Net: testnet.Far, Gateway: testnet.RailsB[0], Hops: 255}
	testnet.WantErr(t, "the longest route", paths.CheckRoutes([]paths.Route{longest}, []nid.Net{testnet.Near}))
}
