package ledger

import (
	"context"
	"errors"
)

// Store is an ordered map of opaque, versioned values with an atomic
// compare-and-swap of several entries. It knows nothing of records or rules.
// Package ledgertest checks an implementation against this contract.
//
// A Store is safe for concurrent use, and every operation is linearizable,
// across all the processes that share it. Keys are 1 to [MaxKeySize] arbitrary
// bytes, ordered bytewise. A Store neither keeps nor changes a slice that it is
// given, and a slice that it returns belongs to the caller.
type Store interface {
	// Get returns one entry for each key, in the order asked, all read at one
	// instant. A key that is not stored has Version [Absent]. A Store that
	// cannot be sure of that returns an error: a false absence is a second effect.
	Get(ctx context.Context, keys ...string) ([]Entry, error)

	// Scan returns the first entries of r, all read at one instant. It may
	// stop short of r.Limit to bound memory; only an empty result means that r
	// holds nothing.
	Scan(ctx context.Context, r Range) ([]Entry, error)

	// Swap applies all the changes, which name distinct keys, or none. When it
	// returns nil they are durable, and every entry written has the version
	// returned, which none of those keys has had before.
	//
	// After [ErrConflict] or [ErrUnavailable] nothing was applied. After any
	// other error the changes may have been, and the caller reads to find out:
	// what the next successful read of this Store does not show never applies.
	Swap(ctx context.Context, changes ...Change) (Version, error)
}

// The largest key and value that every Store accepts, in bytes.
const (
	MaxKeySize   = 512
	MaxValueSize = 64 << 20
)

// Version tells one write of a key from every other. A stored entry's version
// is positive; versions have no order.
type Version int64

const (
	// Absent is the version of a key that is not stored.
	Absent Version = 0
	// AnyVersion as a [Change]'s Expect makes the change unconditional.
	AnyVersion Version = -1
)

// Entry is a key with its value.
type Entry struct {
	Key     string
	Value   []byte // nil only if the key is absent
	Version Version
}

// Change is one write in a swap.
type Change struct {
	Key    string
	Value  []byte  // nil deletes the key; an empty value is stored
	Expect Version // the version that the key must have now
}

// Range selects the keys k with From <= k < To.
type Range struct {
	From    string
	To      string // empty: no upper bound
	Limit   int    // the most entries to return; zero or less: as many as the Store sees fit
	Reverse bool   // start from the highest key
}

// Errors of a [Store]. Test for them with [errors.Is].
var (
	// ErrConflict means that a key did not have the expected version.
	ErrConflict = errors.New("ledger: changed by another writer")
	// ErrUnavailable means that the operation was not begun, or certainly had
	// no effect, and may work later.
	ErrUnavailable = errors.New("ledger: unavailable")
	// ErrDamaged means that stored data is corrupt or missing.
	ErrDamaged = errors.New("ledger: damaged")
)
