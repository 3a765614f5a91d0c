package pgledger_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
	"example.com/execlayer/retry"
)

func newLayer(t testing.TB, s ledger.Store, cfg execlayer.Config) *execlayer.Layer {
	t.Helper()
	layer, err := execlayer.New(s, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, layer.Close()) })
	return layer
}

type order struct {
	ID    int    `json:"order_id"`
	Cents int    `json:"cents"`
	Card  string `json:"card,omitempty"`
}

func TestALayerMakesOneEffectWhenTheToolsCommitIsCut(t *testing.T) {
	t.Parallel()
	db, p := server.Database(t), newProxy(t, server.Addr())
	conn, s := connect(t, db, createCredits), open(t, via(t, db, p.addr))
	call := execlayer.MustWrap(newLayer(t, s, execlayer.Config{}), execlayer.Tool[order, int]{
		Name:           "credit",
		KeyFields:      []string{"order_id"},
		ServiceDedupes: pgledger.Dedupes,
		RunWithKey: pgledger.InTx(s, func(ctx context.Context, tx pgx.Tx, in order) (int, error) {
			return credit(ctx, tx, in.Cents)
		}),
	})
	var id int
	c, done := p.intercept(t, "COMMIT AND CHAIN", func() (err error) {
		id, err = call(t.Context(), order{ID: 7, Cents: 500})
		return err
	})
	c.deliver(t, c.request)
	c.cut()
	require.NoError(t, <-done)
	require.Equal(t, 1, id)
	require.Equal(t, 1, scalar[int](t, conn, countCredits))
}

func TestTheViewShowsEachIntentWithItsSecretsMasked(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	layer := newLayer(t, open(t, db), execlayer.Config{SealKeys: [][]byte{bytes.Repeat([]byte{1}, 32)}})
	refund := execlayer.MustWrap(layer, execlayer.Tool[order, string]{
		Name:         "refund",
		KeyFields:    []string{"order_id"},
		SecretFields: []string{"card"},
		Run:          func(_ context.Context, in order) (string, error) { return fmt.Sprint("re_", in.ID), nil },
		RemoteID:     func(id string) string { return id },
	})
	var reply execlayer.Reply
	ctx := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "agent", Tenant: "shop"})
	ctx = execlayer.WithRequest(ctx, execlayer.Request{ID: "message", Conversation: "chat"})
	ctx = execlayer.OnReply(ctx, func(r execlayer.Reply) { reply = r })
	for _, id := range []int{1, 1, 2} {
		_, err := refund(ctx, order{ID: id, Cents: 250, Card: "4242 4242"})
		require.NoError(t, err)
	}

	conn := connect(t, db)
	role := "analyst_" + conn.Config().Database
	exec(t, conn, "CREATE ROLE "+role, "GRANT USAGE ON SCHEMA execlayer TO "+role, "GRANT SELECT ON execlayer.intents TO "+role, "SET ROLE "+role)
	require.Equal(t, 500, scalar[int](t, conn, "SELECT sum((args->>'cents')::numeric) FROM execlayer.intents"))
	require.JSONEq(t, `{
		"tenant": "shop", "tool": "refund", "state": "succeeded", "flag": null, "actor": "agent",
		"request_id": "message", "conversation": "chat", "round": 1, "remote_id": "re_2", "remote_ids": ["re_2"],
		"args": {"order_id": 2, "cents": 250, "card": "[secret]"}, "output": "re_2"
	}`, scalar[string](t, conn, "SELECT (to_jsonb(i) - '{id,created,updated}'::text[])::text FROM execlayer.intents i WHERE id = $1", reply.IntentID))
	record, err := layer.Get(ctx, reply.IntentID)
	require.NoError(t, err)
	for column, want := range map[string]time.Time{"created": record.Created, "updated": record.Updated} {
		require.WithinDuration(t, want, scalar[time.Time](t, conn, "SELECT "+column+" FROM execlayer.intents WHERE id = $1", reply.IntentID), time.Microsecond)
	}
}

