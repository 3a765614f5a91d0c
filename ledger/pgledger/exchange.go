package pgledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/execlayer/ledger"
)

// statement is SQL with its arguments. It is never prepared: the plans that
// matter are kept by the server's functions.
type statement struct {
	sql     string
	params  []param
	commits bool           // it writes, and must reach the standby to count
	row     func([][]byte) // gets each row, in binary format; nil only if it commits
}

func (st statement) arguments() (values [][]byte, oids []uint32) {
	values, oids = make([][]byte, len(st.params)), make([]uint32, len(st.params))
	for i, p := range st.params {
		oids[i], values[i] = p.oid, p.data
	}
	return values, oids
}

func (st statement) run(ctx context.Context, conn *pgconn.PgConn) error {
	if st.commits {
		return execDurably(ctx, conn, st)
	}
	values, oids := st.arguments()
	inBinary := []int16{pgtype.BinaryFormatCode}
	result := conn.ExecParams(ctx, st.sql, values, oids, inBinary, inBinary)
	for result.NextRow() {
		st.row(result.Values())
	}
	_, err := result.Close()
	return err
}

// exchange runs a statement in one round trip. Its error is an [interruption] if
// the statement may have run.
func (s *Store) exchange(ctx context.Context, st statement) error {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return fmt.Errorf("waiting for a connection: %w", err)
	}
	defer conn.Release()
	if err = st.run(ctx, conn.Conn().PgConn()); err == nil {
		return nil
	}
	if sqlState(err) == readOnly {
		_ = conn.Conn().Close(ctx) // after a failover, the next connection may find the primary
	}
	if rolledBack(err) {
		return err
	}
	return interruption{error: err, disconnected: conn.Conn().IsClosed()}
}

// repeat runs an exchange that is safe to run twice, so as to get past the
// dead connections that a restart of the server leaves in the pool.
func (s *Store) repeat(ctx context.Context, try func() error) error {
	for tries := int32(1); ; tries++ {
		err := try()
		if cut, ok := errors.AsType[interruption](err); !ok || !cut.disconnected || ctx.Err() != nil || tries > s.pool.Stat().MaxConns() {
			return err
		}
	}
}

// interruption is an error that leaves open whether a statement was committed, or
// whether its commit would outlast a failover.
type interruption struct {
	error
	disconnected bool
}

func (i interruption) Unwrap() error { return i.error }

const readOnly = "25006"

// sqlState returns the code of an error that ended a statement but not its session.
func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.SeverityUnlocalized == "ERROR" && len(pgErr.Code) == 5 {
		return pgErr.Code
	}
	return "?????"
}

// rolledBack reports whether err can only have come before a commit. A
// cancellation, a shutdown, a lack of memory or a pooler's error can come after.
func rolledBack(err error) bool {
	switch state := sqlState(err); state[:2] {
	case "22", "23", "25", "3F", "42", "54", "55", "P0": // data, constraint, transaction state, schema, access, limit, lock, RAISE
		return true
	default:
		return state == "40001" || state == "40P01" || state == "53100" // serialization, deadlock, disk full
	}
}

// unavailable reports a failure that certainly changed nothing.
func unavailable(err error) error {
	switch sqlState(err) {
	case "3F000", "42P01", "42883", "XX001", "XX002": // no schema, table or function; corrupt data or index
		return fmt.Errorf("pgledger: %w: %w", ledger.ErrDamaged, err)
	default:
		return fmt.Errorf("pgledger: %w: %w", ledger.ErrUnavailable, err)
	}
}

// millis converts d to a timeout setting, in which zero would mean none.
func millis(d time.Duration) int32 { return int32(min(max(1, d.Milliseconds()), math.MaxInt32)) }
