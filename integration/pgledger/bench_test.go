package pgledger_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
)

// BenchmarkCall compares the reads and writes of one call of the layer with a
// hand-written claim and update of one row.
func BenchmarkCall(b *testing.B) {
	for _, callers := range []int{1, 64} {
		b.Run(fmt.Sprint("store/", callers), func(b *testing.B) {
			s := open(b, server.Database(b))
			measure(b, callers, func(ctx context.Context) error { return storeCall(ctx, s) })
		})
		b.Run(fmt.Sprint("pgx/", callers), func(b *testing.B) {
			db := server.Database(b)
			connect(b, db, "CREATE TABLE calls (id bytea PRIMARY KEY, args bytea, output bytea)")
			pool, err := pgxpool.New(b.Context(), fmt.Sprint(db, "&pool_max_conns=", min(callers, 32)))
			require.NoError(b, err)
			defer pool.Close()
			measure(b, callers, func(ctx context.Context) error {
				id := random(16)
				_, err := pool.Exec(ctx, "INSERT INTO calls VALUES ($1, $2) ON CONFLICT DO NOTHING", id, random(200))
				if err == nil {
					_, err = pool.Exec(ctx, "UPDATE calls SET output = $2 WHERE id = $1", id, random(200))
				}
				return err
			})
		})
	}
}

func measure(b *testing.B, callers int, call func(context.Context) error) {
	var calls atomic.Int64
	b.ResetTimer()
	together(b, callers, func(int) (err error) {
		for err == nil && calls.Add(1) <= int64(b.N) {
			err = call(b.Context())
		}
		return err
	})
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
}

func storeCall(ctx context.Context, s ledger.Store) error {
	id := string(random(16))
	if _, err := s.Get(ctx, "i"+id, "a"+id); err != nil {
		return err
	}
	if _, err := s.Scan(ctx, ledger.Range{From: "h" + id, To: "h" + id + "\xff"}); err != nil {
		return err
	}
	queued := func(prefixes string) (changes []ledger.Change) {
		now := binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixNano()))
		for _, prefix := range prefixes {
			changes = append(changes, put(string(prefix)+string(now)+id, ""))
		}
		return changes
	}
	claim := queued("dfue")
	version, err := s.Swap(ctx, append(claim, ledger.Change{Key: "i" + id, Value: random(450)})...)
	if err != nil {
		return err
	}
	outcome := append(queued("rve"), ledger.Change{Key: "i" + id, Value: random(700), Expect: version})
	for _, c := range claim[:3] {
		outcome = append(outcome, ledger.Change{Key: c.Key, Expect: ledger.AnyVersion})
	}
	_, err = s.Swap(ctx, outcome...)
	return err
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}
