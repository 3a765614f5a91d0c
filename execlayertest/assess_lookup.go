package execlayertest

import (
	"context"
	"fmt"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/mark"
)

// lagSamples is how many writes are timed against LookupLag.
const lagSamples = 5

// look asks the tool's Lookup or LookupAll, with no layer, for the effects of attempt a.
func (t *trial[In, Out]) look(ctx context.Context, a execlayer.Attempt, in In) (outs []Out, err error) {
	p := Probe{Time: t.clock.Now().UTC(), Func: "Lookup", IdempotencyKey: a.IdempotencyKey, Result: "found nothing"}
	err = t.outside(ctx, a, func(ctx context.Context) (err error) {
		if t.Tool.LookupAll != nil {
			p.Func = "LookupAll"
			outs, err = t.Tool.LookupAll(ctx, in)
			return err
		}
		out, found, err := t.Tool.Lookup(ctx, in)
		if found {
			outs = []Out{out}
		}
		return err
	})
	switch {
	case err != nil:
		outs = nil
	case len(outs) == 1:
		p.Result = "found an effect"
	case len(outs) > 1:
		p.Result = fmt.Sprintf("found %d effects", len(outs))
	}
	t.probed(p, in, err)
	return outs, err
}

// lookUntil looks for d's effects until enough says to stop, or until a lookup
// that began after LookupLag has answered. It returns the last answer.
func (t *trial[In, Out]) lookUntil(d delivery[In, Out], enough func([]Out, error) bool) ([]Out, error) {
	for lag := t.Tool.LookupLag; ; {
		late := lag > 0 && t.world.Now().Sub(d.ended) >= lag
		outs, err := t.look(d.ctx, d.attempt(), d.in)
		if enough(outs, err) || late && !accepted(err) {
			return outs, err
		}
		if (lag >= t.Patience || !t.pause(d.ended, lag)) && !t.pause(d.ended, t.Patience) {
			t.giveUp("The lookup had not caught up with the service after %v. Declare LookupLag, or raise Patience.", t.Patience)
		}
	}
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
		outs, err := t.look(d.ctx, d.attempt(), d.in)
		if len(outs) > 0 {
			s.out, s.found = outs[0], began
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
	if s, id := t.watch(d), t.Tool.RemoteID; id != nil && !d.accepted && id(s.out) != id(d.out) {
		t.fail(lookupTooWide("Lookup found an object with another RemoteID than the one that Run made."))
	}
	absent := func(in In, cause string) {
		if outs, err := t.look(d.ctx, t.laterRound(d), in); len(outs) > 0 || accepted(err) || marked(err, mark.Partial) {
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

func (t *trial[In, Out]) lookupCopies() {
	d := t.written(1)
	if err := t.deliver(d, d.attempt()); t.effects() < 2 {
		t.giveUp("The service made no second object of a repeat, which %s. Choose a Sample that it would accept twice.", t.outcome(err))
	}
	t.seeCopies()
}

// outcome says how a request that was made outside the layer ended.
func (t *trial[In, Out]) outcome(err error) string {
	if err == nil {
		return "succeeded"
	}
	return "returned " + t.quote(err)
}

// seeCopies waits for LookupAll to show the two effects of the last request's key.
func (t *trial[In, Out]) seeCopies() {
	_, d := t.deliveries()
	outs, err := t.lookUntil(d, func(outs []Out, _ error) bool { return len(outs) > 1 })
	blind := Failure{Transition: "succeeded → succeeded (rechecked)", Owner: ownerTool}
	switch id := t.Tool.RemoteID; {
	case err != nil:
		t.fail(lookupBroken(t.quote(err)))
	case len(outs) == 0:
		t.fail(lagTooShort("LookupAll found neither of two effects once LookupLag had passed."))
	case len(outs) == 1:
		blind.Cause = "The service has two objects under one key, and LookupAll returned one once LookupLag had passed."
		blind.Remedy = "Make LookupAll return every match of the key, from every page, and check that LookupLag is long enough."
		t.fail(blind)
	case id != nil && id(outs[0]) != "" && id(outs[0]) == id(outs[len(outs)-1]):
		blind.Cause = "RemoteID is the same for two objects, so they would be taken for one."
		blind.Remedy = "Make RemoteID return the service's own id of the object, and not the key or an argument."
		t.fail(blind)
	}
}

func (t *trial[In, Out]) lookupPartial() {
	d := t.written(1)
	a := t.laterRound(d)
	d.in = t.sample()
	t.StopHalfway()
	if t.deliver(d, a) == nil {
		t.giveUp("The tool met no error. StopHalfway must make the service apply part of the next write, and not confirm it.")
	}
	_, d = t.deliveries()
	const remedy = "Make the lookup compare what the service has with the arguments, and return retry.Partial if only some of it is there."
	switch outs, err := t.lookUntil(d, func(outs []Out, err error) bool { return len(outs) > 0 || marked(err, mark.Partial) }); {
	case len(outs) > 0:
		t.fail(Failure{Cause: "The lookup took half an effect for a success.", Transition: "unknown → succeeded (found)", Owner: ownerTool, Remedy: remedy})
	case err == nil:
		t.fail(Failure{Cause: "The lookup took half an effect for none.", Transition: "unknown → due (not_found)", Owner: ownerTool, Remedy: remedy})
	case !marked(err, mark.Partial):
		t.fail(lookupBroken(t.quote(err)))
	}
	if t.Tool.Irreversible || t.Tool.ServiceDedupes > 0 || t.Tool.LookupLag == 0 {
		return // the layer would leave it to a person, or wait for the service to forget the key
	}
	a.Number++
	err := t.deliver(d, a)
	if n := t.effects(); n != 2 || err != nil && !accepted(err) {
		t.fail(Failure{
			Cause:      fmt.Sprintf("The resend of half an effect %s, and the service gained %s for it, not 1.", t.outcome(err), objects(n-1)),
			Transition: resent, Owner: ownerTool, Remedy: "When the Number in AttemptFrom is over 1, make Run look first and send only what is missing.",
		})
	}
	_, d = t.deliveries()
	t.watch(d)
}
