package pgledger_test

import (
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
)

func TestManyStoresCreateOneLedgerAtOnce(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	setDefault(t, db, "default_transaction_isolation = serializable")
	together(t, 12, func(i int) error {
		s, err := pgledger.Open(t.Context(), db)
		if err != nil {
			return err
		}
		defer s.Close()
		_, err = s.Swap(t.Context(), create(fmt.Sprint(i), "x"))
		return err
	})
	require.Equal(t, 12, scalar[int](t, connect(t, db), "SELECT count(*) FROM execlayer.ledger_entries"))
}

func TestASchemaNameStaysText(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	conn := connect(t, db)
	names := []string{"Ledger", "ledger", "public", `a"; DROP SCHEMA public; --`, "it's $$ $1 %s \\", "two\nlines", "{schema}", "$user", "台帳.x", strings.Repeat("n", 63)}
	for _, name := range names {
		swap(t, open(t, db, pgledger.Schema(name)), create("k", name))
		require.True(t, scalar[bool](t, conn, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", name))
		inURL := db + "&schema=" + strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
		require.Equal(t, name, string(get(t, open(t, inURL, pgledger.MustExist()), "k").Value))
	}
	for _, name := range []string{strings.Repeat("n", 64), "a\x00b", "\xff", "pg_temp"} {
		_, err := pgledger.Open(t.Context(), db, pgledger.Schema(name))
		require.ErrorContains(t, err, "63 bytes")
	}
	_, err := pgledger.Open(t.Context(), db+"&schema=a", pgledger.Schema("b"))
	require.ErrorContains(t, err, "give one")
}

func TestMustExistCreatesNothing(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	_, err := pgledger.Open(t.Context(), db, pgledger.MustExist())
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.False(t, scalar[bool](t, connect(t, db), "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'execlayer')"))
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	open(t, db)
	connect(t, db, "UPDATE execlayer.ledger_format SET version = 2")
	_, err := pgledger.Open(t.Context(), db)
	require.ErrorContains(t, err, "has format 2 and this program knows up to 1: upgrade")
}

func TestADroppedTableIsDamageAndNotAnEmptyLedger(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	s := open(t, db)
	connect(t, db, "DROP TABLE execlayer.ledger_entries CASCADE")
	_, err := s.Get(t.Context(), "k")
	require.ErrorIs(t, err, ledger.ErrDamaged)
	_, err = s.Swap(t.Context(), create("k", "v"))
	require.ErrorIs(t, err, ledger.ErrDamaged)
	_, err = pgledger.Open(t.Context(), db)
	require.ErrorIs(t, err, ledger.ErrDamaged)
}

func TestARoleNeedsNoRightToCreateOnceTheLedgerExists(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	conn := connect(t, db)
	role := "app_" + conn.Config().Database
	exec(t, conn, "CREATE ROLE "+role+" LOGIN")
	asRole := db + "&user=" + role
	_, err := pgledger.Open(t.Context(), asRole)
	require.ErrorContains(t, err, "permission denied")

	open(t, db)
	exec(t, conn, "GRANT USAGE ON SCHEMA execlayer TO "+role, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA execlayer TO "+role)
	s := open(t, asRole)
	swap(t, s, create("k", "v"))
	require.Equal(t, "v", string(get(t, s, "k").Value))
}

func TestNoErrorQuotesThePassword(t *testing.T) {
	t.Parallel()
	addr := server.Addr()
	host, port, _ := strings.Cut(addr, ":")
	for _, db := range []string{
		"postgres://nobody:hunter2@" + addr + "/postgres",
		"postgres://postgres:hunter2@" + addr + "/missing",
		"postgres://" + addr + "/missing?user=postgres&password=hunter2",
		"postgres://postgres:hunter2@" + addr + "/postgres?sslmode=maybe",
		"postgres://postgres:hunter2@" + addr + "/postgres?sslmode=verify-ca&sslrootcert=" + t.TempDir() + "/missing",
		"postgres://postgres:hunter2%zz@" + addr + "/postgres",
		"postgres://postgres:x@hunter2@" + addr + "/postgres",
		"postgres://" + addr + "/hunter2@" + addr + "/postgres",
		"postgress://postgres:hunter2@" + addr + "/postgres?sslmode=disable",
		"host=" + host + " port=" + port + " user=postgres dbname=missing password=hunter2",
		"host=" + host + " port=" + port + " password='x hunter2",
	} {
		_, err := pgledger.Open(t.Context(), db)
		require.Error(t, err, db)
		require.NotContains(t, fmt.Sprintf("%+v", err), "hunter2", db)
	}
}

func TestOnlyItsOwnerRevisesALedgerAndItWorksEitherWay(t *testing.T) {
	t.Parallel()
	const revised = "SELECT count(*) = 1 FROM information_schema.columns WHERE table_name = 'intents' AND column_name = 'remote_ids'"
	db := server.Database(t)
	user := open(t, openUnrevised(t, db))
	conn := connect(t, db)
	swap(t, user, create("a", "v"))
	require.False(t, scalar[bool](t, conn, revised))

	exec(t, conn, "BEGIN", "SELECT * FROM execlayer.intents") // an analyst's long query
	swap(t, open(t, db), create("b", "v"))
	exec(t, conn, "COMMIT")
	require.False(t, scalar[bool](t, conn, revised))

	swap(t, open(t, db, pgledger.MustExist()), create("c", "v"))
	require.True(t, scalar[bool](t, conn, revised))
	swap(t, user, create("d", "v"))
	require.Equal(t, 1, scalar[int](t, conn, "SELECT version FROM execlayer.ledger_format"))
}
