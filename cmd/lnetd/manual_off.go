//go:build !manual

package main

import "github.com/spf13/cobra"

// manualCommands is empty, so that an ordinary build does not compile the man page generator.
func manualCommands() []*cobra.Command { return nil }
