package records

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// An older program may share the ledger, and it keeps none of the entries in this
// file. So they are hints: a reader checks each against its record, and the damage
// check leaves them out. All that concerns one scope sorts together, so that a
// call reads it in one scan:
//
//	scope       the guard, which every new twin of a tool with ConfirmRepeats swaps
//	scope, "r"  a rejection that binds the scope's twins
//	scope, id   a record that may hold calls in the scope
const rejectionSuffix = "r"

// hint is the value of all three, and of a receipt.
type hint struct {
	Until     time.Time         `wire:"1"` // when it can be deleted; zero: not by time
	Place     time.Time         `wire:"2"` // of a guard: the Place of the latest twin
	Rejection *ledger.Approval  `wire:"3"` // of a rejection: whose approval a twin needs
	Clearance machine.Clearance `wire:"4"` // of a receipt
}

func (h hint) over(now time.Time) bool { return !h.Until.IsZero() && !now.Before(h.Until) }

// isOver reports whether e is a hint whose time is over.
func isOver(e ledger.Entry, now time.Time) bool {
	var h hint
	return len(e.Value) > 0 && wire.Unmarshal(e.Value, &h) == nil && h.over(now)
}

// guardLife is how long a guard outlasts its last swap. A call that read "no
// guard" must have tried its own swap long before a newer guard is deleted again.
const guardLife = 24 * time.Hour

func scopeKey(s machine.Scope) string { return hintPrefix + string(s[:]) }

func put(key string, h hint) ledger.Change {
	return ledger.Change{Key: key, Value: wire.Append(make([]byte, 0, 16), &h), Expect: ledger.AnyVersion}
}

func drop(key string) ledger.Change { return ledger.Change{Key: key, Expect: ledger.AnyVersion} }

// hints returns the entries that list r for the calls that it may hold, and under its remote ids.
func hints(r *machine.Record) (entries []ledger.Change) {
	if !r.Exists() {
		return nil
	}
	for _, h := range r.Hints() {
		entries = append(entries, put(scopeKey(h.Scope)+idBytes(r.ID), hint{Until: h.Until}))
	}
	for _, id := range r.AwaitedIDs() {
		entries = append(entries, ledger.Change{Key: remoteKey(id) + idBytes(r.ID), Value: []byte{}, Expect: ledger.AnyVersion})
	}
	return entries
}

// rejections returns the entries that pass r's rejection on to its twins.
func rejections(r *machine.Record) (entries []ledger.Change) {
	for _, scope := range r.TwinScopes() {
		entries = append(entries, put(scopeKey(scope)+rejectionSuffix, hint{Rejection: r.Distrust}))
	}
	return entries
}

// appendHintChanges adds what u does to the hints. It writes a record's hints
// again at every change, which mends those that an older program left out.
func appendHintChanges(changes []ledger.Change, u Update) []ledger.Change {
	now := hints(u.New)
	for _, b := range hints(u.Old) {
		if !slices.ContainsFunc(now, func(c ledger.Change) bool { return c.Key == b.Key }) {
			changes = append(changes, drop(b.Key))
		}
	}
	changes = append(changes, now...)
	switch r := u.New; {
	case r.State == ledger.Rejected && u.Old.State != ledger.Rejected && r.Distrust != nil:
		changes = append(changes, rejections(r)...)
	case r.Distrust == nil && u.Old.Distrust != nil: // a round that a rejection bound has been approved
		for _, c := range rejections(r) {
			changes = append(changes, drop(c.Key))
		}
	}
	if r := u.New; r.Change.Began && r.Holds && r.ConfirmRepeats > 0 {
		guard := put(scopeKey(r.TwinScope()), hint{Place: r.Place, Until: r.Place.Add(guardLife)})
		guard.Expect = u.Guard
		changes = append(changes, guard)
	}
	if r := u.New; r.Change.Began && r.Within != "" {
		value := wire.Marshal(&nesting{Request: r.RequestID, Tool: r.Within})
		changes = append(changes, ledger.Change{Key: withinPrefix + idBytes(r.ID), Value: value, Expect: ledger.AnyVersion})
	}
	return changes
}

// Twins is what the ledger lists under a proposal's twin scope.
type Twins struct {
	Records   []machine.Record // as stored, the proposal's own among them
	Rejection *ledger.Approval // if a rejection binds them
	Place     time.Time        // of the latest to begin
	Guard     ledger.Version   // for [Update.Guard]
}

