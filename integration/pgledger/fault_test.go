package pgledger_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/testkit/pgtest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
)

func requireAmbiguous(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	require.NotErrorIs(t, err, ledger.ErrUnavailable)
	require.NotErrorIs(t, err, ledger.ErrConflict)
}

func swapping(t *testing.T, s ledger.Store, changes ...ledger.Change) func() error {
	return func() error {
		_, err := s.Swap(t.Context(), changes...)
		return err
	}
}

// atCommit runs PL/pgSQL within the COMMIT of every transaction that inserts into table.
func atCommit(t *testing.T, conn *pgx.Conn, table, body string) {
	exec(t, conn, "CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "+body+"; RETURN NULL; END $$",
		"CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON "+table+" INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit()")
}

// stallCommits holds such transactions in their COMMIT until release is called.
func stallCommits(t *testing.T, conn *pgx.Conn, table string) (release func()) {
	atCommit(t, conn, table, "PERFORM pg_advisory_xact_lock(1)")
	exec(t, conn, "SELECT pg_advisory_lock(1)")
	return func() { exec(t, conn, "SELECT pg_advisory_unlock(1)") }
}

func TestAReadWaitsOutACommitWhoseConnectionWasCut(t *testing.T) {
	t.Parallel()
	db, p := server.Database(t), newProxy(t, server.Addr())
	s, conn := open(t, via(t, db, p.addr)), connect(t, db)
	release := stallCommits(t, conn, "execlayer.ledger_entries")

	c, done := p.intercept(t, "ledger_write", swapping(t, s, create("k", "v")))
	c.deliver(t, c.request)
	awaitBlocked(t, conn, 1)
	c.cut()
	requireAmbiguous(t, <-done)

	read := make(chan []ledger.Entry, 1)
	go func() {
		entries, _ := s.Scan(t.Context(), ledger.Range{})
		read <- entries
	}()
	awaitBlocked(t, conn, 2)
	release()
	require.Len(t, <-read, 1)
}

func TestAWriteThatArrivesAfterAReadMissedItNeverApplies(t *testing.T) {
	t.Parallel()
	for name, addr := range map[string]string{"direct": server.Addr(), "pooled": server.Pooler(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, p := server.Database(t), newProxy(t, addr)
			s, conn := open(t, via(t, db, p.addr)), connect(t, db)
			c, done := p.intercept(t, "ledger_write", swapping(t, s, put("k", "late")))
			c.cut()
			requireAmbiguous(t, <-done)
			require.Equal(t, ledger.Absent, get(t, s, "k").Version)

			c.deliver(t, c.request)
			require.Contains(t, string(<-c.replies), "given up")
			require.Zero(t, scalar[int](t, conn, "SELECT count(*) FROM execlayer.ledger_entries"))
			swap(t, s, create("k", "next"))
		})
	}
}

func TestAClientThatStallsMidRequestHoldsNoLock(t *testing.T) {
	t.Parallel()
	db, p := server.Database(t), newProxy(t, server.Addr())
	s := open(t, via(t, db, p.addr))
	c, done := p.intercept(t, "ledger_write", swapping(t, s, create("k", "v")))
	c.deliver(t, c.request[:len(c.request)-5]) // all but the closing Sync message
	await(t, connect(t, db), "SELECT count(*) = 1 FROM execlayer.ledger_entries")
	swap(t, open(t, db), put("k", "w"))
	c.cut()
	requireAmbiguous(t, <-done)
}

func TestASilentNetworkEndsInATimeout(t *testing.T) {
	t.Parallel()
	db, p := server.Database(t), newProxy(t, server.Addr())
	open(t, db)
	s := open(t, via(t, db, p.addr), pgledger.Timeout(2*time.Second))
	_, done := p.intercept(t, "ledger_write", swapping(t, s, create("k", "v")))
	requireAmbiguous(t, <-done)
	_, done = p.intercept(t, "ledger_read", func() error {
		_, err := s.Get(t.Context(), "k")
		return err
	})
	require.ErrorIs(t, <-done, ledger.ErrUnavailable)
	swap(t, s, create("k", "v"))
}

