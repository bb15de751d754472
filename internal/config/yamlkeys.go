package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lnetd/lnetd/nid"
)

// This file reads the shapes that people use for maps, lists and values.

// keys describes one kind of map.
type keys struct {
	what  string
	known []string
	// saved are keys that hold state, which an export has and an import passes over.
	saved []string
	// aliases maps other names that stock takes too to the known ones.
	aliases map[string]string
	// former maps other names to the known ones.
	former map[string]string
	// misplaced lists the keys that are put here by mistake, by where they belong.
	misplaced map[string][]string
	// lists are the keys that may be repeated.
	lists []string
}

type pair struct {
	key   Word
	value *yaml.Node
	// written is the key as the file has it.
	written string
}

// fields are a map's pairs, in order, under their known names.
type fields []pair

// find returns the first pair of this name. If there is none, the pair's value is nil, which reads as empty.
func (f fields) find(name string) pair {
	if i := slices.IndexFunc(f, func(p pair) bool { return p.key.Text == name }); i >= 0 {
		return f[i]
	}
	return pair{}
}

func target(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isEmpty(n *yaml.Node) bool {
	if n == nil {
		return true
	}
	return n.Kind == yaml.ScalarNode && (n.Tag == "!!null" || n.Value == "")
}

// items returns a list's items. Anything else is a list of one.
func items(n *yaml.Node) (list []*yaml.Node) {
	n = target(n)
	if isEmpty(n) {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	for _, item := range n.Content {
		list = append(list, items(item)...)
	}
	return list
}

// pairs returns the pairs of a map, or of all the maps in a list.
func (r *reader) pairs(n *yaml.Node, what string) (list []pair) {
	var inherited []pair
	for _, item := range items(n) {
		if item.Kind != yaml.MappingNode {
			r.errorf(r.at(item.Line), "%s needs keys and values, not %q: write `key: value`, with a space after the colon", what, item.Value)
			continue
		}
		for kv := range slices.Chunk(item.Content, 2) {
			if kv[0].Tag == "!!merge" {
				r.warnf(r.at(kv[0].Line), "stock lnetctl does not merge with `<<`: write the keys out")
				inherited = append(inherited, r.pairs(kv[1], what)...)
			} else {
				key := target(kv[0]).Value
				list = append(list, pair{Word{r.at(kv[0].Line), key}, target(kv[1]), key})
			}
		}
	}
	if len(inherited) == 0 {
		return list
	}
	seen := map[string]bool{}
	for _, p := range list {
		seen[p.key.Text] = true
	}
	for _, p := range inherited {
		if !seen[p.key.Text] {
			list = append(list, p)
			seen[p.key.Text] = true
		}
	}
	return list
}

// fields reads a map, and reports every key that it does not return.
func (r *reader) fields(n *yaml.Node, k keys) (found fields) {
	var single fields // no more of these than there are known keys
	for _, p := range r.pairs(n, k.what) {
		if r.givesUp() {
			break
		}
		name, known := r.keyName(p, k)
		if !known {
			continue
		}
		p.key.Text = name
		if !slices.Contains(k.lists, name) {
			if earlier := single.find(name); earlier.value != nil {
				if p.value.Kind != yaml.ScalarNode || earlier.value.Kind != yaml.ScalarNode || p.value.Value != earlier.value.Value {
					r.errorf(p.key.At, "%s already has `%s`, on line %d: remove one, or begin a new entry with `- `", k.what, p.written, earlier.key.At.Line)
				}
				continue
			}
			single = append(single, p)
		}
		found = append(found, p)
	}
	return found
}

func (r *reader) keyName(p pair, k keys) (name string, known bool) {
	at, written := p.key.At, p.key.Text
	if slices.Contains(k.saved, written) {
		return "", false
	}
	if name = k.aliases[written]; name != "" {
		return name, true
	}
	if name, known = spelling(written, k.known); known {
		if name != written {
			r.warnf(at, "write `%s`: stock lnetctl compares keys by exact case and spelling, and silently ignores or refuses `%s`", name, written)
		}
		return name, true
	}
	name = k.former[fold(written)]
	if name != "" {
		r.warnf(at, "write `%s`; `%s` is not a key of Lustre 2.17, which refuses or ignores it", name, written)
		return name, true
	}
	if _, saved := spelling(written, k.saved); !saved && r.tolerates(at) {
		r.unknownKey(p, k)
	}
	return "", false
}

func (r *reader) unknownKey(p pair, k keys) {
	at, written := p.key.At, p.key.Text
	for home, names := range k.misplaced {
		if _, belongs := spelling(written, names); !belongs {
			continue
		}
		if proper, found := spelling(written, interfaceKnobs(nid.O2IB).names()); found && proper != written {
			home += ", where it is spelt `" + proper + "`"
		}
		r.warnf(at, "`%s` is ignored here, as stock ignores it: it belongs under %s", written, home)
		return
	}
	unknownSection := k.what == sectionKeys.what && p.value.Anchor == ""
	if near := nearest(written, k.known); near != "" {
		r.errorf(at, "%s has no key `%s`; did you mean `%s`?", k.what, written, near)
	} else if isStructural(written) || unknownSection {
		r.errorf(at, "invalid key `%s`: check its indentation; %s has the keys %s", written, k.what, strings.Join(k.known, ", "))
	} else {
		r.warnf(at, "%s has no key `%s`, so it is ignored", k.what, written)
	}
}

// isStructural reports whether ignoring a key would lose a whole interface, route, peer or section.
func isStructural(key string) bool {
	_, found := spelling(key, structuralKeys)
	return found || strings.Trim(key, "0123456789") == ""
}

var structuralKeys = []string{
	"net", "route", "peer", "global", "routing", "buffers", "udsp", "ip2nets", "net type", "local NI(s)", "nid", "interfaces",
	"tunables", "lnd tunables", "gateway", "primary nid", "peer ni", "net-spec", "ip-range", "src", "dst", "rte", "action",
}

// scalar returns a key's single value, unless it is empty.
func (r *reader) scalar(p pair) (Word, bool) {
	list := items(p.value)
	switch {
	case len(list) == 0:
		return Word{}, false
	case len(list) > 1 || list[0].Kind != yaml.ScalarNode:
		r.errorf(p.key.At, "`%s` takes one value: put it after the colon, in quotes if it has brackets, and fill in any template", p.written)
		return Word{}, false
	}
	return Word{p.key.At, strings.TrimSpace(list[0].Value)}, true
}

// words returns values that are written alone, as a list, or under the keys 0, 1 and so on.
func (r *reader) words(p pair) (list []Word) {
	for _, item := range items(p.value) {
		if item.Kind == yaml.ScalarNode {
			list = append(list, Word{r.at(item.Line), strings.TrimSpace(item.Value)})
			continue
		}
		for _, numbered := range r.pairs(item, p.key.Text) {
			if strings.Trim(numbered.key.Text, "0123456789") != "" {
				r.errorf(numbered.key.At, "`%s` stands under `%s`, whose keys are 0, 1 and so on: check its indentation", numbered.key.Text, p.key.Text)
			} else if w, ok := r.scalar(numbered); ok {
				list = append(list, w)
			}
		}
	}
	return list
}

// readSettings returns the fields that are knobs.
func readSettings[T any](r *reader, f fields, knobs table[T]) (settings []Setting) {
	for _, p := range f {
		if _, known := knobs.find(p.key.Text); !known {
			continue
		}
		if isEmpty(p.value) {
			r.warnf(p.key.At, "`%s` has no value, so it is ignored", p.written)
		}
		if w, given := r.scalar(p); given {
			if s, ok := readSetting(r, knobs, p.key.Text, p.written, w); ok {
				settings = append(settings, s)
			}
		}
	}
	return settings
}
