package daemon

import (
	"fmt"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
)

const (
	// DefaultDrainTimeout covers a client that learns only from its check of the gateway, which stock makes every 60 s.
	DefaultDrainTimeout = 75 * time.Second
	// idleDrainTime is how long a router with no traffic waits for its peers to hear that it is leaving.
	idleDrainTime = time.Second
	drainPoll     = 50 * time.Millisecond
)

// leaveService tells the service manager that the daemon is stopping, and drains a router for up to the drain timeout.
func (d *daemon) leaveService() {
	if d.DrainTimeout == 0 || !d.node.Routing().Forwarding {
		d.notify(systemd.SdNotifyStopping)
		return
	}
	longest := d.DrainTimeout + StopTimeout + FlushTimeout // which may be above the unit's TimeoutStopSec
	d.notify(systemd.SdNotifyStopping, "STATUS=draining", fmt.Sprint("EXTEND_TIMEOUT_USEC=", longest.Microseconds()))
	d.audit.Info("draining before the stop; a second signal stops at once", zap.Stringer("timeout", d.DrainTimeout))
	info, err := d.drain()
	switch {
	case err != nil:
		d.audit.Error("cannot drain", zap.Error(err))
	case isBusy(info) || info.Untold > 0:
		d.audit.Warn("stopping before the drain has ended", zap.Int("senders", info.Senders), zap.Int("in_transit", info.InTransit), zap.Int("untold", info.Untold))
	case info.Stranded > 0:
		d.audit.Warn("stopping, although some peers have no other route", zap.Int("stranded", info.Stranded))
	default:
		d.audit.Info("drained")
	}
}

func isBusy(info lnet.RoutingInfo) bool { return info.Senders > 0 || info.InTransit > 0 }

// drain returns the progress once the peers have left, or the time is up.
func (d *daemon) drain() (lnet.RoutingInfo, error) {
	began, patience := time.Now(), min(idleDrainTime, d.DrainTimeout)
	for shown := ""; ; time.Sleep(drainPoll) {
		if d.node.Settings().Routing { // also if a command turns it on again
			if err := d.admin.Drain(); err != nil {
				return lnet.RoutingInfo{}, err
			}
		}
		info := d.node.Routing()
		if isBusy(info) {
			patience = d.DrainTimeout
		}
		peersHaveLeft := !info.Routing && !isBusy(info) && info.Untold == 0
		if peersHaveLeft || time.Since(began) >= patience {
			return info, nil
		}
		status := fmt.Sprintf("draining: %d senders, %d peers yet to be told", info.Senders, info.Untold)
		if status != shown {
			d.notify("STATUS=" + status)
			shown = status
		}
	}
}
