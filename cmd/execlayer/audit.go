package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

func auditCommand(a *app) *cobra.Command {
	var f filter
	cmd := &cobra.Command{
		Use:   "audit [ID]",
		Short: "List events: every call, refused ones too, and every change",
		Long: `List the audit trail, oldest first: every call, with reads, repeats and refusals, and every change to a record.
With an ID, list all of that intent's events; without, those of the last 24 hours. With --json, each line is an event.

` + momentHelp,
		Example: `  execlayer audit 3f2a
  execlayer audit --tool create_refund --since 2h
  execlayer audit --grep 48291 --since 30d    # finds a call that was denied, which has no intent`,
		Args:              positional,
		ValidArgsFunction: a.completeID(),
		RunE: func(cmd *cobra.Command, args []string) error {
			q, err := f.auditQuery()
			if err != nil {
				return err
			}
			return a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) error {
				since := cmp.Or(q.Before, time.Now()).Add(-24 * time.Hour)
				if len(args) == 1 {
					r, err := find(ctx, l, args[0])
					if err != nil {
						return err
					}
					q.IntentID, since = r.ID, r.Created.Add(-time.Hour) // hosts' clocks differ
				}
				q.After = cmp.Or(q.After, since)
				return a.audit(ctx, l, q, f.grep)
			})
		},
	}
	f.declareSpan(a, cmd)
	cmd.Flags().StringVarP(&f.grep, "grep", "g", "", "only with all these `WORDS` in the event's arguments, names or notes")
	return cmd
}

func (a *app) audit(ctx context.Context, l *execlayer.Layer, q ledger.AuditQuery, words string) error {
	s, n := newScreen(a.stdout), 0
	for e, err := range l.Audit(ctx, q) {
		if err == nil && display.EventFit(e, words) == display.NoFit {
			continue
		}
		if err == nil && a.json {
			err = writeJSON(s, e)
		} else if err == nil {
			s.event(e, q.IntentID == "")
		}
		if err != nil {
			return cmp.Or(s.Flush(), err)
		}
		n++
	}
	switch {
	case n > 0, a.json:
	case words != "":
		a.remark("No event since %s has those words.", stamp(q.After))
	default:
		a.remark("No events since %s.", stamp(q.After))
	}
	return s.Flush()
}

func (s *screen) event(e ledger.Event, named bool) {
	lead, text := e.Time.UTC().Format(time.DateTime)+"Z  ", display.Sentence(e)
	if named {
		lead += fmt.Sprintf("%-8s  ", cmp.Or(display.ShortID(e.IntentID), "-"))
		if e.Tool != "" {
			text = display.Line(e.Tool) + ": " + text
		}
	}
	if e.Args != nil {
		text += " [" + display.Brief(e.Args, 200) + "]"
	}
	s.hang(lead, toned(display.EventTone(e)), text)
}
