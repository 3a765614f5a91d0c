package scenarios

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func limitScenarios(t *testing.T, open opener) {
	group(t, open, "limits",
		aCapHoldsAcrossProcessesRestartsAndOddAmounts,
		aCapAtTheEdgeOfInt64DoesNotWrap,
		aCapHoldsWhenAnOutagesCallsAreRepeated,
		anIntentIsChargedOnce,
		anUnknownKeepsItsChargeAndALateSuccessTakesItBack,
		aCallIsChargedToAllItsLimitsOrNone,
		eachTenantHasItsOwnCounters,
		readsAreLimited,
		anApprovedIntentWaitsForRoom,
		aClockSetBackMakesNoRoom,
		aChargeWhoseReplyIsLostCountsOnce,
		noSpanHoldsMoreThanTheCap,
	)
}

// capped adds to f's decisions a cap on the cents refunded.
func capped(f policy.Func, most int64, per time.Duration) policy.Func {
	return func(ctx context.Context, c policy.Call) (policy.Decision, error) {
		d, err := f(ctx, c)
		d.Limits = append(d.Limits, policy.Limit{Name: fmt.Sprint("cents per ", per), Amount: centsIn(c), Max: most, Per: per})
		return d, err
	}
}

func (w *world) withCap(most int64, per time.Duration, tools ...wrapper) *app {
	w.t.Helper()
	a, _ := w.governed(capped(atLevel(policy.Execute), most, per), tools...)
	return a
}

// spend has alice refund an order, and requires the status.
func (a *app) spend(want execlayer.Status, order, cents int64) execlayer.Reply {
	a.t.Helper()
	return a.expect(as("alice", "r1"), want, "refund", refundOf(order, cents))
}

func aCapHoldsAcrossProcessesRestartsAndOddAmounts(t *testing.T, w *world) {
	apps := []*app{w.withCap(1000, day, wrap(w.refunds())), w.withCap(1000, day, wrap(w.refunds()))}
	var limited tally[execlayer.Reply]
	var callers sync.WaitGroup
	for order := range int64(64) {
		callers.Go(func() {
			if reply := apps[order%2].call(as("alice", "r1"), "refund", refundOf(order, 100)); reply.Status == execlayer.Limited {
				limited.add(reply)
			}
		})
	}
	callers.Wait()
	w.effects(10)
	require.Len(t, limited.all(), 54)

	a := apps[0]
	a.restart()
	a.spend(execlayer.Denied, 100, -1000)
	a.spend(execlayer.Denied, 100, math.MinInt64)
	require.Zero(t, a.spend(execlayer.Limited, 100, math.MaxInt64).RetryAfterSeconds, "waiting makes no room for it")
	w.clock.Advance(day - time.Second)
	wait := a.spend(execlayer.Limited, 100, 1).RetryAfterSeconds
	a.runDue()
	w.requests(10)

	w.clock.Advance(time.Duration(wait) * time.Second)
	a.spend(execlayer.Succeeded, 100, 1000)
	w.effects(11)
}

func aCapAtTheEdgeOfInt64DoesNotWrap(t *testing.T, w *world) {
	a := w.withCap(math.MaxInt64, 0, wrap(w.refunds()))
	a.spend(execlayer.Succeeded, 1, math.MaxInt64-1)
	a.spend(execlayer.Limited, 2, math.MaxInt64)
	a.spend(execlayer.Succeeded, 3, 1)
	w.clock.Advance(3650 * day)
	require.Zero(t, a.spend(execlayer.Limited, 4, 1).RetryAfterSeconds, "with no Per, a cap is for ever")
	w.effects(2)
}

func aCapHoldsWhenAnOutagesCallsAreRepeated(_ *testing.T, w *world) {
	a := w.withCap(300, day, wrap(w.refunds()))
	for order := range int64(6) {
		w.outage()
		a.spend(execlayer.Failed, order, 100)
	}
	w.bank.Script(execlayertest.Refuse("no funds"))
	a.spend(execlayer.Failed, 6, 300)
	for order := range int64(6) {
		a.call(as("alice", "r1"), "refund", refundOf(order, 100))
	}
	a.runDue()
	w.paid(100, 100, 100)
}

func anIntentIsChargedOnce(_ *testing.T, w *world) {
	a := w.withCap(200, day, wrap(w.dedupedRefunds(day)))
	w.bank.Script(execlayertest.NotApplied, execlayertest.LoseReply)
	a.spend(execlayer.Succeeded, 1, 100)
	a.spend(execlayer.Succeeded, 1, 100)
	a.spend(execlayer.Conflict, 1, 50)
	a.spend(execlayer.Succeeded, 2, 100)
	a.spend(execlayer.Limited, 3, 1)
	a.spend(execlayer.Succeeded, 1, 100) // a full cap does not hide a result
	w.paid(100, 100)
}

func anUnknownKeepsItsChargeAndALateSuccessTakesItBack(t *testing.T, w *world) {
	a := w.withCap(100, day, wrap(w.refunds()))
	w.bank.Script(execlayertest.LandLate(2 * time.Hour))
	id := a.spend(execlayer.Unknown, 1, 80).IntentID
	a.spend(execlayer.Limited, 2, 50)

	w.clock.Advance(time.Hour)
	require.NoError(t, w.start().Layer().MarkFailed(operator(), a.ref(id), ""))
	a.spend(execlayer.Succeeded, 2, 50)

	w.clock.Advance(time.Hour)
	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.ref(id), nil, "a webhook"))
	a.spend(execlayer.Limited, 3, 1)
	w.paid(50, 80)
}

