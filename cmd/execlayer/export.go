package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

func exportCommand(a *app) *cobra.Command {
	var f filter
	var format string
	var events, effects bool
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write records or events as JSON Lines or CSV",
		Long: `Write every record that matches, oldest first, to standard output. With --audit, write the audit trail instead.

A record describes only its latest round. To add up what happened, give --effects: that writes each round that had
an effect once, and --since and --until go by when it happened, not by the record's last event.

Secrets stay masked. JSON Lines is exact and has each record's history. CSV is for a spreadsheet: a cell that could
be taken for a formula starts with an apostrophe.

` + momentHelp,
		Example: `  execlayer export --since 30d > intents.jsonl
  execlayer export --effects --tool create_refund --since 2026-03-01 --until 2026-04-01 --format csv > refunds.csv
  execlayer export --audit --since 2026-03-01 --until 2026-04-01 > march.jsonl`,
		Args: positional,
		RunE: func(cmd *cobra.Command, _ []string) error {
			format = strings.ToLower(format)
			if !slices.Contains([]string{"jsonl", "csv"}, format) || a.json && format == "csv" {
				return fail(exitUsage, "--format is jsonl or csv, and --json means jsonl")
			}
			q, err := f.query()
			if err != nil {
				return err
			}
			return a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) error {
				m := &meter{} // on one terminal, the rows themselves show the progress
				if terminalWidth(a.stdout) == 0 {
					m = a.startMeter("Exporting")
					defer m.end()
				}
				if events {
					trail := l.Audit(ctx, ledger.AuditQuery{Tool: q.Tool, After: q.UpdatedAfter, Before: q.UpdatedBefore})
					return export(a.stdout, format, counted(trail, m), eventColumns)
				}
				matches := f.search(ctx, l, q, effects, m)
				if effects {
					return export(a.stdout, format, each(matches, a.effectsOf), effectColumns)
				}
				return export(a.stdout, format, each(matches, func(v match) []ledger.Record { return []ledger.Record{v.Record} }), recordColumns)
			})
		},
	}
	f.declare(a, cmd)
	cmd.Flags().StringVarP(&format, "format", "f", "jsonl", "the `FORMAT`: jsonl or csv")
	cmd.Flags().BoolVar(&events, "audit", false, "write the audit trail's events, not records")
	cmd.Flags().BoolVar(&effects, "effects", false, "write each effect, of any round, not records")
	suggest(cmd, "format", "jsonl", "csv")
	for _, flag := range []string{"state", "grep", "conversation", "remote-id", "needs-person", "effects"} {
		cmd.MarkFlagsMutuallyExclusive("audit", flag)
	}
	return cmd
}

// each yields all that parts makes of each match.
func each[T any](matches iter.Seq2[match, error], parts func(match) []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for v, err := range matches {
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, part := range parts(v) {
				if !yield(part, nil) {
					return
				}
			}
		}
	}
}

func (a *app) effectsOf(v match) []display.Effect {
	if display.Forgetful(v.Record) {
		a.remark("%s may have had more effects than its record keeps. Try execlayer show %[1]s.", display.ShortID(v.ID))
	}
	return display.Effects(v.rounds)
}

// column is one cell of a CSV row, with its heading.
type column struct{ name, value string }

func export[T any](to io.Writer, format string, items iter.Seq2[T, error], columns func(T) []column) error {
	w := bufio.NewWriter(to)
	write := func(item T) error { return writeJSON(w, item) }
	if format == "csv" {
		row := func(item T, pick func(column) string) error {
			var cells []string
			for _, c := range columns(item) {
				cells = append(cells, pick(c))
			}
			return csv.NewWriter(w).Write(cells) // it writes through w, which is buffered already
		}
		write = func(item T) error { return row(item, func(c column) string { return inert(c.value) }) }
		if err := row(*new(T), func(c column) string { return c.name }); err != nil {
			return err
		}
	}
	for item, err := range items {
		if err == nil {
			err = write(item)
		}
		if err != nil {
			return cmp.Or(w.Flush(), stopped(err, "the export is incomplete"))
		}
	}
	return w.Flush()
}

