package doctor

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/host"
)

// newExam takes files as "path=text", and the addresses of interfaces that are up as "name address/length".
func newExam(facts ...string) *exam {
	root := fstest.MapFS{}
	e := &exam{root: root}
	for _, fact := range facts {
		if path, text, isFile := strings.Cut(fact, "="); isFile {
			root[path] = &fstest.MapFile{Data: []byte(text + "\n")}
		} else {
			name, prefix, _ := strings.Cut(fact, " ")
			e.addresses = append(e.addresses, host.Address{Interface: name, Prefix: netip.MustParsePrefix(prefix), Up: true})
		}
	}
	return e
}

// expect wants exactly these findings, each as its level and a part of its text or remedy.
func (e *exam) expect(t *testing.T, wants ...string) {
	t.Helper()
	if len(e.findings) != len(wants) {
		t.Fatalf("want %q, got %q", wants, e.findings)
	}
	for i, f := range e.findings {
		level, part, _ := strings.Cut(wants[i], " ")
		if string(f.Level) != level || !strings.Contains(f.Text+f.Remedy, part) || (f.Level == OK) != (f.Remedy == "") {
			t.Errorf("want %q, got %q", wants[i], f)
		}
	}
	e.findings = nil
}

func TestInfiniBandPorts(t *testing.T) {
	const adapter = deviceDir + "/mlx5_0/"
	facts := []string{
		adapter + "ports/1/state=2: INIT", adapter + "ports/2/state=1: DOWN", adapter + "ports/2/phys_state=2: Polling",
		adapter + "device/net/ib0/mtu=2044", adapter + "device/net/ib1/mtu=2044", "sys/class/net/ib1/dev_port=1", "sys/class/net/ib0/mtu=2044",
	}
	const active = adapter + "ports/1/state=4: ACTIVE"
	for _, c := range []struct{ more, wants []string }{
		{nil, []string{"problem subnet manager", "problem the link is Polling"}},
		{[]string{active}, []string{"problem dev ib0", "problem ib1"}},
		{[]string{active, "ib0 192.0.2.1/24"}, []string{"ok ib0 (MTU 2044) 192.0.2.1/24", "warning cable"}},
	} {
		e := newExam(append(facts, c.more...)...)
		e.devices()
		e.expect(t, c.wants...)
	}
}

func TestSoftIWARPLimitsEvenRoot(t *testing.T) {
	e := newExam(fmt.Sprintf("proc/self/status=CapEff:\t%016x", 1<<unix.CAP_IPC_LOCK), deviceDir+"/siw0/node_desc=Software iWARP stack")
	e.lockedMemory(true, 8<<20)
	e.expect(t, "warning Soft-iWARP")
}

func TestLockedMemory(t *testing.T) {
	e := newExam()
	for limit, want := range map[uint64]string{64 << 10: "problem ulimit -l", 8 << 20: "warning 8192 KiB", unix.RLIM_INFINITY: "ok unlimited"} {
		e.lockedMemory(true, limit)
		e.expect(t, want)
	}
	e.lockedMemory(false, 64<<10)
	e.expect(t, "ok tcp needs none")
	e = newExam(fmt.Sprintf("proc/self/status=CapPrm:\t0\nCapEff:\t%016x\nCapBnd:\t0", 1<<unix.CAP_IPC_LOCK))
	e.lockedMemory(true, 64<<10)
	e.capabilities(Ports{988, 987})
	e.expect(t, "ok CAP_IPC_LOCK", "warning setcap")
}

func TestRailsOnOneSubnet(t *testing.T) {
	const conf = "proc/sys/net/ipv4/conf/"
	rails := []string{"ib0 192.0.2.1/24", "ib0.8001 192.0.2.2/24", "eth0 198.51.100.1/24", "eth0 198.51.100.2/24"}
	e := newExam(append(rails, conf+"ib0/arp_ignore=1", conf+"all/arp_announce=2", conf+"all/rp_filter=1")...)
	e.rails(func(_, _ netip.Addr) string { return "ib0" })
	e.expect(t, "ok ib0 shares", "problem conf.ib0/8001.arp_ignore=1", "problem ip rule add from 192.0.2.2", "problem rp_filter")

	e = newExam(append(rails, conf+"all/arp_filter=1", conf+"all/arp_announce=2", conf+"all/rp_filter=1")...)
	e.rails(func(from, _ netip.Addr) string {
		return map[string]string{"192.0.2.1": "ib0", "192.0.2.2": "ib0.8001"}[from.String()]
	})
	e.expect(t, "ok ib0 shares", "ok ib0.8001 shares")
}

