package retry_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/retry"
)

func TestMarksKeepNilTextAndIdentity(t *testing.T) {
	t.Parallel()
	cause := &fs.PathError{Op: "open", Path: "x", Err: io.EOF}
	after := func(err error) error { return retry.After(err, time.Second) }
	for _, with := range []func(error) error{retry.NotApplied, retry.Refused, retry.RefusedUnderKey, after, mark.Hide} {
		require.NoError(t, with(nil))
		require.EqualError(t, with(cause), cause.Error())
		require.ErrorIs(t, with(cause), io.EOF)
		var found *fs.PathError
		require.ErrorAs(t, with(cause), &found)
		require.Same(t, cause, found)
	}
}

type chainLoop struct{ error }

func (l chainLoop) Unwrap() error { return l }

type treeLoop struct{ error }

func (l treeLoop) Unwrap() []error { return []error{retry.Refused(io.EOF), l, l} }

type noBranches struct{ error }

func (noBranches) Unwrap() []error { return nil }

func TestWhatAnErrorProves(t *testing.T) {
	t.Parallel()
	plain := io.EOF
	notApplied, refused, underKey := retry.NotApplied(plain), retry.Refused(plain), retry.RefusedUnderKey(plain)
	for name, c := range map[string]struct {
		err  error
		kind mark.Kind
		wait time.Duration
	}{
		"nil":                    {},
		"unmarked":               {err: plain},
		"wrapped":                {err: fmt.Errorf("a: %w", underKey), kind: mark.RefusedUnderKey},
		"flattened":              {err: errors.New(refused.Error())},
		"outer is weaker":        {err: retry.NotApplied(refused), kind: mark.NotApplied},
		"outer is stronger":      {err: retry.Refused(notApplied), kind: mark.Refused},
		"wait alone":             {err: retry.After(plain, 5), wait: 5},
		"negative wait":          {err: retry.After(plain, -5)},
		"longest wait":           {retry.After(retry.NotApplied(retry.After(plain, 9)), 5), mark.NotApplied, 9},
		"weakest branch":         {err: errors.Join(underKey, notApplied, refused), kind: mark.NotApplied},
		"unmarked branch":        {err: errors.Join(plain, retry.After(refused, 7)), wait: 7},
		"two %w":                 {err: fmt.Errorf("%w: %w", refused, plain)},
		"marked as a whole":      {err: retry.Refused(errors.Join(plain, plain)), kind: mark.Refused},
		"no branches":            {err: noBranches{plain}},
		"hidden":                 {err: mark.Hide(retry.After(refused, 5))},
		"marked outside a hide":  {err: retry.NotApplied(mark.Hide(refused)), kind: mark.NotApplied},
		"endless chain":          {err: chainLoop{plain}},
		"endless tree":           {err: treeLoop{plain}},
		"marked, endless inside": {err: retry.Refused(treeLoop{plain}), kind: mark.Refused},
	} {
		kind, wait := mark.Of(c.err)
		require.Equal(t, c.kind, kind, name)
		require.Equal(t, c.wait, wait, name)
	}
}

func TestBackoffDoublesUpToMaxLessJitter(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	for _, c := range []struct {
		policy  retry.Policy
		attempt int
		ceiling time.Duration
	}{
		{retry.Policy{}, math.MinInt, 200 * ms},
		{retry.Policy{}, 1, 200 * ms},
		{retry.Policy{}, 2, 400 * ms},
		{retry.Policy{}, 6, 6400 * ms},
		{retry.Policy{}, 7, 10 * time.Second},
		{retry.Policy{}, math.MaxInt, 10 * time.Second},
		{retry.Policy{Initial: -1, Max: -1}, 1, 200 * ms},
		{retry.Policy{Initial: time.Hour, Max: time.Minute}, 1, time.Minute},
		{retry.Policy{Initial: time.Hour, Max: math.MaxInt64}, 40, math.MaxInt64},
	} {
		waits := map[time.Duration]bool{}
		for seed := range uint64(100) {
			wait := c.policy.Backoff(c.attempt, seed)
			require.Equal(t, wait, c.policy.Backoff(c.attempt, seed))
			require.LessOrEqual(t, wait, c.ceiling, "%+v", c)
			require.GreaterOrEqual(t, wait, c.ceiling/2, "%+v", c)
			waits[wait] = true
		}
		require.Greater(t, len(waits), 90, "seeds spread the waits")
	}
}
