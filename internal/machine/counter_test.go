package machine

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/policy"
)

var start = time.Date(2026, time.January, 5, 9, 0, 0, 0, time.UTC)

// spentSince adds up the charges made at or after from, exactly.
func spentSince(charges []Charge, from time.Time) (sum int64) {
	for _, c := range charges {
		if !c.At.Before(from) {
			sum += c.Amount
		}
	}
	return sum
}

// With a second, longer limit on the same counter, buckets are merged, which may
// only refuse more. Where hosts' clocks differ, the span shrinks by that much at most.
func TestNoSpanHoldsMoreThanItsLimit(t *testing.T) {
	t.Parallel()
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		per := []time.Duration{50, time.Second, 7 * time.Minute, 24 * time.Hour}[r.IntN(4)]
		limits := []policy.Limit{{Name: "n", Max: 10 + r.Int64N(500), Per: per}}
		skewed, merged := seed%3 == 1, seed%3 == 2
		var skew time.Duration
		if skewed {
			skew = per / 4
		}
		if merged {
			limits = append(limits, policy.Limit{Name: "n", Max: 1500, Per: per * time.Duration(r.IntN(3)*10)})
		}
		var counters map[string]Counter
		var standing []Charge
		for now, i := start, 0; i < 600; i++ {
			now = now.Add(time.Duration(r.Int64N(int64(per)/10 + 1)))
			at := now.Add(-time.Duration(r.Int64N(int64(skew) + 1)))
			limits[0].Amount = r.Int64N(11)
			debits := Charges(limits, at)
			next, err := Settle(counters, Change{Debits: debits})
			if refusal, ok := errors.AsType[*LimitError](err); ok {
				if !skewed && !merged {
					require.Greater(t, spentSince(standing, at.Add(-per-per/bucketsPerSpan))+debits[0].Amount, limits[0].Max,
						"seed %d: refused with more room than one bucket explains", seed)
				}
				if !refusal.Until.IsZero() {
					require.True(t, refusal.Until.After(at), "seed %d", seed)
					_, err := Settle(counters, Change{Debits: Charges(limits, refusal.Until)})
					require.NoError(t, err, "seed %d: no room at the time that it gave", seed)
				}
				continue
			}
			counters, standing = next, append(standing, debits[0])
			require.LessOrEqual(t, len(counters["n"].Buckets), maxBuckets)
			for _, c := range debits {
				if sum := spentSince(standing, at.Add(-c.span())); sum > c.Max && !skewed {
					require.Failf(t, "over the limit", "seed %d: %d against %+v", seed, sum, c)
				}
			}
			if r.IntN(8) == 0 {
				j := r.IntN(len(standing))
				counters, err = Settle(counters, Change{Refund: standing[j : j+1]})
				require.NoError(t, err)
				standing = slices.Delete(standing, j, j+1)
			}
		}
		for _, c := range standing {
			sum := spentSince(standing, c.At) - spentSince(standing, c.At.Add(per-skew+1))
			require.LessOrEqual(t, sum, c.Max, "seed %d: the span from %v", seed, c.At)
		}
	}
}

func TestCharging(t *testing.T) {
	t.Parallel()
	charge := func(amount, limit int64, per, after time.Duration) []Charge {
		return []Charge{{Name: "n", Amount: amount, Max: limit, Per: per, At: start.Add(after)}}
	}
	full, year := charge(10, 10, time.Hour, 0), 365*24*time.Hour
	huge := charge(math.MaxInt64, math.MaxInt64, 0, 0)
	never := &LimitError{Name: "n"}
	for name, c := range map[string]struct {
		before []Change
		next   []Charge
		want   *LimitError
	}{
		"more than the limit never fits":  {nil, charge(11, 10, time.Hour, 0), never},
		"a span includes its end":         {[]Change{{Debits: full}}, charge(1, 10, time.Hour, time.Hour), &LimitError{"n", start.Add(time.Hour + 1)}},
		"and nothing after it":            {[]Change{{Debits: full}}, charge(10, 10, time.Hour, time.Hour+1), nil},
		"no span means for ever":          {[]Change{{Debits: charge(10, 10, 0, 0)}}, charge(1, 10, 0, 100*year), never},
		"a refund makes room":             {[]Change{{Debits: full}, {Refund: full}}, full, nil},
		"a forced charge counts past Max": {[]Change{{Debits: full}, {Debits: full, Forced: true}, {Refund: full}}, charge(1, 10, 0, 0), never},
		"an overflow stays full":          {[]Change{{Debits: huge}, {Debits: huge, Forced: true}, {Refund: huge}}, charge(1, math.MaxInt64, 0, 0), never},
		"a forgotten charge refunds nothing": {
			[]Change{{Debits: full}, {Debits: charge(10, 10, time.Hour, year)}, {Refund: full}}, charge(1, 10, 0, year), never,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var counters map[string]Counter
			var err error
			for _, change := range c.before {
				counters, err = Settle(counters, change)
				require.NoError(t, err)
			}
			_, err = Settle(counters, Change{Debits: c.next})
			got, _ := errors.AsType[*LimitError](err)
			require.Equal(t, c.want, got)
		})
	}
}

// With an hourly limit beside it, a day's charges are spread over many buckets.
func TestAFastClockDoesNotEmptyADailyLimit(t *testing.T) {
	t.Parallel()
	limits := []policy.Limit{{Name: "n", Amount: 1, Max: 100, Per: time.Hour}, {Name: "n", Amount: 1, Max: 200, Per: 24 * time.Hour}}
	var counters map[string]Counter
	admitted := func(from time.Time, calls int) (n int) {
		for i := range calls {
			if next, err := Settle(counters, Change{Debits: Charges(limits, from.Add(time.Duration(i)*2*time.Minute))}); err == nil {
				counters, n = next, n+1
			}
		}
		return n
	}
	require.Equal(t, 190, admitted(start, 190))
	require.Equal(t, 5, admitted(start.AddDate(1, 0, 0), 5))
	require.Equal(t, 5, admitted(start.Add(7*time.Hour), 100))
}
