package execlayertest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"example.com/execlayer"
)

// declarations lists the checks of what the tool declares, and what they cannot reach.
func (s *subject[In, Out]) declarations() (plans []plan[In, Out]) {
	type t = trial[In, Out]
	tool := s.Tool
	add := func(applies bool, p plan[In, Out]) {
		if applies {
			plans = append(plans, p)
		}
	}
	dedupes, looks := tool.ServiceDedupes > 0, s.looksUp()

	add(true, plan[In, Out]{name: "Timeout after the commit", run: (*t).timeout,
		expected: "The tool itself times out after the service has committed. Its error carries no retry mark: one effect."})
	add(dedupes, plan[In, Out]{name: "Repeated key", run: (*t).repeatedKey,
		expected: "ServiceDedupes: the request is sent again under its key. One effect."})
	add(dedupes, plan[In, Out]{name: "Overlapping key", run: (*t).overlappingKey,
		expected: "ServiceDedupes: the request is sent four times at once under one key. One effect."})
	window := plan[In, Out]{name: "Key window", run: (*t).keyWindow,
		expected: fmt.Sprintf("ServiceDedupes: the request is sent again near the end of %v. One effect.", tool.ServiceDedupes)}
	if tool.ServiceDedupes > s.Patience {
		window.gap = fmt.Sprintf("A window of %v is longer than Patience, %v. Check it against the service's documentation.", tool.ServiceDedupes, s.Patience)
	}
	add(dedupes, window)
	broken := plan[In, Out]{name: "Key after a server error", run: (*t).serverError,
		expected: "ServiceDedupes: the service commits and then answers with an error. It still drops a repeat of the key: one effect."}
	if s.FailAfterCommit == nil {
		broken.gap = "Does the service remember the key of a request that it answered with a 5xx? " +
			"If its documentation does not say so, set DedupesSuccessOnly. To test it, set Assessment.FailAfterCommit."
	}
	add(dedupes && !tool.DedupesSuccessOnly, broken)
	add(tool.Idempotent, plan[In, Out]{name: "Repeated write", run: (*t).repeatedWrite,
		expected: "Idempotent: the request is sent again under another key. One effect."})
	add(looks, plan[In, Out]{name: "Lookup's scope", run: (*t).lookupScope,
		expected: "Lookup finds this round's effect, and takes no other for it."})
	add(looks && tool.LookupLag > 0, plan[In, Out]{name: "Lookup's lag", run: (*t).lookupLag,
		expected: fmt.Sprintf("LookupLag: each of %d effects is found within %v.", lagSamples, tool.LookupLag)})
	add(tool.LookupAll != nil && !s.dropsCopies(), plan[In, Out]{name: "Lookup of two copies", run: (*t).lookupCopies,
		expected: "LookupAll: one request is sent twice under its key. It finds both effects."})
	add(looks && s.StopHalfway != nil, plan[In, Out]{name: "Lookup of half an effect", run: (*t).lookupPartial,
		expected: "A write stops halfway. The lookup returns retry.Partial, and a resend adds only what is missing."})

	add(tool.LookupLag > 0, plan[In, Out]{name: "Lag at its worst",
		expected: fmt.Sprintf("LookupLag: %v also covers a busy service, and a request that lands late.", tool.LookupLag),
		gap:      "A test service is quiet. Check it against the service's documentation and your production figures."})
	add(true, plan[In, Out]{name: "Marks on other errors",
		expected: "Every error marked NotApplied or Refused proves that the attempt did nothing.",
		gap:      "The service's own errors, such as a 502 or a 409, cannot be provoked from here. Review each retry mark in the tool."})
	add(tool.Undo != nil, plan[In, Out]{name: "Undo",
		expected: "Undo reverses the effect.", gap: "A count cannot show a reversal. Test Undo by itself, with WithAttempt."})
	return plans
}

// outside runs one of the tool's functions with no layer, as attempt a.
func (t *trial[In, Out]) outside(ctx context.Context, a execlayer.Attempt, f func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(WithAttempt(ctx, a), t.Tool.Timeout)
	defer cancel()
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic: %v", v)
		}
	}()
	return f(ctx)
}

// sendOutside has send run the tool on in with no layer, as attempt a.
func (t *trial[In, Out]) sendOutside(ctx context.Context, a execlayer.Attempt, in In, send func(context.Context) (Out, error)) error {
	p := Probe{Time: t.clock.Now().UTC(), Func: "Run", IdempotencyKey: a.IdempotencyKey, Result: "succeeded"}
	err := t.outside(ctx, a, func(ctx context.Context) error {
		_, err := send(ctx)
		return err
	})
	t.probed(p, in, err)
	return err
}

