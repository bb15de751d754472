package cmdline

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestHostListsAndFilesAreExpanded(t *testing.T) {
	t.Chdir(t.TempDir())
	testnet.Must(t, os.WriteFile("nodes", []byte("# rack 1\nn[1-2]\r\n\n192.0.2.7@tcp1  # the MDS\nn9@tcp n3\n-n2\n"), 0o600))
	testnet.Must(t, os.WriteFile("addresses", []byte("192.0.2.8\n192.0.2.9@tcp\n"), 0o600))
	testnet.Must(t, os.WriteFile("mpi", []byte("n1 slots=4 max_slots = 8\nn2:4 ifhn=x\n192.0.2.8:2\n"), 0o600))
	for args, want := range map[string]string{
		"^mpi@o2ib":                     "n1@o2ib n2@o2ib 192.0.2.8@o2ib",
		"n[01-06/2]!n03@o2ib":           "n01@o2ib n05@o2ib",
		"node[009-011]":                 "node009@tcp node010@tcp node011@tcp",
		"a[1,3],gpu[1-2]-ib@o2ib":       "a1@o2ib a3@o2ib gpu1-ib@o2ib gpu2-ib@o2ib",
		"n[1-4],-n[2-3]@o2ib":           "n1@o2ib n4@o2ib",
		"a,b@o2ib:/fs":                  "a@tcp b@o2ib",
		"a@tcp1,b,c@o2ib":               "a@tcp1 b@tcp c@o2ib",
		"192.0.2.[1-2],-192.0.2.1 n1":   "192.0.2.2@tcp n1@tcp",
		"192.0.2.[1-3]@o2ib,-192.0.2.2": "192.0.2.1@o2ib 192.0.2.3@o2ib",
		"^addresses@o2ib":               "192.0.2.8@o2ib 192.0.2.9@tcp",
		"a@o2ib:/2024":                  "a@o2ib",
		"^nodes":                        "n1@tcp 192.0.2.7@tcp1 n9@tcp n3@tcp",
		"./nodes@o2ib":                  "n1@o2ib 192.0.2.7@tcp1 n9@tcp n3@o2ib",
	} {
		targets, err := ListTargets(strings.Fields(args))
		var got []string
		for _, target := range targets {
			name, _, _ := strings.Cut(target.Name, "@")
			got = append(got, fmt.Sprint(name, "@", target.Net))
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s gave %q, %v; want %q", args, got, err, want)
		}
	}
}

func TestTargetsAreSplitIntoNIDsAndHosts(t *testing.T) {
	for text, want := range map[string]string{
		"a@o2ib,b@o2ib:c@o2ib:/fs":                 "a@o2ib b@o2ib c@o2ib",
		"10.0.0.1@tcp:10.0.0.2@tcp:/fs/sub":        "10.0.0.1@tcp 10.0.0.2@tcp",
		"10.0.[1,2].3@tcp,mds":                     "10.0.[1,2].3@tcp mds",
		"2001:db8::1@tcp:2001:db8::2@tcp1,::1:/fs": "2001:db8::1@tcp 2001:db8::2@tcp1 ::1",
		"2001:db8::/126@tcp":                       "2001:db8::/126@tcp",
		"a@o2ib:/24":                               "a@o2ib",
		"db1:db2:db3:/fs":                          "db1 db2 db3",
		"2001:db8::1,2001:db8::2":                  "2001:db8::1 2001:db8::2",
	} {
		if got := strings.Join(naming.Split(text), " "); got != want {
			t.Errorf("%s gave %q, want %q", text, got, want)
		}
	}
}

func FuzzArguments(f *testing.F) {
	f.Add("a@o2ib,10.0.[1,2].3@tcp:/fs")
	f.Add("4KiB")
	f.Fuzz(func(t *testing.T, text string) {
		for _, word := range naming.Split(text) {
			if word == "" || !strings.Contains(text, word) {
				t.Errorf("%q gave the word %q, want a part of the text", text, word)
			}
		}
		if size, err := ParseSize(text); err == nil && size > 0 {
			if again, _ := ParseSize(report.FormatSize(size)); again != size {
				t.Errorf("%d became %d", size, again)
			}
		}
	})
}
