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

	// Ahead is stored under a key of its own, since every release that shares the
	// ledger must be able to read the counter.
	Ahead Ahead
}

// Ahead is a sighting of charges that are dated in the future.
//
// Say one call is made with the clock a year fast. Its charge would count, with
// all that joined its bucket, for a year. It cannot just be moved to the present,
// since the clock that is wrong may be this one. But by either clock it was made
// before it was seen, so it counts for one span from then.
type Ahead struct {
	Seen time.Time `wire:"1"`
	From time.Time `wire:"2"` // the end of the first such bucket
	Sum  int64     `wire:"3"` // of that bucket and all after it
}

// Bucket is the sum of the charges made up to End, and after the bucket before it.
type Bucket struct {
	End    time.Time `wire:"1"`
	Amount int64     `wire:"2"`
}

const (
	bucketsPerSpan = 60
	witnesses      = 64 // later buckets that must agree that one is too old, so that a fast clock cannot empty a counter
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

// outruns reports whether b ends further in the future than rounding and ordinary
// differences between clocks explain.
func (b Bucket) outruns(c Charge) bool {
	return c.Per != 0 && b.End.Sub(c.At)-clockTolerance > c.Per
}

// Sight returns k with Ahead brought up to date for the debits of its name. The
// result must be stored even if they are refused, or the span would never begin.
func (k Counter) Sight(name string, change Change) Counter {
	if change.Forced {
		return k // a late charge has the time of its claim, and says nothing of the present
	}
	for _, c := range distinct(change.Debits) {
		if c.Name != name {
			continue
		}
		first := slices.IndexFunc(k.Buckets, func(b Bucket) bool { return b.outruns(c) })
		switch {
		case first < 0:
			k.Ahead = Ahead{}
		case k.Ahead.Seen.IsZero() || k.Buckets[first].End.Before(k.Ahead.From) || k.sumFrom(k.Ahead.From) != k.Ahead.Sum:
			from := k.Buckets[first].End
			k.Ahead = Ahead{Seen: c.At, From: from, Sum: k.sumFrom(from)}
		}
	}
	return k
}

func (k Counter) sumFrom(end time.Time) (sum int64) {
	for _, b := range k.Buckets {
		if !b.End.Before(end) {
			sum = add(sum, b.Amount)
		}
	}
	return sum
}

// asOf returns the buckets as they count against c, oldest first.
func (k Counter) asOf(c Charge) []Bucket {
	if k.Ahead.Seen.IsZero() {
		return k.Buckets
	}
	buckets := slices.Clone(k.Buckets)
	for i, b := range buckets {
		if b.outruns(c) {
			buckets[i].End = k.Ahead.Seen
		}
	}
	slices.SortStableFunc(buckets, func(a, b Bucket) int { return a.End.Compare(b.End) })
	return buckets
}

// IdleAt reports whether no charge in k has counted against any limit since t.
func (k Counter) IdleAt(t time.Time) bool {
	return k.Keep != forever && (len(k.Buckets) == 0 || t.After(k.Buckets[len(k.Buckets)-1].End.Add(k.Keep)))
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
	for _, b := range slices.Backward(k.asOf(c)) {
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
	if len(k.Buckets) == 0 && c.Per != 0 {
		// It may replace a counter that was pruned, whose charges are not in it to refund.
		k.Dropped = c.At.Add(-min(c.Per, clockTolerance))
	}
	for k.Keep != forever && len(k.Buckets) > witnesses && sooner(c.At, k.Buckets[len(k.Buckets)-witnesses].End).After(k.Buckets[0].End.Add(k.Keep)) {
		k.Dropped, k.Buckets = k.Buckets[0].End, k.Buckets[1:]
	}
	i := k.bucket(c.At)
	if i < 0 {
		i = len(k.Buckets)
	}
	if i == len(k.Buckets) || k.Buckets[i].outruns(c) {
		width := max(1, c.Per/bucketsPerSpan)
		if c.Per == 0 {
			width = time.Minute
		}
		k.Buckets = slices.Insert(k.Buckets, i, Bucket{End: c.At.Add(width - 1).Truncate(width)})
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
	i := k.bucket(c.At)
	if i < 0 {
		return k
	}
	// A bucket is older than Dropped only if it was made after a fast clock set that.
	kept := c.At.After(k.Dropped) || k.Buckets[i].End.Before(k.Dropped) && !k.Buckets[i].outruns(c)
	// A bucket that has overflowed no longer knows its sum, and stays full.
	if kept && k.Buckets[i].Amount != math.MaxInt64 {
		k.Buckets[i].Amount = max(0, k.Buckets[i].Amount-c.Amount)
	}
	return k
}

// add adds two amounts that are not negative, stopping at the largest. A sum that
// wrapped round would be negative, and would lift the limit.
func add(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }
