package records

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Callers that share a limit would all race for its counter, and all but one
// would lose. So a process queues the swaps that touch counters, applies their
// charges in order to one copy, and stores the lot in a single swap.

const maxChargedBytes = 4 << 20

// chargedSwap is one caller's changes with their charges, and then its result.
type chargedSwap struct {
	tenant  string
	change  machine.Change
	changes []ledger.Change

	version ledger.Version
	err     error
}

func (s *chargedSwap) size() int {
	n := 1 << 10
	for _, c := range s.changes {
		n += len(c.Value)
	}
	return n
}

func counterKey(tenant, name string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(tenant), tenant, name))
	return counterPrefix + string(sum[:idSize])
}

// aheadKey returns the key of a counter's Ahead, which few counters have.
func aheadKey(counterKey string) string { return aheadPrefix + counterKey[len(counterPrefix):] }

// Charge debits counters for a call that has no record. It fails as Commit does.
func (db *DB) Charge(ctx context.Context, tenant string, debits []machine.Charge) error {
	_, err := db.swap(ctx, tenant, machine.Change{Debits: debits}, nil)
	return err
}

func (db *DB) swap(ctx context.Context, tenant string, change machine.Change, changes []ledger.Change) (ledger.Version, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	if len(change.Debits)+len(change.Refund) == 0 {
		return db.store.Swap(ctx, changes...)
	}
	s := &chargedSwap{tenant: tenant, change: change, changes: changes}
	if err := db.charges.Do(ctx, s); err != nil {
		return 0, fmt.Errorf("%w: %w", ledger.ErrUnavailable, err)
	}
	return s.version, s.err
}

func (db *DB) swapCharged(swaps []*chargedSwap) {
	ctx, cancel := detach(context.Background())
	defer cancel()
	for race := range MaxRaces {
		changes, members, err := db.combine(ctx, swaps, race > 0)
		if err != nil {
			for _, s := range swaps {
				s.err = fmt.Errorf("%w: %w", ledger.ErrUnavailable, err)
			}
			return
		}
		if len(changes) == 0 {
			return
		}
		version, err := db.store.Swap(ctx, changes...)
		for _, s := range members {
			s.version, s.err = version, err
		}
		if !errors.Is(err, ledger.ErrConflict) {
			return
		}
	}
}

// combine returns one swap for all of swaps that can go in it, and gives each
// of the others its error. After a conflict it checks whose records have changed.
func (db *DB) combine(ctx context.Context, swaps []*chargedSwap, verify bool) ([]ledger.Change, []*chargedSwap, error) {
	stored, err := db.readFor(ctx, swaps, verify)
	if err != nil {
		return nil, nil, err
	}
	var changes []ledger.Change
	var members []*chargedSwap
	taken, counters := map[string]bool{}, map[string]machine.Counter{}
	for _, s := range swaps {
		if slices.ContainsFunc(s.changes, func(c ledger.Change) bool {
			e, read := stored[c.Key]
			return taken[c.Key] || read && e.Version != c.Expect
		}) {
			s.err = ledger.ErrConflict
			continue
		}
		if s.err = s.settle(counters, stored); s.err != nil {
			continue
		}
		for _, c := range s.changes {
			taken[c.Key] = true
		}
		changes, members = append(changes, s.changes...), append(members, s)
	}
	for _, key := range slices.Sorted(maps.Keys(counters)) {
		counter := counters[key]
		changes = append(changes, ledger.Change{Key: key, Value: wire.Marshal(&counter), Expect: stored[key].Version})
		var ahead []byte
		if !counter.Ahead.Seen.IsZero() {
			ahead = wire.Marshal(&counter.Ahead)
		}
		if !bytes.Equal(ahead, stored[aheadKey(key)].Value) {
			changes = append(changes, ledger.Change{Key: aheadKey(key), Value: ahead, Expect: ledger.AnyVersion})
		}
	}
	return changes, members, nil
}

// readFor reads the counters that swaps touch, and with verify their records too.
func (db *DB) readFor(ctx context.Context, swaps []*chargedSwap, verify bool) (map[string]ledger.Entry, error) {
	stored := map[string]ledger.Entry{}
	for _, s := range swaps {
		for _, c := range slices.Concat(s.change.Debits, s.change.Refund) {
			key := counterKey(s.tenant, c.Name)
			stored[key], stored[aheadKey(key)] = ledger.Entry{}, ledger.Entry{}
		}
		for _, c := range s.changes {
			if verify && c.Expect != ledger.AnyVersion {
				stored[c.Key] = ledger.Entry{}
			}
		}
	}
	entries, err := db.store.Get(ctx, slices.Sorted(maps.Keys(stored))...)
	for _, e := range entries {
		stored[e.Key] = e
	}
	return stored, err
}

// settle applies s's charges to counters, by key, which starts from stored.
func (s *chargedSwap) settle(counters map[string]machine.Counter, stored map[string]ledger.Entry) error {
	named := map[string]machine.Counter{}
	for _, c := range slices.Concat(s.change.Debits, s.change.Refund) {
		key := counterKey(s.tenant, c.Name)
		counter, ok := counters[key]
		if !ok {
			var err error
			if counter, err = decodeCounter(c.Name, stored[key], stored[aheadKey(key)]); err != nil {
				return fmt.Errorf("%w: %w", ledger.ErrUnavailable, err)
			}
		}
		if named[c.Name] = counter.Sight(c.Name, s.change); named[c.Name].Ahead != counter.Ahead {
			counters[key] = named[c.Name]
		}
	}
	named, err := machine.Settle(named, s.change)
	for name, counter := range named {
		counters[counterKey(s.tenant, name)] = counter
	}
	return err
}

func decodeCounter(name string, stored, ahead ledger.Entry) (c machine.Counter, err error) {
	if stored.Value != nil {
		err = decode("the counter of limit "+name, stored.Value, &c)
	}
	if err == nil && ahead.Value != nil {
		err = decode("the counter of limit "+name, ahead.Value, &c.Ahead)
	}
	return c, err
}

// PruneCounters deletes the counters that have held nothing against any limit
// since cutoff. A limit with a name for each customer makes them without end.
func (db *DB) PruneCounters(ctx context.Context, cutoff time.Time) error {
	r := prefixed(counterPrefix)
	r.Limit = maintenanceBatch
	for races := 0; races < MaxRaces; {
		page, err := db.store.Scan(ctx, r)
		if err != nil || len(page) == 0 {
			return err
		}
		var changes []ledger.Change
		for _, e := range page {
			var c machine.Counter
			if err := decode("a limit's counter", e.Value, &c); err != nil {
				return err
			}
			if c.IdleAt(cutoff) {
				changes = append(changes, ledger.Change{Key: e.Key, Expect: e.Version}, ledger.Change{Key: aheadKey(e.Key), Expect: ledger.AnyVersion})
			}
		}
		if len(changes) > 0 {
			if _, err := db.store.Swap(ctx, changes...); errors.Is(err, ledger.ErrConflict) {
				races++
				continue
			} else if err != nil {
				return err
			}
		}
		r.From = page[len(page)-1].Key + "\x00"
	}
	return ledger.ErrConflict
}
