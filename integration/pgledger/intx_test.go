package pgledger_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger/pgledger"
	"example.com/execlayer/retry"
)

const (
	createCredits = "CREATE TABLE credits (id serial, cents int UNIQUE DEFERRABLE INITIALLY DEFERRED)"
	countCredits  = "SELECT count(*) FROM credits"
)

func credit(ctx context.Context, tx pgx.Tx, cents int) (id int, err error) {
	err = tx.QueryRow(ctx, "INSERT INTO credits (cents) VALUES ($1) RETURNING id", cents).Scan(&id)
	return id, err
}

func proves(err error) mark.Kind {
	kind, _ := mark.Of(err)
	return kind
}

func TestConcurrentRepeatsOfAKeyMakeOneEffect(t *testing.T) {
	t.Parallel()
	for name, addr := range map[string]string{"direct": server.Addr(), "pooled": server.Pooler(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := server.Database(t)
			conn := connect(t, db, createCredits)
			h := openHosts(t, 4, via(t, db, addr)+"&default_query_exec_mode=exec")
			ids := make([]int, 40)
			together(t, len(ids), func(i int) (err error) {
				ids[i], err = pgledger.InTx(h[i%4], credit)(t.Context(), i, fmt.Sprint("key\x00", i/20))
				return err
			})
			require.Equal(t, 2, scalar[int](t, conn, countCredits))
			require.NotEqual(t, ids[0], ids[20])
			for i, id := range ids {
				require.Equal(t, ids[i/20*20], id)
			}
		})
	}
}

func TestAFailedToolLeavesNeitherEffectNorKey(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	conn, s := connect(t, db, createCredits), open(t, db)
	broke := errors.New("broke")
	for name, c := range map[string]struct {
		then func(context.Context, pgx.Tx) (float64, error)
		want mark.Kind
	}{
		"error":             {func(context.Context, pgx.Tx) (float64, error) { return 0, broke }, mark.NotApplied},
		"refusal":           {func(context.Context, pgx.Tx) (float64, error) { return 0, retry.RefusedUnderKey(broke) }, mark.Refused},
		"unstorable output": {func(context.Context, pgx.Tx) (float64, error) { return math.NaN(), nil }, mark.Refused},
		"own commit":        {func(ctx context.Context, tx pgx.Tx) (float64, error) { return 0, tx.Commit(ctx) }, mark.Refused},
		"swallowed error": {func(ctx context.Context, tx pgx.Tx) (float64, error) {
			_, _ = tx.Exec(ctx, "SELECT 1/0")
			return 0, nil
		}, mark.NotApplied},
		"commit refused": {func(ctx context.Context, tx pgx.Tx) (float64, error) {
			_, err := credit(ctx, tx, 5)
			return 0, err
		}, mark.NotApplied},
	} {
		_, err := pgledger.InTx(s, func(ctx context.Context, tx pgx.Tx, cents int) (float64, error) {
			_, err := credit(ctx, tx, cents)
			require.NoError(t, err)
			return c.then(ctx, tx)
		})(t.Context(), 5, "key")
		require.Equal(t, c.want, proves(err), name)
		require.Zero(t, scalar[int](t, conn, countCredits), name)
	}
	require.Panics(t, func() {
		_, _ = pgledger.InTx(s, func(context.Context, pgx.Tx, int) (int, error) { panic(broke) })(t.Context(), 5, "key")
	})
	_, err := pgledger.InTx(s, credit)(t.Context(), 5, "key")
	require.NoError(t, err)
	require.Equal(t, 1, scalar[int](t, conn, countCredits))
}

func TestAToolThatCommitsInSQLProvesNothingAndIsNotRunAgain(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	conn := connect(t, db, createCredits)
	run := pgledger.InTx(open(t, db), func(ctx context.Context, tx pgx.Tx, _ int) (int, error) {
		_, err := tx.Exec(ctx, "INSERT INTO credits DEFAULT VALUES; COMMIT")
		require.NoError(t, err)
		return 0, retry.Refused(errors.New("no"))
	})
	for range 2 {
		_, err := run(t.Context(), 0, "key")
		require.Error(t, err)
		require.Equal(t, mark.None, proves(err))
	}
	require.Equal(t, 1, scalar[int](t, conn, countCredits))
}

func TestARepeatFindsTheEffectOfACommitThatWasCut(t *testing.T) {
	t.Parallel()
	db, p := server.Database(t), newProxy(t, server.Addr())
	conn := connect(t, db, createCredits)
	release := stallCommits(t, conn, "credits")
	run := pgledger.InTx(open(t, via(t, db, p.addr)), credit)

	c, done := p.intercept(t, "COMMIT AND CHAIN", func() error {
		_, err := run(t.Context(), 5, "key")
		return err
	})
	c.deliver(t, c.request)
	awaitBlocked(t, conn, 1)
	c.cut()
	err := <-done
	require.Error(t, err)
	require.Equal(t, mark.None, proves(err))

	repeat := make(chan int, 1)
	go func() {
		id, _ := run(t.Context(), 5, "key")
		repeat <- id
	}()
	awaitBlocked(t, conn, 2)
	release()
	require.Equal(t, 1, <-repeat)
	require.Equal(t, 1, scalar[int](t, conn, countCredits))
}

func TestAVanishedAttemptFreesItsKeyAtItsDeadline(t *testing.T) {
	t.Parallel()
	db, p := server.Database(t), newProxy(t, server.Addr())
	conn := connect(t, db, createCredits)
	run := pgledger.InTx(open(t, via(t, db, p.addr)), credit)
	c, done := p.intercept(t, "COMMIT AND CHAIN", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_, err := run(ctx, 5, "key")
		return err
	})
	c.cut() // the server still has its end, and waits for the COMMIT
	require.Equal(t, mark.None, proves(<-done))
	_, err := run(t.Context(), 5, "key")
	require.NoError(t, err)
	require.Equal(t, 1, scalar[int](t, conn, countCredits))
}

func TestBusyToolsDoNotStarveTheLedger(t *testing.T) {
	t.Parallel()
	s := open(t, server.Database(t)+"&pool_max_conns=4")
	run := pgledger.InTx(s, func(ctx context.Context, _ pgx.Tx, i int) (int, error) {
		_, err := s.Swap(ctx, create(fmt.Sprint(i), "x")) // as the renewal of a lease does
		return 0, err
	})
	together(t, 16, func(i int) error {
		_, err := run(t.Context(), i, fmt.Sprint(i))
		return err
	})
}
