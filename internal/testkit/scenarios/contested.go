package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

// In these, one round ends with no effect while something else of the intent may stand.
func contested(t *testing.T, open opener) {
	group(t, open, "contested",
		failureOfALateJobDoesNotFreeTheIntent, lateJobBesideABounceStopsTheNextPayment, failedJobWithANestedWriteIsNotRunAgain,
		bounceOfAFailedJobAgreesWithIt,
	)
}

// giveUpOn begins a refund whose attempt ends with fault, but only after a person has marked it failed.
func (w *world) giveUpOn(fault execlayertest.Fault) (owner stalled, b *app) {
	tool := w.payouts()
	tool.Timeout = 200 * time.Millisecond // a tenth of it is waited for in real time
	owner, b = w.stall(tool, fault), w.start(wrap(tool))
	owner.store.disconnect()
	w.clock.Advance(2 * timeout)
	require.Equal(w.t, execlayer.Unknown, owner.caller().Status)
	require.NoError(w.t, b.markFailed(owner.id))
	b.refund("2", execlayer.Failed, order7)
	return owner, b
}

func (a *app) awaitFlag(id string, flag ledger.Flag) {
	a.t.Helper()
	require.Eventually(a.t, func() bool {
		r, err := a.Layer().Get(operator(), id)
		return err == nil && r.Flag == flag
	}, patience, time.Millisecond)
}

func failureOfALateJobDoesNotFreeTheIntent(_ *testing.T, w *world) {
	begin := func(t *testing.T, w *world) (*app, string) {
		owner, b := w.giveUpOn(execlayertest.Fail(retry.Accepted("job-1")))
		w.bank.Script(job("job-2"))
		b.refund("3", execlayer.Pending, order7)
		owner.store.heal()
		owner.gate.open()
		b.awaitFlag(owner.id, ledger.FlagContradicted)
		require.NoError(t, b.Layer().MarkFailed(operator(), b.byRemoteID("job-1"), "declined"))
		for _, request := range []string{"4", "5"} {
			require.Contains(t, b.refund(request, execlayer.Unknown, order7).Message, "A person has to check")
		}
		require.Equal(t, execlayer.Unknown, b.refund("6", execlayer.Conflict, order7Changed).Earlier)
		w.requests(2)
		return b, owner.id
	}
	w.run("the other job pays", func(t *testing.T, w *world) {
		b, _ := begin(t, w)
		require.NoError(t, b.Layer().MarkSucceeded(operator(), b.byRemoteID("job-2"), []byte(`{"id":"p2"}`), ""))
		b.replays(alice("7"), "refund", order7, "p2")
		w.requests(2)
	})
	w.run("a person finds that neither paid", func(t *testing.T, w *world) {
		b, id := begin(t, w)
		require.NoError(t, b.Layer().ClearFlag(operator(), b.ref(id), "both were declined"))
		b.refund("5", execlayer.Failed, order7)
		b.refund("7", execlayer.Succeeded, order7)
		w.effects(1)
	})
}

func lateJobBesideABounceStopsTheNextPayment(t *testing.T, w *world) {
	owner, b := w.giveUpOn(execlayertest.Fail(retry.Accepted("job-1")))
	b.refund("3", execlayer.Succeeded, order7)
	require.NoError(t, b.Layer().MarkUndone(operator(), b.ref(owner.id), "returned"))
	b.refund("4", execlayer.Undone, order7)
	owner.store.heal()
	owner.gate.open()
	b.awaitFlag(owner.id, ledger.FlagContradicted)
	b.refund("5", execlayer.Unknown, order7)
	w.requests(2)
}

func failedJobWithANestedWriteIsNotRunAgain(_ *testing.T, w *world) {
	for name, again := range map[string]execlayer.Status{"a business key": execlayer.Unknown, "per request": execlayer.Held} {
		w.run(name, func(t *testing.T, w *world) {
			inner, mail := w.emails()
			outer := w.payouts()
			outer.PerRequest = again == execlayer.Held
			a := w.nest(outer, inner, sendFirst)
			w.bank.Script(job("job-1"))
			id := a.refund("1", execlayer.Pending, order7).IntentID
			require.NoError(t, a.Layer().MarkFailed(operator(), a.byRemoteID("job-1"), "declined"))
			a.is(id, ledger.Failed, ledger.FlagContradicted)
			a.refund("2", again, order7)
			a.refund("3", again, order7)
			require.Len(t, mail.Effects(), 1)

			require.NoError(t, a.Layer().ClearFlag(operator(), a.ref(id), "I wrote to the customer"))
			if again == execlayer.Unknown {
				a.refund("4", execlayer.Failed, order7) // nobody has been told so yet
			}
			a.refund("5", execlayer.Succeeded, order7)
			w.effects(1)
		})
	}
}

// A poll saw job-1 bounce. Its webhooks come afterwards, "returned" first.
func bounceOfAFailedJobAgreesWithIt(_ *testing.T, w *world) {
	for name, state := range map[string]ledger.State{"before the next round": ledger.Undone, "during it": ledger.Accepted} {
		w.run(name, func(t *testing.T, w *world) {
			a := w.start(wrap(w.payouts()))
			l := a.Layer()
			w.bank.Script(job("job-1"), job("job-2"))
			id := a.refund("1", execlayer.Pending, order7).IntentID
			require.NoError(t, l.MarkFailed(operator(), a.byRemoteID("job-1"), "bounced"))
			a.refund("2", execlayer.Failed, order7)
			if state == ledger.Accepted {
				a.refund("3", execlayer.Pending, order7)
			}
			for range 2 {
				require.NoError(t, l.MarkUndone(operator(), a.byRemoteID("job-1"), "returned"))
				require.NoError(t, l.MarkSucceeded(operator(), a.byRemoteID("job-1"), nil, ""))
			}
			a.is(id, state, "")
		})
	}
}
