package evidence

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Signing says how to make a checkpoint.
type Signing struct {
	Key      *Signer
	Former   PublicKeys // other keys whose log this one may take over
	Now      func() time.Time
	Since    time.Time        // look only at events from this time on; zero: at all of them
	HadLog   bool             // the signer has seen a log here, so it must not begin one
	Progress func(events int) // may be nil
}

// Signed is a new checkpoint.
type Signed struct {
	Statement
	Note  []byte // to keep elsewhere
	Added int    // events
	Begun bool   // there was no log
}

// Checkpoint adds to the log every batch that is not in it, and signs the result.
//
// Batches arrive late and out of order, so the log's order is that of signing,
// and a batch is known to be in it by its witness. Each step is one swap with a
// checkpoint of its own: a crash loses nothing, and several may run at once.
func Checkpoint(ctx context.Context, db *records.DB, s Signing) (Signed, error) {
	c := &checkpointer{Signing: s, db: db, pacer: pacer{db: db}}
	from := records.TrailStart
	if !s.Since.IsZero() {
		from = records.BatchesAt(s.Since)
	}
	last, err := db.LastBatch(ctx, records.TrailEnd)
	if err != nil {
		return Signed{}, err
	}
	// What is written meanwhile is left for next time, or under load this would
	// never end. What a fast clock has dated later than that is taken now.
	began := s.Now()
	if err := c.cover(ctx, from, min(records.BatchesAt(began.Add(1)), last.Next())); err != nil {
		return c.signed, err
	}
	if err := c.cover(ctx, records.BatchesAt(s.Now()), last.Next()); err != nil {
		return c.signed, err
	}
	if c.signed.Note == nil {
		// Nothing is new. A fresh checkpoint still says so, and lets a new key take over.
		err = c.retry(func() error {
			log, err := c.open(ctx)
			if err != nil {
				return err
			}
			return c.extend(ctx, log, nil)
		})
	}
	return c.signed, err
}

type checkpointer struct {
	Signing
	db     *records.DB
	pacer  pacer
	signed Signed
}

// openLog is a log's head, checked and ready to be extended.
type openLog struct {
	head records.LogHead
	said Statement
	tree tree
}

// open checks the head before anything is added to it. Otherwise whoever had
// rewritten the log would need only to wait for the next checkpoint.
func (c *checkpointer) open(ctx context.Context) (log openLog, err error) {
	if log.head, err = c.db.LogHead(ctx); err != nil {
		return log, err
	}
	if log.head.Checkpoint == nil {
		log.said.Log = strings.ToLower(rand.Text())
		return log, nil
	}
	log.said, err = slices.Concat(c.Key.Public(), c.Former).OpenCheckpoint(log.head.Checkpoint)
	if _, stranger := errors.AsType[*StrangerError](err); stranger {
		return log, fmt.Errorf("the ledger's log was not extended: %w", err)
	} else if err != nil {
		return log, damaged("the log's checkpoint has been changed: %w", err)
	}
	log.tree = tree{log.said.Entries, log.head.Edge}
	if root, err := log.tree.root(); err != nil || root != log.said.Root {
		return log, damaged("the log's hashes do not match its checkpoint")
	}
	return log, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ledger.ErrDamaged, fmt.Errorf(format, args...))
}

// retry runs step until it does not lose a race.
func (c *checkpointer) retry(step func() error) (err error) {
	for range records.MaxRaces {
		if err = step(); !errors.Is(err, ledger.ErrConflict) {
			break
		}
	}
	return err
}

// cover signs the batches with from <= key < to.
func (c *checkpointer) cover(ctx context.Context, from, to records.BatchKey) error {
	p := pager{db: c.db, from: from, to: to}
	for {
		var page []records.Batch
		err := c.retry(func() error {
			log, err := c.open(ctx)
			if err == nil {
				page, err = p.read(ctx)
			}
			fresh := slices.DeleteFunc(slices.Clone(page), func(b records.Batch) bool { return b.Witness != nil })
			if err != nil || len(fresh) == 0 {
				return err
			}
			return c.extend(ctx, log, fresh)
		})
		if err != nil || len(page) == 0 {
			return err
		}
		p.pass(page)
		if err := c.pacer.rest(ctx); err != nil {
			return err
		}
	}
}

