package lnetctl

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
)

// settingHelp describes each of [config.NodeSettings].
var settingHelp = map[string]string{
	"numa_range":                  "The NUMA distance up to which a kernel counts interfaces as equally near",
	"max_interfaces":              "How many NIDs a kernel expects in a ping's reply",
	"recovery_interval":           "Seconds between a kernel's recovery pings",
	"router_sensitivity":          "The percentage of full health that a kernel wants of a gateway",
	"discovery":                   "1 to learn peers' NIDs on first contact, 0 not to",
	"drop_asym_route":             "1 to drop messages from a gateway that is no route back to their source",
	"retry_count":                 "How many times a failed message is sent again",
	"transaction_timeout":         "Seconds that a message, and the wait for its response, may take",
	"health_sensitivity":          "How much of an interface's health of 1000 a failure costs",
	"response_tracking":           "Which missing responses cost health: 0 none, 1 those to GETs, 2 those to PUTs, 3 both",
	"recovery_limit":              "Seconds after which a failed peer NID is no longer pinged; 0 for never",
	"max_recovery_ping_interval":  "The most seconds between pings of a failed interface",
	"path_timeout":                "Seconds after which a silent path's connection is closed, if another path works",
	"alive_router_check_interval": "Seconds between pings of a gateway",
	"router_ping_timeout":         "Seconds that a gateway has to answer a ping",
	"check_routers_before_use":    "1 to use a gateway only once it has answered a ping",
	"avoid_asym_router_failure":   "1 to avoid a gateway whose interfaces on the remote net are down",
	"routing":                     "1 to forward messages between this node's nets; 0 starts a drain",
	"tiny_buffers":                "How many router buffers there are for messages with no payload",
	"small_buffers":               "How many router buffers of 4 KiB there are",
	"large_buffers":               "How many router buffers of 1 MiB there are",
}

func (a *app) setCommand() *cobra.Command {
	set := cmdline.Group("set", "Change a setting of the node")
	defaults := config.Defaults()
	for _, name := range config.NodeSettings() {
		help := fmt.Sprintf("%s (default %d)", settingHelp[name], defaults[name])
		if !config.HasEffect(name) {
			help += "; stored, but has no effect"
		}
		set.AddCommand(&cobra.Command{Use: name + " VALUE", Short: help, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			value, err := config.ParseValue(name, args[0])
			if err != nil {
				return cmdline.Usage(err)
			}
			return a.set(cmd.Context(), name, value)
		}})
	}
	return set
}

func (a *app) set(ctx context.Context, name string, value int64) error {
	return a.change(ctx, config.Add, &config.Document{Settings: []config.Setting{{Name: name, Value: value}}})
}

func (a *app) globalCommand() *cobra.Command {
	show := cmdline.ShowCommand("Show the node's settings", func(cmd *cobra.Command, _ int) error { return a.showGlobal(cmd.Context()) })
	show.Flags().Lookup("verbose").Usage = "ignored, since all is shown anyway"
	return cmdline.Group("global", "The node's settings", show)
}

func (a *app) showGlobal(ctx context.Context) error {
	d, err := a.describe(ctx)
	if err == nil {
		cmdline.Present(a.App, a.layout().global(d.Config.Settings), d.Config.Settings)
	}
	return err
}

func (l layout) global(settings config.Values, more ...entry) string {
	names := strings.Fields(`numa_range max_interfaces discovery drop_asym_route retry_count transaction_timeout
		health_sensitivity recovery_interval router_sensitivity lnd_timeout response_tracking recovery_limit`)
	if l == layout217 {
		names = append(names, "max_recovery_ping_interval")
	}
	return classic.render(mapping("global", append(valuesOf(settings, names...), more...)...))
}
