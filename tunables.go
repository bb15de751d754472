package lnet

import (
	"time"

	"github.com/lnetd/lnetd/internal/core/paths"
)

// Tunables are the node-wide settings of health, discovery and routing. Start from [DefaultTunables]: zero is a value here.
type Tunables = paths.Tunables

// DefaultTunables returns Lustre's defaults.
func DefaultTunables() *Tunables {
	return &Tunables{
		Discovery: true, Retries: 2, HealthSensitivity: 100, ResponseTracking: 3,
		MaxRecoveryInterval: 900 * time.Second, PathTimeout: 5 * time.Second,
		RouterCheckInterval: 60 * time.Second, RouterPingTimeout: 50 * time.Second, AvoidAsymmetricRouterFailure: true,
	}
}
