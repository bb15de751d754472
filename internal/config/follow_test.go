package config

import "testing"

func TestFollowAppliesOnlyWhatChangedInTheFiles(t *testing.T) {
	const (
		base   = "options lnet networks=tcp(eth0) "
		second = "198.51.100.10@tcp1(eth1)"
		route  = "route: [{net: tcp7, gateway: 192.0.2.1@tcp}]"
	)
	for name, c := range map[string]struct {
		was, is        string
		added, deleted string // by commands
		want           string
	}{
		"routing stays on":          {base, base, "routing: {enable: 1}", "", eth0 + "; routing=1"},
		"an added route stays":      {base, base + "lnet_retry_count=1", route, "", eth0 + "; tcp7 via 192.0.2.1@tcp -1/0; retry_count=1"},
		"a deleted route stays out": {base + `routes="tcp7 192.0.2.1@tcp"`, base + `routes="tcp7 192.0.2.1@tcp"`, "", route, eth0},
		"a changed route returns":   {base + `routes="tcp7 2 192.0.2.1@tcp"`, base + `routes="tcp7 2 192.0.2.1@tcp:5"`, "", route, eth0 + "; tcp7 via 192.0.2.1@tcp 2/5"},
		"a dropped route goes":      {base + `routes="tcp8 192.0.2.1@tcp"`, base, route, "", eth0 + "; tcp7 via 192.0.2.1@tcp -1/0"},
		"a changed route changes":   {base + `routes="tcp7 2 192.0.2.1@tcp"`, base + `routes="tcp7 3 192.0.2.1@tcp"`, "", "", eth0 + "; tcp7 via 192.0.2.1@tcp 3/0"},
		"the later change wins":     {base, base + "lnet_retry_count=1", "global: {retry_count: 3}", "", eth0 + "; retry_count=1"},
		"a command's setting stays": {base + "lnet_retry_count=1", base + "lnet_retry_count=1", "global: {retry_count: 3}", "", eth0 + "; retry_count=3"},
		"a dropped setting resets":  {base + "lnet_retry_count=1", base, "", "", eth0},
		"an added net stays":        {base, base, "options lnet networks=tcp1(eth1)", "", eth0 + "; " + second},
		"a net takes its routes":    {"options lnet networks=tcp(eth0),tcp1(eth1)", "options lnet networks=tcp1(eth1)", route, "", second},
		"a tunable changes":         {base, base + "\noptions ksocklnd peer_credits=4", "", "", eth0 + " peer_credits=4"},
		"an added peer stays":       {base, base, "peer: [{primary nid: 192.0.2.7@tcp}]", "", eth0 + "; peer [192.0.2.7@tcp]"},
	} {
		t.Run(name, func(t *testing.T) {
			h := siteHost(t)
			var was, is, running State
			reports := []Report{was.use(h, Add, c.was), is.use(h, Add, c.is), running.use(h, Add, c.was), running.use(h, Add, c.added), running.use(h, Delete, c.deleted)}
			for _, report := range append(reports, running.Follow(&was, &is, h)) {
				must(t, report.Err())
			}
			if got := running.meaning(h); got != c.want {
				t.Errorf("got\n%s\nwant\n%s", got, c.want)
			}
		})
	}
}
