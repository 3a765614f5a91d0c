package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// brake is the flags of pause and resume.
type brake struct {
	all  bool
	note string
}

// command completes cmd to run f on a tool's name, which is empty for --all.
func (b *brake) command(a *app, cmd *cobra.Command, f func(context.Context, store, *execlayer.Layer, string) error) *cobra.Command {
	cmd.Args = cobra.MatchAll(positional, func(_ *cobra.Command, args []string) error {
		if b.all == (len(args) == 1) {
			return errors.New("give either a TOOL or --all")
		}
		return nil
	})
	cmd.ValidArgsFunction = a.completer(recentTools)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withStoreAndLayer(cmd.Context(), func(ctx context.Context, s store, l *execlayer.Layer) error {
			return f(ctx, s, l, strings.Join(args, ""))
		})
	}
	cmd.Flags().BoolVarP(&b.all, "all", "a", false, "every tool")
	cmd.Flags().StringVarP(&b.note, "note", "m", "", "keep this `TEXT` in the audit trail: why")
	return cmd
}

func pauseCommand(a *app) *cobra.Command {
	var b brake
	var force bool
	cmd := b.command(a, &cobra.Command{
		Use:   "pause [TOOL]",
		Short: "Stop a tool's writes, or all writes, in every process",
		Long: `Stop a tool's writes, or all writes, in every process, until they are resumed. It does not ask.

New writes are told "unavailable", and accepted ones wait. Attempts under way finish. Reads, replays, lookups,
drafts and approval requests go on. With --tenant, only that tenant is paused.`,
		Example: `  execlayer pause create_refund --note "incident 212"
  execlayer pause --all`,
	}, func(ctx context.Context, s store, l *execlayer.Layer, tool string) error {
		if tool != "" && !force {
			if err := checkDeclared(ctx, s, l, tool); err != nil {
				return err
			}
		}
		pauses, err := l.Pauses(ctx)
		// The note of migrate's pause is what makes resume refuse, so it is not replaced.
		if p, _ := pauseOf(pauses, tool, a.tenant); err == nil && p.Note != movedNote {
			err = l.Pause(ctx, tool, b.note)
		}
		if err != nil {
			return err
		}
		return a.showPauses(ctx, l, "")
	})
	cmd.Flags().BoolVar(&force, "force", false, "pause a tool that no application has declared yet")
	return cmd
}

// checkDeclared refuses a mistyped name, whose pause would stop nothing.
func checkDeclared(ctx context.Context, s store, l *execlayer.Layer, tool string) error {
	db, err := records.Open(ctx, s)
	if err != nil {
		return err
	}
	if declared, err := db.KnowsTool(ctx, tool); err != nil || declared {
		return err
	}
	var hint string
	if tools, _ := recentTools(ctx, l); len(tools) > 0 {
		hint = "\nTools in recent use: " + strings.Join(tools, ", ")
	}
	return fail(exitNotFound, "nothing was paused: no application has declared a write named %q; check the name, or give --force%s", tool, hint)
}

func resumeCommand(a *app) *cobra.Command {
	var b brake
	var force bool
	cmd := b.command(a, &cobra.Command{
		Use:   "resume [TOOL]",
		Short: "Lift a pause",
		Long:  "Lift the pause that was set for the same tool, or with --all, and the same --tenant. What waited is then sent.",
		Example: `  execlayer resume create_refund
  execlayer resume --all --note "incident 212 is over"`,
	}, func(ctx context.Context, _ store, l *execlayer.Layer, tool string) error {
		pauses, err := l.Pauses(ctx)
		if err != nil {
			return err
		}
		p, found := pauseOf(pauses, tool, a.tenant)
		switch {
		case !found && len(pauses) > 0:
			return fail(exitNotFound, "nothing was resumed: there is no pause of %s. In force:\n%s", scopeOf(tool, a.tenant), describePauses(pauses))
		case !found:
			return a.showPauses(ctx, l, "")
		case p.Note == movedNote && !force:
			return fail(exitStale, "nothing was resumed: this ledger was paused by migrate, and two ledgers in use would repeat each other's effects; "+
				"if nothing has used the copy or ever will, give --force")
		}
		if err := l.Unpause(ctx, tool, b.note); err != nil {
			return err
		}
		return a.showPauses(ctx, l, "Resumed "+scopeOf(tool, a.tenant)+".")
	})
	cmd.Flags().BoolVar(&force, "force", false, "resume a ledger that migrate left paused")
	return cmd
}

func pauseOf(pauses []ledger.Pause, tool, tenant string) (ledger.Pause, bool) {
	if i := slices.IndexFunc(pauses, func(p ledger.Pause) bool { return p.Tool == tool && p.Tenant == tenant }); i >= 0 {
		return pauses[i], true
	}
	return ledger.Pause{}, false
}

// showPauses answers with the pauses now in force.
func (a *app) showPauses(ctx context.Context, l *execlayer.Layer, lead string) error {
	pauses, err := l.Pauses(ctx)
	if err != nil {
		return err
	}
	return a.result(append([]ledger.Pause{}, pauses...), func(s *screen) {
		fmt.Fprintln(s, strings.TrimSpace(lead+"\n"+cmp.Or(describePauses(pauses), "Nothing is paused.")))
	})
}

func scopeOf(tool, tenant string) string {
	scope := cmp.Or(tool, "every tool")
	if tenant != "" {
		scope += " for the tenant " + tenant
	}
	return display.Line(scope)
}

func describePause(p ledger.Pause) string {
	line := fmt.Sprintf("Paused: %s, by %s, %s", scopeOf(p.Tool, p.Tenant), p.Actor, display.Ago(p.Time, time.Now()))
	if p.Note != "" {
		line += " (" + p.Note + ")"
	}
	return display.Line(line + ".")
}

func describePauses(pauses []ledger.Pause) string {
	lines := make([]string, len(pauses))
	for i, p := range pauses {
		lines[i] = describePause(p)
	}
	return strings.Join(lines, "\n")
}
