package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// erasure is one run of erase.
type erasure struct {
	grep, note  string
	yes, dryRun bool

	layer *execlayer.Layer
	db    *records.DB

	chosen []ledger.Record
	seen   map[string]bool
	answer struct {
		Records  []string `json:"records"` // erased or, in a dry run, to be
		Events   int      `json:"events"`  // that no record holds
		Refused  []spared `json:"refused"`
		Identity []string `json:"matching_identity"` // records that match by what erasure keeps
	}
}

// spared is a record that is not erased.
type spared struct {
	ID  string `json:"id"`
	Why string `json:"why"`
}

func eraseCommand(a *app) *cobra.Command {
	e := &erasure{seen: map[string]bool{}}
	cmd := &cobra.Command{
		Use:   "erase [ID...]",
		Short: "Erase settled records' content now, and their text in the trail",
		Long: `Erase the arguments, output, history and notes of settled records, as retention would later, and blank their
text in the audit trail. A repeat of an erased call is still not sent, and a signed log still verifies.

--grep chooses the records that have all of its words, in themselves or in their events, and also blanks the matching
events that no record holds: reads and refused calls. An open or flagged record is not erased, and the exit code is then 4.

The old bytes stay in a file's free pages until "execlayer compact", and in every backup.`,
		Example: `  execlayer erase 3f2a 91bc --note "request 7731"
  execlayer erase --grep ada@example.com --dry-run`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, ids []string) error {
			switch e.grep = strings.TrimSpace(e.grep); {
			case (len(ids) == 0) == (e.grep == ""):
				return fail(exitUsage, "say what to erase: give either IDs or --grep WORDS")
			case e.grep != "" && display.Match(ledger.Record{Reason: e.note}, e.grep):
				return fail(exitUsage, "nothing was changed: the note would keep the words that are being erased; give a ticket's number instead")
			}
			return a.withStoreAndLayer(cmd.Context(), func(ctx context.Context, s store, l *execlayer.Layer) (err error) {
				if e.db, err = records.Open(ctx, s); err != nil {
					return err
				}
				e.layer = l
				return e.run(ctx, a, ids)
			})
		},
	}
	cmd.Flags().StringVar(&e.grep, "grep", "", "erase what has all of these `WORDS`, in any case")
	cmd.Flags().StringVarP(&e.note, "note", "m", "", "keep this `TEXT` in the trail: why")
	cmd.Flags().BoolVarP(&e.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&e.dryRun, "dry-run", false, "show what would be erased, and change nothing")
	return cmd
}

func (e *erasure) run(ctx context.Context, a *app, ids []string) error {
	e.answer.Records, e.answer.Refused, e.answer.Identity = []string{}, []spared{}, []string{}
	err := a.metered("Searching", func(m *meter) error {
		if e.grep != "" {
			return e.search(ctx, m)
		}
		return e.name(ctx, ids)
	})
	switch nothing := len(e.chosen)+e.answer.Events == 0; {
	case err != nil:
		return err
	case len(e.answer.Refused) > 0 && (nothing || e.grep == ""):
		return e.refusal("nothing was erased")
	case nothing:
		return a.result(e.answer, func(s *screen) {
			s.hang("", "", "There is nothing to erase: no record or event has those words in its text.")
			e.remains(s)
		})
	case e.dryRun:
		for _, r := range e.chosen {
			e.answer.Records = append(e.answer.Records, r.ID)
		}
		return a.result(e.answer, func(s *screen) {
			e.preview(s)
			s.hang("", "", "Nothing was erased.")
		})
	}
	if err := a.confirm(ctx, e.yes, "Erase for good?", e.preview); err != nil {
		return err
	}
	if err := a.metered("Erasing", func(m *meter) error { return e.erase(ctx, m) }); err != nil {
		return stopped(err, "stopped after erasing %s; run it again to finish", plural(len(e.answer.Records), "record"))
	}
	err = a.result(e.answer, func(s *screen) {
		s.hang("", "", fmt.Sprintf("Erased %s. The old bytes stay on disk until execlayer compact, or VACUUM FULL in PostgreSQL, and in backups.", e.amount(len(e.answer.Records))))
		e.remains(s)
	})
	if len(e.answer.Refused) > 0 {
		return cmp.Or(err, e.refusal("not all was erased"))
	}
	return err
}

