package machine

import (
	"fmt"
	"math"
	"slices"
	"time"

	"example.com/execlayer/policy"
)

// Charge is one limit's cost for one round. The record keeps it, so that a
// refund gives back what was taken even if the policy has changed since.
type Charge struct {
	Name   string        `wire:"1"`
	Amount int64         `wire:"2"`
	Max    int64         `wire:"3"`
	Per    time.Duration `wire:"4"`
	At     time.Time     `wire:"5"`
}

// Charges returns what limits cost a claim made now. Limits that share a name
// share a counter and are charged once, at the largest of their amounts.
func Charges(limits []policy.Limit, now time.Time) []Charge {
	charges := make([]Charge, len(limits))
	for i, l := range limits {
		charges[i] = Charge{Name: l.Name, Max: l.Max, Per: l.Per, At: now}
		for _, other := range limits {
			if other.Name == l.Name {
				charges[i].Amount = max(charges[i].Amount, other.Amount)
			}
		}
	}
	return charges
}

// Counter is the charges against one name, in time buckets. A charge counts as
// made at its bucket's end, so rounding only ever refuses more.
type Counter struct {
	Buckets []Bucket      `wire:"1"` // oldest first
	Keep    time.Duration `wire:"2"` // the longest span ever asked about
	Dropped time.Time     `wire:"3"` // the end of the latest bucket forgotten
}

// Bucket is the sum of the charges made up to End, and after the bucket before it.
type Bucket struct {
	End    time.Time `wire:"1"`
	Amount int64     `wire:"2"`
}

const (
	bucketsPerSpan = 60
	maxBuckets     = 128
	forever        = time.Duration(math.MaxInt64)
)

// LimitError says that a charge does not fit.
type LimitError struct {
	Name  string
	Until time.Time // when it will; zero: never
}

func (e *LimitError) Error() string { return fmt.Sprintf("it would exceed the limit %q", e.Name) }

// span returns how long the charge counts against its limit.
func (c Charge) span() time.Duration {
	if c.Per == 0 {
		return forever
	}
	return c.Per
}

// Settle returns the counters, by name, after a change's refunds and debits,
// or a *LimitError. It does not modify counters. Every debit is checked before
// any is made, so a call that one limit refuses costs nothing against the others.
func Settle(counters map[string]Counter, change Change) (map[string]Counter, error) {
	next := map[string]Counter{}
	for _, c := range slices.Concat(change.Refund, change.Debits) {
		counter := counters[c.Name]
		counter.Buckets = slices.Clone(counter.Buckets)
		next[c.Name] = counter
	}
	for _, c := range distinct(change.Refund) {
		next[c.Name] = next[c.Name].refund(c)
	}
	var refusal *LimitError
	for _, c := range change.Debits {
		counter := next[c.Name]
		counter.Keep = max(counter.Keep, c.span())
		next[c.Name] = counter
		e := counter.check(c)
		if e != nil && (refusal == nil || sooner(refusal.Until, e.Until).Equal(refusal.Until) && !refusal.Until.IsZero()) {
			refusal = e // the one that lasts longest
		}
	}
	if refusal != nil && !change.Forced {
		return nil, refusal
	}
	for _, c := range distinct(change.Debits) {
		next[c.Name] = next[c.Name].debit(c)
	}
	return next, nil
}

// distinct keeps one charge for each name, since limits that share a counter must
// not be charged twice. It keeps the shortest span, whose buckets are the finest.
func distinct(charges []Charge) []Charge {
	var out []Charge
	for _, c := range charges {
		if i := slices.IndexFunc(out, func(o Charge) bool { return o.Name == c.Name }); i < 0 {
			out = append(out, c)
		} else if c.span() < out[i].span() {
			out[i] = c
		}
	}
	return out
}

// check returns nil if c fits. It counts from the newest bucket back, so the
// first bucket that does not fit is the one whose expiry makes room.
func (k Counter) check(c Charge) *LimitError {
	if c.Amount > c.Max {
		return &LimitError{Name: c.Name}
	}
	room := c.Max - c.Amount
	for _, b := range slices.Backward(k.Buckets) {
		switch {
		case c.Per != 0 && c.At.After(b.End.Add(c.Per)):
			return nil
		case b.Amount <= room:
			room -= b.Amount
		case c.Per == 0:
			return &LimitError{Name: c.Name}
		default:
			return &LimitError{Name: c.Name, Until: b.End.Add(c.Per).Add(1)}
		}
	}
	return nil
}

// bucket returns the index of the bucket that holds a charge made at t, or -1.
func (k Counter) bucket(t time.Time) int {
	return slices.IndexFunc(k.Buckets, func(b Bucket) bool { return !b.End.Before(t) })
}

// debit adds c, and forgets the buckets that no limit can still ask about.
func (k Counter) debit(c Charge) Counter {
	for k.Keep != forever && len(k.Buckets) > 0 && c.At.After(k.Buckets[0].End.Add(k.Keep)) {
		k.Dropped, k.Buckets = k.Buckets[0].End, k.Buckets[1:]
	}
	i := k.bucket(c.At)
	if i < 0 {
		width := max(1, c.Per/bucketsPerSpan)
		if c.Per == 0 {
			width = time.Minute
		}
		i, k.Buckets = len(k.Buckets), append(k.Buckets, Bucket{End: c.At.Add(width - 1).Truncate(width)})
	}
	k.Buckets[i].Amount = add(k.Buckets[i].Amount, c.Amount)
	if len(k.Buckets) > maxBuckets {
		k.Buckets = k.merged()
	}
	return k
}

// merged joins the two neighbours in the older half that are closest in time,
// which bounds a counter's size. The sum takes the later end, so it is never
// forgotten early.
func (k Counter) merged() []Bucket {
	gap := func(i int) time.Duration { return k.Buckets[i+1].End.Sub(k.Buckets[i].End) }
	best := 0
	for i := range maxBuckets / 2 {
		if gap(i) < gap(best) {
			best = i
		}
	}
	k.Buckets[best+1].Amount = add(k.Buckets[best+1].Amount, k.Buckets[best].Amount)
	return slices.Delete(k.Buckets, best, best+1)
}

// refund takes c back. A charge whose bucket has been forgotten is not taken from
// a newer one, which would make room that nobody gave up.
func (k Counter) refund(c Charge) Counter {
	// A bucket that has overflowed no longer knows its sum, and stays full.
	if i := k.bucket(c.At); i >= 0 && c.At.After(k.Dropped) && k.Buckets[i].Amount != math.MaxInt64 {
		k.Buckets[i].Amount = max(0, k.Buckets[i].Amount-c.Amount)
	}
	return k
}

// add adds two amounts that are not negative, stopping at the largest. A sum that
// wrapped round would be negative, and would lift the limit.
func add(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }
