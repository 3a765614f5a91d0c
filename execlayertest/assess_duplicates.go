package execlayertest

import (
	"context"
	"fmt"
	"sync/atomic"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// duplicates lists the checks in which a second effect is wanted, or is beyond
// any client's power to prevent. Of the latter the layer can only tell a person.
func (s *subject[In, Out]) duplicates() (plans []plan[In, Out]) {
	type t = trial[In, Out]
	tool := s.Tool
	if tool.ConfirmRepeats > 0 && (len(tool.KeyFields) == 0 || tool.PerRequest) {
		plans = append(plans, plan[In, Out]{name: "Confirmed repeat", run: (*t).confirmedRepeat,
			expected: "The user wants the same again, the model confirms that, and its turn is delivered twice. Two effects."})
	}
	expected, gap := "One effect.", ""
	if !s.dropsCopies() {
		expected = "A second effect is flagged for a person."
		if tool.LookupAll == nil || tool.Recheck == 0 {
			gap = "Nothing that the tool declares would prevent or notice a second effect. Declare LookupAll and Recheck."
		}
	}
	plans = append(plans, plan[In, Out]{name: "Delivered twice", run: (*t).deliveredTwice, gap: gap,
		expected: "The network delivers one request twice. " + expected})
	if s.recoversReply() && !s.resends() && !tool.Irreversible { // so it acts on "not found"
		plans = append(plans, plan[In, Out]{name: "Commit after the lag", run: (*t).commitAfterLag, gap: gap,
			expected: "A request reaches the service after LookupLag, when it has been given up. " + expected})
	}
	return plans
}

func (t *trial[In, Out]) confirmedRepeat() {
	in := t.sample()
	t.succeed(in)
	held := t.ask(t.request(2), in)
	if held.Status != execlayer.Held {
		t.giveUp("The repeat was %s, not held, so there was nothing to confirm.", held.Status)
	}
	for range 2 {
		reply := t.settle(execlayer.WithReceipt(t.request(2), held.Receipt), in)
		if reply.Status == execlayer.Denied {
			t.giveUp("The application does not let a model confirm a repeat: %q.", reply.Message)
		}
		t.judgeSecond(reply)
	}
}

// delay keeps the next attempt's request from the service, with no reply, until land is called.
func (t *trial[In, Out]) delay(in In) (land func()) {
	var delayed atomic.Pointer[delivery[In, Out]]
	t.inject(func(ctx context.Context, _ func(context.Context) (Out, error)) (none Out, _ error) {
		delayed.Store(&delivery[In, Out]{ctx: context.WithoutCancel(ctx), in: in})
		return none, ErrNoReply
	})
	return func() {
		d := delayed.Load()
		if d == nil {
			t.giveUp("The call made no attempt, so there was no request to delay.")
		}
		_ = t.deliver(*d, d.attempt()) // nobody is left to hear how it ends
	}
}

func (t *trial[In, Out]) lateCommit() {
	in := t.sample()
	land := t.delay(in)
	t.ask(t.request(1), in)
	land()
	t.judgeLoss(t.settle(t.request(1), in))
}

func (t *trial[In, Out]) commitAfterLag() {
	in := t.sample()
	land := t.delay(in)
	reply := t.settle(t.request(1), in)
	t.judge(reply, 1, t.recoversRequest())
	land()
	if reply.Status.Done() {
		t.judgeCopies(reply)
	} else if t.Tool.Recheck > 0 && t.effects() > 0 {
		_, d := t.deliveries()
		t.watch(d)
		t.recheck(reply.IntentID, ledger.FlagContradicted)
	}
}

func (t *trial[In, Out]) deliveredTwice() {
	reply := t.succeed(t.sample())
	_, d := t.deliveries()
	_ = t.deliver(d, d.attempt()) // the caller has had the first copy's answer
	t.judgeCopies(reply)
}

// judgeCopies judges a success whose request the service has had twice.
func (t *trial[In, Out]) judgeCopies(reply execlayer.Reply) {
	switch {
	case t.effects() == 1:
	case t.Tool.Idempotent:
		t.fail(notIdempotent())
	case t.Tool.ServiceDedupes > 0:
		t.fail(keyIgnored())
	default:
		t.seeCopies()
		t.recheck(reply.IntentID, ledger.FlagDoubled)
	}
}

// recheck has the worker make an intent's rechecks, which must raise flag. The
// lookup has been seen to show the effects, so the wait can be skipped.
func (t *trial[In, Out]) recheck(id string, flag ledger.Flag) {
	t.clock.skip(max(t.Tool.Recheck, t.Tool.LookupLag))
	t.must(t.app().Layer().RunDue(t.ctx))
	r := t.record(id)
	if r.Flag == flag {
		t.check.Note = fmt.Sprintf("It was flagged %s.", flag)
		return
	}
	if i := lastEvent(r, ledger.EventLookupFailed); i >= 0 {
		t.fail(Failure{
			Cause: fmt.Sprintf("The recheck could not be made: %q.", r.History[i].Detail), Transition: transition(r, i),
			Owner: ownerApplication, Remedy: "Make Config.Resume build a context that the lookup accepts when no caller is waiting.",
		})
	}
	t.fail(layerFault(transition(r, len(r.History)-1), fmt.Sprintf("The lookup shows the effect, and the record was not flagged %s.", flag)))
}
