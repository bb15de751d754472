package hostlist_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/naming/hostlist"
)

const limit = 100

func TestExpand(t *testing.T) {
	for pattern, want := range map[string]string{
		"mds":              "mds",
		"node[001-003]":    "node001 node002 node003",
		"node[8-11]":       "node8 node9 node10 node11",
		"node[08-10,3,07]": "node08 node09 node10 node3 node07",
		"n[1-2]-ib.site":   "n1-ib.site n2-ib.site",
		"r[1-2]n[01,05]":   "r1n01 r1n05 r2n01 r2n05",
	} {
		if names, err := hostlist.Expand(pattern, limit); err != nil || strings.Join(names, " ") != want {
			t.Errorf("%s gave %q, %v; want %q", pattern, names, err, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for pattern, want := range map[string]string{
		"node[1-3": "brackets", "node1]": "brackets", "node[[1]]": "neither", "node[]": "neither", "node[a-c]": "neither", "node[1-]": "neither",
		"node[3-1]": "backwards", "node[0-100]": "more than 100", "r[1-11]n[1-10]": "more than 100", "n[0-9223372036854775807]": "more than 100",
	} {
		if _, err := hostlist.Expand(pattern, limit); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), pattern) {
			t.Errorf("%s gave %v, want the pattern and %q", pattern, err, want)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("r[1-2]n[01,05]-ib")
	f.Fuzz(func(t *testing.T, pattern string) {
		names, err := hostlist.Expand(pattern, limit)
		if err == nil && (len(names) == 0 || len(names) > limit || strings.ContainsAny(strings.Join(names, ""), "[]")) {
			t.Errorf("%q gave %q, want 1 to %d names without brackets", pattern, names, limit)
		}
	})
}

func TestFold(t *testing.T) {
	for _, text := range []string{
		"node[008-011,020]-ib", "login,node[9-10]", "192.0.2.[1-3,7]@o2ib1,192.0.3.1@o2ib1,192.0.3.2@tcp", "2001:db8::1@tcp,2001:db8::2@tcp", "n[1,01]",
	} {
		var names []string
		for _, pattern := range regexp.MustCompile(`(?:\[.*?\]|[^,])+`).FindAllString(text, -1) {
			more, err := hostlist.Expand(pattern, 100)
			if err != nil {
				t.Fatal(err)
			}
			names = append(names, more...)
		}
		if got := strings.Join(hostlist.Fold(names), ","); got != text {
			t.Errorf("%q folds to %q, want %q", names, got, text)
		}
	}
}