// extend adds batches to the log, and signs it.
func (c *checkpointer) extend(ctx context.Context, log openLog, batches []records.Batch) error {
	entries, witnesses, err := c.witness(ctx, batches, log.tree.size, log.head.Retention)
	if err != nil {
		return err
	}
	said, added := log.said, 0
	for _, e := range entries {
		if err := log.tree.add(e.Leaf()); err != nil {
			return err
		}
		added += e.Events
	}
	said.Entries, said.Events, said.Time, said.Key = log.tree.size, said.Events+int64(added), c.Now(), c.Key.String()
	if said.Root, err = log.tree.root(); err != nil {
		return err
	}
	head := log.head
	if head.Checkpoint, err = c.Key.sign(said.text()); err != nil {
		return err
	}
	if head.Edge = log.tree.edge; len(entries) > 0 {
		entries[len(entries)-1].Checkpoint = head.Checkpoint
	}
	if err := checkEnd(ctx, c.db, log.head, log.said.Entries); err != nil {
		return err
	}
	if log.head.Checkpoint == nil && (c.HadLog || c.signed.Note != nil) {
		return damaged(`its log has been removed since the last checkpoint, and a new one would sign whatever was changed; find out why, and then begin one with "execlayer checkpoint" or by restarting`)
	}
	if err := c.db.ExtendLog(ctx, head, entries, witnesses); err != nil {
		return err
	}
	c.signed = Signed{said, head.Checkpoint, c.signed.Added + added, c.signed.Begun || log.head.Checkpoint == nil}
	if c.Progress != nil {
		c.Progress(c.signed.Added)
	}
	return nil
}

// checkEnd catches a head that has been deleted, or put back to an earlier one.
func checkEnd(ctx context.Context, db *records.DB, head records.LogHead, entries int64) error {
	overruns, err := db.LogOverruns(ctx, head, entries)
	if overruns {
		return damaged("the log goes on after entry %d, where its checkpoint ends: a later checkpoint has been removed", entries)
	}
	return err
}

// witness returns the entries and witnesses of batches, the first of which goes at position.
func (c *checkpointer) witness(ctx context.Context, batches []records.Batch, position int64, retention time.Duration) (_ []records.LogEntry, _ []records.Witness, err error) {
	events, witnesses, intents := make([][]ledger.Event, len(batches)), make([]records.Witness, len(batches)), byIntent{}
	for i := range batches {
		if events[i], err = batches[i].Events(); err != nil {
			return nil, nil, err
		}
		witnesses[i] = records.Witness{Position: position + int64(i), Retention: retention, Events: make([]records.EventWitness, len(events[i]))}
		for j := range events[i] {
			if hasText(&events[i][j]) {
				witnesses[i].Events[j].Salt = newSalt()
			}
		}
		intents.add(events[i], &witnesses[i])
	}
	if err := intents.each(ctx, c.db, takeLikeness); err != nil {
		return nil, nil, err
	}
	entries := make([]records.LogEntry, len(batches))
	for i, w := range witnesses {
		each, all := batchHash(events[i], w.Events)
		for j, h := range each {
			w.Events[j].Print = [4]byte(h[:])
		}
		entries[i] = records.LogEntry{Batch: batches[i].Key, Events: len(each), Sum: all, Retention: retention, Pruned: prunedBefore(events[i])}
		if !entries[i].Pruned.IsZero() {
			entries[i].Logged = c.Now()
		}
	}
	return entries, witnesses, nil
}

// takeLikeness ties r's content to one of its events, if that describes r as it
// stands. If none does, a later event will when it is signed.
func takeLikeness(r *machine.Record, events []witnessed) error {
	// A submitted edit is put into its checked form with no event.
	if r.Submission != nil {
		return nil
	}
	for _, e := range slices.Backward(events) {
		if e.Round == r.Round && e.State == r.State && (e.Time.Equal(r.Updated) || r.State == ledger.Succeeded) {
			if e.witness.Salt == nil {
				e.witness.Salt = newSalt()
			}
			e.witness.Record = likenessOf(r, e.witness.Salt)
			break
		}
	}
	return nil
}

func newSalt() []byte {
	salt := make([]byte, saltSize)
	rand.Read(salt)
	return salt
}

// PrunedDetail is the Detail of a pruned event. [Verify] reads the time back, to
// tell a pruned record from one that was deleted in secret.
func PrunedDetail(intents int, before time.Time) string {
	return fmt.Sprintf(prunedForm, intents, before.UTC().Format(time.RFC3339))
}

const prunedForm = "%d intents last updated before %s"

// prunedBefore returns the latest time before which events say that records were pruned.
func prunedBefore(events []ledger.Event) (latest time.Time) {
	for _, e := range events {
		if e.Kind != ledger.EventPruned {
			continue
		}
		var when string
		_, _ = fmt.Sscanf(e.Detail, prunedForm, new(int), &when)
		if t, err := time.Parse(time.RFC3339, when); err == nil {
			latest = later(latest, t.Add(time.Second)) // the text has no fractions
		}
	}
	return latest
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
