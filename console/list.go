package console

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// pageRows is how many rows a list shows.
const pageRows = 50

// budget bounds a reading of the ledger. It needs the time as well as the
// count, since the layer skips other tenants' records without a word.
type budget struct {
	records int
	time    time.Duration
}

// cursor is a place in a listing. Records can share a time, so it has the ID
// that the layer orders those by: with the time alone, paging would skip some.
type cursor struct {
	Updated time.Time
	ID      string
}

// reach says how far a walk got.
type reach struct {
	Short bool   // there may be more
	Read  int    // records
	Last  cursor // the last of them
}

// walk gives visit the records of q that lie beyond from, until it has had enough or b is spent.
func (h *handler) walk(ctx context.Context, q ledger.Query, from cursor, b budget, visit func(ledger.Record) (enough bool)) (reach, error) {
	timed, cancel := context.WithTimeout(ctx, b.time)
	defer cancel()
	onward := 1
	switch {
	case from.Updated.IsZero():
	case q.NewestFirst:
		q.UpdatedBefore, onward = from.Updated.Add(1), -1
	default:
		q.UpdatedAfter = from.Updated.Add(-1)
	}
	var got reach
	enough := false
	for r, err := range h.layer.List(timed, q) {
		if got.Short = outOfTime(ctx, timed) || err == nil && enough; got.Short {
			break
		}
		if err != nil {
			return got, err
		}
		if r.Updated.Equal(from.Updated) && cmp.Compare(r.ID, from.ID) != onward {
			continue
		}
		got.Read, got.Last = got.Read+1, cursor{r.Updated, r.ID}
		enough = visit(r) || got.Read >= b.records
	}
	return got, nil
}

// outOfTime reports whether a budget has ended, and not the request.
func outOfTime(request, timed context.Context) bool {
	return timed.Err() != nil && request.Err() == nil
}

// row is a record or one of its rounds in a list, safe to display.
type row struct {
	ID, Anchor    string // empty for a call that has no record
	Tool, Summary string
	Note          string // a line under the summary
	Actor, Tenant string
	Status        string
	Tone          display.Tone
	When          time.Time
	Date          string // When, as the list spells it
}

func date(t time.Time) string { return t.UTC().Format("2 Jan 2006 15:04") }

// row returns r as it stands, with how long it has needed a person.
func (h *handler) row(ctx context.Context, r ledger.Record) row {
	since := display.NeedSince(r)
	v := row{
		ID: r.ID, Anchor: r.ID, Tool: display.ToolName(r), Summary: display.Brief(r.Args, 160), Actor: display.Line(r.Actor.ID),
		Status: capital(display.State(r)), Tone: display.RecordTone(r), When: since, Date: display.Ago(since, h.now()),
	}
	if r.Flag != "" && r.Flag != ledger.FlagUnknown {
		v.Status = capital(display.Words(r.Flag))
	}
	if execlayer.ActorFrom(ctx).Tenant == "" {
		v.Tenant = display.Line(r.Actor.Tenant)
	}
	switch {
	case r.Erased:
		v.Summary = "erased"
	case display.IsTransaction(r):
		v.Summary = display.Clip(display.Line(r.RequestID), 160)
	}
	return v
}

// dated returns a round with the date on which it happened, and what the service calls it.
func (h *handler) dated(ctx context.Context, r display.Round) row {
	v := h.row(ctx, r.Record)
	v.When, v.Date, v.Note = r.When, date(r.When), display.Clip(display.RemoteIDs(r.Record), 160)
	if r.Earlier {
		v.Anchor = fmt.Sprint(r.ID, "-", r.Round)
		v.Summary = cmp.Or(v.Summary, "arguments not kept")
	}
	if r.SeparateFrom != "" {
		v.Note = joined(v.Note, "a confirmed repeat")
	}
	if r.Earlier || r.Round > 1 {
		v.Note = joined(fmt.Sprint("round ", r.Round), v.Note)
	}
	if display.Forgetful(r.Record) && !r.Erased {
		v.Note = joined(v.Note, "its page may have more rounds")
	}
	return v
}

func joined(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + " · " + b
}
