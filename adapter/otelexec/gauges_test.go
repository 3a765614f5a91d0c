package otelexec_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/otelexec"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// breakable is a ledger that can be made unreadable.
type breakable struct {
	ledger.Store
	down atomic.Bool
}

func (s *breakable) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	if s.down.Load() {
		return nil, ledger.ErrUnavailable
	}
	return s.Store.Get(ctx, keys...)
}

func TestGaugesFollowApprovalsAndDueWork(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
		return policy.Decision{Level: policy.RequireApproval}, nil
	})})
	expect := func(name string, want float64) {
		t.Helper()
		require.Equal(t, map[string]float64{"refund": want}, r.points(name), name)
	}
	first := r.refund(`{"order":1}`)
	r.clock.Advance(time.Hour)
	r.refund(`{"order":2}`)
	expect("execlayer.approvals.waiting", 2)
	expect("execlayer.approvals.oldest_age", 3600)
	expect("execlayer.work.due", 0)

	boss := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "boss"})
	rec, err := r.layer.Get(boss, first.IntentID)
	require.NoError(t, err)
	require.NoError(t, r.layer.Approve(boss, rec.Ref(), ""))
	r.clock.Advance(time.Minute)
	expect("execlayer.approvals.waiting", 1)
	expect("execlayer.work.due", 1)
	expect("execlayer.work.oldest_age", 60)

	require.NoError(t, r.layer.RunDue(t.Context()))
	require.Len(t, r.bank.Effects(), 1)
	expect("execlayer.work.oldest_age", 0)
}

func TestGaugesOutlastTheLedger(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{})
	r.bank.Script(execlayertest.LoseReply)
	r.refund(`{"order":1}`)
	r.clock.Advance(time.Hour)
	flagged := r.points("execlayer.flagged")
	require.Subset(t, flagged, map[string]float64{"overdue refund": 1, "contradicted refund": 0})
	require.Equal(t, map[string]float64{"": 1}, r.points("execlayer.ledger.up"))

	r.store.down.Store(true)
	r.clock.Advance(time.Hour)
	require.Equal(t, map[string]float64{"": 0}, r.points("execlayer.ledger.up"))
	require.Equal(t, flagged, r.points("execlayer.flagged"))
	require.Equal(t, map[string]float64{"refund": 7200}, r.points("execlayer.unknowns.oldest_age"))

	r.store.down.Store(false)
	require.Equal(t, map[string]float64{"": 1}, r.points("execlayer.ledger.up"))
}

func TestAcceptedJobsDoublesAndMissedRechecksAreReported(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{})
	found := map[int][]string{1: {"a", "b"}}
	execlayer.MustWrap(r.layer, execlayer.Tool[args, string]{
		Name: "payout", KeyFields: []string{"order"}, Recheck: time.Hour,
		Run: func(_ context.Context, in args) (string, error) {
			if in.Order == 3 {
				return "", retry.Accepted("job")
			}
			return "a", nil
		},
		LookupAll: func(_ context.Context, in args) ([]string, error) { return found[in.Order], nil },
	})
	for _, order := range []string{"1", "2", "3"} {
		r.layer.Call(t.Context(), "payout", []byte(`{"order":`+order+`}`))
	}
	require.Equal(t, map[string]float64{"payout": 0}, r.points("execlayer.rechecks.missed"))
	r.clock.Advance(time.Hour)
	require.NoError(t, r.layer.RunDue(t.Context()))

	require.Equal(t, map[string]float64{"payout": 1}, r.points("execlayer.rechecks.missed"))
	require.Subset(t, r.points("execlayer.events"), map[string]float64{"accepted payout": 1, "doubled payout": 1, "recheck_missed payout": 1})
	require.Subset(t, r.points("execlayer.flagged"), map[string]float64{"doubled payout": 1, "doubled refund": 0})
	require.Equal(t, map[string]float64{"payout": 1, "refund": 0}, r.points("execlayer.accepted.open"))
	require.Equal(t, map[string]float64{"payout": 3600, "refund": 0}, r.points("execlayer.accepted.oldest_age"))
	require.Equal(t, map[string]float64{"payout": 0, "refund": 0}, r.points("execlayer.unknowns.open"))
}
