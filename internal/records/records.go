// Package records lays records, their indexes, counters and the audit trail out
// in a ledger.Store. It holds the stored format and no rules.
package records

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer/internal/batch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// format is the number of the layout that this package reads and writes.
const format = 1

// writeTimeout bounds a write, which no caller's cancellation interrupts.
const writeTimeout = 30 * time.Second

// ErrUncertain marks a failed write that may have been stored.
var ErrUncertain = errors.New("the ledger could not say whether it stored the change")

// DB is a ledger.Store seen as records.
type DB struct {
	store   ledger.Store
	charges *batch.Queue[*chargedSwap]
	secret  atomic.Pointer[[]byte] // of receipts, once it has been read
}

// Open checks the store's format, and marks a new store with it.
func Open(ctx context.Context, store ledger.Store) (*DB, error) {
	db := &DB{store: store}
	db.charges = batch.New(maxChargedBytes, (*chargedSwap).size, db.swapCharged)
	got, err := store.Get(ctx, incompleteKey)
	if err != nil {
		return nil, err
	}
	if got[0].Version != ledger.Absent {
		return nil, fmt.Errorf("%w: it is a copy that did not finish; run the copy again", ledger.ErrDamaged)
	}
	err = db.edit(ctx, formatKey, func(stored []byte) ([]byte, error) {
		if stored == nil {
			return []byte(strconv.Itoa(format)), nil
		}
		switch n, err := strconv.Atoi(string(stored)); {
		case err != nil:
			return nil, fmt.Errorf("%w: its format number is unreadable; restore a backup", ledger.ErrDamaged)
		case n != format:
			return nil, fmt.Errorf("the ledger has format %d, and this version of execlayer reads only format %d: upgrade execlayer", n, format)
		}
		return stored, nil
	})
	if err != nil {
		return nil, err
	}
	return db, nil
}

// MaxRaces bounds how often one change starts again after losing to another writer.
const MaxRaces = 1000

// edit replaces one key's value with what f makes of it, and makes the changes
// along in the same swap. f must be idempotent.
func (db *DB) edit(ctx context.Context, key string, f func([]byte) ([]byte, error), along ...ledger.Change) error {
	for range MaxRaces {
		got, err := db.store.Get(ctx, key)
		if err != nil {
			return err
		}
		value, err := f(got[0].Value)
		if err != nil || bytes.Equal(value, got[0].Value) && len(along) == 0 {
			return err
		}
		_, err = db.store.Swap(ctx, append([]ledger.Change{{Key: key, Value: value, Expect: got[0].Version}}, along...)...)
		if !errors.Is(err, ledger.ErrConflict) {
			return err
		}
	}
	return ledger.ErrConflict
}

// scan yields every entry of r, a page at a time.
func (db *DB) scan(ctx context.Context, r ledger.Range) iter.Seq2[ledger.Entry, error] {
	return func(yield func(ledger.Entry, error) bool) {
		for r.Limit = 16; ; r.Limit = min(4*r.Limit, 1024) {
			page, err := db.store.Scan(ctx, r)
			if err != nil {
				yield(ledger.Entry{}, err)
				return
			}
			for _, e := range page {
				if !yield(e, nil) {
					return
				}
			}
			switch {
			case len(page) == 0:
				return
			case r.Reverse:
				r.To = page[len(page)-1].Key
			default:
				r.From = page[len(page)-1].Key + "\x00"
			}
		}
	}
}

func prefixed(prefix string) ledger.Range { return ledger.Range{From: prefix, To: after(prefix)} }

// decode reads a stored value, saying which kind of trouble a bad one is.
func decode[T any](what string, data []byte, v *T) error {
	err := wire.Unmarshal(data, v)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, wire.ErrNewer):
		return fmt.Errorf("%s: %w", what, err)
	}
	return fmt.Errorf("%w: %s: %w", ledger.ErrDamaged, what, err)
}

func recordKey(id string) string { return recordPrefix + idBytes(id) }

// scratch saves allocating a large struct for every encoding and decoding.
var scratch = sync.Pool{New: func() any { return new(machine.Record) }}

// encodeRecord leaves out what the key already says.
func encodeRecord(r *machine.Record) []byte {
	stored := scratch.Get().(*machine.Record)
	defer scratch.Put(stored)
	*stored = *r
	if stored.IdempotencyKey == stored.ID {
		stored.IdempotencyKey = ""
	}
	return wire.Append(make([]byte, 0, 400+len(r.Args)+len(r.Output)), stored)
}

