package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Checking says how to verify a ledger.
type Checking struct {
	Keys     PublicKeys
	Kept     []Statement // checkpoints that the log must extend
	Now      time.Time
	Progress func(done float64) // from 0 to 1; may be nil
}

// Report is what a ledger that verifies does and does not prove. It counts events.
type Report struct {
	Statement // the log's latest checkpoint

	Erased   int64 // signed, with their text erased
	Trimmed  int64 // signed, and removed after their retention
	Pruned   int64 // signed, of records that have been pruned
	Unsigned int64

	FirstUnsigned time.Time
	Retention     time.Duration // the shortest under which a trimmed event was signed
}

// clockSkew is how far ahead of the verifier's or the signer's clock another may be.
const clockSkew = 5 * time.Minute

// Verify checks the log against its checkpoint and the kept ones, the trail
// against the log, and the records against their signed events. It reports the
// first difference as [ledger.ErrDamaged]. It writes nothing, and others may write meanwhile.
func Verify(ctx context.Context, db *records.DB, c Checking) (Report, error) {
	head, err := db.LogHead(ctx)
	if err != nil {
		return Report{}, err
	}
	if head.Checkpoint == nil {
		return Report{}, damaged("it has no log: either no checkpoint has been made, or the log has been removed, or the ledger was put back to before its first")
	}
	v := &verifier{Checking: c, db: db, pacer: pacer{db: db}}
	if v.report.Statement, err = c.Keys.OpenCheckpoint(head.Checkpoint); err != nil {
		if _, stranger := errors.AsType[*StrangerError](err); stranger {
			err = fmt.Errorf("%w; either this is the wrong public key, or someone has replaced the log", err)
		}
		return Report{}, damaged("the log's checkpoint cannot be trusted: %w", err)
	}
	v.Now = later(c.Now, v.report.Time)
	v.Kept = slices.SortedFunc(slices.Values(c.Kept), func(a, b Statement) int { return cmp.Compare(a.Entries, b.Entries) })
	if err := v.checkReach(); err != nil {
		return Report{}, err
	}
	if err := checkEnd(ctx, db, head, v.report.Entries); err != nil {
		return Report{}, err
	}
	for _, pass := range []func(context.Context) error{v.checkLog, v.countUnsigned} {
		if err := pass(ctx); err != nil {
			return Report{}, err
		}
	}
	if e := v.orphan; e != nil && !e.Time.Before(v.pruned) {
		return Report{}, damaged("record %s has been removed, and not by prune: it has the signed event %s", e.IntentID, describe(e))
	}
	return v.report, nil
}

type verifier struct {
	Checking
	db     *records.DB
	pacer  pacer
	report Report

	tree    tree
	vouched int64         // the entries that a signature has been found to cover
	orphan  *ledger.Event // the latest event whose record is gone
	pruned  time.Time     // records older than this may be gone
}

// checkReach checks that the log is the one that was kept, and is no shorter.
func (v *verifier) checkReach() error {
	for _, k := range v.Kept {
		switch now := v.report.Statement; {
		case k.Log != now.Log:
			return damaged("its log is %s, and the checkpoint of %s is of %s: either that is another ledger's, or the log has been replaced", now.Log, stamp(k.Time), k.Log)
		case k.Entries > now.Entries:
			return damaged("its log ends at entry %d, signed at %s, and the checkpoint of %s goes up to entry %d: the ledger has been put back, and has lost %d signed events",
				now.Entries, stamp(now.Time), stamp(k.Time), k.Entries, k.Events-now.Events)
		}
	}
	return nil
}

