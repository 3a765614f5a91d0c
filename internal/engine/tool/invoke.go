package tool

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/secret"
)

var errExited = errors.New("it ended its goroutine without returning")

// Returned is how a tool's function ended.
type Returned struct {
	Out     *Output
	Err     error
	Mark    mark.Kind     // what Err proves
	Wait    time.Duration // that Err asks for
	Job     string        // the remote id in Err, if Mark is Accepted
	Overran bool          // it has not ended: it is ignoring its context
}

// Invocation is a tool's function running on a goroutine of its own, so that
// neither runtime.Goexit nor an ignored deadline can take the layer with it.
type Invocation struct {
	ctx    context.Context
	cancel context.CancelFunc
	grace  time.Duration
	done   chan Returned
}

// Invoke starts f, with a context that ends at deadline.
func Invoke(ctx context.Context, p *process.Process, deadline time.Time, f Func, in secret.Input) *Invocation {
	v := &Invocation{done: make(chan Returned, 1)}
	v.grace = min(max(deadline.Sub(p.Now())/10, 20*time.Millisecond), 500*time.Millisecond)
	v.ctx, v.cancel = p.WithDeadline(ctx, deadline)
	go func() {
		r := Returned{Err: errExited}
		defer func() {
			v.done <- r
			v.cancel()
		}()
		r.Err = process.Guard(func() (err error) {
			r.Out, err = f(v.ctx, in)
			if r.Mark, r.Wait = mark.Of(err); r.Mark == mark.Accepted {
				r.Job = mark.RemoteID(err)
			}
			return err
		})
	}()
	return v
}

// Wait returns when the function does, or soon after its context ends: a
// function that heeds its context needs a moment of real time to return.
func (v *Invocation) Wait() Returned {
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
		return Returned{Err: v.ctx.Err(), Overran: true}
	}
}

// Late waits, for as long as it takes, for a function that overran.
func (v *Invocation) Late() Returned { return <-v.done }

// MaxQuote bounds the error that a message quotes.
const MaxQuote = 8 << 10

// Quote returns the error of a tool or a hook as a message may give it. A panic
// can hold anything, so it goes to the log, and the message says otherwise.
func Quote(log *slog.Logger, err error, known secret.Values, otherwise string) string {
	if p, ok := errors.AsType[*process.PanicError](err); ok {
		log.Error("execlayer: a tool or a hook panicked", "error", known.Text(p), "stack", p.Stack)
		return otherwise
	}
	return machine.Clip(known.Text(err), MaxQuote)
}
