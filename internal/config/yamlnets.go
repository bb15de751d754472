package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lnetd/lnetd/nid"
)

var (
	interfaceKeys = keys{
		what:  "an interface",
		known: []string{"nid", "interfaces", "tunables", "lnd tunables", "CPT"},
		saved: []string{
			"status", "statistics", "sent_stats", "received_stats", "dropped_stats", "health stats", "udsp info", "dev cpt", "tcp bonding",
			"seq_no", "detail", "down because",
		},
		former:    map[string]string{"smp": "CPT", "interface": "interfaces"},
		misplaced: map[string][]string{"`tunables`": commonKnobs.names(), "`lnd tunables`": o2ibKnobs.names()},
	}
	// Old files have no list of interfaces: their keys stand in the net's entry.
	netKeys = keys{
		what: "a net", known: append([]string{"net type", "local NI(s)"}, interfaceKeys.known...), saved: interfaceKeys.saved,
		former:    map[string]string{"net": "net type", "localni": "local NI(s)", "smp": "CPT", "interface": "interfaces"},
		misplaced: interfaceKeys.misplaced, lists: []string{"local NI(s)"},
	}
	netRuleKeys = keys{
		what: "a rule of ip2nets", known: []string{"net-spec", "ip-range", "interfaces", "tunables", "lnd tunables", "CPT"},
		saved: []string{"seq_no"}, former: interfaceKeys.former, misplaced: interfaceKeys.misplaced,
	}
	tunableKeys = keys{
		what: "`tunables`", known: append(commonKnobs.names(), "CPT"), former: map[string]string{"smp": "CPT"},
		misplaced: map[string][]string{"`lnd tunables`": o2ibKnobs.names()},
	}
	cptSyntax = regexp.MustCompile(`^(\d{1,4})(?:-(\d{1,4})(?:/\d{1,4})?)?$`)
)

func driverKeys(t nid.Type) keys {
	misplaced := map[string][]string{"`tunables`": commonKnobs.names(), "an o2ib net": o2ibKnobs.names()}
	return keys{what: "`lnd tunables`", known: driverKnobs(t).names(), misplaced: misplaced}
}

func (r *reader) readNet(entry *yaml.Node) {
	f := r.fields(entry, netKeys)
	var net nid.Net
	if name, given := r.scalar(f.find("net type")); given {
		var ok bool
		if net, ok = r.net(name); !ok {
			return
		}
	}
	if len(f) > 0 && f[0].key.Text != "net type" {
		r.warnf(r.at(entry.Line), "begin the entry with `net type`: Lustre 2.17 refuses it otherwise")
	}
	var listed []*yaml.Node
	for _, p := range f {
		if p.key.Text == "local NI(s)" {
			listed = append(listed, items(p.value)...)
		}
	}
	if len(listed) == 0 {
		r.Interfaces = append(r.Interfaces, r.readInterfaces(r.at(entry.Line), net, f)...)
		return
	}
	shared := slices.DeleteFunc(f, func(p pair) bool { return !slices.Contains(interfaceKeys.known, p.key.Text) })
	for _, p := range shared {
		if p.key.Text == "nid" || p.key.Text == "interfaces" {
			r.errorf(p.key.At, "`%s` stands beside `local NI(s)`: indent it under one of its entries", p.key.Text)
		}
	}
	for _, item := range listed {
		own := r.fields(item, interfaceKeys)
		r.Interfaces = append(r.Interfaces, r.readInterfaces(r.at(item.Line), net, slices.Concat(shared, own))...)
	}
}

// readInterfaces reads an entry, which may name several. With a zero net, the NID gives it.
func (r *reader) readInterfaces(at Position, net nid.Net, f fields) (list []InterfaceEntry) {
	i := InterfaceEntry{At: at, Net: net}
	f = r.withTunablesHoisted(f)
	if w, given := r.scalar(f.find("nid")); given {
		r.readLocalNID(&i, w, f)
	}
	if i.Net.Type == nid.Lo {
		r.notef(at, "lo is skipped; lnetctl 2.17 refuses a file that has it, so give that an export made with --backup")
		return nil
	}
	if i.Net.Type == 0 {
		r.errorf(at, "the entry names no net: add `net type: tcp`, or another net")
		return nil
	}
	if hasDriver(i) { // another net's tunables are unknown; applying says that there is no driver
		r.readTunables(&i, f)
	}
	for _, w := range r.words(f.find("interfaces")) {
		if brackets.MatchString(w.Text) {
			r.noEffect(w.At, "CPT")
		}
		for _, name := range strings.FieldsFunc(brackets.ReplaceAllString(w.Text, ""), func(c rune) bool { return c == ',' || c == ' ' }) {
			i.At, i.Name = w.At, name
			list = append(list, i)
		}
	}
	if len(list) == 0 {
		list = append(list, i)
	}
	if !r.spend(at, len(list)*len(list)) {
		return nil
	}
	for k := range list {
		for _, other := range list {
			if i.Addr.IsValid() && other.Name != list[k].Name {
				list[k].Siblings = append(list[k].Siblings, other.Name)
			}
		}
	}
	return list
}

