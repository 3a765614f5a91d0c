package console

import (
	"context"
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// refusedCalls is the calls that match a search and never became an intent.
type refusedCalls struct {
	Rows  []row
	Short bool // older ones were not read
}

// refusedCalls reads the audit trail, which alone knows of a call that was denied.
// The trail reads oldest first, so this goes back through it a span at a time.
func (h *handler) refusedCalls(ctx context.Context, s search) (found refusedCalls, _ error) {
	const most = 10
	timed, cancel := context.WithTimeout(ctx, h.search.time)
	defer cancel()
	end := s.To
	if end.IsZero() {
		end = h.now().Add(time.Minute) // hosts' clocks differ
	}
	starts := []time.Time{s.From}
	for _, span := range spans() {
		if start := end.Add(-span.length); start.After(s.From) {
			starts = append(starts, start)
		}
	}
	for _, start := range slices.Backward(starts) {
		var rows []row
		for e, err := range h.layer.Audit(timed, ledger.AuditQuery{After: start.Add(-1), Before: end}) {
			if found.Short = err != nil && outOfTime(ctx, timed); found.Short {
				break
			} else if err != nil {
				return found, err
			}
			if s.refused(e) {
				rows = append(rows[max(0, len(rows)+1-most):], callRow(e))
			}
		}
		slices.Reverse(rows)
		if found.Rows, end = append(found.Rows, rows...), start; found.Short || len(found.Rows) >= most {
			found.Short = true
			break
		}
	}
	return found, nil
}

func (s search) refused(e ledger.Event) bool {
	return e.Kind == ledger.EventCalled && e.Args != nil && !execlayer.Status(e.Status).Done() &&
		(s.tool == "" || strings.EqualFold(s.tool, e.Tool)) && display.EventFit(e, s.words) == display.WholeFit
}

func callRow(e ledger.Event) row {
	return row{
		Tool: display.Clip(display.Line(e.Tool), 64), Summary: display.Brief(e.Args, 160), Actor: display.Line(e.Actor), Note: display.Detail(e),
		Status: capital(display.Words(e.Status)), Tone: display.Bad, When: e.Time, Date: date(e.Time),
	}
}
