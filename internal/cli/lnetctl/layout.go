package lnetctl

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
)

// Scripts read lnetctl's YAML by line and column, so it is laid out here. The YAML library only quotes.

// layout is the release of lnetctl whose output is matched.
type layout cmdline.Layout

const (
	layout215 = layout(cmdline.Layout215)
	layout217 = layout(cmdline.Layout217)
)

// indentation says how far what is under a key stands from it, at the top and further down.
type indentation struct {
	topMap, topList, innerMap, innerList int
	dash                                 string
}

var (
	classic = indentation{4, 4, 4, 2, "- "}
	wide    = indentation{6, 0, 6, 0, "-     "}
	compact = indentation{2, 0, 2, 0, "- "}
)

// or returns the indentation of a section that 2.17 has changed to modern.
func (l layout) or(modern indentation) indentation {
	if l == layout215 {
		return classic
	}
	return modern
}

func (l layout) boolean(key string, value bool) entry {
	text := strconv.FormatBool(value)
	if l == layout215 {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return scalar(key, text)
}

// entry is a key with a value, a map or a list.
type entry struct {
	key, value string
	fields     []entry
	items      [][]entry
}

// scalar is for numbers, NIDs and fixed words.
func scalar[T any](key string, value T) entry { return entry{key: key, value: fmt.Sprint(value)} }

// quoted is for any other text. It gets double quotes, as in lnetctl, if YAML needs any.
func quoted(key, text string) entry {
	encode := func(style yaml.Style) string {
		encoded, _ := yaml.Marshal(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ToValidUTF8(text, "\ufffd"), Style: style}) // valid text always encodes
		return strings.TrimSuffix(string(encoded), "\n")
	}
	if encode(0) == text {
		return entry{key: key, value: text}
	}
	return entry{key: key, value: encode(yaml.DoubleQuotedStyle)}
}

func mapping(key string, fields ...entry) entry  { return entry{key: key, fields: fields} }
func listing(key string, items ...[]entry) entry { return entry{key: key, items: items} }

func upOrDown(up bool) string {
	if up {
		return "up"
	}
	return "down"
}

// render leaves out a section that is empty, as lnetctl does.
func (in indentation) render(section entry) string {
	var out strings.Builder
	if len(section.fields)+len(section.items) > 0 {
		in.write(&out, "", section)
	}
	return out.String()
}

// longList renders a section item by item, so that each can be printed at once.
type longList struct {
	indentation
	key   string
	begun bool
}

// next returns an item's text. The first item's begins with the section's key.
func (l *longList) next(item ...entry) string {
	text := l.render(listing(l.key, item))
	if l.begun {
		_, text, _ = strings.Cut(text, "\n")
	}
	l.begun = true
	return text
}

// write puts the key after margin, which holds the dash if the key begins an item.
func (in indentation) write(out *strings.Builder, margin string, e entry) {
	out.WriteString(strings.TrimRight(margin+e.key+": "+e.value, " ") + "\n")
	mapIndent, listIndent := in.innerMap, in.innerList
	if margin == "" {
		mapIndent, listIndent = in.topMap, in.topList
	}
	for _, field := range e.fields {
		in.write(out, strings.Repeat(" ", len(margin)+mapIndent), field)
	}
	for _, item := range e.items {
		inner := strings.Repeat(" ", len(margin)+listIndent) + in.dash
		for _, field := range item {
			in.write(out, inner, field)
			inner = strings.Repeat(" ", len(inner))
		}
	}
}
