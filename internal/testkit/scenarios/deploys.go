package scenarios

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func deploys(t *testing.T, open opener) {
	group(t, open, "deploys",
		staleArgumentsAreNotSent, staleArgumentsAreNotLookedUp, staleArgumentsAreNotRechecked, staleArgumentsAreNotUndone,
		compatibleArgumentsGoOn, addedLookupProvesNoAbsenceOfOlderAttempts, forgottenKeyAllowsNoResend,
		keyTypeIsPinned, renamedToolKeepsItsIntents, renamedToolKeepsItsTwinsAndUndos, firstNameIsPinned, rollbackStarts)
}

// renamedCents is refund after a deploy. Its amount is optional, as a lax schema would have it.
type renamedCents struct {
	Order  int64  `json:"order"`
	Amount int64  `json:"amount,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// redeclared is the usual tool with another input, on a service of its own.
func redeclared[In any](w *world, schema string) (execlayer.Tool[In, receipt], *execlayertest.Service[In, receipt]) {
	s := newService[In](w)
	return execlayer.Tool[In, receipt]{
		Name: "refund", RunWithKey: s.RunWithKey, Schema: json.RawMessage(schema), KeyFields: []string{"order"}, IgnoreFields: []string{"reason"},
	}, s
}

const laxSchema = `{"type":"object"}`

func staleArgumentsAreNotSent(_ *testing.T, w *world) {
	type textCents struct {
		Order  int64  `json:"order"`
		Cents  string `json:"cents"`
		Reason string `json:"reason,omitempty"`
	}
	type newField struct {
		refund
		Currency string `json:"currency"`
	}
	w.run("a renamed field", staleAfter[renamedCents]("", "cents"))
	w.run("a renamed field that the schema lets through", staleAfter[renamedCents](laxSchema, "cents"))
	w.run("another type", staleAfter[textCents]("", "no longer fit"))
	w.run("a new required field", staleAfter[newField]("", "currency"))
	w.run("a lower bound", staleAfter[json.RawMessage](`{"type":"object","properties":{"order":{},"reason":{},"cents":{"maximum":100}}}`, "cents"))
}

func staleAfter[In any](schema, cause string) func(*testing.T, *world) {
	return func(t *testing.T, w *world) {
		old, _ := w.governed(atLevel(policy.RequireApproval), wrap(w.refunds()))
		id := old.askApproval(24900)
		tool, service := redeclared[In](w, schema)
		deployed, _ := w.governed(atLevel(policy.RequireApproval), wrap(tool))
		deployed.approve(manager(), id)
		deployed.runDue()
		w.after(time.Hour, deployed)
		require.Empty(t, service.Requests())
		require.Contains(t, deployed.is(id, ledger.Due, ledger.FlagStaleArgs).Reason, cause)
		require.Equal(t, 1, deployed.count(id, ledger.EventFlagged))

		w.after(time.Hour, old) // the deploy is rolled back
		w.paid(24900)
		old.is(id, ledger.Succeeded, "")
	}
}

func staleArgumentsAreNotLookedUp(t *testing.T, w *world) {
	w.bank.Script(execlayertest.LoseReply)
	w.bank.Lag = time.Second
	old := w.start(wrap(w.searchableRefunds(time.Minute)))
	id := old.refund("1", execlayer.Unknown, order7).IntentID

	tool, service := redeclared[renamedCents](w, "")
	tool.Lookup, tool.LookupLag = service.Lookup, time.Minute
	deployed := w.start(wrap(tool))
	w.after(time.Hour, deployed)
	w.after(time.Hour, deployed)
	require.Zero(t, service.Lookups())
	require.Empty(t, service.Requests())
	deployed.is(id, ledger.Unknown, ledger.FlagStaleArgs)

	deployed.confirm(id)
	deployed.is(id, ledger.Succeeded, "")
	w.effects(1)
}

func staleArgumentsAreNotRechecked(t *testing.T, w *world) {
	id := w.start(wrap(w.recheckedRefunds())).refund("1", execlayer.Succeeded, order7).IntentID
	tool, service := redeclared[renamedCents](w, "")
	tool.LookupAll, tool.Recheck = service.LookupAll, time.Hour
	deployed := w.start(wrap(tool))
	w.after(2*time.Hour, deployed)
	require.Zero(t, service.Lookups())
	history := deployed.is(id, ledger.Succeeded, "").History
	require.Contains(t, history[len(history)-1].Detail, "no longer fit")
}

// leaveRollback has a transaction refund order 7 and abort, with the undo put off for a minute.
func (w *world) leaveRollback(a *app, undos *execlayertest.Service[refund, receipt]) {
	undos.Script(comeBackIn(time.Minute))
	err := a.Layer().Transact(alice("1"), "trip", func(ctx context.Context) error {
		a.expect(ctx, execlayer.Succeeded, "refund", `{"order":7,"cents":249,"reason":"late"}`)
		return errors.New("no hotel")
	})
	require.Error(w.t, err)
	require.Empty(w.t, undos.Effects())
}

func undoneAt[In any](s *execlayertest.Service[In, receipt]) func(context.Context, In, receipt) error {
	return func(ctx context.Context, in In, _ receipt) error {
		_, err := s.Run(ctx, in)
		return err
	}
}

func staleArgumentsAreNotUndone(t *testing.T, w *world) {
	first, undos := w.refunds(), newService[refund](w)
	first.Undo = undoneAt(undos)
	old := w.start(wrap(first))
	w.leaveRollback(old, undos)

	tool, service := redeclared[renamedCents](w, laxSchema)
	tool.Undo = undoneAt(service)
	deployed := w.start(wrap(tool))
	w.after(5*time.Minute, deployed)
	require.Empty(t, service.Requests())
	require.Equal(t, ledger.FlagStaleArgs, deployed.only(ledger.Query{Tool: "@undo:refund"}).Flag)

	w.after(time.Hour, old)
	require.Len(t, undos.Effects(), 1)
	require.Equal(t, ledger.Undone, old.transactionRecord().State)
	require.Empty(t, old.ids(ledger.Query{Flagged: true}))
}

func compatibleArgumentsGoOn(t *testing.T, w *world) {
	type newOption struct {
		refund
		Notify bool `json:"notify,omitempty"`
	}
	first := w.refunds()
	first.Schema = json.RawMessage(laxSchema)
	old, _ := w.governed(atLevel(policy.RequireApproval), wrap(first))
	id := old.expect(alice("1"), execlayer.AwaitingApproval, "refund", `{"order":7,"cents":249,"never_read":1}`).IntentID

	tool, service := redeclared[newOption](w, laxSchema)
	deployed, _ := w.governed(atLevel(policy.RequireApproval), wrap(tool))
	deployed.approve(manager(), id)
	deployed.runDue()
	require.Len(t, service.Effects(), 1)
	require.EqualValues(t, 249, service.Effects()[0].In.Cents)
}

func addedLookupProvesNoAbsenceOfOlderAttempts(t *testing.T, w *world) {
	tool := w.dedupedRefunds(time.Hour)
	tool.LookupLag, tool.Retry.Attempts = time.Minute, 3
	w.bank.Script(execlayertest.LoseReply, execlayertest.LoseReply, execlayertest.LoseReply)
	id := w.start(wrap(tool)).refund("1", execlayer.Unknown, order7).IntentID
	w.clock.Advance(2 * time.Hour) // the service forgets the key

	tool.Lookup = func(context.Context, refund) (receipt, bool, error) { return receipt{}, false, nil } // nothing has its tag
	deployed := w.start(wrap(tool))
	w.after(time.Hour, deployed)
	w.after(time.Hour, deployed)
	deployed.refund("1", execlayer.Unknown, order7)
	w.effects(1)
	deployed.is(id, ledger.Unknown, ledger.FlagUnknown)

	// It does count for what the new release sent.
	w.bank.Script(execlayertest.DropRequest, execlayertest.DropRequest, execlayertest.DropRequest)
	later := deployed.refund("2", execlayer.Unknown, order8).IntentID
	w.after(2*time.Hour, deployed)
	require.True(t, deployed.record(later).State.Settled())
}

func forgottenKeyAllowsNoResend(_ *testing.T, w *world) {
	for name, tc := range map[string]struct {
		fault  execlayertest.Fault
		lookup bool
		want   execlayer.Status
	}{
		"with no lookup it stays unknown": {execlayertest.LoseReply, false, execlayer.Unknown},
		"a lookup finds the charge":       {execlayertest.LoseReply, true, execlayer.Succeeded},
		"a lookup allows a resend":        {execlayertest.DropRequest, true, execlayer.Succeeded},
	} {
		w.run(name, func(_ *testing.T, w *world) {
			tool := w.refunds() // its bank has kept no key
			if w.bank.Lag = time.Second; tc.lookup {
				tool = w.searchableRefunds(time.Minute)
			}
			tool.ServiceDedupes, tool.DedupesSuccessOnly = day, true
			a := w.start(wrap(tool))
			w.bank.Script(tc.fault)
			a.refund("1", execlayer.Unknown, order7)
			w.requests(1)
			w.after(time.Hour, a)
			a.refund("1", tc.want, order7)
			w.effects(1)
		})
	}
}
