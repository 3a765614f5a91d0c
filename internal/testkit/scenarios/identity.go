package scenarios

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

func identity(t *testing.T, open opener) {
	group(t, open, "identity",
		toolsKeyedAlikeAreApart, absentKeyFieldIsInvalid, zeroAndFalseAreKeys, writeWithNoIdentityIsInvalid,
		intentPartsKeepTheirBoundaries, simultaneousCallsShareOneEffect, namedIntentsAreDeliberateRepeats,
		ignoredFieldNeitherConflictsNorIsResent, tenantsAreApart, businessEventIsItsOwnIdentity,
		addedOptionalFieldKeepsIdentity, perRequestKeyCountsWithinOneRequest, requestIdentityIsActorRequestAndArguments,
		changedIdentityNeedsAVersion, replayIsAuthorized, separateLedgersSendOneKey,
	)
}

func toolsKeyedAlikeAreApart(t *testing.T, w *world) {
	cancel := w.refunds()
	cancel.Name = "cancel"
	a := w.start(wrap(w.refunds()), wrap(cancel))
	a.refund("1", execlayer.Succeeded, order7)
	require.False(t, a.expect(alice("1"), execlayer.Succeeded, "cancel", order7).Replayed)
	a.replays(alice("1"), "refund", order7, "r1")
	a.replays(alice("1"), "cancel", order7, "r2")
	w.effects(2)
}

func absentKeyFieldIsInvalid(t *testing.T, w *world) {
	type typed struct {
		Order string `json:"order,omitempty"`
		Cents int    `json:"cents"`
	}
	structs, raws := newService[typed](w), newService[json.RawMessage](w)
	a := w.start(
		wrap(execlayer.Tool[typed, receipt]{Name: "struct", Run: structs.Run, KeyFields: []string{"order"}}),
		wrap(execlayer.Tool[json.RawMessage, receipt]{Name: "raw", Run: raws.Run, KeyFields: []string{"order"}}),
	)
	for _, tool := range []string{"struct", "raw"} {
		for _, args := range []string{`{"cents":1}`, `{"order":"","cents":2}`, `{"order":null,"cents":3}`} {
			require.Contains(t, a.expect(alice("1"), execlayer.Invalid, tool, args).Message, "order")
		}
	}
	require.Empty(t, structs.Requests())
	require.Empty(t, raws.Requests())
}

func zeroAndFalseAreKeys(t *testing.T, w *world) {
	service := newService[json.RawMessage](w)
	a := w.start(wrap(execlayer.Tool[json.RawMessage, receipt]{Name: "set", Run: service.Run, KeyFields: []string{"at.slot"}}))
	for i, args := range []string{`{"at":{"slot":0}}`, `{"at":{"slot":false}}`, `{"at":{"slot":"0"}}`} {
		a.expect(alice("1"), execlayer.Succeeded, "set", args)
		a.replays(alice("2"), "set", args, fmt.Sprint("r", i+1))
	}
	require.Len(t, service.Effects(), 3)
}

func writeWithNoIdentityIsInvalid(t *testing.T, w *world) {
	send, mail := w.emails()
	partial := w.refunds()
	partial.PerRequest = true
	a := w.start(wrap(send), wrap(partial))
	require.Contains(t, a.expect(alice(""), execlayer.Invalid, "email", hello).Message, "WithRequest")
	a.expect(execlayer.WithIntent(alice("1"), "click", ""), execlayer.Invalid, "email", hello)
	a.refund("", execlayer.Invalid, order7)
	require.Empty(t, mail.Requests())
	w.requests(0)
}

func intentPartsKeepTheirBoundaries(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	for _, parts := range [][]string{{"ab", "c"}, {"a", "bc"}, {"abc"}, {"ab\x00c"}} {
		a.expect(execlayer.WithIntent(alice("1"), parts[0], parts[1:]...), execlayer.Succeeded, "refund", order7)
	}
	w.effects(4)
}

