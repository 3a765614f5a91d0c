package driver

import (
	"context"
	"slices"
	"time"

	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
)

// look asks the service about a round that is in doubt or accepted, and records what it said.
func (v *Drive) look() error {
	before := v.rec
	v.session.Looked = before.Serial
	ctx, in, obstacle := v.prepare(&before)
	if obstacle != nil {
		return v.step(obstacle)
	}
	began, r := v.lookUp(ctx, &before, in)
	if err := v.step(machine.Looked{Before: &before, Began: began, Result: v.toStore(in, r)}); err != nil {
		return err
	}
	if r.Mark == mark.RefusedUnderKey {
		v.cause = r.Err
	}
	return nil
}

// recheck asks the service about a round that has ended, under that round's own
// key and arguments, and records what it said.
func (v *Drive) recheck() error {
	round := v.rec.DueRecheck()
	e := machine.Rechecked{Of: &round, Began: v.driver.Process.Now()}
	ctx, in, obstacle := v.prepare(&round)
	switch postponed, ok := obstacle.(machine.Postponed); {
	case ok:
		e.Failed, e.Detail = true, postponed.Reason
	case obstacle != nil:
		return v.step(obstacle)
	case !v.tool.Terms.Lookup:
		e.Failed, e.Detail = true, "its tool no longer has a lookup"
	default:
		var r tool.Returned
		e.Began, r = v.lookUp(ctx, &round, in)
		e.Result = v.toStore(in, r)
	}
	err := v.step(e)
	if err == nil && slices.ContainsFunc(v.rec.Change.Events, func(e ledger.Event) bool { return e.Kind == ledger.EventRecheckMissed }) {
		v.driver.Process.Log.Warn("execlayer: a recheck did not find a known success; the tool's lookup or its LookupLag may be wrong",
			"tool", v.tool.Name, "intent", v.id)
	}
	return err
}

// lookUp runs the tool's lookup, with a Timeout of its own.
func (v *Drive) lookUp(ctx context.Context, r *machine.Record, in secret.Input) (began time.Time, _ tool.Returned) {
	p := v.driver.Process
	began = p.Now()
	return began, tool.Invoke(v.within(ctx, r, nil), p, began.Add(v.tool.Terms.Timeout), v.tool.Lookup, in).Wait()
}