func TestAReadWhoseConnectionIsCutIsRepeated(t *testing.T) {
	t.Parallel()
	p := newProxy(t, server.Addr())
	s := open(t, via(t, server.Database(t), p.addr))
	swap(t, s, create("k", "v"))
	var entries []ledger.Entry
	c, done := p.intercept(t, "ledger_read", func() (err error) {
		entries, err = s.Get(t.Context(), "k")
		return err
	})
	c.cut()
	require.NoError(t, <-done)
	require.Equal(t, "v", string(entries[0].Value))
}

func TestAHeldLockIsUnavailableAndLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	open(t, db)
	s := open(t, db, pgledger.Timeout(2*time.Second))
	conn := connect(t, db, "BEGIN", "LOCK execlayer.ledger_entries")
	_, err := s.Swap(t.Context(), create("k", "v"))
	require.ErrorIs(t, err, ledger.ErrUnavailable)
	require.ErrorContains(t, err, "lock timeout")

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = s.Get(ctx, "k")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	exec(t, conn, "ROLLBACK")
	swap(t, s, create("k", "v"))
}

func TestCommitsAreSynchronousWhateverTheDefault(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	setDefault(t, db, "synchronous_commit = off")
	s, conn := open(t, db), connect(t, db, "CREATE TABLE seen (setting text)")
	atCommit(t, conn, "execlayer.ledger_entries", "INSERT INTO seen VALUES (current_setting('synchronous_commit'))")
	swap(t, s, create("k", "v"))
	require.Equal(t, "on", scalar[string](t, conn, "SELECT setting FROM seen"))

	show := pgledger.InTx(s, func(ctx context.Context, tx pgx.Tx, _ int) (setting string, err error) {
		err = tx.QueryRow(ctx, "SHOW synchronous_commit").Scan(&setting)
		return setting, err
	})
	setting, err := show(t.Context(), 0, "key")
	require.NoError(t, err)
	require.Equal(t, "on", setting)
}

func TestAStandbyIsNeverBelieved(t *testing.T) {
	t.Parallel()
	own := pgtest.New(t)
	db := own.Database(t)
	s := open(t, db)
	dir := scalar[string](t, connect(t, db), "SHOW data_directory")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "standby.signal"), nil, 0o666))
	require.NoError(t, own.Restart())

	_, err := s.Get(t.Context(), "k")
	require.ErrorIs(t, err, ledger.ErrUnavailable)
	require.ErrorContains(t, err, "standby")
	_, err = pgledger.Open(t.Context(), db)
	require.ErrorContains(t, err, "standby")
}

func TestEveryAnswerHoldsAcrossServerCrashes(t *testing.T) {
	t.Parallel()
	own := pgtest.New(t, "synchronous_commit=off")
	db := own.Database(t)
	h := openHosts(t, 2, db)

	var (
		stored  sync.Map // key: whether the store said that it is there
		written atomic.Int64
		wg      sync.WaitGroup
	)
	ctx, stop := context.WithCancel(t.Context())
	defer wg.Wait()
	defer stop()
	for w := range 16 {
		wg.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				key := fmt.Sprint(w, "/", i)
				applied, err := settle(ctx, h[w%2], key)
				if err == nil {
					stored.Store(key, applied)
				}
				if applied {
					written.Add(1)
				}
			}
		})
	}
	for crashes := 0; ; crashes++ {
		goal := written.Load() + 300
		require.Eventually(t, func() bool { return written.Load() > goal }, time.Minute, time.Millisecond)
		if crashes == 3 {
			break
		}
		require.NoError(t, own.Restart())
	}
	stop()
	wg.Wait()

	present := map[string]bool{}
	for _, key := range scalar[[][]byte](t, connect(t, db), "SELECT array_agg(key) FROM execlayer.ledger_entries") {
		present[string(key)] = true
	}
	for key, applied := range stored.Range {
		require.Equal(t, applied, present[key.(string)], key)
	}
}

// settle creates a key, and finds out whether that worked as the contract says to.
func settle(ctx context.Context, s ledger.Store, key string) (applied bool, err error) {
	if _, err = s.Swap(ctx, create(key, "x")); err == nil {
		return true, nil
	}
	for certain := errors.Is(err, ledger.ErrUnavailable); ctx.Err() == nil; {
		time.Sleep(10 * time.Millisecond)
		if certain {
			return false, nil
		}
		if entries, err := s.Get(ctx, key); err == nil {
			return entries[0].Version != ledger.Absent, nil
		}
	}
	return false, ctx.Err()
}
