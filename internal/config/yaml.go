package config

import (
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lnetd/lnetd/nid"
)

// PeerConfigured is the bit of lnetctl's "peer state" that marks a peer configured by hand.
const PeerConfigured = 1 << 3

var (
	sections    = []string{"net", "ip2nets", "route", "routing", "buffers", "peer", "global", "udsp", "numa", "statistics", "ping", "discover"}
	sectionKeys = keys{
		what: "an LNet configuration", known: sections, lists: sections,
		former: map[string]string{"buffer": "buffers"},
	}
	routeKeys = keys{
		what: "a route", known: append([]string{"net", "gateway"}, routeKnobs.names()...),
		saved: []string{"state", "type", "seq_no", "detail"}, former: map[string]string{"hops": "hop", "hopcount": "hop", "prio": "priority"},
	}
	peerKeys = keys{
		what: "a peer", known: []string{"primary nid", "Multi-Rail", "peer ni", "peer state", "non_mr"},
		saved: []string{"seq_no", "detail"}, former: map[string]string{"primnid": "primary nid", "nids": "peer ni"}, lists: []string{"peer ni"},
	}
	peerNIKeys = keys{
		what: "a peer's NID", known: []string{"nid"}, lists: []string{"nid"},
		saved: []string{
			"state", "max_ni_tx_credits", "available_tx_credits", "min_tx_credits", "tx_q_num_of_buf", "available_rtr_credits", "min_rtr_credits",
			"refcount", "statistics", "sent_stats", "received_stats", "dropped_stats", "health stats", "udsp info", "send_count", "recv_count", "drop_count",
		},
	}
	privateGlobals = append(OtherSettings(), "accept", "allow")
	globalKeys     = keys{
		what: "`global`", known: slices.Concat(globalKnobs.names(), privateGlobals), saved: []string{"lnd_timeout", "seq_no"},
		aliases: map[string]string{"max_intf": "max_interfaces"}, former: map[string]string{"maxintf": "max_interfaces"},
		lists: slices.Concat(globalKnobs.names(), privateGlobals),
	}
	bufferKeys = keys{what: "`buffers`", known: []string{"tiny", "small", "large"}, saved: []string{"seq_no"}}
	ruleKeys   = keys{what: "a rule", known: []string{"idx", "src", "dst", "rte", "action", "priority"}, saved: []string{"seq_no"}}
)

func (r *reader) readSections(root *yaml.Node) {
	if root.Kind == yaml.ScalarNode && !isEmpty(root) {
		r.errorf(r.at(root.Line), "this is not lnet.conf, a modprobe file or lnet_routes.conf: those begin like `net:`, `options lnet` and `tcp1: {`")
		return
	}
	for _, p := range r.fields(root, sectionKeys) {
		r.Sections[p.key.Text] = true
		each := func(read func(*yaml.Node)) {
			for _, entry := range items(p.value) {
				if entry.Kind == yaml.MappingNode {
					read(entry)
				} else {
					r.pairs(entry, "an entry of `"+p.key.Text+"`") // pairs reports what is wrong with the entry
				}
			}
		}
		switch p.key.Text {
		case "net":
			each(r.readNet)
		case "ip2nets":
			each(r.readNetRule)
		case "route":
			each(r.readRoute)
		case "peer":
			each(r.readPeer)
		case "udsp":
			each(r.readRule)
		case "routing":
			r.readRouting(p)
		case "buffers":
			r.readRenamed(p, bufferKeys, "%s_buffers")
		case "numa":
			r.readRenamed(p, keys{what: "`numa`", known: []string{"range"}, saved: []string{"seq_no"}}, "numa_%s")
		case "global":
			r.readGlobal(p)
		case "ping":
			r.Pings = append(r.Pings, r.readContacts(p)...)
		case "discover":
			r.Discoveries = append(r.Discoveries, r.readContacts(p)...)
		}
	}
}

func (r *reader) readGlobal(section pair) {
	f := r.fields(section.value, globalKeys)
	r.Settings = append(r.Settings, readSettings(r, f, nodeKnobs)...)
	for _, p := range f {
		if slices.Contains(privateGlobals, p.key.Text) {
			r.warnUnlessPrivate(p)
		}
		switch p.key.Text {
		case "accept":
			r.Accept, _ = r.scalar(p)
		case "allow":
			r.Allow, _ = r.scalar(p)
		}
	}
}

// readContacts reads the NIDs of a `ping` or `discover` section.
func (r *reader) readContacts(section pair) []nid.NID {
	k := keys{what: "`" + section.key.Text + "`", known: []string{"nids", "primary nid"}, saved: []string{"seq_no", "timeout", "force"}, lists: []string{"nids", "primary nid"}}
	return r.nidsIn(r.fields(section.value, k))
}

func (r *reader) nidsIn(f fields) (nids []nid.NID) {
	for _, p := range f {
		for _, w := range r.words(p) {
			nids = append(nids, r.nids(w)...)
		}
	}
	return nids
}

// readRenamed reads settings whose keys are part of their names.
func (r *reader) readRenamed(section pair, k keys, pattern string) {
	f := r.fields(section.value, k)
	for i := range f {
		f[i].key.Text = strings.Replace(pattern, "%s", f[i].key.Text, 1)
	}
	r.Settings = append(r.Settings, readSettings(r, f, nodeKnobs)...)
}

