package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// deed is one of a person's actions on a record, from the flags to the result.
type deed struct {
	action display.Action
	past   string // how the result begins: "Approved"

	// prepare, if set, reads further input once the record is known. It returns
	// what the preview shows in place of the record's arguments.
	prepare func(context.Context, ledger.Record, machine.Terms) (func(*screen), error)
	do      func(context.Context, *execlayer.Layer, ledger.Ref) error

	yes  bool
	note string
	wait time.Duration
}

const idHelp = `ID may be a unique start of an ID, an idempotency key or a remote ID. It may also be the "ref" that --json and webhooks give: then nothing is done
unless the record is still as it was.`

// command completes cmd with the flags and the behaviour that all deeds share.
func (d *deed) command(a *app, cmd *cobra.Command) *cobra.Command {
	cmd.Long += "\n\n" + idHelp
	cmd.Args = positional
	cmd.ValidArgsFunction = a.completeID(d.action)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withStoreAndLayer(cmd.Context(), func(ctx context.Context, s store, l *execlayer.Layer) error {
			return d.run(ctx, a, s, l, args[0])
		})
	}
	cmd.Flags().BoolVarP(&d.yes, "yes", "y", false, "do not ask")
	cmd.Flags().StringVarP(&d.note, "note", "m", "", "keep this `TEXT` in the history: what you checked, or why")
	if d.action == display.Approve || d.action == display.Submit {
		cmd.Flags().DurationVar(&d.wait, "wait", 3*time.Second, "wait this `LONG` for the application to run it")
	}
	return cmd
}

func (d *deed) run(ctx context.Context, a *app, s store, l *execlayer.Layer, name string) error {
	r, err := find(ctx, l, name)
	if err != nil {
		return err
	}
	if err := d.checkName(strings.TrimSpace(name), r); err != nil {
		return err
	}
	if !d.action.Applies(r) {
		return fail(exitStale, "nothing was changed: that does not apply to %s, which is %s%s", display.ShortID(r.ID), stateAndFlag(r), instead(r))
	}
	details := func(s *screen) { s.payload("Arguments", r.Args) }
	if d.prepare != nil {
		terms, err := termsOf(ctx, s, r.ID)
		if err == nil {
			details, err = d.prepare(ctx, r, terms)
		}
		if err != nil {
			return err
		}
	}
	steps, err := display.Related(ctx, l, r)
	if err != nil {
		return err
	}
	var rivals []ledger.Record
	if d.action == display.Approve || d.action == display.Submit {
		if rivals, err = display.Rivals(ctx, l, r); err != nil {
			return err
		}
	}
	actor := execlayer.ActorFrom(ctx)
	if err := a.confirm(ctx, d.yes, d.question(r, actor), func(s *screen) { d.preview(s, r, steps, rivals, details) }); err != nil {
		return err
	}

	err = d.do(scope.WithAsSeen(ctx), l, r.Ref()) // a person is no webhook, whose word counts whatever has changed
	now, readErr := l.Get(context.WithoutCancel(ctx), r.ID)
	_, _, stored := d.action.Taken(now, actor.ID, display.Position(r))
	switch {
	case err == nil && readErr == nil && !stored && !now.Erased && (now.Ref() != r.Ref() || now.Flag != r.Flag):
		return changed(now) // a colleague did the same a moment before, and this note was not stored
	case errors.Is(err, execlayer.ErrStale) && readErr == nil && now.Ref() != r.Ref():
		return changed(now)
	case errors.Is(err, execlayer.ErrForbidden) && len(actor.Roles) == 0 && r.Approval != nil && len(r.Approval.Roles) > 0:
		return fmt.Errorf("%w (you are %s, with no --role)", err, display.Line(actor.ID))
	case err != nil:
		return err
	case readErr != nil:
		return fmt.Errorf("it was stored, but the record could not be read again: %w", readErr)
	}
	return d.conclude(a, a.await(ctx, l, now, d.wait))
}

