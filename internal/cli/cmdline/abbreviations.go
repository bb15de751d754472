package cmdline

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// abbreviates is the annotation that [AllowAbbreviations] sets.
const abbreviates = "abbreviates"

// AllowAbbreviations lets top-level commands, and those under them, take options as getopt does.
func AllowAbbreviations(commands ...*cobra.Command) {
	for _, cmd := range commands {
		cmd.Annotations = map[string]string{abbreviates: "yes"}
	}
}

var attachedLevel = regexp.MustCompile(`^-v\d+$`)

// spellOut rewrites what getopt lets lnetctl's users type: the start of an option's name, and -v4.
func spellOut(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args)
	top := cmd
	for top.HasParent() && top.Parent() != root {
		top = top.Parent()
	}
	if err != nil || top.Annotations[abbreviates] == "" {
		return args
	}
	args = slices.Clone(args)
	for i, arg := range args {
		switch option, isLong := strings.CutPrefix(arg, "--"); {
		case arg == "--":
			return args
		case attachedLevel.MatchString(arg):
			args[i] = "-v=" + arg[2:]
		case isLong:
			name, _, _ := strings.Cut(option, "=")
			args[i] = "--" + fullName(cmd, name) + option[len(name):]
		}
	}
	return args
}

// fullName returns the flag that name alone begins, or else name.
func fullName(cmd *cobra.Command, name string) string {
	dashed := func(name string) string { return strings.ReplaceAll(name, "_", "-") }
	var matches []string
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if strings.HasPrefix(dashed(f.Name), dashed(name)) {
			matches = append(matches, f.Name)
		}
	})
	if cmd.Flag(name) != nil || len(matches) != 1 {
		return name
	}
	return matches[0]
}
