package planted

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// fault is one kind. It is planted at one of the ports that places lists, by before or after.
type fault struct {
	name   string
	places func(*site) []*port
	// cause matches the words in which an answer names the fault.
	cause string
	// before runs before the hosts start their LNet, and after once they have.
	before, after func(*port)
	// isWarning says that the site still works, so a warning is the right answer.
	isWarning bool
}

func portsOf(keep func(*port) bool) func(*site) []*port {
	return func(s *site) (ports []*port) {
		for _, h := range s.hosts {
			for _, p := range h.ports {
				if keep(p) {
					ports = append(ports, p)
				}
			}
		}
		return ports
	}
}

func roles(wanted ...role) func(*port) bool {
	return func(p *port) bool { return slices.Contains(wanted, p.host.role) }
}

func mounted(wanted ...role) func(*site) []*port {
	return portsOf(func(p *port) bool { return p.host.site.hasMount && roles(wanted...)(p) })
}

var (
	isServer = roles(mds, standby, oss)

	everyPort = portsOf(func(*port) bool { return true })
	peerPorts = portsOf(func(p *port) bool { return isServer(p) || (p.host.role == router && p.bridge == frontBridge) })
	// A server behind routers dials them itself, so the site works whatever it lets in.
	dialedPorts = portsOf(func(p *port) bool { return p.host.role != client && p.bridge == frontBridge })
	serverPorts = portsOf(isServer)
	frontPorts  = portsOf(func(p *port) bool { return p.bridge == frontBridge })
	nearSides   = portsOf(func(p *port) bool { return p.host.role == router && p.bridge == frontBridge })
	farSides    = portsOf(func(p *port) bool { return p.host.role == router && p.bridge == backBridge })
	clientPorts = portsOf(roles(client))
	// A standby runs no service, so nothing can be sent to it through a router but a ping.
	servingPorts = portsOf(func(p *port) bool { return p.host.role != standby || !p.host.site.hasRouters })
	routedPorts  = portsOf(func(p *port) bool { return p.host.site.hasRouters && roles(mds, oss)(p) })
	routedClient = portsOf(func(p *port) bool { return p.host.site.hasRouters && p.host.role == client })
	secondRail   = portsOf(func(p *port) bool { return p.name == "front2" })
)

func onHost(format string) func(*port) {
	return func(p *port) {
		p.host.sh("%s", strings.NewReplacer("PORT", p.name, "ADDRESS", p.nid.Addr().String()).Replace(format))
	}
}

func onSwitch(setting string) func(*port) {
	return func(p *port) {
		p.host.site.hub.sh("ip link set %s %s", p.name, setting)
		if setting == "down" {
			p.host.sh("while ip link show %s | grep -q 'state UP'; do sleep 0.05; done", p.name)
		}
	}
}

func firewall(hook, rule string) func(*port) {
	return onHost(fmt.Sprintf("nft 'add table ip t; add chain ip t c { type filter hook %s priority 0; }; add rule ip t c %s'", hook, rule))
}

func option(old, replacement string) func(*port) {
	return func(p *port) { p.host.options = strings.Replace(p.host.options, old, replacement, 1) }
}

func impostor(p *port) {
	other := &host{site: p.host.site}
	other.create()
	(&port{other, "impostor", p.bridge, p.nid}).connect()
	p.host.site.settle()
}

func importIn(state string) func(*port) {
	return onHost(`cd /sys/kernel/debug; mkdir -p lustre/osc/demo-OST0000-osc-ffff1
		printf 'import:\n    target: demo-OST0000_UUID\n    state: ` + state + `\n' >lustre/osc/demo-OST0000-osc-ffff1/import`)
}

const (
	unreachable = "unreachable|link of \\w+ is down|this host's port|side on tcp1 down"
	filtered    = "filtered|this host's port"
	largeLost   = "MTU"
)

