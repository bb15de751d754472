package netstate_test

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestARemovedInterfaceIsDownForThatReasonAboveAll(t *testing.T) {
	var local netstate.Local
	testnet.WantErr(t, "at first", local.Down())
	local.CarrierDown.Store(testnet.ErrBroken)
	testnet.WantErr(t, "without a carrier", local.Down(), testnet.ErrBroken)
	local.Removed.Store(true)
	testnet.WantErr(t, "once it is removed", local.Down(), netstate.ErrRemoved)
}
