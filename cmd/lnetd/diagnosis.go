package main

import "github.com/spf13/cobra"

func (a *app) diagnosisCommands() []*cobra.Command { return nil }

func (a *app) diagnosisParts() []daemonPart { return nil }