func TestTheViewFindsAcceptedAndDoubledIntentsByRemoteID(t *testing.T) {
	t.Parallel()
	db, clock := server.Database(t), execlayertest.NewClock()
	layer := newLayer(t, open(t, db), execlayer.Config{Clock: clock, NoWorker: true})
	self := func(id string) string { return id }
	payout := execlayer.MustWrap(layer, execlayer.Tool[order, string]{
		Name: "payout", KeyFields: []string{"order_id"}, RemoteID: self,
		Run: func(context.Context, order) (string, error) { return "", retry.Accepted("po_1") },
	})
	refund := execlayer.MustWrap(layer, execlayer.Tool[order, string]{
		Name: "refund", KeyFields: []string{"order_id"}, RemoteID: self,
		LookupLag: time.Minute, Recheck: time.Hour,
		Run:       func(context.Context, order) (string, error) { return "re_1", nil },
		LookupAll: func(context.Context, order) ([]string, error) { return []string{"re_1", "re_2", "a,\x1e\x1fb"}, nil },
	})
	_, err := payout(t.Context(), order{ID: 1})
	require.Equal(t, execlayer.Pending, execlayer.StatusOf(err))
	_, err = refund(t.Context(), order{ID: 1})
	require.NoError(t, err)
	clock.Advance(10 * time.Minute)
	require.NoError(t, layer.RunDue(t.Context()))

	conn := connect(t, db)
	const doubled = "refund succeeded doubled re_1 re_1|re_2|a,\uFFFD\uFFFDb"
	for id, want := range map[string][]string{"po_1": {"payout accepted po_1 po_1"}, "re_1": {doubled}, "re_2": {doubled}, "re_": {}} {
		require.Equal(t, want, scalar[[]string](t, conn, `SELECT ARRAY (
			SELECT concat_ws(' ', tool, state, flag, remote_id, array_to_string(remote_ids, '|'))
			FROM execlayer.intents WHERE $1 = ANY (remote_ids))`, id), id)
	}
}

func TestNoTextFailsAWriteOrAQueryOfTheView(t *testing.T) {
	t.Parallel()
	db := server.Database(t)
	conn := connect(t, db)
	store, err := records.Open(t.Context(), open(t, db))
	require.NoError(t, err)
	deep := strings.Repeat("[", 1000) + strings.Repeat("]", 1000)
	for i, c := range []struct{ text, wantText, value, wantValue string }{
		{"a\x00b\x1fc\xffd", "a\uFFFDb\uFFFDc\uFFFDd", `"a\u0000b` + "\xff" + `"`, "a\uFFFDb\uFFFD"},
		{`'; -- \N`, `'; -- \N`, `"\\u0000 \\\u0000 \u00e9\u001f"`, "\\u0000 \\\uFFFD é\x1f"},
		{"😀", "😀", `"\uD83D\ude00 \ud83d \uDE00\ud83d\ud83d\ude00"`, "😀 \uFFFD \uFFFD\uFFFD😀"},
		{"x" + strings.Repeat("é", 2000), "x" + strings.Repeat("é", 1023) + "…", "1e9999999999", "1e9999999999"},
		{"", "NULL", deep, deep},
		{"long", "long", `"` + strings.Repeat("x", 3000) + `"`, "NULL"},
		{"malformed", "malformed", `"`, "NULL"},
	} {
		id, doc := fmt.Sprintf("00000000-0000-8000-8000-%012d", i), json.RawMessage(`{"v":`+c.value+`}`)
		r := &machine.Record{Change: machine.Change{Dirty: true}, Record: ledger.Record{
			ID: id, Round: 1, Tool: "tool", State: ledger.Succeeded, Conversation: c.text, Args: doc, Output: doc,
		}}
		require.NoError(t, store.Commit(t.Context(), records.Update{Old: &machine.Record{}, New: r}))
		require.Equal(t, []string{c.wantText, c.wantValue, c.wantValue}, scalar[[]string](t, conn,
			"SELECT array_replace(ARRAY[conversation, args->>'v', output->>'v'], NULL, 'NULL') FROM execlayer.intents WHERE id = $1", id))
	}
	exec(t, conn, "SELECT * FROM execlayer.intents")
}
