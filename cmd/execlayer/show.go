package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/ledger"
)

// recordView is a record as --json gives it.
type recordView struct {
	ledger.Record
	Ref ledger.Ref `json:"ref"`
	display.Advice
	Actions []display.Action `json:"actions,omitempty"`
	Effects []display.Effect `json:"effects,omitempty"` // of every round
}

func viewOf(r ledger.Record, related ...ledger.Record) recordView {
	return recordView{r, r.Ref(), display.Advise(r, related...), display.Actions(r), display.Effects(display.Rounds(r))}
}

func showCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "show ID",
		Aliases: []string{"view"},
		Short:   "Tell one intent's whole story, and what to check next",
		Long: `Tell one intent's whole story: who asked, the exact arguments, the rule, approvals, every attempt and lookup,
and what to check next.

ID is an intent's ID, a unique start of one, or an idempotency key or remote ID from the service.`,
		Example: `  execlayer show 3f2a
  execlayer show 3f2a --json | jq .args > draft.json`,
		Args:              positional,
		ValidArgsFunction: a.completeID(),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) error {
				r, err := find(ctx, l, args[0])
				if err != nil {
					return err
				}
				related, err := display.Related(ctx, l, r)
				if err != nil {
					return err
				}
				whole, err := display.Restore(ctx, l, r)
				if err != nil {
					return err
				}
				view := viewOf(whole, related...)
				view.Record = r
				if mayBeNumber(args[0]) && strings.HasPrefix(r.ID, args[0]) && !a.json {
					defer a.remark("This is the intent whose ID starts with %s. To search for that number, use list --grep.", args[0])
				}
				return a.result(view, func(s *screen) { s.tell(view, display.Rounds(whole), related) })
			})
		},
	}
}

// tell ends with what to do, which is then what a long story leaves on the screen.
func (s *screen) tell(v recordView, rounds []display.Round, related []ledger.Record) {
	r, advice := v.Record, v.Advice
	s.title(r)
	fmt.Fprintln(s)
	s.requester(r)
	s.evidence(r)
	s.payload("Arguments", r.Args)
	s.payload("Output", r.Output)
	s.steps(related)
	s.effects(rounds)
	s.history(r)

	fmt.Fprintln(s)
	s.hang("", toned(advice.Tone), advice.Why)
	if r.Erased {
		s.hang("", "", "Retention has erased its arguments, output and history, or an operator has. A repeat is still recognized.")
	}
	if len(advice.Next) > 0 {
		s.heading("What to do")
	}
	for i, step := range advice.Next {
		s.hang(fmt.Sprintf("  %d. ", i+1), "", step)
	}
	for i, action := range display.Actions(r) {
		if i == 0 {
			fmt.Fprintln(s)
		}
		s.block(s.paint(cyan, commandFor(action, r)))
	}
}

func (s *screen) steps(steps []ledger.Record) {
	if len(steps) > 0 {
		s.heading("Steps")
		s.records("  ", latestOf(steps), true)
	}
}

// effects lists every round that had an effect, if any but the latest did.
func (s *screen) effects(rounds []display.Round) {
	if len(rounds) == 1 {
		return
	}
	s.heading("Effects")
	for _, r := range rounds {
		if r.Effect {
			s.hang(fmt.Sprintf("  Round %d  ", r.Round), toned(display.StateTone(r.State)), fmt.Sprintf("%s, %s, remote ID %s, key %s: %s", stamp(r.When),
				display.State(r.Record), cmp.Or(display.RemoteIDs(r.Record), "not recorded"), display.Line(r.IdempotencyKey), cmp.Or(display.Brief(r.Args, 300), "arguments not kept")))
		}
	}
}

func (s *screen) title(r ledger.Record) {
	name, state := display.Line(r.Tool), s.paint(toned(display.RecordTone(r)), stateAndFlag(r))
	if display.IsTransaction(r) {
		name += " " + display.Clip(display.Line(r.RequestID), 60)
	}
	if earlier := len(display.Rounds(r)) - 1; earlier > 0 {
		state = s.paint(toned(display.Good), plural(earlier, "earlier effect")) + ", then " + state
	}
	fmt.Fprintf(s, "%s  %s  %s\n", s.paint(bold, name), state, r.ID)
}

// field writes a named value, unless it is empty.
func (s *screen) field(name, value string) {
	if value != "" {
		s.hang(fmt.Sprintf("  %-14s", name), "", display.Line(value))
	}
}

