package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/nid"
)

// This file reads the values of the module options networks, ip2nets and routes.

var (
	brackets    = regexp.MustCompile(`\[[^\[\]]*\]`)
	netName     = regexp.MustCompile(`(?:^|,)[^(),]*(?:\([^()]*\))?`)
	ruleInText  = regexp.MustCompile(`(?i)\b(?:tcp|o2ib)\S*\s+(?:\d+\s+)?[\d*\[][^\s.]*\.\S*\.\S*\..*`)
	numericSpan = regexp.MustCompile(`^(\d{1,9})-(\d{1,9})(?:/([1-9]\d{0,8}))?$`)
)

func (r *reader) readNetworks(value Word) (interfaces []InterfaceEntry) {
	text := netName.ReplaceAllStringFunc(value.Text, func(entry string) string {
		net, names, hasNames := strings.Cut(entry, "(")
		net = r.lowered(Word{value.At, net})
		if hasNames {
			return net + "(" + names
		}
		return net
	})
	parsed, err := lnet.ParseNetworks(text)
	if !r.check(value.At, err) || !r.spend(value.At, len(parsed)) {
		return nil
	}
	if brackets.MatchString(text) {
		r.notef(value.At, "CPU partitions (CPT) are ignored")
	}
	for _, i := range parsed {
		interfaces = append(interfaces, InterfaceEntry{At: value.At, Net: i.Net, Name: i.Name})
	}
	return interfaces
}

// entries splits a value into the words of each entry. A comment runs to the next semicolon.
func (r *reader) entries(value Word) (entries [][]string) {
	for entry := range strings.SplitSeq(value.Text, ";") {
		entry, comment, _ := strings.Cut(entry, "#")
		if hidden := ruleInText.FindString(comment); hidden != "" {
			r.warnf(value.At, "the comment hides the rule `%s`; end it with `;`", strings.TrimSpace(hidden))
		}
		if words := splitWords(entry); len(words) > 0 {
			entries = append(entries, words)
		}
	}
	return entries
}

// splitWords splits at blanks, except inside brackets and parentheses.
func splitWords(text string) []string {
	depth := 0
	words := strings.FieldsFunc(text, func(c rune) bool {
		switch c {
		case '[', '(':
			depth++
		case ']', ')':
			depth--
		}
		return depth <= 0 && (c == ' ' || c == '\t')
	})
	for i, word := range words {
		words[i] = strings.Join(strings.Fields(word), "")
	}
	return words
}

// ReadIP2Nets reads rules like those of the ip2nets option.
func ReadIP2Nets(text string) ([]NetRule, Report) {
	r := newReader(NoLookup)
	r.readIP2Nets(Word{Text: text})
	return r.NetRules, r.Report
}

func (r *reader) readIP2Nets(value Word) {
	entries := r.entries(value)
	if len(entries) == 0 {
		r.errorf(value.At, "ip2nets has no rule: write one like tcp(eth0) 192.0.2.*")
	}
	for _, words := range entries {
		if len(words) == 1 {
			r.errorf(value.At, "the ip2nets rule `%s` has no address pattern: write it like tcp(eth0) 192.0.2.*", words[0])
			continue
		}
		rule := NetRule{At: value.At, Interfaces: r.readNetworks(Word{value.At, words[0]}), Ranges: r.addressRanges(value.At, words[1:])}
		r.NetRules = append(r.NetRules, rule)
	}
}

func (r *reader) addressRanges(at Position, patterns []string) nid.Pattern {
	if len(patterns) == 0 {
		return nid.Pattern{}
	}
	ranges, err := nid.ParsePattern(strings.Join(patterns, "@tcp ") + "@tcp")
	if err != nil {
		r.errorf(at, "%q is not a list of address patterns: write them like 192.0.2.[2-20/2] or 10.*.*.*, with `;` between rules", strings.Join(patterns, " "))
	}
	return ranges
}