// withTunablesHoisted moves `lnd tunables` out of `interfaces`, where Lustre 2.9 has them.
func (r *reader) withTunablesHoisted(f fields) (hoisted fields) {
	for _, p := range f {
		if p.key.Text != "interfaces" || p.value.Kind != yaml.MappingNode {
			hoisted = append(hoisted, p)
			continue
		}
		names := *p.value
		names.Content = nil
		for kv := range slices.Chunk(p.value.Content, 2) {
			if name, found := spelling(kv[0].Value, []string{"lnd tunables"}); found {
				at := r.at(kv[0].Line)
				r.warnf(at, "`%s` stands under `%s`, as in Lustre 2.9: later releases need it beside that", kv[0].Value, p.written)
				hoisted = append(hoisted, pair{Word{at, name}, target(kv[1]), kv[0].Value})
			} else {
				names.Content = append(names.Content, kv...)
			}
		}
		p.value = &names
		hoisted = append(hoisted, p)
	}
	return hoisted
}

func (r *reader) readLocalNID(i *InterfaceEntry, w Word, f fields) {
	text := r.lowered(w)
	address, netName, hasNet := strings.Cut(text, "@")
	if net, err := nid.ParseNet(netName); err == nil && i.Net.Type == 0 {
		i.Net = net
	} else if hasNet && net != i.Net && i.Net.Type != 0 {
		r.warnf(w.At, "nid %s is not on %v, which `net type` names; using %[2]v", w.Text, i.Net)
	}
	if !hasDriver(*i) {
		return
	}
	id, err := nid.Parse(address + "@" + i.Net.String())
	names := r.words(f.find("interfaces"))
	switch {
	case err == nil:
		i.Addr, i.AddrAt = id.Addr(), w.At
	case len(names) > 0:
		r.warnf(w.At, "nid %s is not an address; using %s's", w.Text, names[0].Text)
	default:
		r.errorf(w.At, "%w, or name the interface under `interfaces`", err)
	}
}

func (r *reader) readTunables(i *InterfaceEntry, f fields) {
	for _, p := range f {
		switch p.key.Text {
		case "CPT":
			i.CPT = r.readCPT(p)
		case "tunables":
			inner := r.fields(p.value, tunableKeys)
			i.Settings = append(i.Settings, readSettings(r, inner, commonKnobs)...)
			if cpt := inner.find("CPT"); cpt.value != nil {
				i.CPT = r.readCPT(cpt)
			}
		case "lnd tunables":
			inner := r.fields(p.value, driverKeys(i.Net.Type))
			i.Settings = append(i.Settings, readSettings(r, inner, driverKnobs(i.Net.Type))...)
			for _, name := range ownO2IBKnobs.names() {
				if own := inner.find(name); own.value != nil {
					r.warnUnlessPrivate(own)
				}
			}
			if mod, given := r.scalar(inner.find("map_on_demand")); given && strings.Trim(mod.Text, "0123456789") != "" {
				r.warnf(mod.At, "write map_on_demand as 1 or 0: lnetctl 2.17.0 exports `%s` but refuses to import it", mod.Text)
			}
		}
	}
}

func (r *reader) readCPT(p pair) string {
	var parts []string
	for _, w := range r.words(p) {
		parts = append(parts, w.Text)
	}
	if len(parts) == 0 && p.value.Kind != yaml.SequenceNode {
		return ""
	}
	r.noEffect(p.key.At, "CPT")
	cpt, err := ParseCPT(strings.Join(parts, ","))
	r.check(p.key.At, err)
	return cpt
}

// ParseCPT reads a list of CPU partitions, and returns it as lnetctl shows it.
func ParseCPT(text string) (string, error) {
	var all []int
	for item := range strings.SplitSeq(strings.Trim(strings.Join(strings.Fields(text), ""), "[]"), ",") {
		numbers, err := expandList(item)
		if err != nil || !cptSyntax.MatchString(item) || len(all) > 1<<14 {
			return "", fmt.Errorf("%q is not a list of CPU partitions: write one like [0,1] or [0-3]", text)
		}
		for _, number := range numbers {
			n, _ := strconv.Atoi(number) // the pattern admits only digits
			all = append(all, n)
		}
	}
	slices.Sort(all)
	return strings.ReplaceAll(fmt.Sprint(slices.Compact(all)), " ", ","), nil
}

func (r *reader) readNetRule(entry *yaml.Node) {
	f, at := r.fields(entry, netRuleKeys), r.at(entry.Line)
	spec, given := r.scalar(f.find("net-spec"))
	if !given {
		r.errorf(at, "the rule names no net: add `net-spec: tcp`, or another net")
		return
	}
	var patterns []string
	ranges := f.find("ip-range")
	for _, w := range r.words(ranges) {
		patterns = append(patterns, splitWords(w.Text)...)
	}
	rule := NetRule{At: at, Selects: true, Ranges: r.addressRanges(ranges.key.At, patterns)}
	for _, inSpec := range r.readNetworks(spec) {
		for _, i := range r.readInterfaces(at, inSpec.Net, f) {
			if inSpec.Name != "" && i.Name != "" {
				r.errorf(spec.At, "both `net-spec` and `interfaces` name interfaces: keep one")
			}
			i.Name += inSpec.Name
			rule.Interfaces = append(rule.Interfaces, i)
		}
	}
	r.NetRules = append(r.NetRules, rule)
}