// catalogue has the kinds of fault. The words for their causes are model-labelled.
var catalogue = []fault{
	{name: "an interface is down", places: everyPort, cause: unreachable, after: onHost("ip link set PORT down")},
	{name: "a cable is out", places: everyPort, cause: unreachable, after: onSwitch("down")},
	{name: "a port is in the wrong VLAN", places: everyPort, cause: unreachable, after: onSwitch("nomaster")},
	{name: "a host has lost its address", places: peerPorts, cause: unreachable, after: onHost("ip address flush dev PORT")},
	{name: "a host does not answer ARP", places: peerPorts, cause: unreachable, after: onHost("ip link set PORT arp off")},
	{name: "two hosts have one address", places: frontPorts, cause: "used twice", after: impostor},
	{name: "a switch port has a small MTU", places: servingPorts, cause: largeLost, after: onSwitch("mtu 1500")},
	{name: "a firewall drops large packets", places: servingPorts, cause: largeLost, after: func(p *port) {
		firewall("input", "ip daddr ADDRESS meta length gt 1500 drop; add chain ip t o { type filter hook output priority 0; }; add rule ip t o ip saddr ADDRESS meta length gt 1500 drop")(p)
	}},
	{name: "a link loses packets", places: frontPorts, cause: "loses packets", isWarning: true, after: firewall("input", "ip daddr ADDRESS numgen inc mod 20 == 19 drop")},

	{name: "a firewall drops LNet's port", places: dialedPorts, cause: filtered, after: firewall("input", "ip daddr ADDRESS tcp dport 988 drop")},
	{name: "a firewall rejects the host", places: dialedPorts, cause: filtered, after: firewall("input", "ip daddr ADDRESS tcp dport 988 reject with icmp type host-prohibited")},
	{name: "a firewall rejects the net", places: dialedPorts, cause: filtered, after: firewall("input", "ip daddr ADDRESS tcp dport 988 reject with icmp type net-prohibited")},
	{name: "a firewall resets", places: dialedPorts, cause: "port is closed", after: firewall("input", "ip daddr ADDRESS tcp dport 988 reject with tcp reset")},
	{name: "a firewall drops the answers", places: dialedPorts, cause: filtered, after: firewall("output", "ip saddr ADDRESS tcp sport 988 drop")},
	{name: "LNet is not running", places: peerPorts, cause: "no listener", before: func(p *port) { p.host.isOff = true }},
	{name: "LNet is frozen", places: peerPorts, cause: "stays silent", after: func(p *port) { testnet.Must(p.host.site.t, p.host.process.Process.Signal(syscall.SIGSTOP)) }},
	{name: "a server listens on another port", places: serverPorts, cause: "port is closed", before: func(p *port) { p.host.server.Port = 7988 }},
	{name: "another program has the port", places: serverPorts, cause: "not LNet", before: func(p *port) { p.host.server.IsNotLNet = true }},
	{name: "a server allows other clients only", places: serverPorts, cause: "hangs up", before: func(p *port) { p.host.server.Allow = "203.0.113.*@tcp" }},
	{name: "a server has another net number", places: serverPorts, cause: "wrong net number", before: func(p *port) {
		p.host.server.NID, p.host.server.Gateways = nid.MustParse(p.nid.Addr().String()+"@tcp7"), nil
	}},

	{name: "two servers have one NID", places: portsOf(roles(oss)), cause: "take the two for one", before: func(p *port) {
		p.host.accomplice = p.host.site.servers[0]
		for _, h := range []*host{p.host, p.host.accomplice} {
			h.sh("ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0")
			h.server.SecondNID = nid.MustParse("172.17.0.1@tcp9")
		}
	}},

	{name: "a router has routing off", places: nearSides, cause: "routing off", before: option("enabled", "disabled")},
	{name: "a router has another net on its far side", places: farSides, cause: "no interface on tcp1", before: option("tcp1(", "tcp7(")},
	{name: "a router has another net on its near side", places: nearSides, cause: "wrong net number", before: option("tcp(", "tcp7(")},
	{name: "a server has no route back", places: routedPorts, cause: "no (working )?route back", before: func(p *port) { p.host.server.Gateways = nil }},
	{name: "a server drops what comes by a route that it lacks", places: routedPorts, cause: "and not through", before: func(p *port) {
		p.host.server.Gateways, p.host.server.DropsAsymmetric = p.host.server.Gateways[:1], true
	}},

	{name: "this host's firewall drops LNet", places: clientPorts, cause: filtered, after: firewall("output", "ip saddr ADDRESS tcp dport 988 drop")},
	{name: "this host's firewall lets no server in", places: clientPorts, cause: "cannot dial", after: firewall("input", "ct state established accept; add rule ip t c ip daddr ADDRESS tcp dport != 22 reject")},
	{name: "a NAT keeps ports", places: portsOf(func(p *port) bool { return p.host.role == client && len(p.host.ports) == 1 }), cause: "behind a NAT", after: func(p *port) {
		p.moveBehindIPRouter()
		p.host.site.hub.sh("nft 'add table ip t; add chain ip t c { type nat hook postrouting priority 100; }; add rule ip t c ip saddr 10.88.0.0/24 masquerade'")
	}},
	{name: "the files turn the listener off", places: clientPorts, cause: "cannot dial", before: option("networks", "accept=none networks")},
	{name: "the files name another net", places: clientPorts, cause: "no net or route|no such interface|cannot be understood", before: option("networks=tcp(", "networks=tcp7(")},
	{name: "the files name a missing interface", places: clientPorts, cause: "no such interface", before: option("(front1", "(eth9")},
	{name: "the files name another port", places: clientPorts, cause: "port is closed", before: option("networks", "accept_port=7988 networks")},
	{name: "the files lack the route", places: routedClient, cause: "no net or route", before: option(` routes="tcp1 1 192.0.2.[11,12]@tcp"`, "")},
	{name: "two rails answer ARP for each other", places: secondRail, cause: "arp_ignore", after: onHost("sysctl -qw net.ipv4.conf.all.arp_ignore=0")},
	{name: "the second rail has no route of its own", places: secondRail, cause: "leave through", after: onHost("ip rule del from ADDRESS")},
	{name: "the modules are for another kernel", places: clientPorts, cause: "no Lustre modules", after: onHost(
		"cd /lib/modules; mkdir $(uname -r) 5.14.0; : >$(uname -r)/modules.dep; echo extra/lustre.ko: >5.14.0/modules.dep")},
	{name: "the client is evicted", places: clientPorts, cause: "EVICTED", after: importIn("EVICTED")},
	{name: "the client is disconnected", places: clientPorts, cause: "DISCONN", after: importIn("DISCONN")},
	{
		name: "a peer entry has a stale NID", cause: "entry for the peer",
		places: portsOf(func(p *port) bool { return p.host.role == client && !p.host.site.hasMount && !p.host.site.hasRouters }),
		before: func(p *port) { p.host.site.usesDaemon = true },
		after:  func(p *port) { p.host.sh("%s peer add --prim_nid 192.0.2.23@tcp --nid 192.0.2.77@tcp", program) },
	},

	{name: "the file system has another name", places: mounted(mds), cause: "no such file system", before: func(p *port) { p.host.site.fileSystem = "Demo" }},
	{name: "the MGS is not mounted", places: mounted(mds), cause: "no request for an MGS", before: func(p *port) { p.host.server.MGS = false }},
	{name: "the MDT is not mounted", places: mounted(mds), cause: "not mounted", before: func(p *port) { p.host.server.MDS = false }},
	{name: "an OST is not mounted", places: mounted(oss), cause: "not mounted", before: func(p *port) { p.host.server.OSS = false }},
	{name: "a server's services hang", places: mounted(mds, oss), cause: "no reply came", before: func(p *port) { p.host.server.IsMute = true }},
	{name: "large replies of the MGS are lost", places: mounted(mds), cause: largeLost, after: firewall("output", "meta length gt 1500 drop")},
	{name: "an OST was formatted with another net", places: mounted(mds), cause: "on no net", before: func(p *port) { p.host.server.Servers[3] = "203.0.113.1@o2ib" }},
}

// oddities look like faults, and are none. The sound sites take them in turn.
var oddities = []func(*site){
	func(*site) {},
	func(s *site) { // an IP router without NAT
		if len(s.client.ports) == 1 {
			s.client.ports[0].moveBehindIPRouter()
			for _, p := range dialedPorts(s) {
				p.host.sh("ip route add 10.88.0.0/24 via 192.0.2.254")
			}
		}
	},
	func(s *site) { // a head node, which masquerades for others
		s.client.sh("nft 'add table ip nat; add chain ip nat c { type nat hook postrouting priority 100; }; add rule ip nat c ip saddr != 192.0.2.0/30 masquerade'")
	},
	func(s *site) { // a server with a net of its own
		h := s.servers[2]
		h.sh("ip link add private up type bridge; ip address add 172.17.0.1/16 dev private")
		h.server.SecondNID = nid.MustParse("172.17.0.1@tcp9")
	},
}
