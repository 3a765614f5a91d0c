package pgledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// commit applies those swaps whose expectations hold, and returns the versions
// of the keys for which they do not. After an [interruption] it may have.
func (s *Store) commit(version ledger.Version, swaps []*swap) (versions, error) {
	changes, timeout := 0, s.timeout
	for _, w := range swaps {
		changes += len(w.changes)
		timeout += time.Duration(w.bytes) * time.Microsecond
	}
	if changes == 0 {
		return versions{}, nil
	}
	c := newColumns(swaps, changes)
	if changes <= maxKeyLocks {
		for _, key := range c.keys {
			c.locks = append(c.locks, s.schema.lock(key))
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

// fence makes sure that a write whose outcome is unknown has been applied, on the
// standby too, or never will be. Until then this store reads nothing: a caller
// that read its claim back from the primary alone would send the effect.
func (s *Store) fence(ctx context.Context) error {
	if s.unfenced.Load() == 0 {
		return nil
	}
	select {
	case s.fencing <- struct{}{}:
		defer func() { <-s.fencing }()
	case <-ctx.Done():
		return fmt.Errorf("settling an interrupted write: %w", ctx.Err())
	}
	version := s.unfenced.Load()
	if version == 0 {
		return nil
	}
	err := s.repeat(ctx, func() error {
		// This waits for every write under way, and leaves a marker that stops
		// ours should it still be in a network or in a pooler's queue.
		if _, err := s.call(ctx, version, columns{}); err != nil {
			return err
		}
		// If an earlier try left the marker, that call wrote nothing and so waited
		// for no standby. This always writes, and a standby takes commits in order.
		return s.exchange(ctx, statement{commits: true, params: []param{bigint(version)}, sql: "INSERT INTO " + s.schema.quoted +
			".ledger_fences VALUES ($1) ON CONFLICT (version) DO UPDATE SET version = $1 RETURNING " + durableSettings})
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
	locks, expects    []int64
	swaps             []int32
	keys              []string
	values, summaries [][]byte
}

func newColumns(swaps []*swap, changes int) columns {
	c := columns{
		swaps: make([]int32, 0, changes), keys: make([]string, 0, changes), expects: make([]int64, 0, changes),
		values: make([][]byte, 0, changes), summaries: make([][]byte, 0, changes),
	}
	for n, w := range swaps {
		for _, change := range w.changes {
			c.swaps, c.expects = append(c.swaps, int32(n)), append(c.expects, int64(change.Expect))
			c.keys, c.values = append(c.keys, change.Key), append(c.values, change.Value)
		}
		c.summaries = append(c.summaries, w.summaries...)
	}
	return c
}

// writeSQL calls ledger_write. A session may hide warnings, and one may be all
// that tells of a commit that the standby lacks. The revised procedure lets them
// through. For the other an argument does, which is slower, and is for the whole
// session because the procedure may start a second transaction.
func (sc schema) writeSQL() string {
	lockWait := "$3"
	if !sc.revised {
		lockWait = `CASE WHEN current_setting('client_min_messages') <> 'error' THEN $3
			WHEN set_config('client_min_messages', 'warning', false) IS NOT NULL THEN $3 END`
	}
	return "CALL " + sc.quoted + ".ledger_write($1, $2, " + lockWait + ", $4, $5, $6, $7, $8, $9, NULL)"
}

func (s *Store) call(ctx context.Context, version int64, c columns) (versions, error) {
	mismatched := versions{}
	err := s.exchange(ctx, statement{commits: true, sql: s.schema.writeSQL(), params: []param{
		bigint(s.schema.gate()), bigintArray(c.locks),
		integer(millis(s.timeout / 2)), // the server gives up on a lock first, which leaves no doubt
		bigint(version),
		integerArray(c.swaps), byteaArray(c.keys), bigintArray(c.expects), byteaArray(c.values), byteaArray(c.summaries),
	}, row: func(row [][]byte) {
		for pair := range slices.Chunk(bigints(row[0]), 2) {
			mismatched[c.keys[pair[0]-1]] = ledger.Version(pair[1])
		}
	}})
	return mismatched, err
}