// Twins reads p's twins. It mends the hints of those that an older program has settled.
func (db *DB) Twins(ctx context.Context, p *machine.Record, now time.Time) (Twins, error) {
	var t Twins
	var listed []ledger.Entry
	prefix := scopeKey(p.TwinScope())
	// The guard comes first, so any twin that this scan misses has changed it.
	for e, err := range db.scan(ctx, prefixed(prefix)) {
		var h hint
		if err == nil {
			err = decode("the list of a call's twins", e.Value, &h)
		}
		switch {
		case err != nil:
			return t, err
		case e.Key == prefix:
			t.Place, t.Guard = h.Place, e.Version
		case e.Key == prefix+rejectionSuffix:
			t.Rejection = h.Rejection
		case !h.over(now):
			listed = append(listed, e)
		}
	}
	for page := range slices.Chunk(listed, listBatch) {
		rs, err := db.LoadAll(ctx, idsOf(page))
		if err != nil {
			return t, err
		}
		for i := range rs {
			r := &rs[i]
			if r.Exists() {
				t.Records = append(t.Records, *r)
			}
			if slices.ContainsFunc(hints(r), func(c ledger.Change) bool { return c.Key == page[i].Key }) {
				continue
			}
			// The version keeps this from deleting the hint of a round that has just begun.
			mend := []ledger.Change{{Key: page[i].Key, Expect: page[i].Version}}
			if r.State == ledger.Rejected && r.Distrust != nil {
				t.Rejection, mend = r.Distrust, append(mend, put(prefix+rejectionSuffix, hint{Rejection: r.Distrust}))
			}
			_, _ = db.store.Swap(ctx, mend...) // if it fails, the next call tries
		}
	}
	return t, nil
}

// crowd is how many records of one hold scope a call reads before it turns to the
// hints, which leave out those that wait for a person. Otherwise a conversation
// with thousands of approval requests would have each call read them all.
const crowd = 16

// Neighbours yields the other intents that share a hold scope with p, but for those to skip.
func (db *DB) Neighbours(ctx context.Context, p *machine.Record, now time.Time, skip func(id string) bool) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		seen := map[string]bool{p.ID: true}
		// list reports whether the scope has more than limit, and whether to go on.
		list := func(prefix string, limit int) (crowded, more bool) {
			for e, err := range db.scan(ctx, prefixed(prefix)) {
				id := idAtEnd(e.Key)
				switch {
				case err != nil:
					yield("", err)
					return false, false
				case seen[id] || skip(id) || isOver(e, now):
					continue
				case limit == 0:
					return true, true
				case !yield(id, nil):
					return false, false
				}
				seen[id], limit = true, limit-1
			}
			return false, true
		}
		for _, scope := range p.Scopes() {
			crowded, more := list(holdPrefix+string(scope[:]), crowd)
			if crowded {
				_, more = list(scopeKey(scope), -1)
			}
			if !more {
				return
			}
		}
	}
}

// TrimHints deletes the hints and receipts whose time is over.
func (db *DB) TrimHints(ctx context.Context, now time.Time) error {
	var over []ledger.Change
	flush := func() error {
		if len(over) == 0 {
			return nil
		}
		_, err := db.store.Swap(ctx, over...)
		if over = nil; errors.Is(err, ledger.ErrConflict) {
			return nil // one of them is in use again; the others go next time
		}
		return err
	}
	for _, prefix := range []string{hintPrefix, receiptPrefix} {
		for e, err := range db.scan(ctx, prefixed(prefix)) {
			if err == nil && isOver(e, now) {
				if over = append(over, ledger.Change{Key: e.Key, Expect: e.Version}); len(over) == listBatch {
					err = flush()
				}
			}
			if err != nil {
				return err
			}
		}
	}
	return flush()
}

// nesting says which tool a round is nested in. The request tells that round from
// a later one of the same intent, which may not be nested.
type nesting struct {
	Request string `wire:"1"`
	Tool    string `wire:"2"`
}

// Within returns the tool that r's round is nested in, if any. An undo is as its step was.
func (db *DB) Within(ctx context.Context, r *machine.Record) (string, error) {
	id := r.ID
	if r.Undoes != "" {
		id = r.Undoes
	}
	got, err := db.store.Get(ctx, withinPrefix+idBytes(id))
	if err != nil || got[0].Version == ledger.Absent {
		return "", err
	}
	var n nesting
	if err := decode("the note of what "+id+" is nested in", got[0].Value, &n); err != nil || n.Request != r.RequestID {
		return "", err
	}
	return n.Tool, nil
}

// Parent returns the intent that has r's request as an idempotency key. It may not exist.
func (db *DB) Parent(ctx context.Context, r *machine.Record) (machine.Record, error) {
	if idBytes(r.RequestID) == "" {
		return machine.Record{}, nil
	}
	owner, err := db.byKey(ctx, r.RequestID)
	if err != nil {
		return machine.Record{}, err
	}
	return db.Load(ctx, owner[0].ID)
}