// decodeRecord returns the record in e, which does not exist if e is absent.
func decodeRecord(e ledger.Entry) (r machine.Record, err error) {
	id := idAtEnd(e.Key)
	if e.Version != ledger.Absent {
		stored := scratch.Get().(*machine.Record)
		defer scratch.Put(stored)
		if err := decode("record "+id, e.Value, stored); err != nil {
			return r, err
		}
		if r = *stored; !r.Exists() || r.State == ledger.AwaitingApproval && r.Approval == nil {
			return r, fmt.Errorf("%w: record %s is incomplete", ledger.ErrDamaged, id)
		}
		if r.IdempotencyKey == "" {
			r.IdempotencyKey = id
		}
	}
	r.ID, r.Version = id, e.Version
	return r, nil
}

// Peek returns the record that an entry holds, as stored, if it holds one.
func Peek(key string, value []byte) (ledger.Record, bool) {
	if len(key) != 1+idSize || !strings.HasPrefix(key, recordPrefix) {
		return ledger.Record{}, false
	}
	r, err := decodeRecord(ledger.Entry{Key: key, Value: value, Version: 1})
	return r.Record, err == nil
}

// Load returns an intent's record. For an unknown or malformed ID it does not exist.
func (db *DB) Load(ctx context.Context, id string) (machine.Record, error) {
	rs, err := db.LoadAll(ctx, []string{id})
	if err != nil {
		return machine.Record{}, err
	}
	return rs[0], nil
}

// LoadAll is Load for several intents, read at one instant.
func (db *DB) LoadAll(ctx context.Context, ids []string) ([]machine.Record, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = recordKey(id)
	}
	entries, err := db.store.Get(ctx, keys...)
	if err != nil {
		return nil, err
	}
	rs := make([]machine.Record, len(ids))
	for i, e := range entries {
		if rs[i], err = decodeRecord(e); err != nil {
			return nil, err
		}
	}
	return rs, nil
}

// LoadWithControls returns an intent's record and the controls, in one read.
func (db *DB) LoadWithControls(ctx context.Context, id string) (machine.Record, Controls, error) {
	entries, err := db.store.Get(ctx, recordKey(id), controlsKey)
	if err != nil {
		return machine.Record{}, Controls{}, err
	}
	r, err := decodeRecord(entries[0])
	if err != nil {
		return r, Controls{}, err
	}
	controls, err := decodeControls(entries[1].Value)
	return r, controls, err
}

// Update is a record as it was loaded, and what a step made of it.
type Update struct {
	Old, New *machine.Record
	// Guard is for a round that begins, of a tool with ConfirmRepeats. It is
	// [Twins.Guard], so that of twins which arrive together only one begins.
	Guard ledger.Version
}

// Commit stores the dirty updates with their indexes and charges, all or none,
// and sets their versions. Only the first may carry charges. After any error
// but ErrUncertain nothing was stored; ledger.ErrConflict and
// *machine.LimitError are the expected ones. A conflict can be uncertain too.
func (db *DB) Commit(ctx context.Context, updates ...Update) error {
	i := slices.IndexFunc(updates, func(u Update) bool { return u.New.Change.Dirty })
	if i < 0 {
		return nil
	}
	first, changes := updates[i], make([]ledger.Change, 0, 4)
	for _, u := range updates {
		if u.New.Change.Dirty {
			changes = append(changes, ledger.Change{Key: recordKey(u.New.ID), Value: encodeRecord(u.New), Expect: u.Old.Version})
			changes = appendHintChanges(appendIndexChanges(changes, u), u)
		}
	}
	changes = append(changes, db.eventsAlong(ctx, updates)...)
	version, err := db.swap(ctx, first.New.Actor.Tenant, first.New.Change, changes)
	if mayHaveApplied(err) {
		version, err = db.readBack(ctx, first, changes[0].Value, err)
	}
	for _, u := range updates {
		if err == nil && u.New.Change.Dirty {
			u.New.Version = version
		}
	}
	return err
}

func mayHaveApplied(err error) bool {
	if err == nil || errors.Is(err, ledger.ErrConflict) || errors.Is(err, ledger.ErrUnavailable) {
		return false
	}
	_, limited := errors.AsType[*machine.LimitError](err)
	return !limited
}

func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
}

// readBack finds out whether a swap that reported cause was stored. The swap was
// atomic, so its first record speaks for all.
func (db *DB) readBack(ctx context.Context, first Update, written []byte, cause error) (ledger.Version, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	got, err := db.store.Get(ctx, recordKey(first.New.ID))
	switch {
	case err != nil:
		return 0, fmt.Errorf("%w: %w", ErrUncertain, cause)
	case got[0].Version == first.Old.Version:
		return 0, cause
	case bytes.Equal(got[0].Value, written):
		return got[0].Version, nil
	}
	// Someone has written since. A claim is known by its token; any other step is safe to take again.
	if now, err := decodeRecord(got[0]); err == nil && now.Token != 0 && now.Token == first.New.Token && now.Token != first.Old.Token {
		now.Change = first.New.Change
		*first.New = now
		return now.Version, nil
	}
	return 0, fmt.Errorf("%w, and %w", ledger.ErrConflict, ErrUncertain)
}
