// Package settings holds what both drivers are configured with.
package settings

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Common is the part of a driver's configuration that does not depend on its transport. Zero values take Lustre's defaults.
type Common struct {
	NID  nid.NID
	Port uint16
	// ConnsPerPeer and Timeout hold until [lnd.Driver.Tune] replaces them.
	ConnsPerPeer int
	Timeout      time.Duration
	// TOS is the traffic class. On InfiniBand and RoCE, the dialer's counts for both directions.
	TOS lnd.Setting
	// ListenOptional lets a process that may not bind Port go on without a listener.
	ListenOptional bool
	// BusyPoll has the driver poll for a moment before it sleeps, if the process has a core to spare.
	BusyPoll bool
	Logger   *zap.Logger
	Observe  lnd.Observer
}

// SetDefaults fills in what is zero.
func (c *Common) SetDefaults(port uint16) {
	c.Port = cmp.Or(c.Port, port)
	c.Timeout = cmp.Or(c.Timeout, 50*time.Second)
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
}
