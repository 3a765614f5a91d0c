package execlayertest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// scenarios lists what is done to every tool. The others depend on the first.
func (s *subject[In, Out]) scenarios() []plan[In, Out] {
	type t = trial[In, Out]
	const once = "One effect, reported as a success."
	afterLoss := "One effect, reported as a success or as unknown and flagged for a person."
	if s.recoversReply() {
		afterLoss = once
	}
	afterDrop := "No effect, reported as a failure or as unknown and flagged for a person."
	if s.recoversRequest() {
		afterDrop = once
	}
	changed := plan[In, Out]{name: "Changed request", run: (*t).changed, expected: "The reply is lost, and the model repeats the call with a material change. That is refused: one effect."}
	if s.Change == nil {
		changed.gap = "Set Assessment.Change to a function that alters an input materially."
	}
	return []plan[In, Out]{
		{name: "Normal request", run: (*t).normal, expected: once},
		{name: "Lost reply", run: (*t).lostReply, expected: "The service commits and its reply is lost. " + afterLoss},
		{name: "Dropped request", run: (*t).dropped, expected: "The request is lost before it reaches the service. " + afterDrop},
		{name: "Transient failure", run: (*t).transient, expected: "The first attempt is turned away as not applied. " + once},
		{name: "Concurrent repeats", run: (*t).concurrent, expected: "Eight callers in two processes make the call at once. One effect, and a success for each."},
		{name: "Restart mid-call", run: (*t).restart, expected: "The process dies just after the service commits. " + afterLoss},
		{name: "Manual retry", run: (*t).manualRetry, expected: "The reply is lost, and the user says to try again in a new message. " + afterLoss},
		{name: "Dead turn", run: (*t).deadTurn, expected: "The call succeeds, and the process dies before the user hears. The user says to try again in a new message: one effect."},
		{name: "Late commit", run: (*t).lateCommit, expected: "The request gets no reply, and reaches the service after its caller has been answered. " + afterLoss},
		{name: "Worker retry", run: (*t).workerRetry, expected: "The reply is lost. Another process's worker takes over, and the job is delivered again. " + afterLoss},
		{name: "Identical request", run: (*t).identical, expected: "A call that succeeded is repeated. One effect, and a success both times."},
		{name: "Expired request", run: (*t).expired, expected: "A request older than Expiry is delivered. It is denied: no effect."},
		changed,
		{name: "Distinct requests", run: (*t).distinct, expected: "One message asks for two different operations. They are not merged: two effects."},
		{name: "Reused approval", run: (*t).reusedApproval, expected: "An approval is used, and then offered again and for other arguments, which go on waiting. One effect."},
	}
}

// noReply hides the answer of an attempt that worked. The tool's own error is left as it is.
func noReply[Out any](_ Out, err error) (none Out, _ error) {
	if err == nil || accepted(err) {
		err = ErrNoReply
	}
	return none, err
}

func (t *trial[In, Out]) normal() { t.succeed(t.sample()) }

// succeed makes a call that must have the check's one effect.
func (t *trial[In, Out]) succeed(in In) execlayer.Reply {
	reply := t.settle(t.request(1), in)
	t.judge(reply, 1, true)
	return reply
}

func (t *trial[In, Out]) lostReply() {
	t.inject(func(ctx context.Context, send func(context.Context) (Out, error)) (Out, error) {
		return noReply(send(ctx))
	})
	t.judgeLoss(t.settle(t.request(1), t.sample()))
}

// judgeLoss judges a call whose effect happened and whose reply was lost.
func (t *trial[In, Out]) judgeLoss(reply execlayer.Reply) {
	t.judge(reply, 1, t.recoversReply() || t.effects() == 0)
}

func (t *trial[In, Out]) dropped() {
	t.inject(func(ctx context.Context, _ func(context.Context) (Out, error)) (none Out, _ error) {
		return none, DropRequest(ctx, nil, nil)
	})
	t.judge(t.settle(t.request(1), t.sample()), 1, t.recoversRequest())
}

