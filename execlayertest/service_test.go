package execlayertest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/retry"
)

func newBank() *execlayertest.Service[Refund, int] {
	return &execlayertest.Service[Refund, int]{Clock: execlayertest.NewClock(), Output: func(n int, _ Refund) int { return n }}
}

func TestServiceHonoursKeysOnlyWithinItsWindow(t *testing.T) {
	t.Parallel()
	bank := newBank()
	bank.Dedupes = time.Hour
	send := func(key string) int {
		n, err := bank.RunWithKey(t.Context(), Refund{}, key)
		require.NoError(t, err)
		return n
	}
	require.Equal(t, []int{1, 2, 3, 4}, []int{send("a"), send("b"), send(""), send("")})
	bank.Clock.Advance(time.Hour - 1)
	require.Equal(t, 1, send("a"))
	bank.Clock.Advance(1)
	require.Equal(t, 5, send("a"))

	n, err := bank.Run(execlayertest.WithAttempt(t.Context(), execlayer.Attempt{IdempotencyKey: "a"}), Refund{})
	require.NoError(t, err)
	require.Equal(t, 6, n, "Run is never deduplicated")
	require.Len(t, bank.Requests(), 7)
	require.Len(t, bank.Effects(), 6)
}

func TestServiceStoresARefusalUnderTheKey(t *testing.T) {
	t.Parallel()
	bank := newBank()
	bank.Dedupes = time.Hour
	broke := errors.New("insufficient balance")
	refuse := execlayertest.Fail(retry.RefusedUnderKey(broke))
	bank.Script(refuse, nil, nil, refuse)
	for range 2 {
		_, err := bank.RunWithKey(t.Context(), Refund{}, "refused")
		require.ErrorIs(t, err, broke)
	}
	for range 2 {
		n, err := bank.RunWithKey(t.Context(), Refund{}, "applied")
		require.NoError(t, err, "it never disowns an effect")
		require.Equal(t, 1, n)
	}
}

func TestFaultsDoWhatTheySay(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault      execlayertest.Fault
		now, later int
		mark       mark.Kind
	}{
		"LoseReply":   {execlayertest.LoseReply, 1, 1, mark.None},
		"DropRequest": {execlayertest.DropRequest, 0, 0, mark.None},
		"LandLate":    {execlayertest.LandLate(time.Minute), 0, 1, mark.None},
		"Hang":        {execlayertest.Hang, 1, 1, mark.None},
		"Refuse":      {execlayertest.Refuse("no"), 0, 0, mark.Refused},
		"NotApplied":  {execlayertest.NotApplied, 0, 0, mark.NotApplied},
	} {
		bank := newBank()
		ctx, cancel := context.WithCancel(t.Context())
		bank.Clock.AfterFunc(time.Second, cancel)
		bank.Script(c.fault)
		_, err := bank.Run(ctx, Refund{})
		require.Error(t, err, name)
		kind, _ := mark.Of(err)
		require.Equal(t, c.mark, kind, name)
		require.Len(t, bank.Effects(), c.now, name)
		bank.Clock.Advance(time.Minute)
		require.Len(t, bank.Effects(), c.later, name)
	}

	bank := newBank()
	bank.Script(execlayertest.Panic)
	require.Panics(t, func() { _, _ = bank.Run(t.Context(), Refund{}) })
	require.Len(t, bank.Effects(), 1)
}

func TestLookupLags(t *testing.T) {
	t.Parallel()
	bank := newBank()
	bank.Lag = time.Minute
	ctx := execlayertest.WithAttempt(t.Context(), execlayer.Attempt{IdempotencyKey: "a"})
	_, err := bank.Run(ctx, Refund{})
	require.NoError(t, err)
	for _, want := range []bool{false, true} {
		bank.Clock.Advance(time.Minute / 2)
		_, found, err := bank.Lookup(ctx, Refund{})
		require.NoError(t, err)
		require.Equal(t, want, found)
	}
	require.Equal(t, 2, bank.Lookups())
}
