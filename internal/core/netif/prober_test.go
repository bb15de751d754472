package netif

import (
	"testing"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestAProbeTakesTheTrafficClassOfItsInterfaceOrOfItsDriver(t *testing.T) {
	var p Prober
	for i, s := range []string{"192.0.2.1@tcp", "192.0.2.2@tcp", "192.0.2.1@tcp1", "192.0.2.1@o2ib"} {
		id := nid.MustParse(s)
		p.Specs = append(p.Specs, Interface{Net: id.Net(), Addr: id.Addr(), TOS: lnd.Setting{Value: uint8(i + 1), IsSet: true}})
	}
	for from, want := range map[string]uint8{"192.0.2.2@tcp": 2, "192.0.2.1@tcp1": 3, "192.0.2.9@tcp": 3, "192.0.2.9@o2ib": 4} {
		if got := p.tosOf(nid.MustParse(from)).Value; got != want {
			t.Errorf("from %s: got %v, want %v", from, got, want)
		}
	}
}
