package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

const defaultLimit = 100

func listCommand(a *app) *cobra.Command {
	var f filter
	var all, exitStatus bool
	var limit uint16
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List what needs a person, or search every intent",
		Long: `List what needs a person, oldest first: unknown outcomes, approvals, drafts and other flags.

With --all, --state, --grep, --remote-id or --conversation, look through every intent instead, newest first. Each round that
had an effect then has a row, and --since and --until go by when it happened. Whole words match first.

` + momentHelp,
		Example: `  execlayer list
  execlayer list --grep 48291
  execlayer list --state failed --tool create_refund --since 24h
  execlayer list --state succeeded --tool create_refund --since 2026-03-01 --until 2026-03-02
  execlayer list --exit-status    # for a monitor: does anything need a person?`,
		Args: positional,
		RunE: func(cmd *cobra.Command, _ []string) error {
			q, err := f.query()
			if err != nil {
				return err
			}
			q.NeedsPerson = q.NeedsPerson || !all && len(q.States) == 0 && f.grep+f.conversation+f.remoteID == ""
			q.NewestFirst = !q.NeedsPerson
			return a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) error {
				n, err := a.list(ctx, l, &f, q, int(limit))
				if err == nil && exitStatus && n > 0 {
					return fail(exitFound, "the list is not empty")
				}
				return err
			})
		},
	}
	f.declare(a, cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "every intent, whether or not it needs a person")
	cmd.Flags().Uint16VarP(&limit, "limit", "n", defaultLimit, "list at most `N`; 0 for no limit")
	cmd.Flags().BoolVar(&exitStatus, "exit-status", false, fmt.Sprintf("exit with %d if anything is listed", exitFound))
	return cmd
}

// best returns up to limit matches, whole words first, and whether there are more.
func best(matches iter.Seq2[match, error], limit int) (found []match, more bool, _ error) {
	var parts []match
	for v, err := range matches {
		switch {
		case err != nil:
			return nil, false, err
		case limit > 0 && v.fit == display.WholeFit && len(found) == limit:
			return found, true, nil
		case v.fit == display.WholeFit:
			found = append(found, v)
		case limit == 0 || len(parts) <= limit:
			parts = append(parts, v)
		}
	}
	if found = append(found, parts...); limit > 0 && len(found) > limit {
		return found[:limit], true, nil
	}
	return found, false, nil
}

func (a *app) list(ctx context.Context, l *execlayer.Layer, f *filter, q ledger.Query, limit int) (int, error) {
	m := a.startMeter("Searching")
	found, more, err := best(f.search(ctx, l, q, !q.NeedsPerson, m), limit)
	m.end()
	if err != nil {
		return 0, err
	}
	views, rounds, parts := make([]recordView, len(found)), []display.Round(nil), 0
	for i, v := range found {
		related, err := display.Related(ctx, l, v.Record)
		if err != nil {
			return 0, err
		}
		if views[i] = viewOf(v.Record, related...); v.fit == display.PartFit {
			parts += len(v.rounds)
		}
		slices.Reverse(v.rounds) // newest first, as the records are
		rounds = append(rounds, v.rounds...)
	}
	err = a.result(views, func(s *screen) {
		if len(rounds) > 0 {
			s.records("", rounds, !q.NeedsPerson)
		}
	})
	inbox := q.NeedsPerson && len(f.states) == 0 && f.tool+f.conversation+f.remoteID+f.grep+f.since.text+f.until.text == ""
	switch {
	case more:
		a.remark("There are more than these %d. Narrow the list, or raise --limit.", limit)
	case len(found) > 0, a.json:
	case inbox:
		a.remark("Nothing needs a person.")
	case q.NeedsPerson:
		a.remark("Nothing that matches needs a person.")
	default:
		a.remark("No intent matches.")
	}
	if !a.json && f.grep != "" && !q.NeedsPerson {
		a.explainSearch(f, len(rounds)-parts, parts)
	}
	return len(found), cmp.Or(err, a.remarkOnWaits(ctx, l, inbox && !a.json))
}

// explainSearch says what a search for words may have got wrong.
func (a *app) explainSearch(f *filter, whole, parts int) {
	if parts > 0 {
		a.remark("The last %s matched only inside longer words, as 49 does in 24900.", strings.TrimPrefix(plural(parts, "row"), "1 "))
	}
	if whole > 0 {
		return
	}
	if f.erased > 0 {
		a.remark("Retention, or a person, has erased the arguments of %s, which only an ID or a remote ID can find.", plural(f.erased, "intent"))
	}
	a.remark("A call that was denied has no intent: look for it with audit --grep WORDS --since 30d. " +
		"One that was pruned is known only to the service.")
}

// remarkOnWaits tells of the pauses and, if asked, of work that needs nobody yet but has not been sent.
func (a *app) remarkOnWaits(ctx context.Context, l *execlayer.Layer, unsent bool) error {
	if unsent {
		due, _, err := collect(l.List(ctx, ledger.Query{States: []ledger.State{ledger.Due}}), 0)
		if err != nil {
			return err
		}
		if due = slices.DeleteFunc(due, ledger.Record.NeedsPerson); len(due) > 0 {
			a.remark("Waiting for the application to send: %s. See list --state due.", plural(len(due), "intent"))
		}
	}
	pauses, err := l.Pauses(ctx)
	for _, p := range pauses {
		a.remark("%s", describePause(p))
	}
	return err
}

func latestOf(rs []ledger.Record) (rounds []display.Round) {
	for _, r := range rs {
		rounds = append(rounds, display.Latest(r))
	}
	return rounds
}

// records writes a table of rounds: with what each needs and since when or, if asked, its state and its date.
func (s *screen) records(indent string, rounds []display.Round, states bool) {
	now := time.Now()
	rows := [][]cell{headers("ID", "NEEDS", "TOOL", "FOR", "UPDATED", "ARGUMENTS")}
	if states {
		rows[0][1].text, rows[0][4].text = "STATE", "WHEN (UTC)"
	}
	for _, round := range rounds {
		r := round.Record
		standing, when := display.Advise(r).Need, display.Ago(r.Updated, now)
		if states {
			standing, when = stateAndFlag(r), round.When.UTC().Format("2006-01-02 15:04")
		}
		what := display.Brief(r.Args, max(s.width, 100))
		switch {
		case r.Erased:
			what = "(erased)"
		case display.IsTransaction(r):
			what = display.Clip(display.Line(r.RequestID), 60) + ", " + plural(len(r.Steps), "step")
		case round.Earlier:
			what = fmt.Sprintf("(round %d) %s", r.Round, what)
		}
		rows = append(rows, []cell{{display.ShortID(r.ID), bold}, {standing, toned(display.RecordTone(r))},
			{display.Clip(display.Line(r.Tool), 32), ""}, {display.Clip(nameOf(r.Actor), 24), ""}, {when, faint}, {what, ""}})
	}
	if s.width > 0 && s.width < roomy {
		for i, row := range rows {
			rows[i] = slices.Delete(row, 3, 4) // the arguments say more than who asked
		}
	}
	s.table(indent, rows)
}

// stateAndFlag returns "failed", or "succeeded, contradicted".
func stateAndFlag(r ledger.Record) string {
	if r.Flag == "" || r.Flag == ledger.FlagUnknown {
		return display.State(r)
	}
	return display.State(r) + ", " + display.Words(r.Flag)
}

// nameOf returns "ada", or "acme/ada" for an actor of a tenant.
func nameOf(a execlayer.Actor) string {
	if a.Tenant == "" {
		return display.Line(a.ID)
	}
	return display.Line(a.Tenant + "/" + a.ID)
}