func TestInterfacesThatStandOnAPort(t *testing.T) {
	const port1, port2 = deviceDir + "/dev0/ports/1/", deviceDir + "/dev0/ports/2/"
	const own, net = deviceDir + "/dev0/device/net/", netDir + "/"
	twoPorts := []string{port1 + "state=4: ACTIVE", port2 + "state=4: ACTIVE", own + "ib0/mtu=", own + "ib1/mtu=", net + "ib1/dev_port=1"}
	for name, c := range map[string]struct{ facts, wants []string }{
		"a VLAN on a bond": {
			append([]string{
				net + "ib0/upper_bond0=", net + "ib1/upper_bond0=", net + "ib0/bonding_slave/state=active", net + "ib1/bonding_slave/state=backup",
				net + "bond0/bonding/mode=active-backup 1", net + "bond0/upper_bond0.7=", "bond0.7 192.0.2.1/24",
			}, twoPorts...),
			[]string{"ok active in its bond); bond0 (MTU 0, active-backup bond); bond0.7 (MTU 0) 192.0.2.1/24", "ok ib1 (MTU 0, backup in its bond)"},
		},
		"an IPoIB child on the second port": {
			append([]string{own + "ib1.8001/mtu=", net + "ib1.8001/parent=ib1", "ib1.8001 192.0.2.1/24"}, twoPorts...),
			[]string{"warning no IPv4 address", "ok ib1.8001 (MTU 0) 192.0.2.1/24"},
		},
		"iWARP": {
			[]string{
				port1 + "state=4: ACTIVE", port1 + "gids/0=5254:0000:0001:0000:0000:0000:0000:0000",
				net + "lo/address=00:00:00:00:00:00", net + "eth0/address=52:54:00:00:00:01", net + "eth1/address=52:54:00:00:01:01", "eth0 192.0.2.1/24",
			},
			[]string{"ok , ; eth0 (MTU 0) 192.0.2.1/24"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newExam(c.facts...)
			e.devices()
			e.expect(t, c.wants...)
		})
	}
}

func TestCounters(t *testing.T) {
	const port = deviceDir + "/mlx5_0/ports/1/"
	e := newExam(port+"counters/symbol_error=3", port+"counters/link_downed=0", port+"counters/port_rcv_data=99", port+"hw_counters/np_cnp_sent=0")
	e.counters("mlx5_0", "1")
	e.expect(t, "ok errors: symbol_error 3; congestion: none; pause: not counted")

	e = newExam(port+"hw_counters/rp_cnp_handled=7", deviceDir+"/mlx5_0/device/net/eth0/mtu=")
	e.interfaceCounters = func(string) (map[string]uint64, error) {
		return map[string]uint64{"rx_prio3_pause": 12, "rx_csum_errors": 5}, nil
	}
	e.counters("mlx5_0", "1")
	e.expect(t, "ok errors: not counted; congestion: rp_cnp_handled 7; pause: rx_prio3_pause 12")
}

func TestPCIe(t *testing.T) {
	const adapter = deviceDir + "/mlx5_0/"
	for _, c := range []struct {
		speed, width, rate string
		wants              []string
	}{
		{"16.0 GT/s PCIe", "16", "200 Gb/sec (4X HDR)", []string{"ok 252 Gb/s"}},
		{"8.0 GT/s PCIe", "16", "100 Gb/sec (4X EDR)", []string{"ok 126 Gb/s"}},
		{"8.0 GT/s PCIe", "8", "100 Gb/sec (4X EDR)", []string{"warning 63 Gb/s, less than its port's 100reseat"}},
		{"16.0 GT/s PCIe", "16", "400 Gb/sec (4X NDR)", []string{"warning second PCIe link"}},
		{"Unknown", "0", "100 Gb/sec (4X EDR)", nil},
	} {
		e := newExam(adapter+"device/current_link_speed="+c.speed, adapter+"device/current_link_width="+c.width, adapter+"ports/1/rate="+c.rate,
			adapter+"device/max_link_speed=16.0 GT/s PCIe", adapter+"device/max_link_width=16", adapter+"ports/1/state=4: ACTIVE")
		e.pcie("mlx5_0")
		e.expect(t, c.wants...)
	}
}
