package config

import (
	"cmp"
	"net/netip"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

func nidOf(i lnet.Interface) nid.NID { return nid.FromAddr(i.Addr, i.Net) }

func (e *editor) interfaceIndex(id nid.NID) int {
	return slices.IndexFunc(e.Node.Interfaces, func(i lnet.Interface) bool { return nidOf(i) == id })
}

func (e *editor) isLocal(net nid.Net) bool {
	return slices.ContainsFunc(e.Node.Interfaces, func(i lnet.Interface) bool { return i.Net == net })
}

// named returns the document's interfaces, with those that its rules give this host.
func (e *editor) named() []InterfaceEntry {
	var matched []InterfaceEntry
	taken := map[nid.Net]Position{}
	for _, rule := range e.Document.NetRules {
		list := e.host.match(rule)
		for _, i := range list {
			if earlier, masked := taken[i.Net]; masked && rule.Selects {
				e.notef(rule.At, "the rule is masked: the one on line %d already gives %v", earlier.Line, i.Net)
			} else {
				matched = append(matched, i)
			}
		}
		for _, i := range list {
			taken[i.Net] = cmp.Or(taken[i.Net], rule.At)
		}
	}
	if rules := e.Document.NetRules; len(rules) > 0 && len(matched) == 0 {
		var addresses []netip.Addr
		for _, a := range e.host.Addresses {
			addresses = append(addresses, a.Prefix.Addr())
		}
		e.errorf(rules[0].At, "%w: no rule of ip2nets matches this host, which has %v; add one that does", host.ErrMissing, addresses)
	}
	return append(matched, e.Document.Interfaces...)
}

// resolve finds an interface on the host. Its name outranks its address, as in Lustre.
func (e *editor) resolve(i InterfaceEntry) (name string, addr netip.Addr, ok bool) {
	if !e.check(i.At, lnet.Config{Interfaces: []lnet.Interface{{Net: i.Net}}}.Check()) {
		return "", addr, false
	}
	bare := i.Name == "" && !i.Addr.IsValid()
	if bare {
		i.Name = e.host.defaultName(i.Net, e.Document.DefaultIB)
	}
	found, err := e.host.find(i.Name, i.Addr)
	if err != nil && i.Name != "" && i.Addr.IsValid() && !e.Strict {
		onSibling := slices.ContainsFunc(i.Siblings, func(name string) bool {
			_, err := e.host.find(name, i.Addr)
			return err == nil
		})
		found, err = e.host.find(i.Name, netip.Addr{})
		if err == nil && !onSibling {
			e.warnf(i.AddrAt, "nid %v is not on %s; using %v", i.Addr, i.Name, found.Prefix.Addr())
		}
	}
	if running := e.matching(i); err != nil && !bare && len(running) > 0 { // a running interface may be gone from the host for now
		return running[0].Name, running[0].Addr, true
	}
	if !e.check(i.At, err) {
		return "", addr, false
	}
	name, addr = found.Interface, found.Prefix.Addr()
	if i.Net.Type == nid.O2IB && !addr.Is4() {
		e.errorf(i.At, "%w: %s has no IPv4 address, and o2ib needs one", host.ErrMissing, name)
		return "", addr, false
	}
	if bare {
		e.notef(i.At, "%v names no interface; using %s (%v)", i.Net, name, addr)
	}
	return name, addr, true
}

func (e *editor) matching(i InterfaceEntry) []lnet.Interface {
	return slices.DeleteFunc(slices.Clone(e.Node.Interfaces), func(have lnet.Interface) bool {
		return cmp.Or(i.Net, have.Net) != have.Net || cmp.Or(i.Name, have.Name) != have.Name || cmp.Or(i.Addr, have.Addr) != have.Addr
	})
}

func (e *editor) addInterfaces() {
	list := e.named()
	if e.Fresh && e.Document.DefaultNet && !e.Document.NamesNets() {
		list = []InterfaceEntry{{Net: nid.Net{Type: nid.TCP}}}
	}
	seen := map[nid.NID]map[string]Setting{}
	for _, i := range e.withoutForeign(list) {
		name, addr, ok := e.resolve(i)
		if !ok {
			continue
		}
		id := nid.FromAddr(addr, i.Net)
		kept := e.Kept.interfaces[id]
		repeatedInFlags := seen[id] != nil && i.At.File == ""
		switch exists := e.interfaceIndex(id) >= 0; {
		case exists && (e.Strict || repeatedInFlags):
			e.errorf(i.At, "%v is configured twice: it is on %s already; to change it, use 'net set' or import a file", id, name)
			continue
		case len(e.Node.Interfaces) >= peers.MaxNIDsPerPeer:
			return // checkWhole reports the excess
		case !exists:
			e.Node.Interfaces = append(e.Node.Interfaces, lnet.Interface{Net: i.Net, Name: name, Addr: addr})
			kept = keptInterface{values: e.Kept.drivers[i.Net.Type]}
		case seen[id] == nil:
			kept.values = assign(e, interfaceKnobs(i.Net.Type), kept.values, map[string]Setting{}, e.driverSettings(i.Net.Type)...)
		}
		if seen[id] == nil {
			seen[id] = map[string]Setting{}
		}
		e.tune(id, kept, i, seen[id])
		e.warnOfUnequalCredits(id, i, seen[id])
	}
}

// warnOfUnequalCredits is for a file that is meant for a kernel too, which keeps these settings once for each net.
func (e *editor) warnOfUnequalCredits(id nid.NID, i InterfaceEntry, seen map[string]Setting) {
	first := slices.IndexFunc(e.Node.Interfaces, func(other lnet.Interface) bool { return other.Net == id.Net() })
	both := lnet.Config{Interfaces: []lnet.Interface{e.Node.Interfaces[first], e.Node.Interfaces[e.interfaceIndex(id)]}}.Effective().Interfaces
	for _, c := range []struct {
		name       string
		first, own int
	}{{"peer_credits", both[0].PeerCredits, both[1].PeerCredits}, {"credits", both[0].Credits, both[1].Credits}} {
		if s := e.lastGiven(c.name, i, seen); c.own != c.first && !e.Strict {
			e.warnf(s.At, "%s is %d on %s, but %d on %s; lnetd keeps both, and a kernel gives all of %v the first", c.name, c.own, both[1].Name, c.first, both[0].Name, id.Net())
		}
	}
}

func hasDriver(i InterfaceEntry) bool { return slices.Contains(drivers, i.Net.Type) }

// withoutForeign passes over a file's nets that lnetd has no driver for, unless nothing else is left.
func (e *editor) withoutForeign(list []InterfaceEntry) (left []InterfaceEntry) {
	if !slices.ContainsFunc(list, hasDriver) {
		return list
	}
	for _, i := range list {
		if hasDriver(i) || i.At.File == "" {
			left = append(left, i)
			continue
		}
		e.warnf(i.At, "lnetd has no driver for the network %v, so it is skipped", i.Net)
		e.foreign[i.Net] = true
	}
	return left
}

// followLNDTimeout gives the node's lnd_timeout to the interfaces whose timeout was set to 0.
func (e *editor) followLNDTimeout() {
	for at, i := range e.Node.Interfaces {
		if timeout, given := e.Kept.interfaces[nidOf(i)].values["timeout"]; given && timeout == 0 {
			e.Node.Interfaces[at].Timeout = lndTimeout(&e.Node)
		}
	}
}

// tune builds an interface anew from its settings, so that the defaults follow those that they depend on.
func (e *editor) tune(id nid.NID, kept keptInterface, i InterfaceEntry, seen map[string]Setting) {
	knobs, have := interfaceKnobs(id.Net().Type), &e.Node.Interfaces[e.interfaceIndex(id)]
	kept = keptInterface{assign(e, knobs, kept.values, seen, i.Settings...), cmp.Or(i.CPT, kept.cpt)}
	if e.Strict && i.CPT != "" {
		e.notef(i.At, "no effect in lnetd: CPT")
	}
	built := e.Kept.Template
	built.Net, built.Name, built.Addr = have.Net, have.Name, have.Addr
	knobs.store(&built, kept.values)
	if built.Net.Type == nid.TCP && kept.values["conns_per_peer"] == 0 {
		built.ConnsPerPeer = e.host.connsPerPeer(built.Name)
	}
	*have, e.Kept.interfaces[id] = built, kept
	if id.Net().Type != nid.O2IB {
		return
	}
	depth := lnet.Config{Interfaces: []lnet.Interface{built}}.Effective().Interfaces[0].PeerCredits
	if built.PeerCredits != 0 && built.PeerCredits != depth {
		s := e.lastGiven("peer_credits", i, seen)
		e.warnf(s.At, "o2ib cannot have %d %s, and takes %d", built.PeerCredits, s.spelt(), depth)
	}
	if built.HighWater >= depth {
		have.HighWater = depth - 1
		s := e.lastGiven("peercredits_hiw", i, seen)
		e.warnf(s.At, "%s must be below peer_credits, so %d becomes %d", s.spelt(), built.HighWater, depth-1)
	}
}

// lastGiven finds where an interface has a setting from: its entry, or else its driver's options.
func (e *editor) lastGiven(name string, i InterfaceEntry, seen map[string]Setting) Setting {
	last := Setting{At: i.At, Name: name}
	for _, s := range e.driverSettings(i.Net.Type) {
		if s.Name == name {
			last = s
		}
	}
	return cmp.Or(seen[name], last)
}

func (e *editor) existing(i InterfaceEntry) []lnet.Interface {
	found := e.matching(i)
	if len(found) == 0 && i.Name != "" && !e.Strict { // the name outranks the address
		found = e.matching(InterfaceEntry{Net: i.Net, Name: i.Name})
		if _, err := e.host.find(i.Name, i.Addr); err == nil {
			found = nil
		}
	}
	if len(found) == 0 {
		switch {
		case i.Net.Type == nid.Lo:
			e.objectf(i.At, "0@lo is always there, and has no settings")
		case i.Addr.IsValid():
			e.objectf(i.At, "the node has no interface %v: see 'lnetd net show'", nid.FromAddr(i.Addr, i.Net))
		case i.Name != "":
			e.objectf(i.At, "the node has no interface %s on %v: see 'lnetd net show'", i.Name, i.Net)
		case i.Net != nid.Net{}:
			e.objectf(i.At, "the node has no network %v: see 'lnetd net show'", i.Net)
		}
	}
	return found
}

func (e *editor) tuneInterfaces() {
	for _, i := range e.Document.Interfaces {
		for _, have := range e.existing(i) {
			e.tune(nidOf(have), e.Kept.interfaces[nidOf(have)], i, map[string]Setting{})
		}
	}
}

func (e *editor) deleteInterfaces() {
	for _, i := range e.named() {
		found := e.existing(i)
		// A file leaves out only the address that is its interface's first.
		if first, err := e.host.find(i.Name, i.Addr); err == nil && i.Name != "" && !e.Strict {
			if exact := e.matching(InterfaceEntry{Net: i.Net, Addr: first.Prefix.Addr()}); len(exact) > 0 {
				found = exact
			}
		}
		for _, have := range found {
			delete(e.Kept.interfaces, nidOf(have))
		}
		e.Node.Interfaces = slices.DeleteFunc(e.Node.Interfaces, func(have lnet.Interface) bool { return slices.Contains(found, have) })
	}
	e.deleteStrandedRoutes()
}

func (e *editor) deleteStrandedRoutes() {
	e.Node.Routes = slices.DeleteFunc(e.Node.Routes, func(r lnet.Route) bool {
		stranded := !e.isLocal(r.Gateway.Net())
		if stranded {
			e.warnf(Position{}, "the route to %v via %v is deleted with its gateway's net", r.Net, r.Gateway)
			delete(e.Kept.routes, keyOf(r))
		}
		return stranded
	})
}
