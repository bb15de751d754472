package lnetctl

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
)

const noEffect = "Kept for lnetctl's sake, without effect"

// settingHelp describes each of [config.NodeSettings].
var settingHelp = map[string]string{
	"numa_range": noEffect, "max_interfaces": noEffect, "recovery_interval": noEffect, "router_sensitivity": noEffect,

	"discovery":                   "1 to learn peers' NIDs on first contact, 0 not to",
	"drop_asym_route":             "1 to drop messages from a gateway that is no route back to their source",
	"retry_count":                 "How many times a failed message is sent again",
	"transaction_timeout":         "Seconds that a message, and the wait for its response, may take",
	"health_sensitivity":          "How much of an interface's health of 1000 a failure costs",
	"response_tracking":           "Which missing responses cost health: 0 none, 1 those to GETs, 2 those to PUTs, 3 both",
	"recovery_limit":              "Seconds after which a failed peer NID is no longer pinged; 0 for never",
	"max_recovery_ping_interval":  "The most seconds between pings of a failed interface",
	"path_timeout":                "Seconds of silence after which traffic leaves a path for another",
	"alive_router_check_interval": "Seconds between pings of a gateway",
	"router_ping_timeout":         "Seconds that a gateway has to answer a ping",
	"check_routers_before_use":    "1 to use a gateway only once it has answered a ping",
	"avoid_asym_router_failure":   "1 to avoid a gateway whose interfaces on the remote net are down",
	"routing":                     "1 to forward messages between this node's nets; 0 starts a drain",
	"tiny_buffers":                "Router buffers for messages with no payload (default 2048)",
	"small_buffers":               "4 KiB router buffers (default 16384)",
	"large_buffers":               "1 MiB router buffers (default 1024)",
}

func (a *app) setCommand() *cobra.Command {
	set := cmdline.Group("set", "Change a setting of the node")
	for _, name := range config.NodeSettings() {
		set.AddCommand(&cobra.Command{Use: name + " VALUE", Short: settingHelp[name], Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			value, err := config.ParseValue(name, args[0])
			if err != nil {
				return cmdline.Usage(err)
			}
			return a.change(cmd.Context(), config.Add, &config.Document{Settings: []config.Setting{{Name: name, Value: value}}})
		}})
	}
	return set
}

func (a *app) globalCommand() *cobra.Command {
	return cmdline.Group("global", "The node's settings", cmdline.Action("show", "Show the node's settings", a.showGlobal))
}

func (a *app) showGlobal(ctx context.Context) error {
	d, err := a.describe(ctx)
	if err == nil {
		cmdline.Present(a.App, a.layout().global(d.Config.Settings), d.Config.Settings)
	}
	return err
}

func (l layout) global(settings config.Values) string {
	names := strings.Fields(`numa_range max_interfaces discovery drop_asym_route retry_count transaction_timeout
		health_sensitivity recovery_interval router_sensitivity lnd_timeout response_tracking recovery_limit`)
	if l == layout217 {
		names = append(names, "max_recovery_ping_interval")
	}
	return classic.render(mapping("global", valuesOf(settings, names...)...))
}
