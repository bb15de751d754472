package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file turns text into YAML trees that are safe to walk.

const (
	maxDepth = 32
	// maxAliased bounds the nodes that aliases add to a document.
	maxAliased = 1 << 18
	// maxMarks bounds the tree, which is a hundred times the size of the densest text. A full export of the largest size has half as many.
	maxMarks = 1 << 21
)

var (
	tabIndent = regexp.MustCompile(`(?m)^[ -]*\t[ \t]*[^\s#]`)
	yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
)

func (r *reader) readYAML(text string) {
	marks := 0
	for _, mark := range []string{"\n", ",", "[", "{"} {
		marks += strings.Count(text, mark)
	}
	switch tab := tabIndent.FindStringIndex(text); {
	case marks > maxMarks:
		r.errorf(r.at(1), "the file has more than %d lines and list items: split it", maxMarks)
	case tab == nil:
		r.readDocuments(text)
	default:
		r.readTabbed(text, r.at(1+strings.Count(text[:tab[0]], "\n")))
	}
}

// readTabbed takes a file that has one meaning at all the widths of a tab at which it reads best.
func (r *reader) readTabbed(text string, first Position) {
	var widths []int
	meanings, fewest := map[string]bool{}, math.MaxInt
	for _, width := range []int{8, 4, 2} {
		if width == 2 && len(widths) > 0 { // so rare that it makes no doubt
			break
		}
		trial := newReader(r.lookup)
		trial.file, trial.private = r.file, r.private
		trial.readDocuments(expandTabs(text, width))
		meaning, err := json.Marshal(trial.Document)
		if err != nil || len(trial.Errors) > 0 || len(trial.Warnings) > fewest {
			continue
		}
		if len(trial.Warnings) < fewest {
			widths, meanings, fewest = nil, map[string]bool{}, len(trial.Warnings)
		}
		widths, meanings[string(meaning)] = append(widths, width), true
	}
	doubt := lineInDoubt(text)
	if len(meanings) > 1 || (len(meanings) == 0 && doubt > 0) {
		r.errorf(r.at(max(doubt, first.Line)), "tabs and spaces leave the nesting of this line in doubt: indent with spaces only")
	} else {
		r.warnf(first, "stock lnetctl refuses tabs: indent with spaces")
	}
	if len(meanings) <= 1 {
		r.readDocuments(expandTabs(text, append(widths, 8)[0]))
	}
}

func expandTabs(text string, width int) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		column := 0
		for ; line != "" && strings.IndexByte(" \t-", line[0]) >= 0 && column < maxDepth*8; line = line[1:] {
			piece := line[:1]
			if piece == "\t" {
				piece = strings.Repeat(" ", width-column%width)
			}
			out.WriteString(piece)
			column += len(piece)
		}
		out.WriteString(line)
	}
	return out.String()
}

// lineInDoubt returns the number of the first line whose depth depends on the width of a tab, or 0.
func lineInDoubt(text string) int {
	depths := func(width int) (depths []int) {
		var open []int
		for line := range strings.Lines(expandTabs(text, width)) {
			if body := strings.TrimLeft(line, " -"); strings.TrimSpace(body) != "" && body[0] != '#' {
				indent := len(line) - len(body)
				outer, _ := slices.BinarySearch(open, indent)
				open = append(open[:outer], indent)
			}
			depths = append(depths, len(open))
		}
		return depths
	}
	narrow := depths(4)
	for i, depth := range depths(8) {
		if depth != narrow[i] {
			return i + 1
		}
	}
	return 0
}

func (r *reader) readDocuments(text string) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			r.explainSyntax(err)
			return
		}
		m := measure{sizes: map[*yaml.Node]extent{}}
		if _, err := m.of(&document, 0); err != nil {
			r.errorf(r.at(m.line), "%w", err)
			return
		}
		for _, root := range document.Content {
			r.readSections(root)
		}
	}
}

var syntaxAdvice = map[string]string{
	"exceeded max depth":           "an LNet configuration is at most 8 levels deep",
	"alphabetic or numeric":        "put a value that begins with * in quotes",
	"unknown anchor":               "put a value that begins with * in quotes",
	"expected ',' or":              "close the bracket, and put a range in quotes",
	"end of stream":                "close the quote",
	"cannot start any token":       "put the value in quotes, and fill in any template",
	"control characters":           "remove them",
	"could not find expected ':'":  "write `key: value`, with a space after the colon",
	"mapping values are not allow": "check the indentation, and that the line above is `key: value`",
}

func (r *reader) explainSyntax(err error) {
	line, cause, advice := 1, err.Error(), "check the indentation from here on"
	if parts := yamlError.FindStringSubmatch(cause); parts != nil {
		line, _ = strconv.Atoi(parts[1]) // the first line goes unnamed
		cause = parts[2]
	}
	for _, symptom := range slices.Sorted(maps.Keys(syntaxAdvice)) {
		if strings.Contains(cause, symptom) {
			advice = syntaxAdvice[symptom]
		}
	}
	r.errorf(r.at(max(line, 1)), "bad YAML: %s; %s", cause, advice)
}

// extent is a tree's size with its aliases followed.
type extent struct{ size, depth int }

// measure refuses trees that are too deep, or that aliases make too large.
type measure struct {
	sizes   map[*yaml.Node]extent // of the anchors that are complete
	aliased int
	line    int
}

func (m *measure) of(n *yaml.Node, depth int) (e extent, err error) {
	m.line, e.size = n.Line, 1+len(n.Value)/16
	if n.Kind == yaml.AliasNode {
		var complete bool
		e, complete = m.sizes[n.Alias]
		m.aliased += e.size
		if !complete || m.aliased > maxAliased {
			return e, fmt.Errorf("the alias *%s repeats too much, or stands outside its document: write the values out", n.Value)
		}
	}
	if depth+e.depth > maxDepth {
		return e, fmt.Errorf("the nesting is deeper than %d levels: an LNet configuration needs 8", maxDepth)
	}
	for _, child := range n.Content {
		part, err := m.of(child, depth+1)
		if err != nil {
			return e, err
		}
		e = extent{e.size + part.size, max(e.depth, part.depth+1)}
	}
	if n.Anchor != "" {
		m.sizes[n] = e
	}
	return e, nil
}