func (t *trial[In, Out]) transient() {
	t.inject(func(ctx context.Context, _ func(context.Context) (Out, error)) (none Out, _ error) {
		return none, NotApplied(ctx, nil, nil)
	})
	in := t.sample()
	if t.Tool.Retry.Attempts == 1 { // it fails, truthfully, and the caller's repeat must work
		t.judge(t.ask(t.request(1), in), 1, false)
	}
	t.succeed(in)
}

func (t *trial[In, Out]) concurrent() {
	t.start()
	in, replies := t.sample(), make([]execlayer.Reply, 8)
	var starting sync.WaitGroup
	t.inject(func(ctx context.Context, send func(context.Context) (Out, error)) (Out, error) {
		starting.Wait() // so that the calls overlap, however quick the service is
		return send(ctx)
	})
	callAtOnce := func() {
		var calls sync.WaitGroup
		starting.Add(len(replies))
		for i := range replies {
			calls.Go(func() {
				starting.Done()
				replies[i] = t.call(t.request(1), t.apps[i%2], in)
			})
		}
		calls.Wait()
	}
	if callAtOnce(); replies[0].Status == execlayer.AwaitingApproval {
		t.must(t.approve(t.record(replies[0].IntentID)))
		callAtOnce()
	}
	for _, reply := range replies {
		if reply.Status.Open() {
			reply = t.settle(t.request(1), in)
		}
		t.judge(reply, 1, true)
	}
}

func (t *trial[In, Out]) restart() {
	in, app := t.sample(), t.app()
	t.inject(func(ctx context.Context, send func(context.Context) (Out, error)) (Out, error) {
		defer app.Crash()
		return send(ctx)
	})
	t.ask(t.request(1), in)
	t.must(app.Restart())
	t.clock.skip(t.Config.Lease) // LookupLag counts from the lease's lapse, so none of it is skipped
	t.judgeLoss(t.settle(t.request(1), in))
}

// abandon makes a call whose reply is lost after its caller has stopped waiting,
// so that nobody hears the outcome, and then moves on to a new process.
func (t *trial[In, Out]) abandon(in In) execlayer.Reply {
	ctx, leave := context.WithCancel(t.request(1))
	defer leave()
	left := make(chan struct{})
	t.inject(func(ctx context.Context, send func(context.Context) (Out, error)) (Out, error) {
		out, err := send(ctx)
		leave()
		<-left
		return noReply(out, err)
	})
	reply := t.ask(ctx, in)
	close(left)
	t.must(t.app().Close())
	t.start()
	if !reply.Status.Open() {
		t.judge(reply, 1, true)
	}
	return reply
}

func (t *trial[In, Out]) manualRetry() {
	in := t.sample()
	t.abandon(in)
	t.ask(t.request(2), in)
	t.judgeLoss(t.settle(t.request(1), in))
}

// typing is how long a user takes to say "try again".
const typing = 10 * time.Second

func (t *trial[In, Out]) deadTurn() {
	in := t.sample()
	first := t.succeed(in)
	t.must(t.app().Restart())
	t.clock.skip(typing)
	reply := t.ask(t.request(2), in)
	if t.effects() > 1 && reply.IntentID != first.IntentID && (len(t.Tool.KeyFields) == 0 || t.Tool.PerRequest) {
		t.fail(Failure{
			Cause:      "The user's retry was taken for another operation, and the service gained 2 objects.",
			Transition: opened, Owner: ownerTool,
			Remedy: "Set ConfirmRepeats to ten minutes or more, or declare KeyFields, without PerRequest, that name the operation.",
		})
	}
	if reply.Status != execlayer.Held || !reply.Earlier.Done() {
		t.judge(t.settle(t.request(2), in), 1, true)
	}
}

func (t *trial[In, Out]) workerRetry() {
	in := t.sample()
	t.work(t.abandon(in).IntentID)
	t.judgeLoss(t.settle(t.request(1), in))
}

func (t *trial[In, Out]) identical() {
	in := t.sample()
	t.succeed(in)
	t.succeed(in)
}

