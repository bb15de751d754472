package lnetctl

import (
	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
)

// What to use in the place of the stock commands that lnetd lacks.
var (
	absentFromLnetctl = map[string]string{
		"service-id":      "the RDMA port is 'service' in 'lnetd config check', and 'serve --service' sets it",
		"setup-mrrouting": "lnetd never changes the host's routes; 'lnetd doctor' says what several interfaces on a subnet need",
		"setup-sysctl":    "lnetd never changes the host's settings; 'lnetd doctor' says which ones matter",
		"cpt-of-nid":      "partitions are chosen for each connection; 'lnetd stats show' gives their number",
		"numa":            "use 'lnetctl global show' and 'lnetctl set numa_range'",
	}
	absentFromLctl = map[string]string{
		"add_route": "use 'lnetctl route add'", "del_route": "use 'lnetctl route del'",
		"set_route":      "routes follow their gateways' pings; 'lnetctl route del' takes one away",
		"interface_list": "use 'lnetctl net show'", "add_interface": "use 'lnetctl net add'", "del_interface": "use 'lnetctl net del'",
		"add_peer": "use 'lnetctl peer add'", "del_peer": "use 'lnetctl peer del'", "disconnect": "use 'lnetctl peer del'",
		"push": "use 'lnetctl discover'", "fail": "use 'lctl net_drop add'", "active_tx": "use 'lnetd conn show'",
		"set_param": "use 'lnetctl set'", "list_param": "use 'lnetctl set --help'",
		"dk": "read the daemon's log, or use 'lnetd trace'", "debug_kernel": "read the daemon's log, or use 'lnetd trace'",
	}
)

// absentCommands returns hidden commands that fail with the advice.
func absentCommands(advice map[string]string) (commands []*cobra.Command) {
	for name, instead := range advice {
		commands = append(commands, &cobra.Command{
			Use: name, Hidden: true, DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error { return cmdline.Usagef("lnetd has no %s: %s", name, instead) },
		})
	}
	return commands
}
