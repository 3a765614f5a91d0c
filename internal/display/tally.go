package display

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// Counts says what the audit trail holds for some span or tool.
type Counts struct {
	// Calls counts every call: reads, repeats and refusals too.
	Calls int `json:"calls"`

	// Each round of a write counts once, under the last outcome that it reached.
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Unknown   int `json:"unknown"`
	Rejected  int `json:"rejected"`
	Undone    int `json:"undone"`

	// Prevented counts duplicates: calls that were answered from a success on
	// record, or held as a likely retry, where they would have been sent again.
	Prevented int `json:"duplicates_prevented"`
	// Found counts the lost replies whose effect a lookup found.
	Found int `json:"found_by_lookup"`
	// Refused counts calls that were denied, invalid, limited, unavailable or in conflict.
	Refused int `json:"refused"`

	// Accepted counts the rounds whose outcome the service has yet to give.
	Accepted int `json:"accepted"`
	// Doubled counts the times that a lookup found more than one effect of a round.
	Doubled int `json:"doubled"`
}

// Outcomes returns the sum of the outcomes.
func (c Counts) Outcomes() int {
	return c.Succeeded + c.Failed + c.Unknown + c.Rejected + c.Undone + c.Accepted
}

// Bucket is the counts of one step of time.
type Bucket struct {
	Start time.Time `json:"start"`
	Counts
}

// Tally is the counts of a span of time, in all, by tool and step by step.
type Tally struct {
	From    time.Time          `json:"from"`
	To      time.Time          `json:"to"`
	Step    time.Duration      `json:"-"`
	Total   Counts             `json:"total"`
	Tools   map[string]*Counts `json:"tools"` // the names are not yet safe to display
	Buckets []Bucket           `json:"buckets"`

	// TrailFrom is set if the audit trail lacks events of the span, as when its
	// retention is shorter. The counts then cover only what came from this time on.
	TrailFrom time.Time `json:"trail_from,omitzero"`
}

// maxBuckets bounds a Tally's Buckets.
const maxBuckets = 48

// Count reads the events of q, which sets After and Before, as the context's
// actor. The buckets are round steps of UTC, so the first and last may be partial.
// Transactions and undos are left out, since their steps are counted.
func Count(ctx context.Context, l *execlayer.Layer, q ledger.AuditQuery) (*Tally, error) {
	c := counter{Tally: newTally(q.After, q.Before), seed: maphash.MakeSeed(), rounds: map[uint64]outcome{}}
	c.record = func(id string) (ledger.Record, error) {
		r, err := l.Get(ctx, id)
		if errors.Is(err, execlayer.ErrNotFound) { // pruned
			return r, nil
		}
		return r, err
	}
	first := q.Before
	for e, err := range l.Audit(ctx, q) {
		if err == nil {
			err = c.add(e)
		}
		if err != nil {
			return nil, err
		}
		if e.Time.Before(first) {
			first = e.Time
		}
	}
	trimmed, err := trimmedBefore(ctx, l, q, first)
	if trimmed {
		c.TrailFrom = first
	}
	return c.Tally, err
}

// trimmedBefore reports whether some record changed in q's span before first,
// which is the earliest event that the trail has there.
func trimmedBefore(ctx context.Context, l *execlayer.Layer, q ledger.AuditQuery, first time.Time) (bool, error) {
	const unflushed = 5 * time.Second // events take a moment to reach the trail
	end := first.Add(-unflushed)
	if !end.After(q.After) {
		return false, nil
	}
	for r, err := range l.List(ctx, ledger.Query{Tool: q.Tool, UpdatedAfter: q.After, UpdatedBefore: end}) {
		if err != nil {
			return false, err
		}
		// What time alone does to a record is seen before any worker has stored it.
		byTime := []ledger.EventKind{ledger.EventExpired, ledger.EventLapsed, ledger.EventFlagged}
		if len(r.History) == 0 || !slices.Contains(byTime, r.History[len(r.History)-1].Kind) {
			return true, nil
		}
	}
	return false, nil
}

// stateAt returns where a round of r stood at t, as far as r remembers.
func stateAt(r ledger.Record, round int, t time.Time) (state ledger.State) {
	for _, e := range r.History {
		if s := reached(e); s != "" && e.Round == round && !e.Time.After(t) {
			state = s
		}
	}
	return state
}

// reached returns the state in which e left its round, or nothing if e is not about that.
func reached(e ledger.Event) ledger.State {
	switch {
	case isSuccess(e.Kind):
		return ledger.Succeeded // State may be a later round's
	case e.Kind == ledger.EventMarkedUndone:
		return ledger.Undone
	case e.Kind == ledger.EventMarkedFailed:
		return ledger.Failed
	case e.IntentID == "", e.Kind == ledger.EventAccepted && e.State != ledger.Accepted:
		return ""
	case slices.Contains([]ledger.EventKind{ledger.EventCalled, ledger.EventTold, ledger.EventNotified, ledger.EventFlagged,
		ledger.EventFlagCleared, ledger.EventSuperseded, ledger.EventLookupFailed, ledger.EventPartial, ledger.EventDoubled,
		ledger.EventRechecked, ledger.EventRecheckMissed, ledger.EventErased}, e.Kind):
		return ""
	}
	return e.State
}

