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
