package execlayer

import (
	"context"
	"sync"
	"time"
)

// Clock is a layer's source of time. Package execlayertest has a fake one.
// Watching for other processes and retrying the ledger run on real time;
// everything else runs on the Clock.
type Clock interface {
	Now() time.Time
	// Sleep returns nil after d, or the context's error if that ends first.
	Sleep(ctx context.Context, d time.Duration) error
	// AfterFunc calls f after d, unless stop is called first. f may block, and
	// may use the clock.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

type realClock struct{}

func (realClock) Now() time.Time { return time.Now() } //nolint:forbidigo // this is the real clock

func (realClock) Sleep(ctx context.Context, d time.Duration) error {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (realClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d, f).Stop //nolint:forbidigo // this is the real clock
}

// withDeadline is context.WithDeadline on the layer's clock.
func (l *Layer) withDeadline(parent context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if _, ok := l.cfg.Clock.(realClock); ok {
		return context.WithDeadline(parent, deadline)
	}
	c := &clockContext{Context: parent, done: make(chan struct{})}
	stopTimer := l.cfg.Clock.AfterFunc(deadline.Sub(l.now()), func() { c.end(context.DeadlineExceeded) })
	stopParent := context.AfterFunc(parent, func() { c.end(parent.Err()) })
	return c, func() {
		stopTimer()
		stopParent()
		c.end(context.Canceled)
	}
}

// clockContext ends by a clock other than the real one. It has its own Done
// channel, or its children would report Canceled, and it keeps its deadline to
// itself, or a real dial under a fake time would fail at once.
type clockContext struct {
	context.Context
	done chan struct{}
	once sync.Once
	err  error
}

func (c *clockContext) end(err error) {
	c.once.Do(func() {
		c.err = err
		close(c.done)
	})
}

func (c *clockContext) Done() <-chan struct{} { return c.done }

func (c *clockContext) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

// poller paces a wait for another process.
type poller struct{ gap time.Duration }

// wait sleeps on real time, a little longer each time, and reports whether ctx and the layer are still alive.
func (p *poller) wait(ctx context.Context, l *Layer) bool {
	p.gap = min(max(2*p.gap, 2*time.Millisecond), 100*time.Millisecond)
	return realClock{}.Sleep(ctx, p.gap) == nil && l.closing.Err() == nil
}
