package pgledger_test

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/testkit/pgtest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
)

// cluster is a primary and its synchronous standby, with a ledger on both.
type cluster struct {
	primary, standby *pgtest.Server
	db               string // on the primary
	asUser           string // the same, for a role that does not own the ledger
}

// openUnrevised makes a ledger as the first release did, and returns the URL of a
// role that can use it but not revise it.
func openUnrevised(t *testing.T, db string) string {
	script, err := os.ReadFile("../../ledger/pgledger/format1.sql")
	require.NoError(t, err)
	conn := connect(t, db, "CREATE SCHEMA execlayer", strings.ReplaceAll(string(script), "{schema}", "execlayer"),
		"UPDATE execlayer.ledger_format SET version = 1")
	role := "user_" + conn.Config().Database
	exec(t, conn, "CREATE ROLE "+role+" LOGIN", "GRANT USAGE ON SCHEMA execlayer TO "+role,
		"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA execlayer TO "+role)
	return db + "&user=" + role
}

func newCluster(t *testing.T, defaults ...string) cluster {
	c := cluster{primary: pgtest.New(t)}
	c.db = c.primary.Database(t)
	c.asUser = openUnrevised(t, c.db)
	connect(t, c.db, createCredits)
	for _, setting := range defaults {
		setDefault(t, c.db, setting)
	}
	c.standby = c.primary.Standby(t)
	c.awaitStandby(t)
	return c
}

func (c cluster) awaitStandby(t *testing.T) {
	await(t, connect(t, c.db), "SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'")
}

// failOver loses the primary before the stopped standby can catch up, and returns the new URL.
func (c cluster) failOver(t *testing.T) string {
	c.primary.Crash()
	require.NoError(t, c.standby.Restart())
	require.NoError(t, c.standby.Promote())
	return via(t, c.db, c.standby.Addr())
}

// endWaits applies a function such as pg_cancel_backend to every commit that
// waits for the standby, as an impatient operator would, until stop is called.
func (c cluster) endWaits(t *testing.T, function string) (stop func()) {
	conn := connect(t, c.db)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			_, _ = conn.Exec(t.Context(), "SELECT "+function+"(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func TestNothingIsSentOnACommitThatTheStandbyLacks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		defaults []string
		operator string
		pooled   bool
	}{
		"statement timeout":   {defaults: []string{"statement_timeout = '2s'"}},
		"terminated":          {operator: "pg_terminate_backend"},
		"the store's timeout": {},
		"cancelled, with warnings hidden, through a pooler": {
			defaults: []string{"client_min_messages = error", "default_transaction_isolation = serializable"},
			operator: "pg_cancel_backend", pooled: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var refunds atomic.Int64
			host := func(db string) func() error {
				pool, err := pgxpool.New(t.Context(), db) // the application's own, whose warnings the store is not handed
				require.NoError(t, err)
				t.Cleanup(pool.Close)
				s, err := pgledger.New(t.Context(), pool, pgledger.Timeout(4*time.Second))
				require.NoError(t, err)
				const lease = 6 * time.Second // outlasts the timeouts: a claim that lapsed would send nothing anyway
				layer, err := execlayer.New(s, execlayer.Config{NoWorker: true, Lease: lease, Logger: slog.New(slog.DiscardHandler)})
				require.NoError(t, err)
				t.Cleanup(func() { _ = layer.Close() }) // on the lost primary, it cannot store what it holds
				refund := execlayer.MustWrap(layer, execlayer.Tool[order, int64]{
					Name: "refund", KeyFields: []string{"order_id"},
					Run: func(context.Context, order) (int64, error) { return refunds.Add(1), nil },
				})
				return func() error {
					_, err := refund(t.Context(), order{ID: 7, Cents: 500})
					return err
				}
			}
			pair := newCluster(t, c.defaults...)
			db := pair.db
			if c.pooled {
				db = via(t, db, pair.primary.Pooler(t))
			}
			first, second := host(db), host(db)
			pair.standby.Crash()
			if c.operator != "" {
				pair.endWaits(t, c.operator)
			}
			require.Error(t, first())
			require.Error(t, second(), "another host may read the claim")
			require.Zero(t, refunds.Load())

			require.NoError(t, host(pair.failOver(t))())
			require.EqualValues(t, 1, refunds.Load())
		})
	}
}

func TestAWriteIsReadBackOnlyOnceTheStandbyHasIt(t *testing.T) {
	t.Parallel()
	pair := newCluster(t, "client_min_messages = error", "default_transaction_isolation = serializable")
	s := open(t, pair.asUser)
	pair.standby.Crash()
	stop := pair.endWaits(t, "pg_cancel_backend")
	_, err := s.Swap(t.Context(), create("k", "v"))
	requireAmbiguous(t, err)
	for range 3 { // from the second on, the fence's own marker is on the primary alone too
		_, err = s.Get(t.Context(), "k")
		require.ErrorIs(t, err, ledger.ErrUnavailable)
		require.ErrorContains(t, err, "synchronous standby")
	}

	stop()
	require.NoError(t, pair.standby.Restart())
	pair.awaitStandby(t)
	require.Equal(t, "v", string(get(t, s, "k").Value))
	require.Equal(t, "v", string(get(t, open(t, pair.failOver(t)), "k").Value))
}

func TestAToolsCommitThatTheStandbyLacksIsNoSuccess(t *testing.T) {
	t.Parallel()
	pair := newCluster(t, "client_min_messages = error")
	run := pgledger.InTx(open(t, pair.db), credit)
	pair.standby.Crash()
	pair.endWaits(t, "pg_cancel_backend")
	for range 2 { // the repeat finds the key on the primary
		_, err := run(t.Context(), 5, "key")
		require.ErrorContains(t, err, "synchronous standby")
		require.Equal(t, mark.None, proves(err))
	}

	db := pair.failOver(t)
	_, err := pgledger.InTx(open(t, db), credit)(t.Context(), 5, "key")
	require.NoError(t, err)
	require.Equal(t, 1, scalar[int](t, connect(t, db), countCredits))
}

func TestALedgerWorksUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	db, p := server.Database(t), newProxy(t, server.Addr())
	openUnrevised(t, db)
	conn := connect(t, db, "CREATE PUBLICATION everything FOR ALL TABLES")
	for _, schema := range []string{"execlayer", "newer"} {
		s := open(t, via(t, db, p.addr), pgledger.Schema(schema))
		c, done := p.intercept(t, "ledger_write", swapping(t, s, create("k", "lost")))
		c.cut() // so that a fence is written too
		requireAmbiguous(t, <-done)
		swap(t, s, create("k", "v"), create("gone", "v"))
		swap(t, s, put("k", "w"), ledger.Change{Key: "gone", Expect: ledger.AnyVersion})
		_, err := pgledger.InTx(s, func(context.Context, pgx.Tx, int) (int, error) { return 1, nil })(t.Context(), 0, "key")
		require.NoError(t, err)
		require.Equal(t, "w", string(get(t, s, "k").Value))
		require.Equal(t, 1, scalar[int](t, conn, "SELECT version FROM "+schema+".ledger_format"))
	}
}
