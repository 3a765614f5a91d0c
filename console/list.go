package console

import (
	"context"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// budget bounds a reading of the ledger. It needs the time as well as the
// count, since the layer skips other tenants' records without a word.
type budget struct {
	records int
	time    time.Duration
}

// reach says how far a walk got.
type reach struct {
	Short bool      // there may be more
	Read  int       // records
	Last  time.Time // when the last of them was updated
}

// walk gives visit the records of q, until it has had enough or b is spent.
// Unless time runs out, it stops only where Updated changes, so that a query
// from Last goes on with no gap.
func (h *handler) walk(ctx context.Context, q ledger.Query, b budget, visit func(ledger.Record) (enough bool)) (reach, error) {
	timed, cancel := context.WithTimeout(ctx, b.time)
	defer cancel()
	var got reach
	enough := false
	for r, err := range h.layer.List(timed, q) {
		if got.Short = outOfTime(ctx, timed) || err == nil && enough && !r.Updated.Equal(got.Last); got.Short {
			break
		}
		if err != nil {
			return got, err
		}
		got.Read, got.Last = got.Read+1, r.Updated
		enough = visit(r) || enough || got.Read >= b.records
	}
	return got, nil
}

// outOfTime reports whether a budget has ended, and not the request.
func outOfTime(request, timed context.Context) bool {
	return timed.Err() != nil && request.Err() == nil
}

// row is a record in a list, safe to display.
type row struct {
	ID, Tool, Summary string
	Actor, Tenant     string
	Status            string
	Tone              display.Tone
	Updated           time.Time
	Ago               string
}

func (h *handler) row(ctx context.Context, r ledger.Record) row {
	v := row{
		ID: r.ID, Tool: toolName(r), Summary: display.Brief(r.Args, 160), Actor: display.Line(r.Actor.ID),
		Status: capital(display.Words(r.State)), Tone: display.Advise(r).Tone, Updated: r.Updated, Ago: display.Ago(r.Updated, h.now()),
	}
	if r.Flag != "" {
		v.Status = capital(display.Words(r.Flag))
	}
	if execlayer.ActorFrom(ctx).Tenant == "" {
		v.Tenant = display.Line(r.Actor.Tenant)
	}
	switch {
	case r.Erased:
		v.Summary = "erased by retention"
	case display.IsTransaction(r):
		v.Summary = display.Clip(display.Line(r.RequestID), 160)
	}
	return v
}

func toolName(r ledger.Record) string {
	if display.IsTransaction(r) {
		return "Transaction"
	}
	if tool, ok := strings.CutPrefix(r.Tool, machine.UndoPrefix); ok {
		return "Undo of " + display.Line(tool)
	}
	return display.Line(r.Tool)
}
