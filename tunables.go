package lnet

import "time"

// Tunables are the node-wide settings of health, discovery and routing. The
// comments give Lustre's names. Start from [DefaultTunables]: zero is a value here.
type Tunables struct {
	// Discovery learns peers' other NIDs, and tells them ours (discovery).
	Discovery bool
	// Retries is how often a message that may be resent is tried again (retry_count).
	Retries int
	// HealthSensitivity is what a failure costs of 1000; 0 turns health and resends off (health_sensitivity).
	HealthSensitivity int
	// ResponseTracking says which missing responses cost health: 0 none, 1 GETs', 2 PUTs', 3 both (response_tracking).
	// Every operation times out, whatever it says.
	ResponseTracking int
	// RecoveryLimit ends the pings to a peer NID that has been silent so long; 0 never does (recovery_limit).
	RecoveryLimit time.Duration
	// MaxRecoveryInterval bounds the growing gap between those pings (max_recovery_ping_interval).
	MaxRecoveryInterval time.Duration
	// PathTimeout is how long a path that has an alternative may be silent before it is given up. Lustre has no such setting.
	PathTimeout time.Duration
	// RouterCheckInterval is the gap between pings of a gateway (alive_router_check_interval).
	RouterCheckInterval time.Duration
	// RouterPingTimeout is how long a gateway may take to answer (router_ping_timeout).
	RouterPingTimeout time.Duration
	// CheckRoutersBeforeUse has routes start down (check_routers_before_use).
	CheckRoutersBeforeUse bool
	// AvoidAsymmetricRouterFailure holds a route down while its gateway's far side is (avoid_asym_router_failure).
	AvoidAsymmetricRouterFailure bool
	// DropAsymmetricRoute drops what arrives through a gateway that is no route back to its source (drop_asym_route).
	DropAsymmetricRoute bool
}

// DefaultTunables returns Lustre's defaults.
func DefaultTunables() *Tunables {
	return &Tunables{
		Discovery: true, Retries: 2, HealthSensitivity: 100, ResponseTracking: 3,
		MaxRecoveryInterval: 900 * time.Second, PathTimeout: 5 * time.Second,
		RouterCheckInterval: 60 * time.Second, RouterPingTimeout: 50 * time.Second, AvoidAsymmetricRouterFailure: true,
	}
}
