package pgledger

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

// PostgreSQL commits on the primary first, and then waits for its synchronous
// standby. If statement_timeout or an operator cancels that wait, the statement
// still succeeds, with only a warning. A failover would forget such a commit, so
// a claim stored by it must not let an effect be sent.
var errUnreplicated = errors.New("the primary has committed, but its wait for the synchronous standby was cancelled: check the standby")

// durableSettings is a select list that makes its transaction wait for the disk
// and the standby, and makes the server say so if that wait is cut short.
const durableSettings = `set_config('client_min_messages', 'warning', true),
	set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true)`

// execDurably runs a statement that commits, and fails with errUnreplicated if
// the standby may lack that commit. It reads the server's messages itself,
// because pgx shows warnings only to whoever configured the pool.
//
// When ctx ends it hangs up, and does not cancel the statement as pgx would.
// While a commit waits for the standby, nobody can read what it wrote.
func execDurably(ctx context.Context, conn *pgconn.PgConn, st statement) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Conn().SetDeadline(time.Unix(1, 0)) })
	outcome, broken := converse(conn, st)
	if !stop() || broken != nil {
		_ = conn.Conn().Close() // first, or Close would wait to say goodbye
		_ = conn.Close(context.WithoutCancel(ctx))
	}
	if broken != nil {
		return errors.Join(ctx.Err(), broken)
	}
	return outcome
}

// converse sends a statement and reads all of the answer, unless the connection breaks.
func converse(conn *pgconn.PgConn, st statement) (outcome, broken error) {
	values, oids := st.arguments()
	inBinary := []int16{pgtype.BinaryFormatCode}
	server := conn.Frontend()
	server.SendParse(&pgproto3.Parse{Query: st.sql, ParameterOIDs: oids})
	server.SendBind(&pgproto3.Bind{ParameterFormatCodes: inBinary, Parameters: values, ResultFormatCodes: inBinary})
	server.SendExecute(&pgproto3.Execute{})
	server.SendSync(&pgproto3.Sync{})
	if err := server.Flush(); err != nil {
		return nil, err
	}
	for {
		message, err := conn.ReceiveMessage(context.Background())
		if err != nil {
			return nil, err
		}
		switch m := message.(type) {
		case *pgproto3.DataRow:
			if st.row != nil {
				st.row(m.Values)
			}
		case *pgproto3.NoticeResponse:
			// The warning has no code of its own, and its text depends on the server's language.
			if m.SeverityUnlocalized == "WARNING" && m.Routine == "SyncRepWaitForLSN" {
				outcome = errUnreplicated
			}
		case *pgproto3.ErrorResponse:
			if outcome == nil {
				outcome = pgconn.ErrorResponseToPgError(m)
			}
		case *pgproto3.ReadyForQuery:
			return outcome, nil
		}
	}
}