// formula matches the start of a cell that a spreadsheet might evaluate.
const formula = `["\pZ]*[-=+@＝＋－＠]`

var (
	formulaAtStart        = regexp.MustCompile(`^` + formula)
	formulaAfterSemicolon = regexp.MustCompile(`;(` + formula + `)`)
)

// inert returns text that a spreadsheet shows and does not evaluate, even one
// that splits rows at semicolons. JSON keeps its meaning.
func inert(text string) string {
	if text = display.Line(text); strings.Contains(text, ";") {
		text = formulaAfterSemicolon.ReplaceAllString(text, `\u003b$1`)
	}
	if formulaAtStart.MatchString(text) {
		return "'" + text
	}
	return text
}

func rfc3339(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func recordColumns(r ledger.Record) []column {
	approval := cmp.Or(r.Approval, new(ledger.Approval))
	var approvers []string
	for _, v := range approval.Approvers {
		approvers = append(approvers, v.Actor.ID)
	}
	return []column{
		{"id", r.ID}, {"tool", r.Tool}, {"state", string(r.State)}, {"flag", string(r.Flag)}, {"reason", r.Reason},
		{"created", rfc3339(r.Created)}, {"updated", rfc3339(r.Updated)},
		{"tenant", r.Actor.Tenant}, {"actor", r.Actor.ID},
		{"request_id", r.RequestID}, {"conversation", r.Conversation}, {"request_text", r.RequestText},
		{"args", display.CompactJSON(r.Args)}, {"output", display.CompactJSON(r.Output)}, {"remote_id", r.RemoteID},
		{"idempotency_key", r.IdempotencyKey}, {"round", strconv.Itoa(r.Round)}, {"attempts", strconv.Itoa(r.Attempts)},
		{"told", r.Told}, {"rule", r.Rule}, {"approval_id", approval.ID}, {"approvers", strings.Join(approvers, ", ")},
		{"model", r.Model}, {"tool_version", r.ToolVersion}, {"policy_version", r.PolicyVersion},
		{"transaction", r.Transaction}, {"undoes", r.Undoes}, {"erased", strconv.FormatBool(r.Erased)},
		{"earlier_effects", strconv.Itoa(len(display.Rounds(r)) - 1)}, {"remote_ids", strings.Join(r.RemoteIDs, ", ")},
		{"partial", strconv.FormatBool(r.Partial)}, {"separate_from", r.SeparateFrom},
	}
}

func effectColumns(e display.Effect) []column {
	return []column{
		{"time", rfc3339(e.Time)}, {"intent_id", e.IntentID}, {"round", strconv.Itoa(e.Round)}, {"tool", e.Tool}, {"state", string(e.State)},
		{"tenant", e.Tenant}, {"actor", e.Actor}, {"args", display.CompactJSON(e.Args)}, {"remote_id", e.RemoteID},
		{"remote_ids", strings.Join(e.RemoteIDs, ", ")}, {"idempotency_key", e.IdempotencyKey},
	}
}

func eventColumns(e ledger.Event) []column {
	return []column{
		{"time", rfc3339(e.Time)}, {"kind", string(e.Kind)}, {"tool", e.Tool}, {"intent_id", e.IntentID},
		{"round", strconv.Itoa(e.Round)}, {"attempt", strconv.Itoa(e.Attempt)}, {"state", string(e.State)},
		{"idempotency_key", e.IdempotencyKey}, {"tenant", e.Tenant}, {"actor", e.Actor}, {"request_id", e.RequestID},
		{"rule", e.Rule}, {"status", e.Status}, {"replayed", strconv.FormatBool(e.Replayed)},
		{"detail", e.Detail}, {"args", display.CompactJSON(e.Args)},
	}
}
