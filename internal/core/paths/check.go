package paths

import (
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// CheckTunables reports a setting that is out of range.
func CheckTunables(t *Tunables) error {
	switch {
	case t.Retries < 0 || t.Retries > 255:
		return fmt.Errorf("retry_count is %d: it goes from 0 to 255", t.Retries)
	case t.HealthSensitivity < 0 || t.HealthSensitivity > 1000:
		return fmt.Errorf("health_sensitivity is %d: it goes from 0 to 1000", t.HealthSensitivity)
	case t.ResponseTracking < 0 || t.ResponseTracking > 3:
		return fmt.Errorf("response_tracking is %d: it goes from 0 to 3", t.ResponseTracking)
	case t.RecoveryLimit < 0:
		return fmt.Errorf("recovery_limit is %v: it cannot be negative", t.RecoveryLimit)
	case t.MaxRecoveryInterval < time.Second:
		return fmt.Errorf("max_recovery_ping_interval is %v: it must be a second or more", t.MaxRecoveryInterval)
	case t.PathTimeout < time.Second:
		return fmt.Errorf("the path timeout is %v: it must be a second or more", t.PathTimeout)
	case t.RouterCheckInterval < time.Second || t.RouterPingTimeout < time.Second:
		return fmt.Errorf("alive_router_check_interval is %v and router_ping_timeout %v: each must be a second or more", t.RouterCheckInterval, t.RouterPingTimeout)
	}
	return nil
}

// CheckRoutes reports what is wrong with routes, on a node that has the given nets.
func CheckRoutes(routes []Route, nets []nid.Net) error {
	isLocal := func(net nid.Net) bool { return slices.Contains(nets, net) }
	seen := map[Route]bool{}
	for _, r := range routes {
		problem, key := "", Route{Net: r.Net, Gateway: r.Gateway}
		switch {
		case r.Net == nid.Net{} || r.Net.Type == nid.Lo || !r.Gateway.IsValid():
			problem = "it needs a remote net and a gateway"
		case r.Hops < 0 || r.Hops > 255:
			problem = fmt.Sprintf("it has %d hops, and may have 1 to 255", r.Hops)
		case isLocal(r.Net):
			problem = fmt.Sprintf("this node has an interface on %v, and needs no route there", r.Net)
		case !isLocal(r.Gateway.Net()):
			problem = fmt.Sprintf("this node has no interface on the gateway's net %v", r.Gateway.Net())
		case seen[key]:
			problem = "it is there twice"
		}
		seen[key] = true
		if problem != "" {
			return fmt.Errorf("the route to %v via %v: %s", r.Net, r.Gateway, problem)
		}
	}
	return nil
}