// checkLog rebuilds the tree, and checks each entry's batch on the way.
func (v *verifier) checkLog(ctx context.Context) error {
	for size, done := v.report.Entries, int64(0); v.tree.size < size; {
		var positions []int64
		for p := v.tree.size; p < size && len(positions) < stepBatches; p++ {
			positions = append(positions, p)
		}
		entries, err := v.db.LogEntries(ctx, positions)
		if err != nil {
			return err
		}
		for len(entries) > 0 {
			n, events := 0, 0
			// A step ends at a prune, which says more of the entries before it than of those after.
			for pruned := false; n < len(entries) && events < stepEvents && !pruned; n++ {
				events, pruned = events+entries[n].Events, !entries[n].Pruned.IsZero()
			}
			if err := cmp.Or(v.checkEntries(ctx, entries[:n]), v.pacer.rest(ctx)); err != nil {
				return err
			}
			if entries, done = entries[n:], done+int64(events); v.Progress != nil {
				v.Progress(float64(done) / float64(max(1, v.report.Events)))
			}
		}
	}
	return v.checkRoot(v.report.Statement)
}

func (v *verifier) checkEntries(ctx context.Context, entries []records.LogEntry) error {
	keys := make([]records.BatchKey, len(entries))
	for i, e := range entries {
		keys[i] = e.Batch
	}
	batches, err := v.db.LoadBatches(ctx, keys)
	if err != nil {
		return err
	}
	intents := byIntent{}
	for i, e := range entries {
		events, err := v.checkBatch(e, &batches[i])
		if err == nil {
			err = v.grow(e)
		}
		if err != nil {
			return err
		}
		intents.add(events, batches[i].Witness)
	}
	if err := intents.each(ctx, v.db, v.checkRecord); err != nil {
		return err
	}
	v.notePrune(entries[len(entries)-1])
	return nil
}

// notePrune lets a signed prune account for the records that are gone. Anyone can
// write one, with any date. So of the entries after it, it accounts only for events
// from before it was signed, or it would excuse every deletion to come.
func (v *verifier) notePrune(e records.LogEntry) {
	if v.orphan != nil && v.orphan.Time.Before(e.Pruned) {
		v.orphan = nil
	}
	before := e.Pruned
	if limit := e.Logged.Add(clockSkew); before.After(limit) {
		before = limit
	}
	v.pruned = later(v.pruned, before)
}

// grow adds an entry to the tree, and checks the checkpoints that end with it.
func (v *verifier) grow(e records.LogEntry) error {
	if err := v.tree.add(e.Leaf()); err != nil {
		return err
	}
	// One that a former key signed is passed over: the latest covers it too.
	if s, err := v.Keys.OpenCheckpoint(e.Checkpoint); err == nil {
		if err := v.checkRoot(s); err != nil {
			return err
		}
	}
	for ; len(v.Kept) > 0 && v.Kept[0].Entries <= v.tree.size; v.Kept = v.Kept[1:] {
		k := v.Kept[0]
		if root, _ := v.tree.root(); k.Entries == v.tree.size && root != k.Root {
			return damaged("its log does not extend the checkpoint of %s: up to entry %d it tells another history, so the ledger was put back or rewritten", stamp(k.Time), k.Entries)
		}
	}
	return nil
}

func (v *verifier) checkRoot(s Statement) error {
	if root, err := v.tree.root(); err != nil || root != s.Root || v.tree.size != s.Entries {
		return damaged("log entries %d to %d are not those that were signed at %s: they have been changed or reordered", v.vouched+1, v.tree.size, stamp(s.Time))
	}
	v.vouched = v.tree.size
	return nil
}

// checkBatch returns the events of the next entry, if they are as it says.
func (v *verifier) checkBatch(e records.LogEntry, b *records.Batch) ([]ledger.Event, error) {
	differs := func(format string, args ...any) error {
		return damaged("log entry %d, of the events from %s: %s", v.tree.size+1, stamp(e.Batch.Time()), fmt.Sprintf(format, args...))
	}
	if !b.Exists() {
		if until := e.Batch.KeptUntil(e.Retention); until.After(v.Now.Add(clockSkew)) {
			return nil, differs("they have been removed, though they were to be kept until %s", stamp(until))
		}
		v.report.Trimmed += int64(e.Events)
		v.report.Retention = min(e.Retention, cmp.Or(v.report.Retention, e.Retention))
		return nil, nil
	}
	events, err := b.Events()
	w := b.Witness
	switch {
	case err != nil:
		return nil, differs("they cannot be read: %v", err)
	case w == nil || w.Position != v.tree.size || w.Retention != e.Retention || len(w.Events) != e.Events:
		return nil, differs("the hashes kept beside them have been removed or changed")
	}
	if len(events) == e.Events {
		if _, all := batchHash(events, w.Events); all == e.Sum {
			for i := range w.Events {
				if events[i].Detail == erasedText {
					v.report.Erased++
				}
			}
			return events, nil
		}
	}
	return nil, differs("%s", difference(events, w.Events))
}

