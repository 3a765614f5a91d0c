package console

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

type timeline struct {
	Entries    []entry
	Reconciled string // how the round's lost reply was made good, if it was
	Short      bool   // some repeats of the call may be missing
}

// entry is an event, safe to display.
type entry struct {
	Time             time.Time
	Day              string // set where it changes
	Headline, Detail string
	Args             string // those that it replaced or refused
	Tone             display.Tone
	Wire             string // the picture of what passed between the layer and the service
	Tag              string
	InDoubt          bool // nobody could tell, after it, whether the effect had happened
	Omitted          int  // events left out before it
	Again            int  // lookups straight after it that found the same
	Until            time.Time

	told string // the status, if it records a reply
}

func (h *handler) timeline(ctx context.Context, r ledger.Record) (timeline, error) {
	if r.Erased {
		return timeline{}, nil
	}
	repeats, short, err := h.repeats(ctx, r)
	t := historyOf(r)
	t.Short = short
	for _, e := range repeats {
		t.addRepeat(e)
	}
	last := ""
	for i, v := range t.Entries {
		if day := v.Time.Format("2 January 2006"); day != last {
			t.Entries[i].Day, last = day, day
		}
	}
	return t, err
}

func historyOf(r ledger.Record) timeline {
	var t timeline
	var doubt time.Time // since when
	sentInParts := slices.ContainsFunc(r.History, func(e ledger.Event) bool { return e.Kind == ledger.EventPartial })
	for i, e := range r.History {
		v := newEntry(e)
		if i == display.HistoryHead {
			v.Omitted = r.Omitted
		}
		switch {
		case display.IsTransaction(r): // whose Unknown means that effects were left behind
		case doubt.IsZero() && e.State == ledger.Unknown:
			doubt = e.Time
		case !doubt.IsZero() && e.State != ledger.Unknown && e.State != ledger.Running:
			v.Tag = "Doubt ended " + after(e.Time.Sub(doubt))
			if e.Kind == ledger.EventFound && e.Round == r.Round && !sentInParts {
				t.Reconciled = "The reply was lost, and a lookup found the effect " + after(e.Time.Sub(doubt)) + "."
			}
			doubt = time.Time{}
		}
		v.InDoubt = !doubt.IsZero()
		if n := len(t.Entries); n > 0 && v.echoes(t.Entries[n-1]) {
			t.Entries[n-1].Again++
			t.Entries[n-1].Until = v.Time
			continue
		}
		t.Entries = append(t.Entries, v)
	}
	return t
}

// echoes reports whether v is a lookup that says only what the one before it did.
// Hours of those would bury the rest of the story.
func (v entry) echoes(before entry) bool {
	return v.Wire == "look" && v.InDoubt && before.InDoubt && v.Omitted == 0 && v.Headline == before.Headline && v.Detail == before.Detail
}

// addRepeat puts a repeated call in its place.
func (t *timeline) addRepeat(e ledger.Event) {
	v := newEntry(e)
	if s := execlayer.Status(e.Status); s.Done() || s == execlayer.Held {
		v.Tone, v.Tag = "saved", "Duplicate prevented"
	}
	at := len(t.Entries)
	for at > 0 && t.Entries[at-1].Time.After(e.Time) {
		at--
	}
	if at > 0 {
		before := &t.Entries[at-1]
		v.InDoubt = before.InDoubt
		if before.told == e.Status && before.Omitted == 0 && e.Time.Sub(before.Time) < time.Second {
			*before = v // or one reply would be told twice
			return
		}
	}
	t.Entries = slices.Insert(t.Entries, at, v)
}

func newEntry(e ledger.Event) entry {
	v := entry{Time: e.Time.UTC(), Headline: display.Headline(e), Detail: display.Detail(e), Args: display.JSON(e.Args), Tone: display.EventTone(e)}
	switch e.Kind {
	case ledger.EventSent:
		v.Wire = "out"
	case ledger.EventSucceeded, ledger.EventNotApplied, ledger.EventRefused, ledger.EventAccepted:
		v.Wire = "back"
	case ledger.EventInDoubt, ledger.EventLapsed:
		v.Wire = "lost"
	case ledger.EventFound, ledger.EventNotFound, ledger.EventLookupFailed,
		ledger.EventPartial, ledger.EventDoubled, ledger.EventRechecked, ledger.EventRecheckMissed:
		v.Wire = "look"
	case ledger.EventTold:
		v.told = e.Status
	default:
	}
	return v
}

func after(d time.Duration) string {
	if d < time.Second {
		return "at once"
	}
	return "after " + d.Round(time.Second).String()
}

// repeats returns the calls that r answered or held off. They change no record,
// so only the audit trail has them.
func (h *handler) repeats(ctx context.Context, r ledger.Record) (calls []ledger.Event, short bool, err error) {
	const most = 20
	timed, cancel := context.WithTimeout(ctx, h.aside.time)
	defer cancel()
	for e, err := range h.layer.Audit(timed, ledger.AuditQuery{IntentID: r.ID, After: r.Created.Add(-1)}) {
		switch s := execlayer.Status(e.Status); {
		case err != nil && outOfTime(ctx, timed):
			return calls, true, nil
		case err != nil:
			return nil, false, fmt.Errorf("reading the audit trail: %w", err)
		case e.Kind != ledger.EventCalled || !e.Replayed && s != execlayer.Held && s != execlayer.Conflict:
		case len(calls) == most:
			return calls, true, nil
		default:
			calls = append(calls, e)
		}
	}
	return calls, false, nil
}
