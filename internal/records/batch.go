package records

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// BatchKey names one stored batch of the audit trail. Keys sort by the time of
// their batch's first event.
type BatchKey string

// The bounds of the whole trail.
const (
	TrailStart BatchKey = ""
	TrailEnd   BatchKey = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"
)

// BatchesAt returns the key that divides the batches begun before t from the rest.
func BatchesAt(t time.Time) BatchKey { return BatchKey(timeBytes(t)) }

// BatchesHolding returns the bounds of the batches that could hold an event of time t.
func BatchesHolding(t time.Time) (from, to BatchKey) {
	return BatchesAt(t.Add(-batchSpan)), BatchesAt(t.Add(1))
}

// Time returns the time of the batch's first event.
func (k BatchKey) Time() time.Time { return timeIn(k.stored()) }

// Next returns the first key after k.
func (k BatchKey) Next() BatchKey { return k + "\x00" }

func (k BatchKey) stored() string { return trailPrefix + string(k) }

// Batch is a batch of the trail as it is stored, for the code that signs, checks or blanks it.
type Batch struct {
	Key     BatchKey
	Witness *Witness // nil if the batch is not in the log

	value          []byte // nil if the batch is gone
	version        ledger.Version
	witnessVersion ledger.Version
}

// Exists reports whether the batch is stored.
func (b *Batch) Exists() bool { return b.value != nil }

// Size returns the batch's stored bytes.
func (b *Batch) Size() int { return len(b.value) }

// MayMention reports, without decoding it, whether the batch could hold an event of an intent.
func (b *Batch) MayMention(id string) bool { return bytes.Contains(b.value, []byte(idBytes(id))) }

// Events decodes the batch.
func (b *Batch) Events() ([]ledger.Event, error) {
	var stored eventBatch
	if err := wire.Unmarshal(b.value, &stored); err != nil {
		return nil, decode(fmt.Sprint("the audit trail at ", b.Key.Time().Format(time.RFC3339)), b.value, &stored)
	}
	for i := range stored.Events {
		unfold(&stored.Events[i])
	}
	return stored.Events, nil
}

// AppendEvent appends an event's stored form, which is what the log hashes.
func AppendEvent(dst []byte, e ledger.Event) []byte {
	foldApproval(&e)
	return wire.Append(dst, &e)
}

// Batches returns the first batches, up to limit, with from <= key < to. Only
// an empty result means that there are none.
func (db *DB) Batches(ctx context.Context, from, to BatchKey, limit int) ([]Batch, error) {
	if from >= to {
		return nil, nil
	}
	page, err := db.store.Scan(ctx, ledger.Range{From: from.stored(), To: to.stored(), Limit: limit})
	if err != nil {
		return nil, err
	}
	return db.withWitnesses(ctx, page)
}

// LastBatch returns the key of the last batch before to, or [TrailStart].
func (db *DB) LastBatch(ctx context.Context, to BatchKey) (BatchKey, error) {
	page, err := db.store.Scan(ctx, ledger.Range{From: trailPrefix, To: to.stored(), Limit: 1, Reverse: true})
	if err != nil || len(page) == 0 {
		return TrailStart, err
	}
	return BatchKey(page[0].Key[len(trailPrefix):]), nil
}

// LoadBatches returns batches, stored or not, and their witnesses, all read at one instant.
func (db *DB) LoadBatches(ctx context.Context, keys []BatchKey) ([]Batch, error) {
	var names []string
	for _, k := range keys {
		names = append(names, k.stored(), witnessKey(k))
	}
	got, err := db.store.Get(ctx, names...)
	if err != nil {
		return nil, err
	}
	batches := make([]Batch, len(keys))
	for i := range batches {
		if batches[i], err = newBatch(got[2*i], got[2*i+1]); err != nil {
			return nil, err
		}
	}
	return batches, nil
}

// withWitnesses returns the batches in a page of the trail.
func (db *DB) withWitnesses(ctx context.Context, page []ledger.Entry) ([]Batch, error) {
	if len(page) == 0 {
		return nil, nil
	}
	keys := make([]string, len(page))
	for i, e := range page {
		keys[i] = witnessKey(BatchKey(e.Key[len(trailPrefix):]))
	}
	witnesses, err := db.store.Get(ctx, keys...)
	if err != nil {
		return nil, err
	}
	batches := make([]Batch, len(page))
	for i := range batches {
		if batches[i], err = newBatch(page[i], witnesses[i]); err != nil {
			return nil, err
		}
	}
	return batches, nil
}

func newBatch(e, witness ledger.Entry) (b Batch, err error) {
	b = Batch{Key: BatchKey(e.Key[len(trailPrefix):]), value: e.Value, version: e.Version, witnessVersion: witness.Version}
	b.Witness, err = decodeWitness(witness)
	return b, err
}

// RewriteBatches goes through the whole trail. For each batch, edit returns its
// new events, having changed its Witness to suit, or nil to leave it. The
// changes that along returns go in the swap of each page that has changed.
//
// After a lost race, edit sees a batch again. It never sees one twice otherwise.
func (db *DB) RewriteBatches(ctx context.Context, edit func(*Batch) ([]ledger.Event, error), along func() []ledger.Change) error {
	return db.sweep(ctx, prefixed(trailPrefix), func(page []ledger.Entry) (changes []ledger.Change, _ error) {
		batches, err := db.withWitnesses(ctx, page)
		if err != nil {
			return nil, err
		}
		for _, b := range batches {
			events, err := edit(&b)
			if err != nil {
				return nil, err
			}
			if events == nil {
				continue
			}
			for i := range events {
				foldApproval(&events[i])
			}
			// With no witness, this only checks that no checkpoint has given it one since.
			witness := ledger.Change{Key: witnessKey(b.Key), Expect: b.witnessVersion}
			if b.Witness != nil {
				witness.Value = wire.Marshal(b.Witness)
			}
			changes = append(changes, witness, ledger.Change{Key: b.Key.stored(), Value: wire.Marshal(&eventBatch{events}), Expect: b.version})
		}
		if len(changes) == 0 {
			return nil, nil
		}
		return slices.Concat(changes, along(), []ledger.Change{moveFence()}), nil
	})
}
