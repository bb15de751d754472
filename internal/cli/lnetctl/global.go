package lnetctl

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
)

func (a *app) setCommand() *cobra.Command {
	set := cmdline.Group("set", "Change a setting of the node")
	for _, name := range config.NodeSettings() {
		set.AddCommand(&cobra.Command{Use: name + " VALUE", Short: "Set " + name, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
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
