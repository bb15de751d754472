package main

import "github.com/spf13/cobra"

func (a *app) distributionCommands() []*cobra.Command {
	return append(manualCommands(), a.versionCommand())
}