// written makes the check's nth effect through the layer, and returns the attempt that did.
func (t *trial[In, Out]) written(n int) delivery[In, Out] {
	t.judge(t.settle(t.request(1), t.sample()), n, true)
	_, d := t.deliveries()
	return d
}

func (d delivery[In, Out]) attempt() execlayer.Attempt { return execlayer.AttemptFrom(d.ctx) }

// laterRound returns the first attempt of a round of d's intent that has sent nothing.
func (t *trial[In, Out]) laterRound(d delivery[In, Out]) execlayer.Attempt {
	a := d.attempt()
	a.IdempotencyKey, a.Number, a.FirstSent = uuid.NewString(), 1, t.world.Now()
	return a
}

// deliver sends d's request as attempt a, with no layer.
func (t *trial[In, Out]) deliver(d delivery[In, Out], a execlayer.Attempt) error {
	return t.sendOutside(d.ctx, a, d.in, func(ctx context.Context) (Out, error) { return t.send(ctx, d.in) })
}

// resend sends d's request again as attempt a, and fails with f on a second effect.
func (t *trial[In, Out]) resend(d delivery[In, Out], a execlayer.Attempt, f Failure) {
	err := t.deliver(d, a)
	if t.effects() > 1 {
		t.fail(f)
	}
	if err != nil && !accepted(err) {
		t.giveUp("The repeat made no object, but it returned %s, so it may not have been dropped as a repeat.", t.quote(err))
	}
}

func (t *trial[In, Out]) repeatedKey() {
	d := t.written(1)
	t.resend(d, d.attempt(), keyIgnored())
}

func (t *trial[In, Out]) overlappingKey() {
	in := t.sample()
	t.inject(func(ctx context.Context, send func(context.Context) (Out, error)) (none Out, _ error) {
		var sends sync.WaitGroup
		for range 4 {
			sends.Go(func() {
				_ = t.sendOutside(ctx, execlayer.AttemptFrom(ctx), in, send) // a service may turn away a repeat while the first runs
			})
		}
		sends.Wait()
		return none, ErrNoReply
	})
	reply := t.settle(t.request(1), in)
	if t.effects() > 1 {
		f := keyIgnored()
		f.Cause = "ServiceDedupes is declared, but requests that overlap under one key made more than one object."
		t.fail(f)
	}
	t.judgeLoss(reply)
}

func (t *trial[In, Out]) serverError() {
	var met atomic.Bool
	t.inject(func(ctx context.Context, send func(context.Context) (Out, error)) (Out, error) {
		t.FailAfterCommit()
		out, err := send(ctx)
		met.Store(err != nil && !accepted(err))
		return out, err
	})
	reply := t.ask(t.request(1), t.sample())
	if !met.Load() {
		t.giveUp("The tool met no error. FailAfterCommit must make the service apply the next write and answer with one.")
	}
	// A lookup may have spared the layer its resend. It will not when it lags, or is down.
	if _, d := t.deliveries(); t.effects() == 1 {
		_ = t.deliver(d, d.attempt()) // a service that stored the error gives it again
	}
	if t.effects() > 1 {
		t.fail(Failure{
			Cause:      "ServiceDedupes is declared, but the service forgot the key of a request that it answered with an error, and a repeat made a second object.",
			Transition: resent, Owner: ownerTool, Remedy: "Set DedupesSuccessOnly, and declare a lookup with its LookupLag so that a doubt can still be settled.",
		})
	}
	t.judge(reply, 1, false)
}

func (t *trial[In, Out]) keyWindow() {
	d, window := t.written(1), t.Tool.ServiceDedupes
	// The layer too ends its last resend a Timeout before the window closes.
	t.must(t.world.Sleep(t.ctx, window-min(t.Tool.Timeout, window/2)-t.world.Now().Sub(d.began)))
	t.resend(d, d.attempt(), Failure{
		Cause:      fmt.Sprintf("ServiceDedupes is %v, but a repeat of the key after %v made a second object.", window, rounded(t.world.Now().Sub(d.began))),
		Transition: resent, Owner: ownerTool, Remedy: "Lower ServiceDedupes to what the service guarantees, or remove it.",
	})
}

func (t *trial[In, Out]) repeatedWrite() {
	d := t.written(1)
	t.resend(d, t.laterRound(d), notIdempotent())
}

func rounded(d time.Duration) time.Duration {
	if d < time.Millisecond {
		return d.Round(time.Microsecond)
	}
	return d.Round(time.Millisecond)
}
