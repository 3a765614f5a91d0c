package process

import (
	"context"
	"sync"
	"time"
)

// Clock is the root package's Clock, which says what each method must do.
type Clock interface {
	Now() time.Time
	Sleep(ctx context.Context, d time.Duration) error
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

// RealClock is real time. Waits for the ledger and for other processes always
// use it, since a test's fake clock does not move those.
type RealClock struct{}

// Now returns the time.
func (RealClock) Now() time.Time { return time.Now() } //nolint:forbidigo // this is the real clock

// Sleep returns nil after d, or the context's error if that ends first.
func (RealClock) Sleep(ctx context.Context, d time.Duration) error {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AfterFunc calls f after d, unless the function returned is called first.
func (RealClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d, f).Stop //nolint:forbidigo // this is the real clock
}

// Now reads the clock as stored times are: by the wall, in UTC. A monotonic
// reading would compare differently before and after it is stored.
func (p *Process) Now() time.Time { return p.Clock.Now().UTC() }

// Sleep waits on the clock, unless ctx ends or the layer is closed.
func (p *Process) Sleep(ctx context.Context, d time.Duration) error {
	if p.Closed() {
		return ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.Closing, cancel)()
	return p.Clock.Sleep(ctx, d)
}

// WithDeadline is context.WithDeadline on the clock.
func (p *Process) WithDeadline(parent context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if _, ok := p.Clock.(RealClock); ok {
		return context.WithDeadline(parent, deadline)
	}
	c := &clockContext{Context: parent, done: make(chan struct{})}
	stopTimer := p.Clock.AfterFunc(deadline.Sub(p.Now()), func() { c.end(context.DeadlineExceeded) })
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

// Poller paces a wait for another process, which can speak only through the ledger.
type Poller struct{ gap time.Duration }

// Wait sleeps on real time, a little longer each time, and reports whether ctx and the layer are still alive.
func (w *Poller) Wait(ctx context.Context, p *Process) bool {
	w.gap = min(max(2*w.gap, 2*time.Millisecond), 100*time.Millisecond)
	return RealClock{}.Sleep(ctx, w.gap) == nil && !p.Closed()
}
