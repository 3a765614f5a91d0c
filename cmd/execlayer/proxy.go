package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func proxyCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:    "proxy",
		Hidden: true,
		RunE:   func(*cobra.Command, []string) error { return errors.ErrUnsupported },
	}
}
