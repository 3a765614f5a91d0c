package display

import (
	"context"
	"hash/maphash"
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
}

// Outcomes returns the sum of the five outcomes.
func (c Counts) Outcomes() int { return c.Succeeded + c.Failed + c.Unknown + c.Rejected + c.Undone }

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
}

// maxBuckets bounds a Tally's Buckets.
const maxBuckets = 48

// Count reads the events of q, which sets After and Before, as the context's
// actor. The buckets are round steps of UTC, so the first and last may be partial.
// Transactions and undos are left out, since their steps are counted.
func Count(ctx context.Context, l *execlayer.Layer, q ledger.AuditQuery) (*Tally, error) {
	c := counter{Tally: newTally(q.After, q.Before), seed: maphash.MakeSeed(), rounds: map[uint64]outcome{}}
	for e, err := range l.Audit(ctx, q) {
		if err != nil {
			return nil, err
		}
		c.add(e)
	}
	return c.Tally, nil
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
}

// outcome is where a round is counted.
type outcome struct {
	state  ledger.State
	bucket int
}

func (c *counter) add(e ledger.Event) {
	if strings.HasPrefix(e.Tool, "@") || len(c.Buckets) == 0 {
		return
	}
	bucket := min(max(0, int(e.Time.Sub(c.Buckets[0].Start)/c.Step)), len(c.Buckets)-1)
	switch e.Kind {
	case ledger.EventCalled:
		c.change(e.Tool, bucket, func(n *Counts) { n.addCall(e) })
	case ledger.EventFound:
		c.change(e.Tool, bucket, func(n *Counts) { n.Found++ })
		c.reach(e, outcome{ledger.Succeeded, bucket})
	case ledger.EventSucceeded, ledger.EventMarkedSucceeded:
		c.reach(e, outcome{ledger.Succeeded, bucket}) // State may be a later round's
	case ledger.EventTold, ledger.EventNotified, ledger.EventFlagged, ledger.EventFlagCleared, ledger.EventSuperseded:
	default:
		if e.IntentID != "" {
			c.reach(e, outcome{e.State, bucket})
		}
	}
}

// reach moves e's round from wherever it was counted to its new outcome.
func (c *counter) reach(e ledger.Event, now outcome) {
	key := maphash.String(c.seed, e.IntentID) + uint64(e.Round)
	was := c.rounds[key]
	if was.state == now.state {
		return
	}
	c.rounds[key] = now
	c.change(e.Tool, was.bucket, func(n *Counts) { n.addOutcome(was.state, -1) })
	c.change(e.Tool, now.bucket, func(n *Counts) { n.addOutcome(now.state, 1) })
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
	default:
	}
}
