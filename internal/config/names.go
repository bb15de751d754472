package config

import (
	"slices"
	"strings"
	"unicode"
)

// fold drops what people vary in a name: letter case, and the marks between its words.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune("_-()", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// spelling returns the known name that folds as name does.
func spelling(name string, known []string) (string, bool) {
	if slices.Contains(known, name) {
		return name, true
	}
	folded := fold(name)
	for _, k := range known {
		if fold(k) == folded {
			return k, true
		}
	}
	return "", false
}

// nearest returns the known name that name is a slip of the hand away from, if any.
func nearest(name string, known []string) (best string) {
	name = fold(name)
	least := min(len(name)/6+2, 3)
	for _, k := range known {
		if f := fold(k); len(name) < len(f)+least {
			if d := editDistance(name, f); d < least {
				best, least = k, d
			}
		}
	}
	return best
}

// editDistance counts a swap of neighbours as one edit.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-2][j-2])
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
