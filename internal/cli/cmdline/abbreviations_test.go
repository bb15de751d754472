package cmdline

import (
	"strings"
	"testing"
)

func FuzzAbbreviations(f *testing.F) {
	f.Add("route add --prio=1 -v4 -- --n")
	f.Fuzz(func(t *testing.T, line string) {
		add := Action("add", "", nil)
		for _, name := range []string{"net", "nid", "prim_nid", "priority"} {
			add.Flags().String(name, "", "")
		}
		route := Group("route", "", add, ShowCommand("", nil))
		AllowAbbreviations(route)
		args := strings.Fields(line)
		if got := spellOut(new(App).Root("lnetctl", route), args); len(got) != len(args) {
			t.Errorf("%q became %q, want as many arguments", args, got)
		}
	})
}
