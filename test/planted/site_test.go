package planted

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

type role int

const (
	client role = iota
	router
	mds // with the MGS
	standby
	oss
)

// port is a host's interface. Its cable ends at the interface of the same name on the switch.
type port struct {
	host   *host
	name   string
	bridge string
	nid    nid.NID
}

// host is a set of namespaces.
type host struct {
	site   *site
	role   role
	number int
	pid    int
	ports  []*port
	// A fault may change these before the host starts.
	server  server
	options string // of the module lnet
	isOff   bool   // its LNet is
	process *exec.Cmd
	// accomplice is the other host of a fault that takes two.
	accomplice *host
}

// site has clients on the net tcp, and its servers there too, or else on tcp1 behind two routers.
type site struct {
	t                       *testing.T
	hasRouters, hasMount    bool
	hub, client             *host
	hosts, routers, servers []*host
	fileSystem              string
	usesDaemon              bool
}

const (
	frontBridge, backBridge = "front", "back"
	jumbo                   = 9000
)

// shape is what a seed says of a site, beside its fault.
type shape struct{ twoRails, routers, mount, sparePorts, firewall bool }

func randomShape(r *rand.Rand) shape {
	return shape{twoRails: r.IntN(2) == 0, routers: r.IntN(3) == 0, mount: r.IntN(3) > 0, sparePorts: r.IntN(2) == 0, firewall: r.IntN(3) == 0}
}

func plan(t *testing.T, sh shape) *site {
	s := &site{t: t, hasRouters: sh.routers, hasMount: sh.mount, fileSystem: "demo"}
	s.hub = &host{site: s}
	s.client = s.add(client, 1, frontBridge)
	if sh.twoRails {
		s.client.plug(2, frontBridge)
	}
	serverBridge := frontBridge
	if sh.routers {
		serverBridge = backBridge
		s.routers = []*host{s.add(router, 11, frontBridge, backBridge), s.add(router, 12, frontBridge, backBridge)}
	}
	for i, role := range []role{mds, standby, oss, oss} {
		s.servers = append(s.servers, s.add(role, 21+i, serverBridge))
	}
	for _, h := range s.hosts {
		h.configure()
	}
	return s
}

func (s *site) add(role role, number int, bridges ...string) *host {
	h := &host{site: s, role: role, number: number}
	for _, bridge := range bridges {
		h.plug(number, bridge)
	}
	s.hosts = append(s.hosts, h)
	return h
}

func (h *host) plug(number int, bridge string) {
	format := map[string]string{frontBridge: "192.0.2.%d@tcp", backBridge: "198.51.100.%d@tcp1"}[bridge]
	h.ports = append(h.ports, &port{h, fmt.Sprint(bridge, number), bridge, nid.MustParse(fmt.Sprintf(format, number))})
}

func (h *host) configure() {
	s := h.site
	switch h.role {
	case client:
		h.options = "networks=tcp(front1)"
		if len(h.ports) > 1 {
			h.options = "networks=tcp(front1,front2)"
		}
		if s.hasRouters {
			h.options += ` routes="tcp1 1 192.0.2.[11,12]@tcp"`
		}
	case router:
		h.options = fmt.Sprintf("networks=tcp(front%d),tcp1(back%[1]d) forwarding=enabled", h.number)
	case mds, standby, oss:
		h.server = server{NID: h.ports[0].nid, MGS: h.role == mds, MDS: h.role == mds, OSS: h.role == oss}
		for _, r := range s.routers {
			h.server.Gateways = append(h.server.Gateways, r.ports[1].nid)
		}
		for _, other := range s.servers {
			h.server.Servers = append(h.server.Servers, other.ports[0].nid.String())
		}
	}
}

func (h *host) command(line string) *exec.Cmd {
	cmd := exec.Command("nsenter", "--target", fmt.Sprint(h.pid), "--net", "--mount", "sh", "-ec", line)
	cmd.Env = append(os.Environ(), "LNETD_SOCKET=/run/lnetd.sock")
	return cmd
}

func (h *host) sh(format string, args ...any) {
	h.site.t.Helper()
	out, err := h.command(fmt.Sprintf(format, args...)).CombinedOutput()
	if err != nil {
		h.site.t.Fatalf("%s: %v\n%s", fmt.Sprintf(format, args...), err, out)
	}
}

