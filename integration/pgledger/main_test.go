package pgledger_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/testkit/pgtest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
)

// server is shared by the tests that do not stop it.
var server *pgtest.Server

func TestMain(m *testing.M) {
	var err error
	if server, err = pgtest.Start(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer server.Close()
	m.Run()
}

func open(t testing.TB, db string, opts ...pgledger.Option) *pgledger.Store {
	t.Helper()
	s, err := pgledger.Open(t.Context(), db, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// connect opens a connection of the test's own, and runs any statements on it.
func connect(t testing.TB, db string, statements ...string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), db)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	exec(t, conn, statements...)
	return conn
}

func exec(t testing.TB, conn *pgx.Conn, statements ...string) {
	t.Helper()
	for _, sql := range statements {
		_, err := conn.Exec(t.Context(), sql)
		require.NoError(t, err, sql)
	}
}

func scalar[T any](t testing.TB, conn *pgx.Conn, sql string, args ...any) (value T) {
	t.Helper()
	require.NoError(t, conn.QueryRow(t.Context(), sql, args...).Scan(&value), sql)
	return value
}

// await polls until a query says true.
func await(t testing.TB, conn *pgx.Conn, sql string) {
	t.Helper()
	for start := time.Now(); !scalar[bool](t, conn, sql); time.Sleep(5 * time.Millisecond) {
		require.Less(t, time.Since(start), 30*time.Second, sql)
	}
}

// awaitBlocked waits until n sessions of conn's database wait for a lock.
func awaitBlocked(t testing.TB, conn *pgx.Conn, n int) {
	t.Helper()
	await(t, conn, fmt.Sprintf("SELECT count(*) = %d FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'", n))
}

// setDefault changes a setting for the later sessions of a database.
func setDefault(t testing.TB, db, setting string) {
	t.Helper()
	conn := connect(t, db)
	exec(t, conn, "ALTER DATABASE "+conn.Config().Database+" SET "+setting)
}

// via returns the URL of the same database at another address.
func via(t testing.TB, db, addr string) string {
	t.Helper()
	u, err := url.Parse(db)
	require.NoError(t, err)
	u.Host = addr
	return u.String()
}

func create(key, value string) ledger.Change {
	return ledger.Change{Key: key, Value: []byte(value), Expect: ledger.Absent}
}

func put(key, value string) ledger.Change {
	return ledger.Change{Key: key, Value: []byte(value), Expect: ledger.AnyVersion}
}

func swap(t testing.TB, s ledger.Store, changes ...ledger.Change) ledger.Version {
	t.Helper()
	v, err := s.Swap(t.Context(), changes...)
	require.NoError(t, err)
	return v
}

func get(t testing.TB, s ledger.Store, key string) ledger.Entry {
	t.Helper()
	entries, err := s.Get(t.Context(), key)
	require.NoError(t, err)
	return entries[0]
}

// together runs n calls of f at once and requires that none fails.
func together(t testing.TB, n int, f func(i int) error) {
	t.Helper()
	errs := make(chan error, n)
	for i := range n {
		go func() { errs <- f(i) }()
	}
	var all error
	for range n {
		all = errors.Join(all, <-errs)
	}
	require.NoError(t, all)
}