func withRoles(a execlayer.Actor) string {
	if len(a.Roles) == 0 {
		return nameOf(a)
	}
	return nameOf(a) + " (" + strings.Join(a.Roles, ", ") + ")"
}

// requester writes who asked for r, when and why.
func (s *screen) requester(r ledger.Record) {
	s.field("Requester", withRoles(r.Actor))
	s.field("Created", stamp(r.Created)+", "+display.Ago(r.Created, time.Now()))
	if r.RequestText != "" {
		s.hang(fmt.Sprintf("  %-14s", "Request text"), "", display.Text(r.RequestText))
	}
	s.field("Rule", r.Rule)
}

func (s *screen) evidence(r ledger.Record) {
	if a := r.Approval; a != nil {
		s.field("Approval", fmt.Sprintf("%d of %d (%s)", len(a.Approvers), a.Needed, a.ID))
		for _, v := range a.Approvers {
			s.field("Approved by", withRoles(v.Actor)+", "+stamp(v.Time))
			s.field("Signed with", evidence.SignedBy(v))
		}
		if !a.Expires.IsZero() && !r.State.Settled() {
			s.field("Good until", stamp(a.Expires))
		}
	}
	if !display.IsTransaction(r) {
		s.field("Attempts", fmt.Sprintf("%d, in round %d", r.Attempts, r.Round))
		s.field("Key", r.IdempotencyKey)
	}
	s.field("Remote ID", display.RemoteIDs(r))
	s.field("Caller told", display.Words(r.Told))
	s.field("Request", r.RequestID)
	s.field("Conversation", r.Conversation)
	s.field("Transaction", r.Transaction)
	s.field("Separate from", r.SeparateFrom)
	s.field("Undoes", r.Undoes)

	var versions []string
	add := func(name, version string) {
		if version != "" {
			versions = append(versions, name+" "+version)
		}
	}
	add("model", r.Model)
	add("tool", r.ToolVersion)
	add("policy", r.PolicyVersion)
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		add(name, r.Versions[name])
	}
	s.field("Versions", strings.Join(versions, ", "))
}

func (s *screen) payload(title string, doc []byte) {
	if len(doc) > 0 {
		s.heading(title)
		s.block(display.JSON(doc))
	}
}

func (s *screen) history(r ledger.Record) {
	const clock, gap = "  15:04:05  ", "            "
	var day string
	round := 0
	for i, e := range r.History {
		if i == 0 {
			s.heading("History (UTC)")
		}
		if i == display.HistoryHead && r.Omitted > 0 {
			s.hang(gap, faint, fmt.Sprintf("… %s: execlayer audit %s", plural(r.Omitted, "more event"), display.ShortID(r.ID)))
		}
		if d := e.Time.UTC().Format(time.DateOnly); d != day {
			day = d
			s.hang("  ", faint, day)
		}
		if r.Round > 1 && e.Round != round && e.IdempotencyKey != "" {
			round = e.Round
			s.hang(gap, faint, fmt.Sprintf("Round %d has the key %s", e.Round, display.Line(e.IdempotencyKey)))
		}
		s.hang(e.Time.UTC().Format(clock), toned(display.EventTone(e)), display.Sentence(e))
		if e.Args != nil {
			s.hang(gap, faint, "The arguments were "+display.CompactJSON(e.Args))
		}
	}
}

// commandFor returns the command line that does action to r.
func commandFor(action display.Action, r ledger.Record) string {
	id := display.ShortID(r.ID)
	switch {
	case action == display.Happened || action == display.DidNotHappen:
		line := fmt.Sprintf("execlayer resolve %s --%s", id, action)
		if display.IsTransaction(r) {
			line = fmt.Sprintf("%-43s  # %s", line, strings.ToLower(action.Label(r)))
		}
		return line
	case action == display.TakenBack:
		return fmt.Sprintf("%-43s  # %s", "execlayer resolve "+id+" --taken-back", "only if the service has reversed it")
	case action == display.Approve && r.Approval != nil && len(r.Approval.Roles) > 0:
		return "execlayer approve " + id + " --role ROLE"
	case action == display.Clear && display.IsTransaction(r):
		return fmt.Sprintf("%-43s  # %s", "execlayer clear "+id, "keep what was not undone")
	case action == display.Submit:
		return "execlayer submit " + id + " [--edit]"
	}
	return fmt.Sprintf("execlayer %s %s", action, id)
}