// run starts a process, and returns once it has printed "ready". It ends with the test. The result reads its output so far.
func (s *site) run(cmd *exec.Cmd) (output func() string) {
	s.t.Helper()
	log, err := os.CreateTemp(s.t.TempDir(), "")
	testnet.Must(s.t, err)
	cmd.Stdout, cmd.Stderr = log, log
	testnet.Must(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), log.Close()
		_ = cmd.Wait() // it is killed
	})
	output = func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		text := output()
		if strings.Contains(text, "ready") {
			return output
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%v did not start:\n%s", cmd, text)
		}
	}
}

// create gives a host its namespaces, with none of this machine's Lustre in sight.
func (h *host) create() {
	holder := exec.Command("unshare", "--net", "--mount", "sh", "-ec", `ip link set lo up; mount -t sysfs none /sys
		for dir in /run /etc/modprobe.d /lib/modules /sys/module /sys/kernel/debug; do mkdir -p $dir; mount -t tmpfs none $dir; done
		echo ready; exec sleep infinity`)
	h.site.run(holder)
	h.pid = holder.Process.Pid
}

// wire builds the network. Links send single packets, as wires do: an offloaded one would pass any MTU.
func (s *site) wire(sh shape) {
	s.hub.create()
	s.hub.sh("ip link add front up type bridge; ip link add back up type bridge")
	for _, h := range s.hosts {
		h.create()
		for _, p := range h.ports {
			p.connect()
		}
	}
	if sh.twoRails {
		s.client.sh(`sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 net.ipv4.conf.all.rp_filter=0
			for n in 1 2; do ip route add 192.0.2.0/24 dev front$n table 10$n; ip rule add from 192.0.2.$n table 10$n; done`)
	}
	if sh.firewall { // a sound one
		s.client.sh("nft 'add table ip own; add chain ip own c { type filter hook input priority 1; policy drop; }; add rule ip own c ct state established accept; add rule ip own c tcp sport 1018-1023 tcp dport { 988, 7988 } accept'")
	}
	if sh.sparePorts {
		s.client.sh("ip link add pods1 up type veth peer name pods2; ip link set pods2 up; ip address add 10.1.0.5/20 dev pods1; ip address add 10.1.0.6/20 dev pods2")
	}
	s.settle()
}

func (p *port) connect() {
	p.host.site.hub.sh("ip link add %[1]s mtu %[2]d up master %[3]s type veth peer name %[1]s mtu %[2]d gso_max_segs 1 netns %[4]d", p.name, jumbo, p.bridge, p.host.pid)
	p.host.sh("ip address add %v/24 dev %s; ip link set %[2]s up", p.nid.Addr(), p.name)
}

// moveBehindIPRouter gives a client's only port a subnet of its own. The switch routes to it, and the other hosts do not know that.
func (p *port) moveBehindIPRouter() {
	p.nid = nid.MustParse("10.88.0.2@tcp")
	p.host.site.hub.sh("ip address add 10.88.0.1/24 dev front; ip address add 192.0.2.254/24 dev front; sysctl -qw net.ipv4.ip_forward=1")
	p.host.sh("ip address flush dev %s; ip address add 10.88.0.2/24 dev %[1]s; ip route add default via 10.88.0.1", p.name)
}

// settle waits for the kernel to take note of the links' carriers, which it does once a second.
func (s *site) settle() {
	for _, h := range append(slices.Clone(s.hosts), s.hub) {
		h.sh(`while ip -o link show | grep -v ' lo:' | grep -q -e 'LOWER_UP.*state [DL]' -e 'LOWER_UP.*NO-CARRIER\|NO-CARRIER.*LOWER_UP'; do sleep 0.05; done`)
	}
}

func (s *site) start() {
	for _, h := range s.hosts {
		h.sh("echo 'options lnet %s' >/etc/modprobe.d/lustre.conf", h.options)
		switch {
		case h.isOff, h.role == client && !s.usesDaemon:
			continue
		case h.role == client, h.role == router:
			h.process = h.command("exec " + program + " serve --config /etc/modprobe.d/lustre.conf")
		default:
			h.process = h.server.command(h)
		}
		s.run(h.process)
	}
}

// targets returns what a user would give to check.
func (s *site) targets() string {
	names := s.servers[0].server.Servers
	if s.hasMount {
		return names[0] + ":" + names[1] + ":/" + s.fileSystem
	}
	return strings.Join(names, " ")
}
