package driver

import (
	"context"
	"errors"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/secret"
)

// within returns the context of a tool's function for r. Wrapped calls made in
// it take r's key as their request, so they replay when r is sent again.
func (v *Drive) within(ctx context.Context, r *machine.Record, n scope.Nest) context.Context {
	s := scope.Of(ctx)
	s.Outer, s.Nest, s.Within = r.IdempotencyKey, n, v.tool.Title()
	return scope.WithAttempt(s.Into(ctx), scope.Attempt{
		IntentID: r.ID, IdempotencyKey: r.IdempotencyKey, Number: r.Attempts, FirstSent: r.FirstSent, RemoteID: r.RemoteID,
	})
}

// notSent is the result of a claim under which the tool was never run.
func notSent(claimed *machine.Record, why string) machine.Returned {
	return machine.Returned{Claimed: claimed, Unsent: why, Result: machine.Result{Failed: true, Mark: mark.NotApplied, Detail: why}}
}

// run makes the attempt that the drive has just claimed, and records its end.
func (v *Drive) run() error {
	d, claimed := v.driver, v.rec
	v.session.Sent++
	in, err := d.Keys.OpenInput(&claimed)
	if now := d.Process.Now(); err != nil || now.Before(claimed.Latest) || !now.Before(claimed.Lease) || !now.Before(claimed.Deadline) {
		// The process was frozen, or the write was slow, or the clock went back and
		// cannot say. Another may have taken over, and sending now would double its effect.
		return v.record(notSent(&claimed, "storing its claim took longer than the Lease or the Timeout allows"))
	}
	nested := &nest{journal: d.Journal, claimed: &claimed}
	ctx, abandon := context.WithCancel(v.within(v.authorized, &claimed, nested))
	lease := keepLease(d.Process, d.Journal, &claimed, abandon)
	running := tool.Invoke(ctx, d.Process, claimed.Deadline, v.tool.Run, in)
	ended := func(r tool.Returned) machine.Returned {
		lease.stop()
		abandon()
		_, last := errors.AsType[scope.CallersMove](r.Err)
		return machine.Returned{Claimed: &claimed, Nested: nested.end(r), Last: last, Result: v.toStore(in, r)}
	}

	r := running.Wait()
	v.own, v.cause = r.Out, r.Err
	if !r.Overran {
		return v.record(ended(r))
	}
	// The tool may still succeed, and that news must be kept. It cannot be stopped, so Close does not wait for it.
	go func() { d.Journal.KeepLate(journal.Unsaved{Terms: &v.tool.Terms, End: ended(running.Late())}) }()
	return v.refresh()
}

// record stores an attempt's end. If the ledger will not take it, the journal keeps trying.
func (v *Drive) record(end machine.Returned) error {
	err := v.step(end)
	if err == nil {
		return nil
	}
	unsaved := journal.Unsaved{Terms: &v.tool.Terms, End: end, Unsure: errors.Is(err, records.ErrUncertain)}
	v.mu.Lock()
	if v.session.Caller != nil && v.left == "" {
		if v.answered.Store(true); end.OK {
			unsaved.HeardBy = v.session.Caller
		}
	}
	v.mu.Unlock()
	v.driver.Journal.Keep(unsaved)
	return err
}

// disclaim takes back a claim that may have been stored, and under which nothing
// was sent. Left alone, it would lapse into an unknown for a person to settle.
func (v *Drive) disclaim(claimed machine.Record) {
	v.driver.Journal.Keep(journal.Unsaved{Terms: &v.tool.Terms, End: notSent(&claimed, "the ledger did not confirm its claim")})
}

// toStore turns what a tool's function returned into what is stored of it, with its secrets masked.
func (v *Drive) toStore(in secret.Input, r tool.Returned) machine.Result {
	known := in.Secrets(&v.tool.Terms)
	switch {
	case r.Err != nil:
		return machine.Result{
			Failed: true, Mark: r.Mark, Wait: r.Wait, RemoteID: known.Scrub(r.Job),
			Detail: tool.Quote(v.driver.Process.Log, r.Err, known, known.Text(r.Err)),
		}
	case r.Out == nil:
		return machine.Result{}
	}
	// An output that cannot be stored leaves a success without one.
	stored, _ := v.driver.Keys.SealOutput(v.id, r.Out.JSON, v.tool.Terms.SecretOutput, &known)
	res := machine.Result{OK: true, Output: stored, RemoteID: known.Scrub(r.Out.RemoteID)}
	for _, id := range r.Out.Copies {
		res.Copies = append(res.Copies, known.Scrub(id))
	}
	return res
}