// checkName refuses a name that led to r but may have meant something else.
func (d *deed) checkName(name string, r ledger.Record) error {
	id := display.ShortID(r.ID)
	switch {
	case r.KeyRound == 0 && (name == r.RemoteID || slices.Contains(r.RemoteIDs, name)) && !mayBeNumber(name):
	case r.KeyRound > 0:
		return fail(exitStale, "nothing was done: that is the key or remote ID of an earlier round of %s, which has been asked for again since\n  execlayer show %s", id, id)
	case strings.Contains(name, "."):
		if ledger.Ref(name) != r.Ref() {
			return changed(r)
		}
	case d.yes && mayBeNumber(name):
		return fail(exitUsage, "nothing was done: %s could be an order number that leads to %s by chance; give that ID, or use list --grep", name, id)
	}
	return nil
}

// termsOf returns what a record's tool declared. The command has no tools, and
// needs it to mask the secrets in what a person typed.
func termsOf(ctx context.Context, s store, id string) (machine.Terms, error) {
	db, err := records.Open(ctx, s)
	if err != nil {
		return machine.Terms{}, err
	}
	r, err := db.Load(ctx, id)
	return r.Terms, err
}

func changed(now ledger.Record) error {
	id := display.ShortID(now.ID)
	return fail(exitStale, "nothing was done: %s has changed since you saw it, and is now %s\n  execlayer show %s", id, stateAndFlag(now), id)
}

// instead lists the commands that do apply to r.
func instead(r ledger.Record) (lines string) {
	for _, action := range display.Actions(r) {
		lines += "\n  " + commandFor(action, r)
	}
	return lines
}

func (d *deed) question(r ledger.Record, actor execlayer.Actor) string {
	return d.action.Imperative(r) + ", as " + withRoles(actor) + "?"
}

func (d *deed) preview(s *screen, r ledger.Record, steps, rivals []ledger.Record, details func(*screen)) {
	s.title(r)
	s.requester(r)
	if r.Attempts > 0 {
		s.field("Key", r.IdempotencyKey)
	}
	if r.Round > 1 {
		s.field("Round", fmt.Sprintf("%d; this does not apply to the earlier ones", r.Round))
	}
	s.steps(steps)
	details(s)
	if len(rivals) > 0 {
		s.heading("Also waiting for this requester. Reject any that is this one in other words")
		s.records("  ", latestOf(rivals), true)
	}
	fmt.Fprintln(s)
	s.hang("", "", display.Advise(r, steps...).Why)
	fmt.Fprintln(s)
	s.hang("If you go ahead: ", bold, d.action.Consequence(r))
}

// await follows r while the application runs it, for as long as wait. The action
// is stored by now, so an interruption or a failed read only ends the waiting.
func (a *app) await(ctx context.Context, l *execlayer.Layer, r ledger.Record, wait time.Duration) ledger.Record {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m := a.startMeter("Waiting for the application")
	defer m.end()
	for (r.State == ledger.Due || r.State == ledger.Running) && pauseFor(ctx, 100*time.Millisecond) {
		next, err := l.Get(ctx, r.ID)
		if err != nil {
			break
		}
		r = next
	}
	return r
}

// pauseFor sleeps for d, and reports whether ctx outlasted that.
func pauseFor(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}

func (d *deed) conclude(a *app, r ledger.Record) error {
	id := display.ShortID(r.ID)
	if r.State == ledger.Draft {
		return fail(exitUsage, "the application did not take the submission, and %s is the same draft again: %s", id, display.Line(r.Reason))
	}
	advice := display.Advise(r)
	return a.result(viewOf(r), func(s *screen) {
		fmt.Fprintf(s, "%s. %s is now %s.\n", d.past, id, s.paint(toned(advice.Tone), stateAndFlag(r)))
		switch {
		case r.State == ledger.Due && r.Attempts == 0 && r.Reason == "" && d.wait > 0:
			s.hang("", "", "No application has taken it up yet. It runs when one that has this tool is running.")
		case !r.State.Settled() || r.Flag != "" || r.State == ledger.Failed && d.action != display.DidNotHappen:
			s.hang("", "", advice.Why)
		}
		s.field("Remote ID", display.RemoteIDs(r))
		s.field("Output", display.Clip(display.CompactJSON(r.Output), 300))
	})
}
