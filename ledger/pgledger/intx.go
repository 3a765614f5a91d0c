package pgledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

// Dedupes is the ServiceDedupes to declare for a tool made with [InTx], whose
// keys are kept for good.
const Dedupes = 100 * 365 * 24 * time.Hour

// InTx makes the RunWithKey of a tool whose whole effect is in the database of s.
// It commits what run does, the idempotency key and the output, as JSON, in one
// transaction. A repeat of the key, from any process and at any time, waits for
// that transaction to end and returns the stored output without calling run. The
// layer's ledger need not be s.
//
// Run must have no effect but through tx, and must not end the transaction. If it
// fails, all is rolled back, and its error is marked [retry.NotApplied] unless
// it is a refusal. Only a commit whose answer is lost, or which the synchronous
// standby has not confirmed, leaves an unmarked error.
//
// So as not to starve the ledger, these transactions leave two connections of
// the pool free.
func InTx[In, Out any](s *Store, run func(ctx context.Context, tx pgx.Tx, in In) (Out, error)) func(ctx context.Context, in In, idempotencyKey string) (Out, error) {
	return func(ctx context.Context, in In, key string) (Out, error) {
		var out, zero Out
		ran := false
		stored, err := s.once(ctx, key, func(tx pgx.Tx) (output []byte, err error) {
			ran = true
			if out, err = run(ctx, tx, in); err != nil {
				return nil, err
			}
			if output, err = json.Marshal(out); err != nil {
				return nil, retry.Refused(fmt.Errorf("pgledger: the output cannot be stored: %w", err))
			}
			return output, nil
		})
		if err != nil {
			return zero, err
		}
		if !ran {
			if err := json.Unmarshal(stored, &out); err != nil {
				return zero, fmt.Errorf("pgledger: the effect was made earlier, but its stored output cannot be read: %w", err)
			}
		}
		return out, nil
	}
}

// once returns the output stored under key, first calling effect if there is none.
func (s *Store) once(ctx context.Context, key string, effect func(pgx.Tx) ([]byte, error)) ([]byte, error) {
	if key == "" || len(key) > ledger.MaxKeySize {
		return nil, retry.Refused(fmt.Errorf("pgledger: an idempotency key has 1 to %d bytes, not %d", ledger.MaxKeySize, len(key)))
	}
	if err := s.enter(); err != nil {
		return nil, retry.NotApplied(err)
	}
	defer s.active.Done()
	select {
	case s.txSlots <- struct{}{}:
		defer func() { <-s.txSlots }()
	case <-ctx.Done():
		return nil, retry.NotApplied(unavailable(ctx.Err()))
	}
	tx, err := s.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginEffect(ctx)})
	if err != nil {
		return nil, retry.NotApplied(unavailable(err))
	}
	defer func() { _ = tx.Rollback(ctx) }()

	// The insert waits for any other transaction that holds the key.
	table := s.schema.quoted + ".ledger_effects"
	claim, err := tx.Exec(ctx, "INSERT INTO "+table+" (key) VALUES ($1) ON CONFLICT DO NOTHING", unprepared, []byte(key))
	if err != nil {
		return nil, retry.NotApplied(unavailable(err))
	}
	var output []byte
	if claim.RowsAffected() == 0 {
		// The commit that made the effect may be on the primary alone. Writing the
		// row again makes this one wait until the standby has both.
		err := tx.QueryRow(ctx, "UPDATE "+table+" SET created = created WHERE key = $1 RETURNING output", unprepared, []byte(key)).Scan(&output)
		if err == nil {
			err = commitEffect(ctx, tx)
		}
		if err != nil {
			return nil, fmt.Errorf("pgledger: the effect was made earlier, but could not be confirmed: %w", err)
		}
		return output, nil
	}

	output, err = effect(guarded{tx})
	if tx.Conn().PgConn().TxStatus() == 'I' {
		return nil, errors.Join(errors.New("pgledger: the tool ended the transaction itself, so its outcome is unknown: leave COMMIT and ROLLBACK to InTx"), err)
	}
	if err == nil {
		_, err = tx.Exec(ctx, "UPDATE "+table+" SET output = $2 WHERE key = $1", unprepared, []byte(key), output)
	}
	if err != nil {
		return nil, uncommitted(err)
	}
	if err = commitEffect(ctx, tx); rolledBack(err) {
		return nil, retry.NotApplied(err)
	}
	return output, err
}

// beginEffect starts a transaction that commits synchronously, and that frees
// its key at the attempt's deadline even if this process has vanished.
func beginEffect(ctx context.Context) string {
	var sql strings.Builder
	sql.WriteString("BEGIN;")
	if deadline, ok := ctx.Deadline(); ok {
		fmt.Fprintf(&sql, "SET LOCAL idle_in_transaction_session_timeout = %d;", millis(time.Until(deadline)))
	}
	sql.WriteString("SELECT " + durableSettings)
	return sql.String()
}

// commitEffect commits without pgx, which must still see tx end. So it leaves
// an empty transaction for the caller to roll back.
func commitEffect(ctx context.Context, tx pgx.Tx) error {
	return execDurably(ctx, tx.Conn().PgConn(), statement{sql: "COMMIT AND CHAIN"})
}

// uncommitted marks the error of a transaction that was never asked to commit.
// No refusal is stored under the key, since that is rolled back too.
func uncommitted(err error) error {
	if kind, _ := mark.Of(err); kind.Refusal() {
		return retry.Refused(err)
	}
	return retry.NotApplied(err)
}

// guarded is a transaction that its user cannot end.
type guarded struct{ pgx.Tx }

func (guarded) Commit(context.Context) error {
	return retry.Refused(errors.New("pgledger: InTx commits the transaction: return nil instead"))
}

func (guarded) Rollback(context.Context) error {
	return retry.Refused(errors.New("pgledger: InTx rolls the transaction back: return an error instead"))
}