func (r *reader) readRouting(section pair) {
	k := keys{what: "`routing`", known: []string{"enable"}, saved: []string{"seq_no"}, misplaced: map[string][]string{"`buffers`": bufferKeys.known}}
	pairs := []pair{{Word{section.key.At, "enable"}, section.value, section.written}}
	if section.value.Kind != yaml.ScalarNode {
		pairs = r.pairs(section.value, k.what)
	} else if !isEmpty(section.value) {
		r.warnf(section.key.At, "write `enable: %s` under `routing`: stock lnetctl refuses or ignores a bare value", section.value.Value)
	}
	for _, p := range pairs {
		if strings.HasPrefix(strings.ToLower(p.key.Text), "cpt[") { // the saved state of the pools
			continue
		}
		if _, known := r.keyName(p, k); !known {
			continue
		}
		w, given := r.scalar(p)
		// 2.17 exports these while routing is stopping, and starting.
		if settled, passing := map[string]string{"2": "0", "3": "1"}[w.Text]; passing {
			r.notef(w.At, "enable: %s was saved while routing changed, and is read as %s", w.Text, settled)
			w.Text = settled
		}
		if given {
			if s, ok := readSetting(r, nodeKnobs, "routing", p.written, w); ok {
				r.Settings = append(r.Settings, s)
			}
		}
	}
}

func (r *reader) readRoute(entry *yaml.Node) {
	f := r.fields(entry, routeKeys)
	route := RouteEntry{At: r.at(entry.Line), Settings: readSettings(r, f, routeKnobs)}
	if name, given := r.scalar(f.find("net")); given {
		var ok bool
		if route.Net, ok = r.net(name); !ok {
			return
		}
	}
	gateways := r.words(f.find("gateway"))
	if len(gateways) == 0 {
		r.Routes = append(r.Routes, route)
	}
	for _, w := range gateways {
		for _, route.Gateway = range r.nids(w) {
			r.Routes = append(r.Routes, route)
			r.gateways[route.Gateway] = true
		}
	}
}

func (r *reader) numberIn(f fields, name string, high int64) (value int64, given bool) {
	w, given := r.scalar(f.find(name))
	if !given {
		return 0, false
	}
	value, err := ParseValue(name, w.Text)
	knobs := table[struct{}]{{name: name, high: high}}
	return value, r.check(w.At, err) && r.check(w.At, knobs.check(Setting{Name: name, Value: value}))
}

func (r *reader) readPeer(entry *yaml.Node) {
	f, peer := r.fields(entry, peerKeys), Peer{At: r.at(entry.Line)}
	if w, given := r.scalar(f.find("primary nid")); given {
		primary := r.nids(w)
		if len(primary) > 1 {
			r.errorf(w.At, "a peer has one primary NID, not %d: write an entry for each peer", len(primary))
		}
		if len(primary) != 1 {
			return
		}
		peer.Primary = primary[0]
	}
	if on, given := r.numberIn(f, "Multi-Rail", 1); given {
		peer.MultiRail = new(on == 1)
	} else if off, given := r.numberIn(f, "non_mr", 1); given {
		peer.MultiRail = new(off == 0)
	}
	state, saved := r.numberIn(f, "peer state", math.MaxUint32)
	peer.Learned = saved && state&PeerConfigured == 0
	for _, p := range f {
		if p.key.Text == "peer ni" {
			peer.NIDs = append(peer.NIDs, r.readPeerNIDs(p)...)
		}
	}
	if !peer.Primary.IsValid() && len(peer.NIDs) > 0 {
		peer.Primary = peer.NIDs[0]
	}
	if len(peer.NIDs) > 1 && slices.ContainsFunc(peer.NIDs, func(id nid.NID) bool { return r.gateways[id] }) {
		r.notef(peer.At, "stock lnetctl does not configure a peer that is already a gateway, and 2.17.0 skips those after it: for stock, put `peer` before `route`")
	}
	r.Peers = append(r.Peers, peer)
}

func (r *reader) readPeerNIDs(list pair) (nids []nid.NID) {
	for _, item := range items(list.value) {
		named := fields{{list.key, item, list.written}}
		if item.Kind == yaml.MappingNode && len(item.Content) > 0 && item.Content[0].Tag != "!!int" {
			named = r.fields(item, peerNIKeys)
		}
		nids = append(nids, r.nidsIn(named)...)
	}
	return nids
}

func (r *reader) readRule(entry *yaml.Node) {
	f, rule := r.fields(entry, ruleKeys), Rule{At: r.at(entry.Line)}
	pattern := func(name string) (p nid.Pattern) {
		if w, given := r.scalar(f.find(name)); given && w.Text != "NA" {
			r.check(w.At, p.UnmarshalText([]byte(r.lowered(w))))
		}
		return p
	}
	rule.Source, rule.Destination, rule.Gateway = pattern("src"), pattern("dst"), pattern("rte")
	if index, given := r.numberIn(f, "idx", most); given {
		rule.Index = new(int(index))
	}
	if p := f.find("priority"); p.value != nil {
		r.warnf(p.key.At, "put `priority` under `action`: stock lnetctl ignores it here")
	}
	f = append(r.fields(f.find("action").value, keys{what: "`action`", known: []string{"priority"}}), f...)
	priority, given := r.numberIn(f, "priority", math.MaxUint32)
	if given && !rule.Destination.IsZero() && !IsRanking(rule.Rule) { // lnetctl 2.17.0 exports one after an import
		r.warnf(rule.At, "a rule that pairs two patterns takes no priority, so it is ignored")
		priority, given = 0, false
	}
	rule.Priority, rule.HasPriority = uint32(priority), given
	if n := len(r.Rules); n > 0 && r.Rules[n-1].HasPriority && !given && !rule.Source.IsZero() {
		r.notef(rule.At, "lnetctl 2.17.0 gives this rule the priority of the one before it")
	}
	r.Rules = append(r.Rules, rule)
}
