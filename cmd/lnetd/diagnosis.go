package main

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/control"
)

func (a *app) diagnosisCommands() []*cobra.Command { return []*cobra.Command{a.checkCommand()} }

func (a *app) diagnosisParts() []daemonPart { return []daemonPart{new(diagnosisPart)} }

// diagnosisPart is the daemon's side of check.
type diagnosisPart struct{}

func (p *diagnosisPart) register(*pflag.FlagSet) {}

func (p *diagnosisPart) options() []lnet.Option { return nil }

func (p *diagnosisPart) start(_ context.Context, d *daemon) (stop func() error, err error) {
	control.HandleCheck(d.routes, d.node)
	return func() error { return nil }, nil
}
