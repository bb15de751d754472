package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/nid"
)

func writeTargetFiles(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"nodes":  "# rack 1\nn[1-2]\r\n\n192.0.2.7@tcp1  # the MDS\nn9@tcp n3\n-n2\n",
		"broken": "n1\nn[2-\n",
		"empty":  "# none yet\n",
	} {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func TestHostListsAndFilesAreExpanded(t *testing.T) {
	writeTargetFiles(t)
	for args, want := range map[string]string{
		"node[009-011]":               "node009@tcp node010@tcp node011@tcp",
		"a[1,3],gpu[1-2]-ib@o2ib":     "a1@o2ib a3@o2ib gpu1-ib@o2ib gpu2-ib@o2ib",
		"n[1-4],-n[2-3]@o2ib":         "n1@o2ib n4@o2ib",
		"a,b@o2ib:/fs":                "a@tcp b@o2ib",
		"a@tcp1,b,c@o2ib":             "a@tcp1 b@tcp c@o2ib",
		"192.0.2.[1-2],-192.0.2.1 n1": "192.0.2.2@tcp n1@tcp",
		"^nodes":                      "n1@tcp 192.0.2.7@tcp1 n9@tcp n3@tcp",
		"./nodes@o2ib":                "n1@o2ib 192.0.2.7@tcp1 n9@tcp n3@o2ib",
	} {
		targets, err := listTargets(strings.Fields(args))
		var got []string
		for _, target := range targets {
			name, _, _ := strings.Cut(target.name, "@")
			got = append(got, fmt.Sprint(name, "@", target.net))
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s gave %q, %v", args, got, err)
		}
	}
}

func TestBadHostListsAreExplained(t *testing.T) {
	writeTargetFiles(t)
	s := newShell(t, 0)
	for arg, want := range map[string]string{
		"node[1-3": "brackets do not match", "node[3-1]@o2ib": "runs backwards", "node[1-2]@ib": "write tcp or o2ib", "n1,-n1": "no target is left",
		"n[0-99999]": fmt.Sprint("more than ", nid.MaxExpansion), "^missing": "no such file", "^broken": "broken:2: bad host list", "^empty": "names no target",
	} {
		s.fails("ping "+arg, exitUsage, want)
	}
}
