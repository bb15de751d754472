package lnetctl

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) udspCommand() *cobra.Command {
	var (
		rule  config.Rule
		index int
	)
	edit := func(use, short string, verb config.Verb) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			rule.HasPriority = cmd.Flags().Changed("priority")
			if cmd.Flags().Changed("idx") {
				rule.Index = &index
			} else if all, _ := cmd.Flags().GetBool("all"); verb == config.Delete && !all {
				return cmdline.Usagef("name the rule with --idx, or give --all")
			}
			return a.change(cmd.Context(), verb, &config.Document{Rules: []config.Rule{rule}})
		}}
	}
	add := edit("add [--src NIDS] [--dst NIDS] [--rte NIDS] [--priority N]", "Add a rule, or give one a new priority", config.Add)
	add.Flags().TextVarP(&rule.Source, "src", "s", nid.Pattern{}, "a local net, or local `NIDS`")
	add.Flags().TextVarP(&rule.Destination, "dst", "d", nid.Pattern{}, "a net, or peers' `NIDS`")
	add.Flags().TextVarP(&rule.Gateway, "rte", "r", nid.Pattern{}, "the gateways' `NIDS` that --dst prefers")
	add.Flags().Uint32VarP(&rule.Priority, "priority", "p", 0, "for --src alone or --dst alone; 0 is best")
	add.Flags().IntVarP(&index, "idx", "i", 0, "the rule's place (default: last)")
	del := edit("del --idx N|--all", "Delete a rule, or all", config.Delete)
	del.Flags().IntVarP(&index, "idx", "i", 0, "the rule's place")
	del.Flags().BoolP("all", "a", false, "delete all rules")
	del.MarkFlagsMutuallyExclusive("idx", "all")
	var only int
	show := cmdline.Action("show [--idx N]", "List the rules", func(ctx context.Context) error { return a.showRules(ctx, only) })
	show.Flags().IntVarP(&only, "idx", "i", -1, "show only the rule in this place")
	return cmdline.Group("udsp", "Rules that steer the choice of paths", add, del, show)
}

// ruleLine is a line of udsp show's JSON.
type ruleLine struct {
	Index int `json:"idx"`
	lnet.Rule
}

func ruleLines(rules []lnet.Rule) (lines []ruleLine) {
	for i, r := range rules {
		lines = append(lines, ruleLine{i, r})
	}
	return lines
}

// showRules shows all if only is negative.
func (a *app) showRules(ctx context.Context, only int) error {
	d, err := a.describe(ctx)
	if err == nil && only >= len(d.Config.Rules) {
		return fmt.Errorf("there is no rule %d: see 'lnetd udsp show'", only)
	}
	lines := slices.DeleteFunc(ruleLines(d.Config.Rules), func(r ruleLine) bool { return only >= 0 && r.Index != only })
	cmdline.Present(a.App, a.layout().rules(lines), lines...)
	return err
}

func (l layout) rules(lines []ruleLine) string {
	section := listing("udsp")
	for _, r := range lines {
		item := []entry{scalar("idx", r.Index)}
		for i, pattern := range []nid.Pattern{r.Source, r.Destination, r.Gateway} {
			if key := []string{"src", "dst", "rte"}[i]; !pattern.IsZero() {
				item = append(item, quoted(key, pattern.String()))
			} else if l == layout215 {
				item = append(item, scalar(key, "NA"))
			}
		}
		if config.IsRanking(r.Rule) {
			item = append(item, mapping("action", scalar("priority", r.Priority)))
		}
		section.items = append(section.items, item)
	}
	return classic.render(section)
}