// name chooses the records that the person named.
func (e *erasure) name(ctx context.Context, ids []string) error {
	for _, id := range ids {
		r, err := find(ctx, e.layer, id)
		if err == nil {
			err = cmp.Or((&deed{yes: e.yes}).checkName(strings.TrimSpace(id), r), e.choose(ctx, r))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// search chooses the records that match, and counts the loose events that do.
func (e *erasure) search(ctx context.Context, m *meter) error {
	for r, err := range counted(e.layer.List(ctx, ledger.Query{}), m) {
		if err == nil && display.Match(r, e.grep) {
			if display.Match(identityOf(r), e.grep) {
				e.answer.Identity = append(e.answer.Identity, r.ID)
			}
			if !r.Erased || len(r.History) > 0 {
				err = e.choose(ctx, r)
			}
		}
		if err != nil {
			return err
		}
	}
	// The trail outlives a record's content, and has what a long history leaves out.
	for event, err := range counted(e.layer.Audit(ctx, ledger.AuditQuery{}), m) {
		if err == nil && !e.seen[event.IntentID] && e.matches(event) {
			err = e.chooseEvent(ctx, event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// identityOf returns the names that erasure leaves in r.
func identityOf(r ledger.Record) ledger.Record {
	return ledger.Record{Actor: r.Actor, RequestID: r.RequestID, Conversation: r.Conversation, RemoteID: r.RemoteID}
}

func (e *erasure) matches(event ledger.Event) bool {
	text, _ := evidence.Text(event)
	return text && display.Match(ledger.Record{Args: event.Args, Reason: event.Detail}, e.grep)
}

func (e *erasure) chooseEvent(ctx context.Context, event ledger.Event) error {
	if _, inHistory := evidence.Text(event); inHistory {
		switch r, err := e.layer.Get(ctx, event.IntentID); {
		case err == nil && !r.Created.After(event.Time):
			return e.choose(ctx, r)
		case err != nil && !errors.Is(err, execlayer.ErrNotFound):
			return err
		}
	}
	e.answer.Events++
	return nil
}

func (e *erasure) choose(ctx context.Context, r ledger.Record) error {
	if e.seen[r.ID] {
		return nil
	}
	e.seen[r.ID] = true
	stored, err := e.db.Load(ctx, r.ID)
	if err != nil {
		return err
	}
	stored, _, _ = machine.Step(stored, nil, machine.Session{}, time.Now())
	if why := stored.Unerasable(); why != "" {
		e.answer.Refused = append(e.answer.Refused, spared{r.ID, why})
	} else {
		e.chosen = append(e.chosen, r)
	}
	return nil
}

func (e *erasure) erase(ctx context.Context, m *meter) error {
	b := evidence.Blanking{Erased: map[string]time.Time{}, Progress: m.count}
	var newest time.Time
	for i, r := range e.chosen {
		switch err := e.layer.Erase(evidence.Defer(ctx, b.Erased), r.Ref(), e.note); {
		case errors.Is(err, execlayer.ErrStale):
			e.answer.Refused = append(e.answer.Refused, spared{r.ID, explain(err)})
		case err != nil:
			return err
		default:
			e.answer.Records = append(e.answer.Records, r.ID)
		}
		if m.fraction(float64(i) / float64(len(e.chosen))); r.Updated.After(newest) {
			newest = r.Updated
		}
	}
	// The events of a record that has only just settled are still in its application's memory.
	pauseFor(ctx, min(time.Until(newest.Add(time.Second)), time.Second))
	if e.grep != "" {
		e.blankLoose(ctx, &b)
	}
	return evidence.Blank(ctx, e.db, b)
}

// blankLoose makes b blank the matching events that no record holds, and say so in the trail.
func (e *erasure) blankLoose(ctx context.Context, b *evidence.Blanking) {
	actor, trail := execlayer.ActorFrom(ctx), e.db.Trail()
	b.Loose = func(event ledger.Event) bool {
		if actor.Tenant != "" && actor.Tenant != event.Tenant || !e.matches(event) {
			return false
		}
		if _, inHistory := evidence.Text(event); !inHistory {
			return true
		}
		r, err := e.db.Load(ctx, event.IntentID)
		return err == nil && (!r.Exists() || r.Created.After(event.Time)) // it was pruned
	}
	b.Along = func() []ledger.Change {
		return trail.Changes(ledger.Event{Time: time.Now(), Kind: ledger.EventErased, Tenant: actor.Tenant, Actor: actor.ID, Detail: e.note})
	}
}

func (e *erasure) amount(records int) string {
	if e.answer.Events == 0 {
		return plural(records, "record")
	}
	return fmt.Sprintf("%s, and the text of %s that no record holds", plural(records, "record"), plural(e.answer.Events, "event"))
}

func (e *erasure) preview(s *screen) {
	const shown = 50
	if len(e.chosen) > 0 {
		rows := [][]cell{headers("ID", "TOOL", "STATE", "UPDATED", "ARGUMENTS")}
		for _, r := range e.chosen[:min(shown, len(e.chosen))] {
			rows = append(rows, []cell{{text: display.ShortID(r.ID)}, {text: display.Line(r.Tool)}, {text: stateAndFlag(r)},
				{text: stamp(r.Updated)}, {text: cmp.Or(display.Brief(r.Args, 200), "(only in the trail)")}})
		}
		s.table("", rows)
	}
	if more := len(e.chosen) - shown; more > 0 {
		s.hang("", "", fmt.Sprintf("and %d more, which --dry-run --json lists", more))
	}
	for _, r := range e.answer.Refused[:min(shown, len(e.answer.Refused))] {
		s.hang("", "", fmt.Sprintf("%s stays: %s.", display.ShortID(r.ID), display.Line(r.Why)))
	}
	s.hang("", bold, fmt.Sprintf("To erase: %s. It cannot be undone.", e.amount(len(e.chosen))))
}

// remains says where the words are in what erasure keeps.
func (e *erasure) remains(s *screen) {
	if ids := e.answer.Identity; len(ids) > 0 {
		s.hang("", bold, fmt.Sprintf("The words stay in the requester, request, conversation or remote ID of %s, such as %s. Erasure keeps those.",
			plural(len(ids), "record"), display.ShortID(ids[0])))
	}
}

func (e *erasure) refusal(lead string) error {
	var b strings.Builder
	for _, r := range e.answer.Refused[:min(20, len(e.answer.Refused))] {
		fmt.Fprintf(&b, "\n  %s: %s", display.ShortID(r.ID), r.Why)
	}
	return fail(exitStale, "%s; %s must stay for now:%s", lead, plural(len(e.answer.Refused), "record"), b.String())
}
