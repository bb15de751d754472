package doctor

import (
	"fmt"
	"net/netip"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

// healths is a kernel in which only the listed NIDs are not healthy.
type healths struct {
	kernel.Device
	lost map[string]int
}

func (h healths) LocalHealth(id nid.NID) (int, error) {
	return lnet.MaxHealth - h.lost[id.String()], nil
}

func (h healths) Peer(ids ...nid.NID) ([]kernel.PeerNI, error) {
	id := ids[0]
	return []kernel.PeerNI{{NID: id, Health: lnet.MaxHealth - h.lost[id.String()]}}, nil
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
	e.expect(t, "warning it has 192.0.2.1@o2ib, 198.51.100.1@tcp", "warning 192.0.2.1@o2ib has a health of 900",
		"problem cannot reach tcp1: the routes through 192.0.2.11@o2ib, 192.0.2.12@o2ib are down", "warning 1 of its 2 routes to tcp2", "ok routes to tcp3 are up",
		"warning 1 of its peers' 2 NIDs have failed lately, such as 192.0.2.11@o2ib (health 0, 3 messages waiting)")

	e = newExam("sys/module/lnet/refcnt=1")
	e.kernel.Files = e.root
	e.kernelLNet()
	e.expect(t, "unknown its nets and routes were not seen")
}

func TestModules(t *testing.T) {
	const running, other = "lib/modules/6.1.2/modules.dep=kernel/rdma_cm.ko.xz: kernel/ib_core.ko.xz", "lib/modules/6.1.1/modules.dep=extra/lustre.ko: extra/lnet.ko"
	for want, facts := range map[string][]string{
		"warning 6.1.2, are in sight":                 nil,
		"warning 6.1.2, has no Lustre modules":        {running},
		"problem 6.1.2, has no Lustre modules":        {running, "sbin/mount.lustre="},
		"problem they are installed for 6.1.1":        {running, other},
		"ok has Lustre's modules":                     {running + "\nextra/lustre.ko:", other},
		"problem disagree about the version of rdma_": {running + "\nextra/lustre.ko:\nextra/ko2iblnd.ko:"},
	} {
		e := newExam(append(facts, "proc/sys/kernel/osrelease=6.1.2")...)
		e.kernel = kernel.Host{Files: e.root, Symbols: func(_ string, exported bool) map[string]string {
			return map[string]string{"rdma_listen": fmt.Sprint(exported)}
		}}
		e.modules()
		e.expect(t, want)
	}
}

func TestOnlyWhatLNetUsesIsAProblem(t *testing.T) {
	const down, efa = deviceDir + "/mlx5_0/", deviceDir + "/efa_0/"
	e := newExam("eth0 192.0.2.1/24", "pods1 10.1.0.5/20", "pods2 10.1.0.6/20", efa+"ports/1/link_layer=Unknown", down+"ports/1/state=1: DOWN",
		"proc/self/net/dev=  eth0: 9 9 3 0 0 0 0 0 9 9 0 0 0 0 0 0\n pods1: 9 9 3 0 0 0 0 0 9 9 0 0 0 0 0 0")
	e.used = []localnode.NI{{NID: nid.MustParse("192.0.2.1@tcp")}}
	e.links()
	e.devices()
	e.rails(func(_, _ netip.Addr) string { return "pods1" })
	e.expect(t, "ok link is up", "ok EFA", "warning mlx5_0", "ok uses none", "ok uses none")
	e.addresses[0].Up = false
	e.links()
	e.rising(map[string]uint64{"eth0 rx_errors": 1, "pods1 rx_errors": 1}, e.errorCounts())
	e.expect(t, "problem the link of eth0 is down", "problem errors are rising: eth0 rx_errors +2check")
}

func TestANetWithoutIPNeedsNoAddress(t *testing.T) {
	e := newExam("eth0 192.0.2.1/24")
	e.used = []localnode.NI{{NID: nid.MustParse("5@kfi")}, {NID: nid.MustParse("6@gni"), Down: "the kernel marks it down"}, {NID: nid.MustParse("192.0.2.2@tcp")}}
	e.links()
	e.expect(t, "problem 6@gni is down", "problem no interface has the address of 192.0.2.2@tcp")
}
