package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// recordView is a record as --json gives it.
type recordView struct {
	ledger.Record
	Ref ledger.Ref `json:"ref"`
	display.Advice
	Actions []display.Action `json:"actions,omitempty"`
}

func viewOf(r ledger.Record) recordView {
	return recordView{r, r.Ref(), display.Advise(r), display.Actions(r)}
}

func showCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "show ID",
		Aliases: []string{"view"},
		Short:   "Tell one intent's whole story, and what to check next",
		Long: `Tell one intent's whole story: who asked, the exact arguments, the rule, approvals, every attempt and lookup,
and what to check next.

ID is an intent's ID, a unique start of one, or an idempotency key from the service's logs.`,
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
				steps, err := stepsOf(ctx, l, r)
				if err != nil {
					return err
				}
				if mayBeNumber(args[0]) && !a.json {
					defer a.remark("This is the intent whose ID starts with %s. To search for that number, use list --grep.", args[0])
				}
				return a.result(viewOf(r), func(s *screen) { s.tell(r, steps) })
			})
		},
	}
}

// tell ends with what to do, which is then what a long story leaves on the screen.
func (s *screen) tell(r ledger.Record, steps []ledger.Record) {
	s.title(r)
	fmt.Fprintln(s)
	s.requester(r)
	s.evidence(r)
	s.payload("Arguments", r.Args)
	s.payload("Output", r.Output)
	s.steps(steps)
	s.history(r)

	advice := display.Advise(r)
	fmt.Fprintln(s)
	s.hang("", toned(advice.Tone), advice.Why)
	if r.Erased {
		s.hang("", "", "Retention has erased its arguments, output and history. A repeat is still recognized.")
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
		s.records("  ", steps, true)
	}
}

func (s *screen) title(r ledger.Record) {
	fmt.Fprintf(s, "%s  %s  %s\n", s.paint(bold, display.Line(r.Tool)), s.paint(toned(display.Advise(r).Tone), stateAndFlag(r)), r.ID)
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
	s.field("Request text", r.RequestText)
	s.field("Rule", r.Rule)
}

func (s *screen) evidence(r ledger.Record) {
	if a := r.Approval; a != nil {
		s.field("Approval", fmt.Sprintf("%d of %d (%s)", len(a.Approvers), a.Needed, a.ID))
		for _, v := range a.Approvers {
			s.field("Approved by", withRoles(v.Actor)+", "+stamp(v.Time))
		}
		if !a.Expires.IsZero() && !r.State.Settled() {
			s.field("Good until", stamp(a.Expires))
		}
	}
	if !display.IsTransaction(r) {
		s.field("Attempts", fmt.Sprintf("%d, in round %d", r.Attempts, r.Round))
		s.field("Key", r.IdempotencyKey)
	}
	s.field("Remote ID", r.RemoteID)
	s.field("Caller told", display.Words(r.Told))
	s.field("Request", r.RequestID)
	s.field("Conversation", r.Conversation)
	s.field("Transaction", r.Transaction)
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

// historyHead is how many events a History keeps before those that it omits.
const historyHead = 16

func (s *screen) history(r ledger.Record) {
	const clock, gap = "  15:04:05  ", "            "
	var day string
	round := 0
	for i, e := range r.History {
		if i == 0 {
			s.heading("History (UTC)")
		}
		if i == historyHead && r.Omitted > 0 {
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
	case action == display.Approve && r.Approval != nil && len(r.Approval.Roles) > 0:
		return "execlayer approve " + id + " --role ROLE"
	case action == display.Clear && display.IsTransaction(r):
		return fmt.Sprintf("%-43s  # %s", "execlayer clear "+id, "keep what was not undone")
	case action == display.Submit:
		return "execlayer submit " + id + " [--edit]"
	}
	return fmt.Sprintf("execlayer %s %s", action, id)
}
