package lnetctl

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// routeFlags name routes.
type routeFlags struct {
	net      nid.Net
	gateways []string
	settings settingFlags
}

func (f *routeFlags) register(cmd *cobra.Command, withSettings bool) {
	flags := cmd.Flags()
	netFlag(cmd, &f.net, "n", "the remote `net`")
	flags.StringArrayVarP(&f.gateways, "gateway", "g", nil, "the gateways' `NIDS`, on a local net")
	if withSettings {
		f.settings.add(flags, "hop", "c", "hop", "the `number` of hops, from 1 to 255")
		f.settings.add(flags, "hop-count", "", "hop", "the same `number`")
		f.settings.add(flags, "priority", "p", "priority", "a `number`: the lowest that is up is used")
	}
}

func (f *routeFlags) routes(ctx context.Context, a *app) (routes []config.RouteEntry, err error) {
	gateways, err := a.ResolveRanges(ctx, f.gateways...)
	if len(gateways) == 0 {
		gateways = []nid.NID{{}}
	}
	for _, gateway := range gateways {
		routes = append(routes, config.RouteEntry{Net: f.net, Gateway: gateway, Settings: f.settings})
	}
	return routes, err
}

func (a *app) routeCommand() *cobra.Command {
	var f routeFlags
	edit := func(name, short string, verb config.Verb) *cobra.Command {
		cmd := cmdline.Action(name+" --net NET --gateway NIDS", short, func(ctx context.Context) error {
			routes, err := f.routes(ctx, a)
			if err != nil {
				return err
			}
			return a.change(ctx, verb, &config.Document{Routes: routes})
		})
		f.register(cmd, verb == config.Add)
		cmd.MarkFlagsOneRequired("net")
		cmd.MarkFlagsOneRequired("gateway")
		return cmd
	}
	add := edit("add", "Add routes to a remote net", config.Add)
	f.settings.add(add.Flags(), "health_sensitivity", "s", "health_sensitivity", "a `number` that is stored, but has no effect")
	show := cmdline.ShowCommand("List the routes", func(cmd *cobra.Command, level int) error {
		filters, err := f.routes(cmd.Context(), a)
		if err != nil {
			return err
		}
		return a.showRoutes(cmd.Context(), level, filters, f.settings...)
	})
	f.register(show, true)
	return cmdline.Group("route", "Routes to remote nets", add, edit("del", "Delete routes", config.Delete), show)
}

// showRoutes shows the routes that have the settings, and that a filter names if there is any.
// A filter's zero net or gateway matches any.
func (a *app) showRoutes(ctx context.Context, level int, filters []config.RouteEntry, settings ...config.Setting) error {
	d, err := a.describe(ctx)
	if err != nil {
		return err
	}
	named := map[lnet.Route]bool{}
	for _, f := range filters {
		named[lnet.Route{Net: f.Net, Gateway: f.Gateway}] = true
	}
	var (
		summaries []config.RouteSummary
		infos     []lnet.RouteInfo
	)
	for i, r := range d.Config.Routes {
		keys := []lnet.Route{{Net: r.Net, Gateway: r.Gateway}, {Net: r.Net}, {Gateway: r.Gateway}, {}}
		isNamed := len(filters) == 0 || slices.ContainsFunc(keys, func(key lnet.Route) bool { return named[key] })
		values := config.Values{"hop": r.Hop, "priority": r.Priority}
		differs := slices.ContainsFunc(settings, func(s config.Setting) bool { return values[s.Name] != s.Value })
		if isNamed && !differs {
			summaries = append(summaries, r)
			infos = append(infos, d.Routes[i])
		}
	}
	cmdline.Present(a.App, a.layout().routes(summaries, infos, level, false), infos...)
	return nil
}

// routes needs infos only to show the counters' level. Only an export has comments for import to read.
func (l layout) routes(routes []config.RouteSummary, infos []lnet.RouteInfo, level int, exported bool) string {
	section := listing("route")
	for i, r := range routes {
		item := []entry{scalar("net", r.Net), scalar("gateway", r.Gateway)}
		if level != 0 {
			item = append(item, scalar("hop", r.Hop), scalar("priority", r.Priority))
		}
		if level != 0 && l == layout215 {
			item = append(item, scalar("health_sensitivity", cmp.Or(r.HealthSensitivity, 1)))
		}
		if exported && l == layout217 && r.HealthSensitivity > 1 {
			item = append(item, private(scalar("health_sensitivity", r.HealthSensitivity)))
		}
		if level >= levelCounters {
			kind := "multi-hop"
			if infos[i].SingleHop {
				kind = "single-hop"
			}
			item = append(item, scalar("state", upOrDown(infos[i].Up)), scalar("type", kind))
		}
		section.items = append(section.items, item)
	}
	return l.or(wide).render(section)
}
