package daemon

import (
	"fmt"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

// notify tells the service manager, if there is one, about the daemon's state.
func (d *daemon) notify(states ...string) {
	if _, err := systemd.SdNotify(false, strings.Join(states, "\n")); err != nil {
		d.log.Warn("cannot notify the service manager", zap.Error(err))
	}
}

func (d *daemon) notifyReady(status string) {
	d.notify(systemd.SdNotifyReady, "STATUS="+status)
}

// notifyReloading adds the time, by which Type=notify-reload ties the message to its signal.
func (d *daemon) notifyReloading() {
	d.notify(systemd.SdNotifyReloading, systemd.SdNotifyMonotonicUsec())
}

func (d *daemon) notifyStopping() { d.notify(systemd.SdNotifyStopping) }

// notifyDraining asks for the time that the stop may take, in case that is above the unit's TimeoutStopSec.
func (d *daemon) notifyDraining(longest time.Duration) {
	d.notify(systemd.SdNotifyStopping, "STATUS=draining", fmt.Sprint("EXTEND_TIMEOUT_USEC=", longest.Microseconds()))
}
