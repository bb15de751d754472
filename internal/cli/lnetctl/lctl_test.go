package lnetctl_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/lnetctl"
	"github.com/lnetd/lnetd/internal/testing/clitest"
)

func lctl(s *clitest.Shell, line, stdin string) (code int, output string) {
	var text strings.Builder
	app := &cmdline.App{In: strings.NewReader(stdin), Out: &text, Log: &text}
	code = app.Run(s.T.Context(), lnetctl.LctlTree(app), strings.Fields("--socket "+s.Socket+" "+line))
	return code, text.String()
}

func TestLctl(t *testing.T) {
	s, _ := newSite(t)
	s.All("net add --net o2ib --if eth0", "net add --net tcp --if lo", "route add --net tcp5 --gateway 12345-127.0.9.2@tcp --hop 2")
	for _, c := range [][2]string{
		{"list_nids", "192.0.2.1@o2ib\n127.0.9.1@tcp\n"},
		{"list_nids all", "0@lo\n192.0.2.1@o2ib\n127.0.9.1@tcp\n"},
		{"ping 12345-127.0.9.2@tcp 5", "12345-0@lo\n12345-192.0.2.2@o2ib\n12345-127.0.9.2@tcp\n"},
		{"which_nid 10.0.0.1@tcp9 10.0.0.1@tcp5 10.0.0.1@tcp 10.0.0.1@o2ib", "10.0.0.1@o2ib\n"},
		{"which_nid 10.0.0.1@tcp9 10.0.0.1@tcp5", "10.0.0.1@tcp5\n"},
		{"net_drop_add -s 10.0.0.1@tcp -d 127.0.9.1@tcp -r 3 -m GET", "Added drop rule 10.0.0.1@tcp->127.0.9.1@tcp (1/3)\n"},
		{"net_drop list", "LNet drop rules:\n10.0.0.1@tcp->127.0.9.1@tcp (1/3 | 0) ptl 0, msg 4, 0/0, PUT 0, ACK 0, GET 0, REP 0\nfound total 1\n"},
		{"net_delay_del -a", "Removed 0 delay rules\n"},
		{"net_drop del -a", "Removed 1 drop rules\n"},
		{"--net tcp3 conn_list", "<no connections>\n"},
	} {
		code, got := lctl(s, c[0], "")
		s.Same(c[0], "0 "+c[1], fmt.Sprint(code, " ", got))
	}
	for line, want := range map[string]string{
		"show_route":           `^0 net {15}tcp5 hops 2 gw {20}127.0.9.2@tcp (up|down) pri 0\n$`,
		"get_param -n routes":  `^0 Routing disabled\nnet .*\ntcp5 +2 +0 +(up|down) 127.0.9.2@tcp\n$`,
		"--net tcp conn_list":  `^0 (12345-127.0.9.2@tcp  [CIO]\[0\]127.0.9.1->127.0.9.2:\d+ \d+/\d+ nonagle\n)+$`,
		"--net tcp peer_list":  `^0 12345-127.0.9.2@tcp  \[0\]127.0.9.1->127.0.9.2:\d+ #\d\n$`,
		"ping 10.0.0.1@tcp9":   `^1 lctl: failed to ping 10.0.0.1@tcp9: `,
		"which_nid 1@kfi":      `^1 lctl: no reachable NID`,
		"add_route 1.1.1.1":    `^2 lctl: lnetd has no add_route: use 'lnetctl route add'`,
		"dl":                   `^2 lctl: unknown command "dl".* only lctl's LNet commands`,
		"get_param osc.*.name": `^2 lctl: lnetd has no parameter`,
	} {
		if code, got := lctl(s, line, ""); !regexp.MustCompile(want).MatchString(fmt.Sprint(code, " ", got)) {
			t.Errorf("%s: exit %d with %q, want %s", line, code, got, want)
		}
	}
	code, got := lctl(s, "", "network tcp3\n\n# none there\npeer_list\nnet down\nlist_nids all\n")
	s.Same("a script", "0 <no peers>\nLNET ready to unload\n0@lo\n", fmt.Sprint(code, " ", got))
}
