package doctor

import (
	"net/netip"
	"testing"

	"github.com/lnetd/lnetd/internal/kernel"
	"github.com/lnetd/lnetd/nid"
)

// healths is a kernel in which only the listed NIDs are not healthy.
type healths struct {
	kernel.Device
	lost map[string]int
}

func (h healths) LocalHealth(id nid.NID) (int, error) { return h.PeerHealth(id) }

func (h healths) PeerHealth(id nid.NID) (int, error) {
	return kernel.MaxHealth - h.lost[id.String()], nil
}

func TestTheKernelsState(t *testing.T) {
	const tables = "sys/kernel/debug/lnet/"
	e := newExam("sys/module/lnet/refcnt=1",
		tables+"nis=192.0.2.1@o2ib up -1 1 8 0 1 1 1\n198.51.100.1@tcp down -1 1 8 0 1 1 1",
		tables+"routes=tcp1 -1 0 down 192.0.2.12@o2ib\ntcp1 -1 0 down 192.0.2.11@o2ib\ntcp2 -1 0 down 192.0.2.11@o2ib\ntcp2 -1 0 up 192.0.2.13@o2ib\ntcp3 1 0 up 192.0.2.13@o2ib",
		tables+"peers=nid refs state last max rtr min tx min queue\n192.0.2.11@o2ib 1 down -1 8 8 8 -3 -3 0\n192.0.2.13@o2ib 1 up -1 8 8 8 8 8 0")
	e.kernel = kernel.Host{
		Files: e.root, Device: healths{lost: map[string]int{"192.0.2.1@o2ib": 100, "192.0.2.11@o2ib": 1000}}, HasAddress: func(netip.Addr) bool { return true },
	}
	e.kernelLNet()
	e.expect(t, "warning it has 192.0.2.1@o2ib, 198.51.100.1@tcp", "warning 192.0.2.1@o2ib has a health of 900", "problem 198.51.100.1@tcp is down",
		"problem cannot reach tcp1: the routes through 192.0.2.11@o2ib, 192.0.2.12@o2ib are down", "warning 1 of its 2 routes to tcp2", "ok routes to tcp3 are up",
		"warning 1 of its peers' 2 NIDs have failed lately, such as 192.0.2.11@o2ib (health 0, 3 messages waiting)")

	e = newExam("sys/module/lnet/refcnt=1")
	e.kernel.Files = e.root
	e.kernelLNet()
	e.expect(t, "warning its nets and routes were not seen")
}
