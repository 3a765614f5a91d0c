package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func consoleCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:    "console",
		Hidden: true,
		RunE:   func(*cobra.Command, []string) error { return errors.ErrUnsupported },
	}
}
