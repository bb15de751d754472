package lnetctl

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

// change has the daemon carry out a command, wholly or not at all.
func (a *app) change(ctx context.Context, verb config.Verb, document *config.Document) error {
	return a.Conclude(cmdline.Ask(ctx, a.App, control.Change, config.Change{Verb: verb, Document: document, Strict: true}))
}

// notFound says where to look for the things of a kind: "net", "peer" or "route".
func notFound(kind string, name fmt.Stringer) error {
	if kind == "peer" {
		return fmt.Errorf("no peer has the NID %v: see 'lnetd peer list'", name)
	}
	return fmt.Errorf("the node has no %s %v: see 'lnetd %[1]s show'", kind, name)
}

// settingFlags collects the flags that give settings.
type settingFlags []config.Setting

func (s *settingFlags) add(flags *pflag.FlagSet, name, short, setting, usage string) {
	flags.FuncP(name, short, usage, func(text string) error {
		value, err := config.ParseValue(setting, text)
		*s = append(*s, config.Setting{Name: setting, Value: value})
		return err
	})
}
