package pgledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"example.com/execlayer/internal/storecheck"
	"example.com/execlayer/ledger"
)

const (
	maxWriteBatch = 4 << 20   // in bytes
	maxSwapSize   = 512 << 20 // PostgreSQL takes no message of 1 GiB

	// maxKeyLocks keeps a write within the default max_locks_per_transaction. A
	// write of more keys locks the whole ledger, which for so many is cheaper too.
	maxKeyLocks = 48
)

// swap is a call of Swap. It is settled once it has a version or an error.
type swap struct {
	changes   []ledger.Change
	summaries [][]byte
	bytes     int

	version ledger.Version
	err     error
}

func (w *swap) size() int { return w.bytes }

// Swap implements [ledger.Store]. Once the changes are on their way it waits for
// the outcome, within the [Timeout], even if ctx ends.
func (s *Store) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if err := storecheck.Swap(ctx, changes); err != nil {
		return 0, err
	}
	w, err := newSwap(changes)
	if err != nil {
		return 0, err
	}
	if err := s.enter(); err != nil {
		return 0, err
	}
	defer s.active.Done()
	if err := s.writes.Do(ctx, w); err != nil {
		return 0, unavailable(err)
	}
	return w.version, w.err
}

func newSwap(changes []ledger.Change) (*swap, error) {
	w := &swap{changes: changes, summaries: make([][]byte, len(changes))}
	for i, c := range changes {
		w.summaries[i] = summarize(c)
		w.bytes += 32 + len(c.Key) + len(c.Value) + len(w.summaries[i])
	}
	if w.bytes > maxSwapSize {
		return nil, fmt.Errorf("pgledger: a swap of %d bytes is over the limit of %d: split it", w.bytes, maxSwapSize)
	}
	return w, nil
}

// writeBatch settles swaps. Those that share no key go in one commit. The others
// wait their turn, unless what was just learnt of a key dooms them: so a crowd
// that races for one key costs one commit, not one each.
func (s *Store) writeBatch(swaps []*swap) {
	for len(swaps) > 0 {
		now, later := disjoint(swaps)
		version := ledger.Version(1 + rand.Int64N(math.MaxInt64)) // unlike a sequence, this cannot repeat after a failover
		mismatched, err := s.commit(version, now)
		if err != nil {
			fail(later, unavailable(err))
			if errors.As(err, new(interruption)) {
				s.unfenced.Store(int64(version))
				fail(now, fmt.Errorf("pgledger: the write may have been applied: read to find out: %w", err))
			} else {
				fail(now, unavailable(err))
			}
			return
		}
		for _, w := range now {
			if slices.ContainsFunc(w.changes, mismatched.refutes) {
				w.err = ledger.ErrConflict
			} else {
				w.version = version
			}
		}
		if len(later) == 0 {
			return
		}
		current := mismatched.after(now)
		swaps = nil
		for _, w := range later {
			if slices.ContainsFunc(w.changes, current.refutes) {
				w.err = ledger.ErrConflict
			} else {
				swaps = append(swaps, w)
			}
		}
	}
}

func fail(swaps []*swap, err error) {
	for _, w := range swaps {
		w.err = err
	}
}

// versions holds what some keys had at one instant.
type versions map[string]ledger.Version

func (v versions) refutes(c ledger.Change) bool {
	found, known := v[c.Key]
	return known && c.Expect != ledger.AnyVersion && c.Expect != found
}

// after adds what settled swaps wrote.
func (v versions) after(swaps []*swap) versions {
	for _, w := range swaps {
		for _, c := range w.changes {
			switch {
			case w.err != nil:
			case c.Value == nil:
				v[c.Key] = ledger.Absent
			default:
				v[c.Key] = w.version
			}
		}
	}
	return v
}

// disjoint picks swaps of which no two share a key, the first always among them.
func disjoint(swaps []*swap) (picked, rest []*swap) {
	if len(swaps) == 1 {
		return swaps, nil
	}
	taken := make(map[string]bool, 8*len(swaps))
	for _, w := range swaps {
		if slices.ContainsFunc(w.changes, func(c ledger.Change) bool { return taken[c.Key] }) {
			rest = append(rest, w)
			continue
		}
		picked = append(picked, w)
		for _, c := range w.changes {
			taken[c.Key] = true
		}
	}
	return picked, rest
}

// commit applies those swaps whose expectations hold, and returns the versions
// of the keys for which they do not. After an [interruption] it may have.
func (s *Store) commit(version ledger.Version, swaps []*swap) (versions, error) {
	var (
		c       columns
		timeout = s.timeout
	)
	for i, w := range swaps {
		c.add(int32(i), w)
		timeout += time.Duration(w.bytes) * time.Microsecond
	}
	if len(c.keys) == 0 {
		return versions{}, nil
	}
	if len(c.keys) <= maxKeyLocks {
		for _, key := range c.keys {
			c.locks = append(c.locks, s.schema.lock(string(key)))
		}
		slices.Sort(c.locks) // one order for all hosts, so no deadlock
	}

	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := s.fence(ctx); err != nil {
		return nil, err
	}
	return s.call(ctx, int64(version), c)
}

// fence makes sure that a write whose outcome is unknown has been applied or
// never will be. It waits for every write under way, and leaves a marker that
// stops this one should it still be in a network or in a pooler's queue.
func (s *Store) fence(ctx context.Context) error {
	version := s.unfenced.Load()
	if version == 0 {
		return nil
	}
	err := s.repeat(ctx, func() error {
		_, err := s.call(ctx, version, columns{})
		return err
	})
	if cut, ok := errors.AsType[interruption](err); ok {
		err = cut.error // the caller's own statement was not sent
	}
	if err != nil {
		return fmt.Errorf("settling an interrupted write: %w", err)
	}
	s.unfenced.CompareAndSwap(version, 0)
	return nil
}

// columns are the array arguments of the procedure ledger_write.
type columns struct {
	locks, expects          []int64
	swaps                   []int32
	keys, values, summaries [][]byte
}

func (c *columns) add(n int32, w *swap) {
	for _, change := range w.changes {
		c.swaps, c.expects = append(c.swaps, n), append(c.expects, int64(change.Expect))
		c.keys, c.values = append(c.keys, []byte(change.Key)), append(c.values, change.Value)
	}
	c.summaries = append(c.summaries, w.summaries...)
}

func (s *Store) call(ctx context.Context, version int64, c columns) (versions, error) {
	mismatched := versions{}
	err := s.exchange(ctx, "CALL "+s.schema.quoted+".ledger_write($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL)", []param{
		{pgtype.Int8OID, s.schema.gate()},
		{pgtype.Int8ArrayOID, c.locks},
		{pgtype.Int4OID, millis(s.timeout / 2)}, // the server gives up first, which leaves no doubt
		{pgtype.Int8OID, version},
		{pgtype.Int4ArrayOID, c.swaps},
		{pgtype.ByteaArrayOID, c.keys},
		{pgtype.Int8ArrayOID, c.expects},
		{pgtype.ByteaArrayOID, c.values},
		{pgtype.ByteaArrayOID, c.summaries},
	}, func(types *pgtype.Map, row [][]byte) error {
		var pairs pgtype.FlatArray[int64]
		err := types.Scan(pgtype.Int8ArrayOID, pgtype.BinaryFormatCode, row[0], &pairs)
		for pair := range slices.Chunk(pairs, 2) {
			mismatched[string(c.keys[pair[0]-1])] = ledger.Version(pair[1])
		}
		return err
	})
	return mismatched, err
}
