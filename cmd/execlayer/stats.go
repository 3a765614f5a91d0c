package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// statistics is the answer of stats.
type statistics struct {
	*display.Tally
	NeedsPerson map[string]int `json:"needs_person"` // now, by need
	Pauses      []ledger.Pause `json:"pauses"`
}

func statsCommand(a *app) *cobra.Command {
	var f filter
	_ = f.since.Set("24h")
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Count outcomes, and duplicates prevented",
		Long: `Count calls and outcomes from the audit trail, and say what needs a person and what is paused now.

A write counts once for each round, under the last outcome that it reached. A duplicate prevented is a call that
was answered from a success on record, or held as a likely retry.

` + momentHelp,
		Example: `  execlayer stats
  execlayer stats --since 7d --tool create_refund --json`,
		Args: positional,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.until.IsZero() {
				f.until.Time = time.Now().UTC()
			}
			q, err := f.auditQuery()
			if err != nil {
				return err
			}
			return a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) error {
				m := a.startMeter("Reading the audit trail")
				st, err := gather(ctx, l, q)
				m.end()
				if err != nil {
					return err
				}
				return a.result(st, st.draw)
			})
		},
	}
	f.declareSpan(a, cmd)
	return cmd
}

func gather(ctx context.Context, l *execlayer.Layer, q ledger.AuditQuery) (st statistics, err error) {
	if st.Tally, err = display.Count(ctx, l, q); err != nil {
		return st, err
	}
	st.NeedsPerson = map[string]int{}
	for r, err := range l.List(ctx, ledger.Query{NeedsPerson: true, Tool: q.Tool}) {
		if err != nil {
			return st, err
		}
		st.NeedsPerson[display.Advise(r).Need]++
	}
	pauses, err := l.Pauses(ctx)
	st.Pauses = append([]ledger.Pause{}, pauses...)
	return st, err
}

func (st statistics) draw(s *screen) {
	fmt.Fprintf(s, "From %s to %s\n\n", stamp(st.From), stamp(st.To))
	rows := [][]cell{headers("TOOL", "CALLS", "SUCCEEDED", "FAILED", "UNKNOWN", "REJECTED", "UNDONE", "PREVENTED")}
	row := func(name cell, c display.Counts) {
		count := func(n int, tone display.Tone) cell {
			if n == 0 {
				return cell{"0", faint}
			}
			return cell{strconv.Itoa(n), toned(tone)}
		}
		rows = append(rows, []cell{name, count(c.Calls, display.Plain), count(c.Succeeded, display.Good), count(c.Failed, display.Bad),
			count(c.Unknown, display.Doubt), count(c.Rejected, display.Plain), count(c.Undone, display.Plain), count(c.Prevented, display.Waiting)})
	}
	for _, tool := range slices.Sorted(maps.Keys(st.Tools)) {
		row(cell{text: display.Clip(display.Line(tool), 32)}, *st.Tools[tool])
	}
	row(cell{"all", bold}, st.Total)
	s.table("", rows)

	var needs []string
	for _, need := range slices.Sorted(maps.Keys(st.NeedsPerson)) {
		needs = append(needs, fmt.Sprintf("%d %s", st.NeedsPerson[need], need))
	}
	if len(needs) == 0 {
		needs = []string{"nothing"}
	}
	fmt.Fprintln(s)
	s.table("", [][]cell{
		{{"Calls over time", faint}, {sparkline(st.Buckets), cyan}},
		{{"Duplicates prevented", faint}, {text: strconv.Itoa(st.Total.Prevented)}},
		{{"Lost replies found", faint}, {text: strconv.Itoa(st.Total.Found)}},
		{{"Accepted, to end later", faint}, {text: strconv.Itoa(st.Total.Accepted)}},
		{{"Found doubled", faint}, {text: strconv.Itoa(st.Total.Doubled)}},
		{{"Calls refused", faint}, {text: strconv.Itoa(st.Total.Refused)}},
		{{"Needs a person now", faint}, {text: strings.Join(needs, ", ")}},
	})
	if warning := st.Warning(); warning != "" {
		s.hang("", toned(display.Doubt), warning)
	}
	for _, p := range st.Pauses {
		s.hang("", toned(display.Doubt), describePause(p))
	}
}

func sparkline(buckets []display.Bucket) string {
	bars := []rune("·▁▂▃▄▅▆▇█")
	most := 1
	for _, b := range buckets {
		most = max(most, b.Calls)
	}
	var line []rune
	for _, b := range buckets {
		line = append(line, bars[(b.Calls*(len(bars)-1)+most-1)/most])
	}
	return string(line)
}
