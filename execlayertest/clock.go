package execlayertest

import (
	"context"
	"math"
	"slices"
	"sort"
	"sync"
	"time"
)

// Clock is an [execlayer.Clock] that moves only when told to, or when something
// sleeps on it. It is safe for concurrent use, and its callbacks may use it.
type Clock struct {
	mu      sync.Mutex
	wall    time.Time
	elapsed time.Duration // what timers run on: Set does not change it
	timers  []*timer      // by due time, then in the order they were set
}

type timer struct {
	due time.Duration
	f   func()
}

// NewClock returns a clock that reads 09:00 UTC on Monday, 5 January 2026.
func NewClock() *Clock {
	return &Clock{wall: time.Date(2026, time.January, 5, 9, 0, 0, 0, time.UTC)}
}

// Now returns the clock's time.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wall
}

// Set makes the clock read t, which may be in its past. As when a machine's
// clock is corrected, no timer fires and each keeps the time it had left.
func (c *Clock) Set(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wall = t
}

// Advance moves the clock forward by d. On the way it calls each callback that
// falls due, at its time, and waits for it; so a layer's background work is
// done when Advance returns. Work that sleeps can take the clock further than d.
// Advance(0) runs what is due already.
func (c *Clock) Advance(d time.Duration) { _ = c.Sleep(context.Background(), d) }

// Sleep does not wait: it advances the clock by d, and stops early, with the
// context's error, at the callback that ends ctx. Sleeps that overlap share the
// time that passes.
func (c *Clock) Sleep(ctx context.Context, d time.Duration) error {
	c.mu.Lock()
	until := c.after(d)
	c.mu.Unlock()
	for ctx.Err() == nil {
		f := c.step(until)
		if f == nil {
			return nil
		}
		f()
	}
	return ctx.Err()
}

// step moves to the first timer due by until and returns its callback or, with
// none, moves to until.
func (c *Clock) step(until time.Duration) (f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.timers) > 0 && c.timers[0].due <= max(until, c.elapsed) {
		until, f = c.timers[0].due, c.timers[0].f
		c.timers = slices.Delete(c.timers, 0, 1)
	}
	if until > c.elapsed {
		c.wall, c.elapsed = c.wall.Add(until-c.elapsed), until
	}
	return f
}

// AfterFunc has f called by the Advance or Sleep that reaches d from now, and
// never by AfterFunc itself. stop reports whether it prevented the call.
func (c *Clock) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &timer{due: c.after(d), f: f}
	c.timers = slices.Insert(c.timers, sort.Search(len(c.timers), func(i int) bool { return c.timers[i].due > t.due }), t)
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		i := slices.Index(c.timers, t)
		if i >= 0 {
			c.timers = slices.Delete(c.timers, i, i+1)
		}
		return i >= 0
	}
}

// after returns the elapsed time d from now, without overflow.
func (c *Clock) after(d time.Duration) time.Duration {
	return c.elapsed + min(max(d, 0), math.MaxInt64-c.elapsed)
}
