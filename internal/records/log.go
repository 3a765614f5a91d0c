package records

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// This file has the stored form of the trail's Merkle log. Package evidence has
// its hashes and its rules. All of it is under keys of its own, which exist only
// once a checkpoint has been made, and which the first release never reads.

// LogHead is where the log stands.
type LogHead struct {
	Checkpoint []byte           `wire:"1"` // signed; nil if there is no log
	Edge       []machine.Digest `wire:"2"` // the hashes needed to extend the tree

	Retention time.Duration // of the trail, as it was when the head was read

	version, fence ledger.Version
}

// LogEntry is one leaf of the log. It stands for one batch, and stays for ever.
type LogEntry struct {
	Batch     BatchKey       `wire:"1"`
	Events    int            `wire:"2"`
	Sum       machine.Digest `wire:"3"` // of the events' hashes, in order
	Retention time.Duration  `wire:"4"` // the batch may not be removed sooner
	Pruned    time.Time      `wire:"5"` // the batch says that records older than this were pruned
	Logged    time.Time      `wire:"7"` // by the signer's clock; set only with Pruned

	// Checkpoint is set on the last entry of each write, and is no part of the
	// leaf. It narrows down where a log has been rewritten.
	Checkpoint []byte `wire:"6"`
}

// Leaf returns the bytes that the tree hashes.
func (e LogEntry) Leaf() []byte {
	e.Checkpoint = nil
	return wire.Marshal(&e)
}

// Witness marks a batch as logged, and holds what its Sum was made from besides
// the events. It is deleted with the batch.
type Witness struct {
	Position  int64          `wire:"1"` // of its entry, from 0
	Retention time.Duration  `wire:"2"` // as in the entry
	Events    []EventWitness `wire:"3"`
}

// EventWitness belongs to one event. Its text is hashed with a random Salt.
// Erasure keeps that hash and drops the salt, so the text cannot be guessed from it.
type EventWitness struct {
	Print  [4]byte   `wire:"1"` // the start of its hash; it tells which event of a batch has changed
	Salt   []byte    `wire:"2"`
	Erased []byte    `wire:"3"` // the hash of the text that was erased
	Record *Likeness `wire:"4"`
}

// Likeness is a record as it was when its latest event was signed. Most events
// do not carry the arguments, so without it a changed amount would go unseen.
type Likeness struct {
	State   ledger.State   `wire:"1"`
	Updated time.Time      `wire:"2"`
	Events  int            `wire:"3"` // in its history, with those omitted
	Parties machine.Digest `wire:"4"` // who asked, and the digest of the arguments
	Args    machine.Digest `wire:"5"` // salted, with the request's text
	Output  machine.Digest `wire:"6"` // salted; zero if there was none

	Approval machine.Digest `wire:"7"`
	RemoteID machine.Digest `wire:"8"`  // not salted: it outlasts erasure, and the salt does not
	Reason   machine.Digest `wire:"9"`  // salted
	Opening  machine.Digest `wire:"10"` // salted; of the first events of its history
	Erased   bool           `wire:"11"`
}

func witnessKey(k BatchKey) string { return witnessPrefix + string(k) }

func logEntryKey(position int64) string {
	return logEntryPrefix + string(binary.BigEndian.AppendUint64(nil, uint64(position)))
}

func decodeWitness(e ledger.Entry) (*Witness, error) {
	if e.Version == ledger.Absent {
		return nil, nil
	}
	w := new(Witness)
	return w, decode("the log's hashes of the audit trail", e.Value, w)
}

// moveFence makes a checkpoint that is under way read the trail again. It would
// otherwise sign a batch as it was before this swap, and then find it changed.
func moveFence() ledger.Change {
	return ledger.Change{Key: logFenceKey, Value: []byte{}, Expect: ledger.AnyVersion}
}

// LogHead returns the log's head. Read it before the batches that are to extend it.
func (db *DB) LogHead(ctx context.Context) (head LogHead, err error) {
	got, err := db.store.Get(ctx, logHeadKey, logFenceKey, auditKey)
	if err == nil && got[0].Version != ledger.Absent {
		err = decode("the log's checkpoint", got[0].Value, &head)
	}
	if err != nil {
		return head, err
	}
	head.version, head.fence = got[0].Version, got[1].Version
	head.Retention, err = decodeRetention(got[2], DefaultAuditRetention)
	return head, err
}

// LogOverruns reports whether head is still the log's head, though there is an
// entry at size, where it says that the log ends.
func (db *DB) LogOverruns(ctx context.Context, head LogHead, size int64) (bool, error) {
	got, err := db.store.Get(ctx, logHeadKey, logEntryKey(size))
	return err == nil && got[0].Version == head.version && got[1].Version != ledger.Absent, err
}

// ExtendLog stores a new head, with the entries that it adds and their batches'
// witnesses. It returns [ledger.ErrConflict] if, since head was read, the log has
// been extended or the trail blanked or trimmed.
func (db *DB) ExtendLog(ctx context.Context, head LogHead, entries []LogEntry, witnesses []Witness) error {
	changes := []ledger.Change{
		{Key: logHeadKey, Value: wire.Marshal(&head), Expect: head.version},
		{Key: logFenceKey, Value: []byte{}, Expect: head.fence},
	}
	for i, e := range entries {
		changes = append(changes,
			ledger.Change{Key: logEntryKey(witnesses[i].Position), Value: wire.Marshal(&e), Expect: ledger.Absent},
			ledger.Change{Key: witnessKey(e.Batch), Value: wire.Marshal(&witnesses[i]), Expect: ledger.Absent})
	}
	_, err := db.store.Swap(ctx, changes...)
	return err
}

// LogEntries returns the entries at the given positions. One that is missing is an error.
func (db *DB) LogEntries(ctx context.Context, positions []int64) ([]LogEntry, error) {
	if len(positions) == 0 {
		return nil, nil
	}
	keys := make([]string, len(positions))
	for i, p := range positions {
		keys[i] = logEntryKey(p)
	}
	got, err := db.store.Get(ctx, keys...)
	if err != nil {
		return nil, err
	}
	entries := make([]LogEntry, len(got))
	for i, e := range got {
		what := fmt.Sprint("log entry ", positions[i]+1)
		if e.Version == ledger.Absent {
			return nil, fmt.Errorf("%w: %s has been removed", ledger.ErrDamaged, what)
		}
		if err := decode(what, e.Value, &entries[i]); err != nil {
			return nil, err
		}
		if n := len(entries[i].Batch); n < timeSize || n > len(TrailEnd) {
			return nil, fmt.Errorf("%w: %s has been changed", ledger.ErrDamaged, what)
		}
	}
	return entries, nil
}
