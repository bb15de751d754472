//go:build manual

package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// manualCommands is how 'make dist' gets a man page for every command.
func manualCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: "manual DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.DisableAutoGenTag = true
			helpAsMarkdown(root)
			return doc.GenManTree(root, &doc.GenManHeader{Section: "8", Source: "lnetd", Manual: "System Manager's Manual"}, args[0])
		},
	}}
}

// markdown keeps the generator, which reads help as Markdown, from eating the stars and brackets of NID ranges.
var markdown = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "[", `\[`, "<", `\<`, "`", "")

func helpAsMarkdown(cmd *cobra.Command) {
	cmd.Short, cmd.Long = markdown.Replace(cmd.Short), markdown.Replace(cmd.Long)
	// As a quotation, a flag's text is indented on a line of its own.
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { f.Usage = "\n> " + markdown.Replace(f.Usage) })
	for _, sub := range cmd.Commands() {
		helpAsMarkdown(sub)
	}
}
