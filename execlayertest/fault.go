package execlayertest

import (
	"context"
	"errors"
	"time"

	"example.com/execlayer/retry"
)

// Fault stands between a [Service] and one request. Calling apply lets the
// request reach the service; it does so once, however often it is called. The
// tool returns the fault's error. If that is nil, the request is applied, if it
// has not been, and answered.
//
// A function of your own can do whatever those here do not, such as block on a
// channel or call [Process.Crash].
type Fault func(ctx context.Context, clock *Clock, apply func()) error

// ErrNoReply is what a tool gets from [LoseReply], [DropRequest] and
// [LandLate]. As on a real network, it does not tell them apart.
var ErrNoReply = errors.New("execlayertest: the connection closed without a reply")

// LoseReply applies the request and loses the reply.
func LoseReply(_ context.Context, _ *Clock, apply func()) error {
	apply()
	return ErrNoReply
}

// DropRequest loses the request on its way.
func DropRequest(context.Context, *Clock, func()) error { return ErrNoReply }

// LandLate gives no reply, and applies the request d later.
func LandLate(d time.Duration) Fault {
	return func(_ context.Context, clock *Clock, apply func()) error {
		clock.AfterFunc(d, apply)
		return ErrNoReply
	}
}

// requestAt is what the faults below can do to a request at its service, beyond applying it once.
type requestAt struct {
	again   func()
	halfway func()
	job     func(news error)
}

type serviceKey struct{}

func requestIn(ctx context.Context) requestAt {
	r, ok := ctx.Value(serviceKey{}).(requestAt)
	if !ok {
		panic("execlayertest: this fault needs the context that its Service gave it")
	}
	return r
}

// DeliverTwice answers the request as usual, and delivers a copy of it d later, as
// a gateway that retries does. A service that honours keys drops the copy.
func DeliverTwice(d time.Duration) Fault {
	return func(ctx context.Context, clock *Clock, apply func()) error {
		if apply(); d > 0 {
			clock.AfterFunc(d, requestIn(ctx).again)
		} else {
			requestIn(ctx).again()
		}
		return nil
	}
}

// StopHalfway applies part of the request, as a batch that breaks off does, and
// gives no reply. The next request under the same key finishes that effect.
func StopHalfway(ctx context.Context, _ *Clock, _ func()) error {
	requestIn(ctx).halfway()
	return ErrNoReply
}

// Accept answers with [retry.Accepted], and ends the job d later. If failure is
// nil the job then has its effect. Otherwise it has none, and lookups give that reason.
func Accept(remoteID string, d time.Duration, failure error) Fault {
	return func(ctx context.Context, clock *Clock, apply func()) error {
		job := requestIn(ctx).job
		job(retry.Accepted(remoteID))
		clock.AfterFunc(d, func() {
			if failure == nil {
				apply()
			} else {
				job(retry.RefusedUnderKey(failure))
			}
		})
		return retry.Accepted(remoteID)
	}
}

// Hang applies the request and never replies: it advances the clock until the
// attempt's deadline.
func Hang(ctx context.Context, clock *Clock, apply func()) error {
	apply()
	_ = clock.Sleep(ctx, 365*24*time.Hour) // outside a layer, no timer may end ctx
	<-ctx.Done()
	return ctx.Err()
}

// Panic applies the request and panics.
func Panic(_ context.Context, _ *Clock, apply func()) error {
	apply()
	panic("execlayertest: the tool panicked")
}

// Refuse applies nothing, and returns reason marked [retry.Refused].
func Refuse(reason string) Fault { return Fail(retry.Refused(errors.New(reason))) }

// NotApplied applies nothing, and returns an error marked [retry.NotApplied].
func NotApplied(context.Context, *Clock, func()) error {
	return retry.NotApplied(errors.New("execlayertest: the service is busy"))
}

// Fail applies nothing, and returns err. If that is marked
// [retry.RefusedUnderKey], a service that honours keys stores it under the key.
func Fail(err error) Fault {
	return func(context.Context, *Clock, func()) error { return err }
}
