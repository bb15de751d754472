// Package plain keeps text from files, hosts and peers from acting on a terminal, or flooding it.
package plain

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// These match control characters, and the marks that break or reorder a line.
var (
	unfitForLine  = regexp.MustCompile(`[\pC\p{Zl}\p{Zp}]`)
	unfitForLines = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}]`)
)

// escape writes a character as JSON and YAML read it between double quotes.
func escape(character string) string { return fmt.Sprintf(`\u%04x`, []rune(character)[0]) }

// Line returns text as one line, with escapes for what is not printable.
func Line(text string) string { return unfitForLine.ReplaceAllStringFunc(text, escape) }

// Lines is [Line] for text whose line feeds and tabs are meant.
func Lines(text string) string { return unfitForLines.ReplaceAllStringFunc(text, escape) }

// Abridge keeps the first items of a long list, and counts the rest.
func Abridge(items []string, most int) []string {
	if len(items) <= most {
		return items
	}
	return append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
}

// Decode reads a file as UTF-8, or as its byte order mark says. Its lines then end in line feeds.
func Decode(content []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content) // bad bytes become U+FFFD, and are no error
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
}
