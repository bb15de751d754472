package cmdline

import (
	"context"

	"github.com/spf13/cobra"
)

// Group returns a command that only holds others.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			cmd.PrintErr(cmd.UsageString())
			return Usagef("a command is needed")
		}
		if args[0] == "help" {
			return cmd.Help()
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return Usagef("unknown command %q: did you mean %q?", args[0], near[0])
		}
		return Usagef("unknown command %q", args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}

// Action returns a command that takes no arguments.
func Action(use, short string, do func(context.Context) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return do(cmd.Context()) }}
}

// ShowCommand returns a "show" that takes lnetctl's "-v [LEVEL]".
func ShowCommand(short string, show func(cmd *cobra.Command, level int) error) *cobra.Command {
	var level uint8
	cmd := &cobra.Command{Use: "show [-v [LEVEL]]", Short: short, Args: cobra.MaximumNArgs(1)}
	cmd.Flags().Uint8VarP(&level, "verbose", "v", 0, "show more, up to `LEVEL` 4")
	cmd.Flags().Lookup("verbose").NoOptDefVal = "1"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && (!cmd.Flags().Changed("verbose") || cmd.Flags().Set("verbose", args[0]) != nil) {
			return Usagef("unexpected argument %q", args[0])
		}
		return show(cmd, int(level))
	}
	return cmd
}
