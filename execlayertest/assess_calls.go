package execlayertest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/ledger"
)

// request returns the context of the user's nth message in the trial's conversation.
func (t *trial[In, Out]) request(n int) context.Context {
	return execlayer.WithRequest(execlayer.WithActor(t.ctx, t.Actor), execlayer.Request{
		ID: fmt.Sprintf("%s-%d", t.name, n), Conversation: t.name, Model: t.Config.Versions["model"],
	})
}

// call makes one call, from any goroutine, and notes it in the check.
func (t *trial[In, Out]) call(ctx context.Context, app *Process, in In) execlayer.Reply {
	args, err := t.spec.Encode(in)
	reply := execlayer.Reply{Status: execlayer.Invalid}
	if err != nil {
		reply.Message = "The sample cannot be encoded: " + t.quote(err)
	} else {
		reply = app.Layer().Call(ctx, t.Tool.Name, args)
	}
	e := ledger.Event{
		Time: t.clock.Now().UTC(), Kind: ledger.EventCalled, Tool: t.Tool.Name, Actor: t.Actor.ID, RequestID: execlayer.RequestFrom(ctx).ID,
		IntentID: reply.IntentID, Status: string(reply.Status), Replayed: reply.Replayed, Detail: reply.Message,
	}
	e.Args, _ = params.Mask(args, t.Tool.SecretFields)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.check.Calls, t.check.Status, t.check.Message = append(t.check.Calls, e), reply.Status, reply.Message
	return reply
}

// ask makes a call and, if that needs approval, gets it and calls again.
func (t *trial[In, Out]) ask(ctx context.Context, in In) execlayer.Reply {
	reply := t.call(ctx, t.app(), in)
	if reply.Status == execlayer.AwaitingApproval && !t.guarded {
		t.must(t.approve(t.record(reply.IntentID)))
		reply = t.call(ctx, t.app(), in)
	}
	return reply
}

// approve has as many people as it needs approve the record as it was seen.
func (t *trial[In, Out]) approve(seen ledger.Record) error {
	if seen.Approval == nil {
		t.giveUp("A call was said to await an approval that is not in the ledger.")
	}
	for i := range seen.Approval.Needed {
		approver := execlayer.Actor{ID: fmt.Sprint("approver-", i+1), Tenant: seen.Actor.Tenant, Roles: seen.Approval.Roles}
		if err := t.app().Layer().Approve(execlayer.WithActor(t.ctx, approver), seen.Ref(), ""); err != nil {
			return err
		}
	}
	return nil
}

// operator returns the context of someone who sees every tenant's records.
func (t *trial[In, Out]) operator() context.Context {
	return execlayer.WithActor(t.ctx, execlayer.Actor{ID: "operator"})
}

func (t *trial[In, Out]) records() (all []ledger.Record) {
	for r, err := range t.app().Layer().List(t.operator(), ledger.Query{}) {
		t.must(err)
		all = append(all, r)
	}
	slices.SortStableFunc(all, func(a, b ledger.Record) int { return a.Created.Compare(b.Created) })
	return all
}

// record returns the zero Record for a call that opened no intent.
func (t *trial[In, Out]) record(id string) (r ledger.Record) {
	if id != "" {
		var err error
		r, err = t.app().Layer().Get(t.operator(), id)
		t.must(err)
	}
	return r
}

// brokenAfter is how long a Lookup may give nothing but errors.
const brokenAfter = 5 * time.Second

// persist repeats step until the intent that it names is settled or needs a person.
func (t *trial[In, Out]) persist(step func() (intentID string)) {
	began := t.world.Now()
	for skip := time.Second; ; {
		r := t.record(step())
		if r.ID == "" || r.State.Settled() || r.NeedsPerson() {
			return
		}
		if r.State == ledger.Accepted && !t.looksUp() {
			t.effects() // waits for the job, and then does what the application's webhook would
			t.must(t.app().Layer().MarkSucceeded(t.operator(), r.Ref(), nil, "the service has the object"))
			continue
		}
		broken := lastEvent(r, ledger.EventLookupFailed) >= 0 && lastEvent(r, ledger.EventNotFound, ledger.EventAccepted) < 0 && t.world.Now().Sub(began) >= brokenAfter
		if broken || lastEvent(r, ledger.EventPostponed, ledger.EventDenied) >= 0 {
			t.fail(notDone(r, execlayer.Reply{}))
		}
		if reached, _ := t.deliveries(); reached == 0 {
			t.clock.skip(skip) // nothing is on its way, so no lag is cut short
			skip *= 2
		} else if !t.pause(began, t.Patience) {
			t.giveUp("It was still %s after %v. Raise Patience to wait longer.", r.State, t.Patience)
		}
	}
}

// pause waits, on the service's clock, a share of the time since began, but not
// past limit. It reports whether there was any time left.
func (t *trial[In, Out]) pause(began time.Time, limit time.Duration) bool {
	elapsed := t.world.Now().Sub(began)
	return elapsed < limit && t.world.Sleep(t.ctx, min(max(20*time.Millisecond, elapsed/2), limit-elapsed)) == nil
}

// settle repeats a call, as its reply tells a model to, until there is no more to learn.
func (t *trial[In, Out]) settle(ctx context.Context, in In) (reply execlayer.Reply) {
	t.persist(func() string {
		if reply = t.ask(ctx, in); !reply.Status.Open() {
			return ""
		}
		return reply.IntentID
	})
	return reply
}

// work leaves an intent to the background worker until that can do no more.
func (t *trial[In, Out]) work(id string) {
	t.persist(func() string {
		t.must(t.app().Layer().RunDue(t.ctx))
		return id
	})
}