// difference says where a batch departs from what was signed. The prints are
// short and unsigned, so they only name the place of what the sum has proved.
func difference(events []ledger.Event, signed []records.EventWitness) string {
	is := func(e ledger.Event) func(records.EventWitness) bool {
		return func(w records.EventWitness) bool { h := eventHash(e, &w); return [4]byte(h[:]) == w.Print }
	}
	for i, e := range events {
		if i < len(signed) && is(e)(signed[i]) {
			continue
		}
		switch was := slices.IndexFunc(signed, is(e)); {
		case was > i && len(events) < len(signed):
			return fmt.Sprintf("event %d has been removed; it came before %s", i+1, describe(&e))
		case was >= 0 && len(events) == len(signed):
			return fmt.Sprintf("they have been reordered: event %d, %s, was signed as event %d", i+1, describe(&e), was+1)
		case len(events) > len(signed):
			return fmt.Sprintf("event %d, %s, has been added", i+1, describe(&e))
		}
		return fmt.Sprintf("event %d has been changed; it now reads %s", i+1, describe(&e))
	}
	if n := len(events); n < len(signed) {
		return fmt.Sprintf("event %d, of the %d that were signed, has been removed", n+1, len(signed))
	}
	return "they have been changed"
}

// countUnsigned goes through the trail for what the log does not cover.
func (v *verifier) countUnsigned(ctx context.Context) error {
	last, err := v.db.LastBatch(ctx, records.TrailEnd)
	for p := (pager{db: v.db, to: last.Next()}); err == nil; {
		var page []records.Batch
		if page, err = p.read(ctx); err != nil || len(page) == 0 {
			break
		}
		p.pass(page)
		err = cmp.Or(v.countPage(ctx, page), v.pacer.rest(ctx))
	}
	return err
}

func (v *verifier) countPage(ctx context.Context, page []records.Batch) error {
	var logged []records.BatchKey
	var positions []int64
	for _, b := range page {
		if w := b.Witness; w != nil && w.Position >= 0 && w.Position < v.report.Entries {
			logged, positions = append(logged, b.Key), append(positions, w.Position)
			continue
		}
		events, err := b.Events()
		if err != nil {
			return err
		}
		v.report.Unsigned += int64(len(events))
		v.report.FirstUnsigned = cmp.Or(v.report.FirstUnsigned, b.Key.Time())
		v.pruned = later(v.pruned, prunedBefore(events))
	}
	// A forged witness would pass a batch off as signed.
	entries, err := v.db.LogEntries(ctx, positions)
	for i, e := range entries {
		if e.Batch != logged[i] {
			return damaged("the events from %s are marked as signed in log entry %d, which is of others: they have been added or moved", stamp(logged[i].Time()), positions[i]+1)
		}
	}
	return err
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// describe names an event. It may be an intruder's, so its fields are quoted and cut short.
func describe(e *ledger.Event) string {
	text := fmt.Sprintf("%q at %s", machine.Clip(string(e.Kind), 40), stamp(e.Time))
	if e.Actor != "" {
		text += fmt.Sprintf(" by %q", machine.Clip(e.Actor, 80))
	}
	if e.IntentID != "" {
		text += fmt.Sprintf(" of intent %q", machine.Clip(e.IntentID, 36))
	}
	return text
}
