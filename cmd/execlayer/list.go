package main

import (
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

// filter is the flags that select records.
type filter struct {
	states       []string
	tool         string
	conversation string
	grep         string
	since, until moment
	needsPerson  bool
}

func stateNames() []string {
	var names []string
	for _, s := range []ledger.State{ledger.Draft, ledger.AwaitingApproval, ledger.Due, ledger.Running,
		ledger.Succeeded, ledger.Failed, ledger.Unknown, ledger.Rejected, ledger.Undone} {
		names = append(names, string(s))
	}
	return names
}

func (f *filter) declare(a *app, cmd *cobra.Command) {
	f.declareSpan(a, cmd)
	flags := cmd.Flags()
	flags.StringSliceVarP(&f.states, "state", "s", nil, "only in this `STATE`, such as unknown or failed; may be repeated")
	flags.StringVarP(&f.grep, "grep", "g", "", "only with all these `WORDS` in the arguments, output, names or notes")
	flags.StringVar(&f.conversation, "conversation", "", "only of the conversation with this `ID`")
	flags.BoolVar(&f.needsPerson, "needs-person", false, "only what needs a person")
	suggest(cmd, "state", stateNames()...)
}

// declareSpan declares the flags that select events too.
func (f *filter) declareSpan(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.tool, "tool", "t", "", "only of this `TOOL`")
	flags.Var(&f.since, "since", "only from after this time")
	flags.Var(&f.until, "until", "only from before this time")
	_ = cmd.RegisterFlagCompletionFunc("tool", a.completer(recentTools))
}

func (f *filter) checkSpan() error {
	if !f.until.IsZero() && !f.since.Before(f.until.Time) {
		return fail(exitUsage, "--since (%s) is not before --until (%s)", stamp(f.since.Time), stamp(f.until.Time))
	}
	return nil
}

func (f *filter) query() (ledger.Query, error) {
	q := ledger.Query{Tool: f.tool, Conversation: f.conversation, NeedsPerson: f.needsPerson,
		UpdatedAfter: f.since.Time, UpdatedBefore: f.until.Time}
	for _, given := range f.states {
		name := strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(given)))
		if !slices.Contains(stateNames(), name) {
			return q, fail(exitUsage, "%q is not a state; use %s", given, strings.Join(stateNames(), ", "))
		}
		q.States = append(q.States, ledger.State(name))
	}
	return q, f.checkSpan()
}

func (f *filter) auditQuery() (ledger.AuditQuery, error) {
	return ledger.AuditQuery{Tool: f.tool, After: f.since.Time, Before: f.until.Time}, f.checkSpan()
}

// search yields the records of q that match --grep, and counts on m all that it reads.
func (f *filter) search(ctx context.Context, l *execlayer.Layer, q ledger.Query, m *meter) iter.Seq2[ledger.Record, error] {
	return func(yield func(ledger.Record, error) bool) {
		for r, err := range counted(l.List(ctx, q), m) {
			if (err != nil || display.Match(r, f.grep)) && !yield(r, err) {
				return
			}
		}
	}
}

func listCommand(a *app) *cobra.Command {
	var f filter
	var all, exitStatus bool
	var limit uint16
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List what needs a person, or search every intent",
		Long: `List what needs a person, oldest first: unknown outcomes, approvals, drafts and other flags.

With --all, --state, --grep or --conversation, look through every intent instead, newest first.

` + momentHelp,
		Example: `  execlayer list
  execlayer list --grep 48291
  execlayer list --state failed --tool create_refund --since 24h
  execlayer list --exit-status    # for a monitor: does anything need a person?`,
		Args: positional,
		RunE: func(cmd *cobra.Command, _ []string) error {
			q, err := f.query()
			if err != nil {
				return err
			}
			q.NeedsPerson = q.NeedsPerson || !all && len(q.States) == 0 && f.grep == "" && f.conversation == ""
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

func (a *app) list(ctx context.Context, l *execlayer.Layer, f *filter, q ledger.Query, limit int) (int, error) {
	m := a.startMeter("Searching")
	found, more, err := collect(f.search(ctx, l, q, m), limit)
	m.end()
	if err != nil {
		return 0, err
	}
	pauses, err := l.Pauses(ctx)
	if err != nil {
		return 0, err
	}
	views := make([]recordView, len(found))
	for i, r := range found {
		views[i] = viewOf(r)
	}
	err = a.result(views, func(s *screen) {
		if len(found) > 0 {
			s.records("", found, !q.NeedsPerson)
		}
	})
	switch {
	case more:
		a.remark("There are more than these %d. Narrow the list, or raise --limit.", limit)
	case len(found) > 0, a.json:
	case q.NeedsPerson && len(f.states) == 0 && f.tool+f.conversation+f.grep+f.since.text+f.until.text == "":
		a.remark("Nothing needs a person.")
	case q.NeedsPerson:
		a.remark("Nothing that matches needs a person.")
	default:
		a.remark("No intent matches.")
	}
	for _, p := range pauses {
		a.remark("%s", describePause(p))
	}
	return len(found), err
}

// records writes a table of rs, with what each needs and, if asked, its state.
func (s *screen) records(indent string, rs []ledger.Record, states bool) {
	now := time.Now()
	rows := [][]cell{headers("ID", "NEEDS", "TOOL", "FOR", "UPDATED", "ARGUMENTS")}
	if states {
		rows[0][1].text = "STATE"
	}
	for _, r := range rs {
		advice := display.Advise(r)
		standing := advice.Need
		if states {
			standing = stateAndFlag(r)
		}
		what := display.Brief(r.Args, max(s.width, 100))
		switch {
		case r.Erased:
			what = "(erased)"
		case display.IsTransaction(r):
			what = display.Clip(display.Line(r.RequestID), 60) + ", " + plural(len(r.Steps), "step")
		}
		rows = append(rows, []cell{{display.ShortID(r.ID), bold}, {standing, toned(advice.Tone)},
			{display.Clip(display.Line(r.Tool), 32), ""}, {display.Clip(nameOf(r.Actor), 24), ""}, {display.Ago(r.Updated, now), faint}, {what, ""}})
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
		return display.Words(r.State)
	}
	return display.Words(r.State) + ", " + display.Words(r.Flag)
}

// nameOf returns "ada", or "acme/ada" for an actor of a tenant.
func nameOf(a execlayer.Actor) string {
	if a.Tenant == "" {
		return display.Line(a.ID)
	}
	return display.Line(a.Tenant + "/" + a.ID)
}