func aCallIsChargedToAllItsLimitsOrNone(t *testing.T, w *world) {
	a, _ := w.governed(capped(capped(atLevel(policy.Execute), 300, day), 100, time.Hour), wrap(w.refunds()))
	for order := range int64(3) {
		a.spend(execlayer.Succeeded, order, 100)
		for range 5 {
			a.spend(execlayer.Limited, 9, 100)
		}
		w.clock.Advance(2 * time.Hour)
	}
	require.Greater(t, a.spend(execlayer.Limited, 9, 100).RetryAfterSeconds, 17*3600)
	w.effects(3)
}

func eachTenantHasItsOwnCounters(_ *testing.T, w *world) {
	a := w.withCap(100, day, wrap(w.refunds()))
	for _, tenant := range []string{"acme", "globex", ""} {
		a.expect(memberOf(tenant, "alice"), execlayer.Succeeded, "refund", refundOf(1, 100))
		a.expect(memberOf(tenant, "bob"), execlayer.Limited, "refund", refundOf(2, 1))
	}
	w.effects(3)
}

func readsAreLimited(_ *testing.T, w *world) {
	a, _ := w.governed(decides(policy.Decision{Level: policy.Read, Limits: []policy.Limit{{Name: "reads", Amount: 1, Max: 2, Per: time.Minute}}}), wrap(w.balances()))
	read := func(want execlayer.Status) execlayer.Reply {
		return a.expect(as("alice", "r1"), want, "balance", refundOf(1, 0))
	}
	w.bank.Script(execlayertest.DropRequest) // a retry costs nothing more
	read(execlayer.Succeeded)
	read(execlayer.Succeeded)
	a.restart()
	wait := read(execlayer.Limited).RetryAfterSeconds
	w.effects(2)
	w.clock.Advance(time.Duration(wait) * time.Second)
	read(execlayer.Succeeded)
	w.effects(3)
}

func anApprovedIntentWaitsForRoom(t *testing.T, w *world) {
	a := w.startWith(execlayer.Config{Policy: capped(managerOver100, 300_00, time.Hour)}, wrap(w.refunds()))
	id := a.askApproval(249_00)
	a.spend(execlayer.Succeeded, 2, 100_00) // a request for approval reserves nothing
	a.approve(manager(), id)
	a.runDue()
	require.Positive(t, a.spend(execlayer.Pending, 1, 249_00).RetryAfterSeconds)
	w.clock.Advance(time.Hour - time.Second)
	a.runDue()
	require.Empty(t, a.inState(id, ledger.Due).Flag)
	w.paid(100_00)

	w.clock.Advance(2 * time.Minute)
	a.runDue()
	w.paid(100_00, 249_00)
}

func aClockSetBackMakesNoRoom(_ *testing.T, w *world) {
	a := w.withCap(100, time.Hour, wrap(w.refunds()))
	a.spend(execlayer.Succeeded, 1, 100)
	w.clock.Set(w.clock.Now().Add(-day))
	a.spend(execlayer.Limited, 2, 100)
	w.effects(1)
}

func aChargeWhoseReplyIsLostCountsOnce(_ *testing.T, w *world) {
	a := w.withCap(200, day, wrap(w.refunds()))
	a.store.loseWriteReplies()
	w.bank.Script(nil, execlayertest.Refuse("no funds"))
	a.spend(execlayer.Succeeded, 1, 100)
	a.spend(execlayer.Failed, 2, 100)
	a.spend(execlayer.Succeeded, 3, 100)
	a.spend(execlayer.Limited, 4, 1)
	w.paid(100, 100)
}

// noSpanHoldsMoreThanTheCap spends at random. It also checks that the cap is not
// met by refusing everything: room comes back within a sixtieth of the span.
func noSpanHoldsMoreThanTheCap(_ *testing.T, w *world) {
	for seed, per := range []time.Duration{7 * time.Second, time.Minute, time.Hour + 1, day} {
		w.run(per.String(), func(t *testing.T, w *world) {
			const most = 1000
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			apps := []*app{w.withCap(most, per, wrap(w.refunds())), w.withCap(most, per, wrap(w.refunds()))}
			spentWithin := func(span time.Duration) (sum int64) {
				for _, e := range w.bank.Effects() {
					if w.clock.Now().Sub(e.Time) <= span {
						sum += e.In.Cents
					}
				}
				return sum
			}
			var refused int
			for order := range int64(80) {
				w.clock.Advance(time.Duration(random.Int64N(int64(per) / 5)))
				cents := random.Int64N(most / 2)
				fault := []execlayertest.Fault{nil, nil, execlayertest.LoseReply, execlayertest.Refuse("no funds")}[random.IntN(4)]
				if fault != nil && spentWithin(per+per/60)+cents <= most {
					w.bank.Script(fault)
				}
				reply := apps[random.IntN(2)].call(as("alice", "r1"), "refund", refundOf(order, cents))
				if reply.Status == execlayer.Limited {
					refused++
					require.Greater(t, spentWithin(per+per/60)+cents, int64(most), "order %d had room", order)
				}
				require.LessOrEqual(t, spentWithin(per), int64(most), "after order %d", order)
			}
			require.Positive(t, refused)
		})
	}
}
