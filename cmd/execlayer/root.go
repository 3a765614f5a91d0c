package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/execlayer/internal/machine"
)

// app is one run of the command: its streams and its global flags.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	ledger   string
	json     bool
	as       string
	roles    []string
	tenant   string
	keysFile string

	signingKeyFile string
}

// run executes a command line and returns the exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	began := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// Cobra checks these only after this hook, and they are usage errors too.
		if err := cmd.ValidateRequiredFlags(); err != nil {
			return err
		}
		err := cmp.Or(cmd.ValidateFlagGroups(), refuseEmpty(cmd, "ledger", "tenant", "as", "to", "signing-key"), refuseLongNote(cmd))
		began = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	if !began {
		a.json = a.json || slices.Contains(args, "--json") // parsing may have stopped before it
		err = fail(exitUsage, "%s\nSee %s --help.", strings.TrimSpace(err.Error()), cmd.CommandPath())
	}
	return a.report(err)
}

// refuseEmpty catches an unset shell variable, which would otherwise mean
// another ledger, every tenant or another person.
func refuseEmpty(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if f := cmd.Flags().Lookup(name); f != nil && f.Changed && strings.TrimSpace(f.Value.String()) == "" {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

// refuseLongNote catches a note that the ledger would cut short.
func refuseLongNote(cmd *cobra.Command) error {
	if f := cmd.Flags().Lookup("note"); f != nil && machine.Brief(f.Value.String()) != f.Value.String() {
		return errors.New("--note cannot be stored whole; give at most 1,024 bytes of UTF-8")
	}
	return nil
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "execlayer",
		Short: "See what needs a person in an execlayer ledger, and settle it",
		Long: `See what needs a person in an execlayer ledger, and settle it.

Every command works whether or not the application is running.
Whoever can write the ledger is an operator: --as and --role are taken on trust.`,
		Example: `  export EXECLAYER_LEDGER=agent.db
  execlayer list
  execlayer list --grep 48291
  execlayer show 3f2a
  execlayer resolve 3f2a --happened --note "re_91 in the dashboard"`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	f := root.PersistentFlags()
	f.StringVarP(&a.ledger, "ledger", "l", "", "the ledger's `PATH_OR_URL` (default $"+envLedger+")")
	f.BoolVar(&a.json, "json", false, "write JSON, for a program")
	f.StringVar(&a.as, "as", "", "act as `NAME` (default: your login)")
	f.StringSliceVar(&a.roles, "role", nil, "act in this `ROLE`; may be repeated")
	f.StringVar(&a.tenant, "tenant", "", "see and touch only this `TENANT` (default: all)")
	f.StringVar(&a.keysFile, "seal-keys", "", "read the seal keys from `FILE` (default $"+envSealKeys+")")

	group := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, c := range commands {
			c.GroupID = id
			root.AddCommand(c)
		}
	}
	group("look", "Look:", listCommand(a), showCommand(a), auditCommand(a), statsCommand(a), exportCommand(a), policyCommand(a))
	group("act", "Act:", approveCommand(a), rejectCommand(a), submitCommand(a), resolveCommand(a), clearCommand(a),
		pauseCommand(a), resumeCommand(a))
	group("serve", "Serve:", watchCommand(a), consoleCommand(a), proxyCommand(a))
	group("care", "Look after the ledger:", backupCommand(a), verifyCommand(a), compactCommand(a), pruneCommand(a), migrateCommand(a))
	group("prove", "Prove and forget:", keygenCommand(a), checkpointCommand(a), eraseCommand(a))
	fitHelp(root, min(cmp.Or(terminalWidth(a.stdout), 80), roomy))
	return root
}

// fitHelp wraps the descriptions of commands and flags to width. A paragraph with
// an indented line is laid out by hand, and stays as it is.
func fitHelp(root *cobra.Command, width int) {
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", fmt.Sprint(".FlagUsagesWrapped ", width)))
	help := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		paragraphs := strings.Split(cmd.Long, "\n\n")
		for i, p := range paragraphs {
			if !strings.Contains("\n"+p, "\n ") && !strings.Contains(p, "\t") {
				paragraphs[i] = strings.Join(wrap(strings.ReplaceAll(p, "\n", " "), width), "\n")
			}
		}
		cmd.Long = strings.Join(paragraphs, "\n\n")
		help(cmd, args)
	})
}

// version returns the module's version, as the go command stamped it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
