package pgledger_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/ledgertest"
	"example.com/execlayer/ledger/pgledger"
)

// hosts sends each operation to one of several stores that share a ledger.
type hosts []*pgledger.Store

func (h hosts) any() ledger.Store { return h[rand.IntN(len(h))] }

func (h hosts) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	return h.any().Get(ctx, keys...)
}

func (h hosts) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	return h.any().Scan(ctx, r)
}

func (h hosts) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	return h.any().Swap(ctx, changes...)
}

func openHosts(t *testing.T, n int, db string, opts ...pgledger.Option) hosts {
	h := make(hosts, n)
	for i := range h {
		h[i] = open(t, db, opts...)
	}
	return h
}

func conform(t *testing.T, n int, db string) {
	var schemas atomic.Int64
	ledgertest.Run(t, func(t *testing.T) ledger.Store {
		return openHosts(t, n, db, pgledger.Schema(fmt.Sprint("s", schemas.Add(1))))
	})
}

func TestConforms(t *testing.T) {
	t.Parallel()
	conform(t, 1, server.Database(t))
}

func TestConformsAcrossHostsWhateverTheDefaultIsolation(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	setDefault(t, db, "default_transaction_isolation = 'repeatable read'")
	conform(t, 4, db)
}

func TestConformsThroughATransactionPooler(t *testing.T) {
	t.Parallel()
	conform(t, 3, via(t, server.Database(t), server.Pooler(t)))
}

func TestBorrowsAPoolOfOneConnectionInSimpleProtocol(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), server.Database(t)+"&pool_max_conns=1&default_query_exec_mode=simple_protocol")
	require.NoError(t, err)
	defer pool.Close()
	s, err := pgledger.New(t.Context(), pool)
	require.NoError(t, err)
	swap(t, s, create("k", "v"))
	require.Equal(t, "v", string(get(t, s, "k").Value))

	require.NoError(t, s.Close())
	_, err = s.Get(t.Context(), "k")
	require.ErrorIs(t, err, ledger.ErrUnavailable)
	_, err = s.Swap(t.Context(), put("k", "w"))
	require.ErrorIs(t, err, ledger.ErrUnavailable)
	var timeout string
	require.NoError(t, pool.QueryRow(t.Context(), "SHOW lock_timeout").Scan(&timeout))
	require.Equal(t, "0", timeout, "the application's session is as it was")
}

// Small swaps lock their keys and large ones the whole ledger: the two must exclude each other.
func TestHostsLoseNoIncrementWithSmallAndLargeSwaps(t *testing.T) {
	t.Parallel()
	h := openHosts(t, 4, server.Database(t))
	const workers, each = 12, 15
	together(t, workers, func(w int) error {
		for done := 0; done < each; {
			entries, err := h.Get(t.Context(), "counter")
			if err != nil {
				return err
			}
			n, _ := strconv.Atoi(string(entries[0].Value))
			changes := []ledger.Change{{Key: "counter", Value: []byte(strconv.Itoa(n + 1)), Expect: entries[0].Version}}
			for _, k := range rand.Perm(100)[:w%2*80+3] {
				changes = append(changes, put(strconv.Itoa(k), "x"))
			}
			if _, err = h.Swap(t.Context(), changes...); err == nil {
				done++
			} else if !errors.Is(err, ledger.ErrConflict) {
				return err
			}
		}
		return nil
	})
	require.Equal(t, strconv.Itoa(workers*each), string(get(t, h, "counter").Value))
}

func TestOfTwoHostsThatEachNeedTheOthersKeyAbsentOneWins(t *testing.T) {
	t.Parallel()
	h := openHosts(t, 2, server.Database(t))
	for round := range 100 {
		var wins atomic.Int32
		together(t, 2, func(i int) error {
			_, err := h[i].Swap(t.Context(), put(fmt.Sprint(round, "/", i), "x"), ledger.Change{Key: fmt.Sprint(round, "/", 1-i), Expect: ledger.Absent})
			if err == nil {
				wins.Add(1)
			} else if !errors.Is(err, ledger.ErrConflict) {
				return err
			}
			return nil
		})
		require.EqualValues(t, 1, wins.Load())
	}
}

func TestConcurrentSwapsShareCommits(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	s := open(t, db)
	together(t, 200, func(i int) error {
		_, err := s.Swap(t.Context(), create(strconv.Itoa(i), "x"))
		return err
	})
	require.Less(t, scalar[int](t, connect(t, db), "SELECT count(DISTINCT xmin::text) FROM execlayer.ledger_entries"), 50)
}

func TestAScanOfLargeValuesStopsShort(t *testing.T) {
	t.Parallel()
	s := open(t, server.Database(t))
	large := strings.Repeat("x", 3<<20)
	swap(t, s, put("a", large), put("b", large), put("c", large), put("d", large))
	for reverse, want := range map[bool]string{false: "ab", true: "dc"} {
		entries, err := s.Scan(t.Context(), ledger.Range{Reverse: reverse})
		require.NoError(t, err)
		require.Len(t, entries, 2)
		require.Equal(t, want, entries[0].Key+entries[1].Key)
	}
}

func TestPlansMadeForATinyTableUseTheIndex(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	s := open(t, db)
	swap(t, s, put("first", "x"))
	conn := connect(t, db, "ANALYZE execlayer.ledger_entries", "SELECT pg_stat_force_next_flush()")
	const stats = " FROM pg_stat_user_tables WHERE relname = 'ledger_entries'"
	for i := range 20 {
		key := strconv.Itoa(i)
		v := swap(t, s, create(key, "x"), put("q"+key, ""))
		swap(t, s, ledger.Change{Key: key, Value: []byte("y"), Expect: v}, ledger.Change{Key: "q" + key, Expect: ledger.AnyVersion})
		get(t, s, key)
		_, err := s.Scan(t.Context(), ledger.Range{From: "q", To: "r", Reverse: i%2 == 0})
		require.NoError(t, err)
	}
	require.NoError(t, s.Close()) // a session reports its counts as it ends
	await(t, conn, "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()")
	await(t, conn, "SELECT n_tup_del = 20"+stats)
	require.Zero(t, scalar[int](t, conn, "SELECT seq_tup_read"+stats))
}
