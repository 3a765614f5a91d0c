package scenarios

import (
	"context"
	"errors"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

// Arguments of the usual tools.
const (
	order7         = `{"order":7,"cents":249}`
	order7Reworded = `{"order":7,"cents":249,"reason":"reworded"}`
	order7Changed  = `{"order":7,"cents":2490}`
	order8         = `{"order":8,"cents":249}`

	hello    = `{"to":"ann@example.com","body":"Hello"}`
	reworded = `{"to":"ann@example.com","body":"Hi there"}`
)

var errService = errors.New("the service's own words")

type email struct {
	To   string `json:"to"`
	Body string `json:"body"`
}

type mailer = execlayertest.Service[email, receipt]

// emails declares "email", which has no key fields and no guarantee, on a service of its own.
func (w *world) emails() (execlayer.Tool[email, receipt], *mailer) {
	mail := newService[email](w)
	return execlayer.Tool[email, receipt]{Name: "email", Run: mail.Run}, mail
}

// alice returns the context of one of the usual actor's requests.
func alice(request string) context.Context { return as("alice", request) }

// chat returns the context of one of alice's requests in a conversation.
func chat(conversation, request string) context.Context {
	return execlayer.WithRequest(alice(""), execlayer.Request{ID: request, Conversation: conversation})
}

// refund calls "refund" in one of alice's requests, and requires its status.
func (a *app) refund(request string, want execlayer.Status, args string) execlayer.Reply {
	a.t.Helper()
	return a.expect(alice(request), want, "refund", args)
}

// replays requires that a call is answered with the output of the service's nth effect, and did not cause it.
func (a *app) replays(ctx context.Context, tool, args, receiptID string) {
	a.t.Helper()
	reply := a.expect(ctx, execlayer.Succeeded, tool, args)
	require.True(a.t, reply.Replayed, "the call says that it caused the effect")
	require.JSONEq(a.t, `{"id":"`+receiptID+`"}`, string(reply.Output))
}

// begin makes a call on another goroutine.
func (a *app) begin(ctx context.Context, tool, args string) (wait func() execlayer.Reply) {
	l := a.Layer()
	return background(a.t, func() execlayer.Reply { return l.Call(ctx, tool, []byte(args)) })
}

// abandon makes a call whose caller leaves once it has come to g.
func (a *app) abandon(ctx context.Context, g *gate, tool, args string) execlayer.Reply {
	a.t.Helper()
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	wait := a.begin(ctx, tool, args)
	g.reached()
	leave()
	return wait()
}

// flushTrail writes the audit trail now, so that the next write is a record's.
func (a *app) flushTrail() {
	for _, err := range a.Layer().Audit(operator(), ledger.AuditQuery{}) {
		require.NoError(a.t, err)
	}
}

// join repeats an open intent's call on another goroutine, and returns once the
// layer has stored that it was asked again. That takes a second on the clock.
func (w *world) join(ctx context.Context, a *app, tool, args string) (wait func() execlayer.Reply) {
	w.t.Helper()
	w.clock.Advance(time.Second)
	a.flushTrail()
	asked := make(chan struct{})
	a.store.intercept(func(commit func() error) error {
		a.store.heal()
		defer close(asked)
		return commit()
	})
	wait = a.begin(ctx, tool, args)
	receive(w.t, asked)
	return wait
}

// watch makes a call on another goroutine, and returns once it is polling the ledger for another process.
func (a *app) watch(ctx context.Context, tool, args string) (wait func() execlayer.Reply) {
	a.t.Helper()
	a.polls(func() { wait = a.begin(ctx, tool, args) })
	return wait
}

// polls calls start, and waits until a has read the ledger more often than any call that does not wait.
func (a *app) polls(start func()) {
	a.t.Helper()
	before := a.store.reads.Load()
	start()
	require.Eventually(a.t, func() bool { return a.store.reads.Load() >= before+5 }, patience, time.Millisecond, "the call is not waiting")
}

// await waits for work on another goroutine to bring an intent to a state.
func (a *app) await(id string, state ledger.State) ledger.Record {
	a.t.Helper()
	require.Eventually(a.t, func() bool {
		r, err := a.Layer().Get(operator(), id)
		return err == nil && r.State == state
	}, patience, time.Millisecond, "the intent never became %s", state)
	return a.record(id)
}

// is requires an intent's state and flag.
func (a *app) is(id string, state ledger.State, flag ledger.Flag) ledger.Record {
	a.t.Helper()
	r := a.record(id)
	require.Equal(a.t, state, r.State)
	require.Equal(a.t, flag, r.Flag)
	return r
}

// ids returns the intents that an operator's query finds, in order.
func (a *app) ids(q ledger.Query) (ids []string) {
	a.t.Helper()
	for r, err := range a.Layer().List(operator(), q) {
		require.NoError(a.t, err)
		ids = append(ids, r.ID)
	}
	return ids
}

// onlyID returns the ledger's one intent.
func (a *app) onlyID() string {
	a.t.Helper()
	ids := a.ids(ledger.Query{})
	require.Len(a.t, ids, 1)
	return ids[0]
}

// confirm is a person's word that an intent succeeded with the first receipt. No caller has heard that.
func (a *app) confirm(id string) {
	a.t.Helper()
	require.NoError(a.t, a.Layer().MarkSucceeded(operator(), a.record(id).Ref(), []byte(`{"id":"r1"}`), "seen at the service"))
}

// markFailed is a person's word that an intent did not happen.
func (a *app) markFailed(id string) error {
	a.t.Helper()
	return a.Layer().MarkFailed(operator(), a.record(id).Ref(), "not at the service")
}

// after lets d pass, and then does a's background work.
func (w *world) after(d time.Duration, a *app) {
	w.t.Helper()
	w.clock.Advance(d)
	a.runDue()
}

// commitThen is a fault that applies the request and returns err.
func commitThen(err error) execlayertest.Fault {
	return func(_ context.Context, _ *execlayertest.Clock, apply func()) error {
		apply()
		return err
	}
}

// then is a fault that calls f, and lets next, if any, deal with the request.
func then(f func(), next execlayertest.Fault) execlayertest.Fault {
	return func(ctx context.Context, clock *execlayertest.Clock, apply func()) error {
		if f(); next == nil {
			return nil
		}
		return next(ctx, clock, apply)
	}
}

// keys returns the idempotency key of each request to the bank.
func (w *world) keys() (keys []string) {
	for _, r := range w.bank.Requests() {
		keys = append(keys, r.Key)
	}
	return keys
}