// expand multiplies a word by the lists in its brackets.
func expand(word string) ([]string, error) {
	words, done := []string{""}, 0
	for _, span := range brackets.FindAllStringIndex(word, -1) {
		items, err := expandList(word[span[0]+1 : span[1]-1])
		if err != nil {
			return nil, err
		}
		if count := len(words) * len(items); count > nid.MaxExpansion || count*len(word) > MaxFileSize || span[1] > 1024 {
			return nil, fmt.Errorf("%s stands for too much: narrow it", word)
		}
		var longer []string
		for _, head := range words {
			for _, item := range items {
				longer = append(longer, head+word[done:span[0]]+item)
			}
		}
		words, done = longer, span[1]
	}
	for i := range words {
		words[i] += word[done:]
	}
	return words, nil
}

func expandList(list string) (items []string, err error) {
	for item := range strings.SplitSeq(list, ",") {
		span := numericSpan.FindStringSubmatch(item)
		if span == nil {
			items = append(items, item)
			continue
		}
		low, _ := strconv.Atoi(span[1]) // the pattern admits only numbers, and no step gives 0
		high, _ := strconv.Atoi(span[2])
		step, _ := strconv.Atoi(span[3])
		step = max(step, 1)
		if low > high || len(items)+(high-low)/step >= nid.MaxExpansion {
			return nil, fmt.Errorf("[%s] is empty or too wide: write LOW-HIGH or LOW-HIGH/STEP", item)
		}
		for n := low; n <= high; n += step {
			items = append(items, strconv.Itoa(n))
		}
	}
	return items, nil
}

func (r *reader) expand(at Position, words ...string) (all []Word) {
	for _, word := range words {
		if !r.spend(at, 0) {
			return nil
		}
		expanded, err := expand(word)
		if !r.check(at, err) {
			r.items += nid.MaxExpansion
		}
		r.spend(at, len(expanded))
		for _, text := range expanded {
			all = append(all, Word{at, text})
		}
	}
	return all
}

// readRoutesOption reads entries of the form NETS [HOPS] GATEWAY[:PRIORITY]...
func (r *reader) readRoutesOption(value Word) {
	for _, words := range r.entries(value) {
		template, gateways := RouteEntry{At: value.At, SiteWide: true}, words[1:]
		if len(gateways) > 0 && strings.Trim(gateways[0], "-0123456789") == "" {
			hop, _ := readSetting(r, routeKnobs, "hop", "hop", Word{value.At, gateways[0]})
			template.Settings, gateways = []Setting{hop}, gateways[1:]
		}
		if len(gateways) == 0 {
			r.errorf(value.At, "the route to %s has no gateway: write it like tcp1 192.0.2.1@tcp", words[0])
		}
		routes := r.readGateways(template, gateways)
		for _, name := range r.expand(value.At, words[0]) {
			net, ok := r.net(name)
			if !ok || !r.spend(value.At, len(routes)) {
				break
			}
			for _, route := range routes {
				route.Net = net
				r.Routes = append(r.Routes, route)
			}
		}
	}
}

func (r *reader) readGateways(template RouteEntry, words []string) (routes []RouteEntry) {
	priorities := map[int64]bool{}
	for _, word := range r.expand(template.At, words...) {
		gateway, text, given := strings.Cut(word.Text, ":")
		priority := Setting{At: word.At, Name: "priority"}
		if given {
			priority, _ = readSetting(r, routeKnobs, "priority", "priority", Word{word.At, text})
		}
		priorities[priority.Value] = true
		route := template
		route.Settings = append(slices.Clip(template.Settings), priority)
		if host, _, _ := strings.Cut(gateway, "@"); naming.IsHostName(host) {
			r.warnf(word.At, "a kernel does not look up `%s`: write its address", host)
		}
		for _, route.Gateway = range r.nids(Word{word.At, gateway}) {
			routes = append(routes, route)
		}
	}
	if len(priorities) > 1 {
		r.warnf(template.At, "a kernel gives all gateways of an entry the last one's priority: write an entry for each priority")
	}
	return routes
}
