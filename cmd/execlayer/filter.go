package main

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// filter is the flags that select records.
type filter struct {
	states       []string
	tool         string
	conversation string
	remoteID     string
	grep         string
	since, until moment
	needsPerson  bool

	erased int // how many of the records searched had no arguments left to match
}

func stateNames() []string {
	var names []string
	for _, s := range display.States() {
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
	flags.StringVar(&f.remoteID, "remote-id", "", "only with this `ID` at the service")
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
	q := ledger.Query{Tool: f.tool, Conversation: f.conversation, RemoteID: f.remoteID, NeedsPerson: f.needsPerson,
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

// match is a record that a filter selects.
type match struct {
	ledger.Record
	rounds []display.Round // those of its rounds that the filter selects
	fit    display.Fit
}

// search yields the records of q that match --grep, and counts on m all that it reads.
//
// By rounds, q's states and times select rounds, by how each ended and when it
// happened. Otherwise they select records, by the latest round and the last event.
func (f *filter) search(ctx context.Context, l *execlayer.Layer, q ledger.Query, byRounds bool, m *meter) iter.Seq2[match, error] {
	rounds := func(r ledger.Record) []display.Round { return []display.Round{display.Latest(r)} }
	if byRounds {
		selection := display.Filter{States: q.States, From: q.UpdatedAfter, To: q.UpdatedBefore}
		wide := selection.Query()
		q.States, q.UpdatedAfter, q.UpdatedBefore, rounds = wide.States, wide.UpdatedAfter, wide.UpdatedBefore, selection.Rounds
	}
	return func(yield func(match, error) bool) {
		for r, err := range counted(l.List(ctx, q), m) {
			if err != nil {
				yield(match{}, err)
				return
			}
			if r.Erased {
				f.erased++
			}
			if v := (match{Record: r, fit: display.RecordFit(r, f.grep)}); v.fit != display.NoFit {
				if v.rounds = rounds(r); len(v.rounds) > 0 && !yield(v, nil) {
					return
				}
			}
		}
	}
}