func simultaneousCallsShareOneEffect(t *testing.T, w *world) {
	a, b := w.start(), w.start(wrap(w.refunds()))
	typed := execlayer.MustWrap(a.Layer(), w.refunds())
	var calls []func() string
	for i := range 4 {
		ctx := alice(fmt.Sprint(i))
		calls = append(calls,
			background(t, func() string { return string(a.call(ctx, "refund", order7).Output) }),
			background(t, func() string { return string(b.call(ctx, "refund", order7).Output) }),
			background(t, func() string {
				r, _ := typed(ctx, refund{Order: 7, Cents: 249})
				return `{"id":"` + r.ID + `"}`
			}))
	}
	for _, output := range calls {
		require.JSONEq(t, `{"id":"r1"}`, output())
	}
	w.requests(1)
}

func namedIntentsAreDeliberateRepeats(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	first, second := execlayer.WithIntent(alice("1"), "click-1"), execlayer.WithIntent(alice("1"), "click-2")
	require.False(t, a.expect(first, execlayer.Succeeded, "refund", order7).Replayed)
	require.False(t, a.expect(second, execlayer.Succeeded, "refund", order7).Replayed)
	a.replays(first, "refund", order7, "r1")
	a.replays(execlayer.WithIntent(as("bob", "2"), "click-2"), "refund", order7, "r2")
	a.expect(first, execlayer.Conflict, "refund", order8)
	w.effects(2)
}

func ignoredFieldNeitherConflictsNorIsResent(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply)
	a.refund("1", execlayer.Unknown, `{"order":7,"cents":249,"reason":"first words"}`)
	a.refund("2", execlayer.Succeeded, order7Reworded)
	a.replays(alice("3"), "refund", order7, "r1")
	w.requests(2)
	require.Equal(t, "first words", w.bank.Requests()[1].In.Reason)
	w.effects(1)
}

func tenantsAreApart(t *testing.T, w *world) {
	var revoked atomic.Bool
	tool := w.dedupedRefunds(day)
	tool.Authorize = func(ctx context.Context, _ refund) error {
		if revoked.Load() && execlayer.ActorFrom(ctx).Tenant == "a" {
			return errors.New("no longer allowed")
		}
		return nil
	}
	a := w.start(wrap(tool))
	of := func(tenant string) context.Context {
		return execlayer.WithActor(context.Background(), execlayer.Actor{ID: "alice", Tenant: tenant})
	}
	first := a.expect(of("a"), execlayer.Succeeded, "refund", order7)
	a.expect(of("b"), execlayer.Succeeded, "refund", order7)
	revoked.Store(true)
	require.Empty(t, a.expect(of("a"), execlayer.Denied, "refund", order7).Output)
	a.replays(of("b"), "refund", order7, "r2")
	require.Equal(t, execlayer.Invalid, a.Layer().Outcome(of("b"), first.IntentID).Status)
	w.effects(2)
}

func businessEventIsItsOwnIdentity(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	window := w.clock.Now().Truncate(time.Hour).String()
	event := func(cycle string) context.Context {
		return execlayer.WithIntent(context.Background(), "press-4", cycle, window)
	}
	first, second := a.begin(event("1"), "email", hello), a.begin(event("2"), "email", hello)
	output := first().Output
	require.NotEqual(t, output, second().Output)
	w.clock.Advance(time.Hour + time.Second)
	require.Equal(t, output, a.expect(event("1"), execlayer.Succeeded, "email", hello).Output)
	require.Len(t, mail.Effects(), 2)
}

func addedOptionalFieldKeepsIdentity(t *testing.T, w *world) {
	type wider struct {
		email
		Copy   []string `json:"copy,omitempty"`
		Urgent bool     `json:"urgent,omitempty"`
		Reply  *string  `json:"reply"`
	}
	send, mail := w.emails()
	w.start(wrap(send)).expect(alice("1"), execlayer.Succeeded, "email", hello)

	later := newService[wider](w)
	b := w.start()
	typed := execlayer.MustWrap(b.Layer(), execlayer.Tool[wider, receipt]{Name: "email", Run: later.Run})
	b.replays(alice("1"), "email", hello, "r1")
	_, err := typed(alice("1"), wider{email: email{To: "ann@example.com", Body: "Hello"}})
	require.NoError(t, err)
	require.Len(t, mail.Effects(), 1)
	require.Empty(t, later.Requests())
}

func perRequestKeyCountsWithinOneRequest(_ *testing.T, w *world) {
	tool := w.refunds()
	tool.PerRequest = true
	a := w.start(wrap(tool))
	a.refund("1", execlayer.Succeeded, order7)
	a.replays(alice("1"), "refund", order7, "r1")
	a.refund("1", execlayer.Conflict, order7Changed)
	a.refund("2", execlayer.Succeeded, order7)
	a.expect(as("bob", "2"), execlayer.Succeeded, "refund", order7)
	w.effects(3)
}

func requestIdentityIsActorRequestAndArguments(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	a.expect(alice("1"), execlayer.Succeeded, "email", hello)

	promoted := execlayer.WithActor(context.Background(), execlayer.Actor{ID: "alice", Roles: []string{"admin"}})
	redelivered := execlayer.WithRequest(promoted, execlayer.Request{ID: "1", Conversation: "other", Text: "other", Model: "other"})
	w.start(wrap(send)).replays(redelivered, "email", hello, "r1")
	require.Len(t, mail.Effects(), 1, "a task that runs again in a new process sends nothing")

	a.expect(alice("1"), execlayer.Succeeded, "email", reworded)
	a.expect(alice("2"), execlayer.Succeeded, "email", hello)
	a.expect(as("bob", "1"), execlayer.Succeeded, "email", hello)
	require.Len(t, mail.Effects(), 4)
}

func changedIdentityNeedsAVersion(t *testing.T, w *world) {
	w.bank.Script(execlayertest.LoseReply)
	w.start(wrap(w.refunds())).refund("1", execlayer.Unknown, order7)

	for _, edit := range []func(*refundTool, *execlayer.Config){
		func(tool *refundTool, _ *execlayer.Config) { tool.KeyFields = []string{"order", "cents"} },
		func(tool *refundTool, _ *execlayer.Config) { tool.IgnoreFields = nil },
		func(tool *refundTool, _ *execlayer.Config) { tool.PerRequest = true },
		func(_ *refundTool, cfg *execlayer.Config) { cfg.Namespace = "other" },
	} {
		tool, cfg := w.refunds(), execlayer.Config{NoWorker: true}
		edit(&tool, &cfg)
		b := w.startWith(cfg)
		require.ErrorContains(t, wrap(tool)(b.Layer()), "IdentityVersion")
		b.refund("1", execlayer.Invalid, order7)
	}

	raised := w.refunds()
	raised.IdentityVersion = 1
	w.start(wrap(raised)).refund("1", execlayer.Unknown, order7) // the version itself is not hashed
	w.requests(1)
	raised.IdentityVersion, raised.PerRequest = 2, true
	w.start(wrap(raised)).refund("1", execlayer.Succeeded, order8)
}

func replayIsAuthorized(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Authorize = func(ctx context.Context, _ refund) error {
		if execlayer.ActorFrom(ctx).ID != "alice" {
			return errors.New("not your order")
		}
		return nil
	}
	a := w.start(wrap(tool))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	bob := as("bob", "1")
	for _, reply := range []execlayer.Reply{a.call(bob, "refund", order7), a.call(bob, "refund", order7Changed), a.Layer().Outcome(bob, id)} {
		require.Equal(t, execlayer.Denied, reply.Status)
		require.Contains(t, reply.Message, "not your order")
		require.Empty(t, reply.Output)
		require.Empty(t, reply.IntentID)
	}
	w.effects(1)
}

func separateLedgersSendOneKey(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	id := w.start(wrap(tool)).refund("1", execlayer.Succeeded, order7).IntentID
	elsewhere := func(store ledger.Store, namespace string) {
		other := *w
		other.store = store
		other.startWith(execlayer.Config{NoWorker: true, Namespace: namespace}, wrap(tool)).refund("2", execlayer.Succeeded, order7)
	}
	elsewhere(memledger.New(), "")
	require.Equal(t, []string{id, id}, w.keys())
	w.effects(1)
	elsewhere(memledger.New(), "another application")
	w.effects(2)
}
