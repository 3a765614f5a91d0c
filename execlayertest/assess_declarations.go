package execlayertest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"example.com/execlayer"
)

// lagSamples is how many writes are timed against LookupLag.
const lagSamples = 5

// declarations lists the checks of what the tool declares, and what they cannot reach.
func (s *subject[In, Out]) declarations() (plans []plan[In, Out]) {
	type t = trial[In, Out]
	tool := s.Tool
	add := func(applies bool, p plan[In, Out]) {
		if applies {
			plans = append(plans, p)
		}
	}
	dedupes, looks := tool.ServiceDedupes > 0, tool.Lookup != nil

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
	add(tool.Idempotent, plan[In, Out]{name: "Repeated write", run: (*t).repeatedWrite,
		expected: "Idempotent: the request is sent again under another key. One effect."})
	add(looks, plan[In, Out]{name: "Lookup's scope", run: (*t).lookupScope,
		expected: "Lookup finds this round's effect, and takes no other for it."})
	add(looks && tool.LookupLag > 0, plan[In, Out]{name: "Lookup's lag", run: (*t).lookupLag,
		expected: fmt.Sprintf("LookupLag: each of %d effects is found within %v.", lagSamples, tool.LookupLag)})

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

// resend sends d's request again as attempt a, and fails with f on a second effect.
func (t *trial[In, Out]) resend(d delivery[In, Out], a execlayer.Attempt, f Failure) {
	err := t.sendOutside(d.ctx, a, d.in, func(ctx context.Context) (Out, error) { return t.send(ctx, d.in) })
	if t.effects() > 1 {
		t.fail(f)
	}
	if err != nil {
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
	t.judge(reply, 1, true)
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

func (t *trial[In, Out]) look(ctx context.Context, a execlayer.Attempt, in In) (out Out, found bool, err error) {
	p := Probe{Time: t.clock.Now().UTC(), Func: "Lookup", IdempotencyKey: a.IdempotencyKey, Result: "found nothing"}
	err = t.outside(ctx, a, func(ctx context.Context) (err error) {
		if out, found, err = t.Tool.Lookup(ctx, in); found {
			p.Result = "found an effect"
		}
		return err
	})
	t.probed(p, in, err)
	return out, found && err == nil, err
}

// sighting is how a lookup came to see an effect, timed from the attempt's end.
type sighting[Out any] struct {
	out           Out
	missed, found time.Duration // when the last miss and the first hit began
}

// watch looks for d's effect until it is found. One lookup begins just as LookupLag ends.
func (t *trial[In, Out]) watch(d delivery[In, Out]) (s sighting[Out]) {
	lag, answered := t.Tool.LookupLag, false
	for {
		began := t.world.Now().Sub(d.ended)
		out, found, err := t.look(d.ctx, d.attempt(), d.in)
		if found {
			s.out, s.found = out, began
			return s
		}
		if err == nil {
			s.missed, answered = began, true
		}
		broken := !answered && began >= brokenAfter
		if !broken && (lag < t.Patience && t.pause(d.ended, lag) || t.pause(d.ended, t.Patience)) {
			continue
		}
		switch {
		case err != nil:
			t.fail(lookupBroken(t.quote(err)))
		case lag > 0 && s.missed >= lag:
			t.fail(lagTooShort(fmt.Sprintf("LookupLag is %v, but Lookup had not found an effect after %v.", lag, rounded(s.missed))))
		}
		t.giveUp("Lookup had not found the effect after %v. Raise Patience to wait longer.", t.Patience)
	}
}

func (t *trial[In, Out]) lookupScope() {
	d := t.written(1)
	if s, id := t.watch(d), t.Tool.RemoteID; id != nil && id(s.out) != id(d.out) {
		t.fail(lookupTooWide("Lookup found an object with another RemoteID than the one that Run made."))
	}
	absent := func(in In, cause string) {
		if _, found, err := t.look(d.ctx, t.laterRound(d), in); found {
			t.fail(lookupTooWide(cause))
		} else if err != nil {
			t.fail(lookupBroken(t.quote(err)))
		}
	}
	absent(t.sample(), "Lookup found an operation that was never sent.")
	if !t.Tool.Idempotent { // for which an earlier write of the same value is as good
		absent(d.in, "Lookup found an earlier effect with the same arguments and another key.")
	}
}

func (t *trial[In, Out]) lookupLag() {
	var slowest time.Duration
	for n := range lagSamples {
		s := t.watch(t.written(n + 1))
		if s.missed >= t.Tool.LookupLag {
			t.fail(lagTooShort(fmt.Sprintf("LookupLag is %v, but Lookup missed an effect after %v, and found it after %v.",
				t.Tool.LookupLag, rounded(s.missed), rounded(s.found))))
		}
		slowest = max(slowest, s.found)
	}
	t.check.Note = fmt.Sprintf("The slowest was found after %v.", rounded(slowest))
}

func rounded(d time.Duration) time.Duration {
	if d < time.Millisecond {
		return d.Round(time.Microsecond)
	}
	return d.Round(time.Millisecond)
}
