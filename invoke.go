package execlayer

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"example.com/execlayer/internal/mark"
)

// panicError stands for a panic in the application's code. It wraps nothing, so
// a panic with a marked error proves nothing.
type panicError struct{ value, stack string }

func (p *panicError) Error() string { return "panic: " + p.value }

// guard runs the application's code, and turns a panic into an error.
func guard(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &panicError{fmt.Sprint(v), string(debug.Stack())}
		}
	}()
	return f()
}

var errExited = errors.New("it ended its goroutine without returning")

// returned is how a tool's function ended.
type returned struct {
	out     *output
	err     error
	mark    mark.Kind
	wait    time.Duration
	overran bool // it has not ended: it is ignoring its context
}

// invocation is a tool's function running on a goroutine of its own, so that
// neither runtime.Goexit nor an ignored deadline can take the layer with it.
type invocation struct {
	ctx    context.Context
	cancel context.CancelFunc
	grace  time.Duration
	done   chan returned
}

func (l *Layer) invoke(ctx context.Context, deadline time.Time, f func(context.Context, input) (*output, error), in input) *invocation {
	v := &invocation{done: make(chan returned, 1)}
	v.grace = min(max(deadline.Sub(l.now())/10, 20*time.Millisecond), 500*time.Millisecond)
	v.ctx, v.cancel = l.withDeadline(ctx, deadline)
	go func() {
		r := returned{err: errExited}
		defer func() {
			v.done <- r
			v.cancel()
		}()
		r.err = guard(func() (err error) {
			r.out, err = f(v.ctx, in)
			r.mark, r.wait = mark.Of(err)
			return err
		})
	}()
	return v
}

// wait returns when the function does, or soon after its context ends: a
// function that heeds its context needs a moment of real time to return.
func (v *invocation) wait() returned {
	select {
	case r := <-v.done:
		return r
	case <-v.ctx.Done():
	}
	if len(v.done) > 0 {
		return <-v.done
	}
	grace := time.NewTimer(v.grace)
	defer grace.Stop()
	select {
	case r := <-v.done:
		return r
	case <-grace.C:
		return returned{err: v.ctx.Err(), overran: true}
	}
}

// sleep waits on the layer's clock, unless ctx ends or the layer is closed.
func (l *Layer) sleep(ctx context.Context, d time.Duration) error {
	if l.closing.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.closing, cancel)()
	return l.cfg.Clock.Sleep(ctx, d)
}
