package netif

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestOnlyARealInterfaceOfAKernelsProcessNeedsItsNIDFree(t *testing.T) {
	holder, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = holder.Close() }() // nothing was written
	port, subnet := netip.MustParseAddrPort(holder.Addr().String()).Port(), netip.MustParsePrefix("127.0.0.1/8")
	for name, c := range map[string]struct {
		subnet netip.Prefix
		pid    uint32
		want   error
	}{
		"a real interface": {subnet, wire.DefaultPID, lnd.ErrAddressInUse},
		"a simulated one":  {netip.Prefix{}, wire.DefaultPID, nil},
		"a user process":   {subnet, wire.UserPID | 1, nil},
	} {
		ni, m := Running{LocalNI: new(engine.LocalNI)}, new(Manager)
		ni.NID, ni.Subnet, m.PID = nid.MustParse("127.0.0.1@tcp"), c.subnet, c.pid
		if _, err := m.claim(ni, new(Config), port); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