func newTally(from, to time.Time) *Tally {
	t := &Tally{From: from, To: to, Step: stepFor(to.Sub(from)), Tools: map[string]*Counts{}}
	for at := from.Truncate(t.Step); at.Before(to) && len(t.Buckets) < maxBuckets; at = at.Add(t.Step) {
		t.Buckets = append(t.Buckets, Bucket{Start: at})
	}
	return t
}

func stepFor(span time.Duration) time.Duration {
	const day = 24 * time.Hour
	least := span / (maxBuckets - 2)
	for _, step := range []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 6 * time.Hour} {
		if step >= least {
			return step
		}
	}
	return least.Truncate(day) + day
}

type counter struct {
	*Tally
	seed   maphash.Seed
	rounds map[uint64]outcome // by a hash of ID and round, which keeps a million of them small
	record func(id string) (ledger.Record, error)
}

// outcome is where a round is counted.
type outcome struct {
	state  ledger.State
	bucket int // or uncounted
}

// uncounted is the bucket of an outcome that was reached before the span.
const uncounted = -1

func (c *counter) add(e ledger.Event) error {
	if strings.HasPrefix(e.Tool, "@") || len(c.Buckets) == 0 {
		return nil
	}
	bucket := min(max(0, int(e.Time.Sub(c.Buckets[0].Start)/c.Step)), len(c.Buckets)-1)
	switch e.Kind {
	case ledger.EventCalled:
		c.change(e.Tool, bucket, func(n *Counts) { n.addCall(e) })
	case ledger.EventFound:
		if c.rounds[c.key(e)].state != ledger.Accepted { // whose reply was never lost
			c.change(e.Tool, bucket, func(n *Counts) { n.Found++ })
		}
	case ledger.EventDoubled:
		c.change(e.Tool, bucket, func(n *Counts) { n.Doubled++ })
	default:
	}
	if state := reached(e); state != "" {
		return c.reach(e, outcome{state, bucket})
	}
	return nil
}

func (c *counter) key(e ledger.Event) uint64 {
	return maphash.String(c.seed, e.IntentID) + uint64(e.Round)
}

// reach moves e's round from wherever it was counted to its new outcome.
func (c *counter) reach(e ledger.Event, now outcome) error {
	key := c.key(e)
	was, seen := c.rounds[key]
	if !seen && e.Kind != ledger.EventRequested {
		// The round began before the span, and may have ended there too. A webhook
		// that adds an output to last month's success is no success of today.
		r, err := c.record(e.IntentID)
		if err != nil {
			return err
		}
		was = outcome{stateAt(r, e.Round, c.From), uncounted}
	}
	if e.Kind == ledger.EventSucceeded && proxied(e.Tool) { // only its output tells an error from a success
		r, err := c.record(e.IntentID)
		if err != nil {
			return err
		}
		if r.Round == e.Round && serverError(r) {
			now.state = ledger.Failed
		}
	}
	// Late word that a round happened does not bring back what has been undone.
	if c.rounds[key] = was; was.state == now.state || was.state == ledger.Undone {
		return nil
	}
	c.rounds[key] = now
	if was.bucket != uncounted {
		c.change(e.Tool, was.bucket, func(n *Counts) { n.addOutcome(was.state, -1) })
	}
	c.change(e.Tool, now.bucket, func(n *Counts) { n.addOutcome(now.state, 1) })
	return nil
}

func (c *counter) change(tool string, bucket int, f func(*Counts)) {
	if c.Tools[tool] == nil {
		c.Tools[tool] = new(Counts)
	}
	f(&c.Total)
	f(c.Tools[tool])
	f(&c.Buckets[bucket].Counts)
}

func (c *Counts) addCall(e ledger.Event) {
	c.Calls++
	switch s := execlayer.Status(e.Status); s {
	case execlayer.Held:
		c.Prevented++
	case execlayer.Denied, execlayer.Invalid, execlayer.Limited, execlayer.Unavailable, execlayer.Conflict:
		c.Refused++
	default:
		if s.Done() && e.Replayed {
			c.Prevented++
		}
	}
}

func (c *Counts) addOutcome(s ledger.State, n int) {
	switch s {
	case ledger.Succeeded:
		c.Succeeded += n
	case ledger.Failed:
		c.Failed += n
	case ledger.Unknown:
		c.Unknown += n
	case ledger.Rejected:
		c.Rejected += n
	case ledger.Undone:
		c.Undone += n
	case ledger.Accepted:
		c.Accepted += n
	default:
	}
}

// Warning says what the counts lack, if anything.
func (t *Tally) Warning() string {
	if t.TrailFrom.IsZero() {
		return ""
	}
	return "These counts are too low. The audit trail has nothing of this span before " + Stamp(t.TrailFrom) +
		", though intents changed then. It is kept for the application's AuditRetention."
}
