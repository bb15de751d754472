package o2ib

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/rdma"
)

// hasWindows tries, because Broadcom's driver advertises windows and cannot make one.
func (dev *device) hasWindows() (bool, error) {
	w, err := dev.NewWindow()
	switch {
	case rdma.IsUnsupported(err):
		return false, nil
	case err != nil:
		return false, err
	}
	return true, dev.FreeWindow(w)
}

// chooseKeys settles how the device exposes sinks.
func (dev *device) chooseKeys(wanted KeyMode) error {
	dev.keys = wanted
	if wanted != KeysAuto && wanted != KeysWindow {
		return nil
	}
	windows, err := dev.hasWindows()
	switch {
	case err != nil:
		return err
	case wanted == KeysWindow && !windows:
		return fmt.Errorf("%s has no memory windows: choose the key mode auto or register", dev.info.Name)
	case wanted == KeysWindow:
		return nil
	}
	dev.bounces = windows
	dev.keys = KeysWindow
	if !windows || dev.quirks.LossBreaksWindows {
		dev.keys = KeysRegister
	}
	return nil
}

// describeKeys returns the key mode in force, for display.
func (dev *device) describeKeys() string {
	if dev.keys == KeysRegister && dev.quirks.SlowKeys {
		return "staged"
	}
	return dev.keys.String()
}

// whyNotShared says why the device's connections cannot share a receive queue, or nothing if they can.
func (dev *device) whyNotShared() (string, error) {
	if dev.quirks.NoReceiverRetry {
		return "iWARP ends a connection whose message finds no buffer", nil
	}
	queue, err := dev.NewSRQ(1)
	switch {
	case rdma.IsUnsupported(err):
		return "the device has no shared receive queues", nil
	case err != nil:
		return "", err
	}
	return "", queue.Destroy()
}

// chooseReceives settles whether the device's connections share their receive buffers.
func (dev *device) chooseReceives(config *Config) error {
	if !config.SharedReceives {
		return nil
	}
	reason, err := dev.whyNotShared()
	if reason != "" {
		config.Logger.Warn("receive buffers cannot be shared, so each connection has its own", zap.String("device", dev.info.Name), zap.String("reason", reason))
		return nil
	}
	dev.reportsLastReceive = !dev.quirks.NoLastReceiveEvent
	dev.leastShared = credits.ReceiveBuffers(config.Depth)
	return err
}
