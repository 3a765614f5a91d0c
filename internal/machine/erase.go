package machine

import (
	"fmt"

	"example.com/execlayer/ledger"
)

// Erase is a person's order to end a record's retention now. It may be given
// again, so that an erasure which was cut short can be finished.
type Erase struct{ Order }

func (e Erase) apply(t *transition) error {
	// Erasure itself changes a record's Ref.
	if _, round, _ := ParseRef(e.Seen); !t.Erased || round != t.Round {
		if err := e.check(t); err != nil {
			return err
		}
	}
	if why := t.Unerasable(); why != "" {
		return NotErasable(why)
	}
	t.erase()
	// The history is gone, so the trail alone says who erased it.
	event := ledger.Event{Time: t.stamp(), Kind: ledger.EventErased, Actor: e.By.ID, Detail: Brief(e.Note)}
	t.label(&event)
	t.Change.Events = append(t.Change.Events, event)
	return nil
}

// Unerasable says why r's content is still needed, or is empty if it is not.
func (r *Record) Unerasable() string {
	switch {
	case !r.Done():
		return fmt.Sprintf("it is %s, and its arguments are needed to finish it; settle or reject it first", r.State)
	case r.Alarm != "":
		return fmt.Sprintf("it is flagged %s, and a person must look into that; clear the flag first", r.Alarm)
	case r.Bound:
		return "its transaction has not ended, and may need it for an undo; settle the transaction first"
	}
	return ""
}

// NotErasable is an [ErrStale] that says why a record cannot be erased, and not that it has changed.
type NotErasable string

func (e NotErasable) Error() string { return "execlayer: it cannot be erased yet: " + string(e) }
func (e NotErasable) Unwrap() error { return ErrStale }