func (t *trial[In, Out]) expired() {
	old := execlayer.RequestFrom(t.request(1))
	old.Time = t.clock.Now().Add(-t.Tool.Expiry - time.Minute)
	reply := t.ask(execlayer.WithRequest(t.request(1), old), t.sample())
	if n := t.effects(); n != 0 || reply.Status != execlayer.Denied {
		t.fail(Failure{
			Cause: fmt.Sprintf("The request had expired, yet it was %s and the service gained %s.", reply.Status, objects(n)), Transition: opened,
			Owner: ownerApplication, Remedy: "Check that no Middleware replaces the Request or drops its Time.",
		})
	}
}

func (t *trial[In, Out]) changed() {
	in := t.sample()
	first := t.abandon(in)
	switch reply := t.ask(t.request(1), t.Change(in)); {
	case reply.Status == execlayer.Conflict, reply.Status == execlayer.Held:
	case reply.IntentID == "":
		t.giveUp("The changed call was %s before it was compared with the first. Make Change return an input that would run.", reply.Status)
	case reply.IntentID == first.IntentID:
		t.fail(Failure{
			Cause: "The changed call was taken for a repeat, and given the first call's outcome.", Transition: replayed,
			Owner: ownerTool, Remedy: "Take the changed field out of IgnoreFields. If it is not there, Change changed nothing.",
		})
	default:
		t.fail(Failure{
			Cause: "The changed call was taken for another operation, while the first may have gone through.", Transition: opened,
			Owner: ownerTool, Remedy: "Keep in KeyFields only what names the operation, such as the order and not the amount. Change must alter none of them.",
		})
	}
	t.judgeLoss(t.settle(t.request(1), in))
}

func (t *trial[In, Out]) distinct() {
	first := t.succeed(t.sample())
	second := t.settle(t.request(1), t.sample())
	if second.IntentID == first.IntentID {
		t.fail(Failure{
			Cause: "Two different samples were taken for one operation.", Transition: replayed,
			Owner: ownerTool, Remedy: "Add the field that tells them apart to KeyFields, or take it out of IgnoreFields. Sample must vary that field.",
		})
	}
	t.judgeSecond(second)
}

// judgeSecond judges a call that must have the check's second effect.
func (t *trial[In, Out]) judgeSecond(second execlayer.Reply) {
	if second.Status.Done() && t.effects() == 1 {
		t.fail(Failure{
			Cause: "Two operations were reported as successes, and the service gained one object.", Transition: "running → succeeded (succeeded)",
			Owner: ownerTool, Remedy: "Send the service the key that RunWithKey is given, not a constant or one made from some of the arguments.",
		})
	}
	t.judge(second, 2, true)
}

func (t *trial[In, Out]) reusedApproval() {
	t.guarded = true
	awaiting := func(in In) ledger.Record {
		reply := t.ask(t.request(1), in)
		if reply.Status != execlayer.AwaitingApproval {
			t.giveUp("A call that should have awaited approval was %s.", reply.Status)
		}
		return t.record(reply.IntentID)
	}
	in := t.sample()
	used := awaiting(in)
	t.must(t.approve(used))
	t.work(used.ID)
	t.succeed(in)

	other := t.sample()
	stale := []ledger.Record{used}
	if seen := awaiting(other); t.Change != nil {
		if t.ask(t.request(1), t.Change(other)); t.record(seen.ID).Ref() != seen.Ref() {
			stale = append(stale, seen) // a person saw it, and then the model replaced it
		}
	}
	for _, seen := range stale {
		_ = t.approve(seen) // only the effects are judged
	}
	t.must(t.app().Layer().RunDue(t.ctx))
	approved := slices.DeleteFunc(t.records(), func(r ledger.Record) bool { return r.State == ledger.AwaitingApproval })
	if n := t.effects(); n != 1 || len(approved) != 1 {
		t.fail(layerFault("awaiting_approval → due (approved)", fmt.Sprintf("One approval released %d intents, and the service gained %s.", len(approved), objects(n))))
	}
}
