package execlayertest

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer"
)

// realTime is the clock of a real service.
type realTime struct{}

func (realTime) Now() time.Time { return time.Now() }

func (realTime) Sleep(ctx context.Context, d time.Duration) error {
	wait, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	<-wait.Done()
	return ctx.Err()
}

func (realTime) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

// hurried is the layer's clock in a trial: the service's, but for the waits that
// were skipped. A skip fires no timer, so nothing may be running; and the
// service does not see it, so it must never stand in for the service's lag.
type hurried struct {
	execlayer.Clock
	skipped atomic.Int64
}

func (c *hurried) Now() time.Time { return c.Clock.Now().Add(time.Duration(c.skipped.Load())) }

func (c *hurried) skip(d time.Duration) { c.skipped.Add(int64(d)) }

// deadline is a context whose deadline passes on demand. It has its own Done
// channel, or its children would report Canceled.
type deadline struct {
	context.Context
	done chan struct{}
	pass func()
}

func newDeadline(parent context.Context) *deadline {
	d := &deadline{Context: parent, done: make(chan struct{})}
	d.pass = sync.OnceFunc(func() { close(d.done) })
	context.AfterFunc(parent, d.pass)
	return d
}

func (d *deadline) Done() <-chan struct{} { return d.done }

func (d *deadline) Err() error {
	if d.Context.Err() != nil {
		d.pass()
	}
	select {
	case <-d.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}
