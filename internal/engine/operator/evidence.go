package operator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// Erase erases a settled record, and then its text in the trail. In that order,
// a crash between the two leaves a ledger that verifies, and a repeat finishes the work.
func (d *Desk) Erase(ctx context.Context, seen ledger.Ref, note string) error {
	return d.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		undos, err := d.undosOf(ctx, &r)
		if err != nil {
			return err
		}
		erased, blankNow := evidence.Deferred(ctx), false
		if erased == nil {
			erased, blankNow = map[string]time.Time{}, true
		}
		for i, r := range append([]machine.Record{r}, undos...) {
			if i > 0 {
				o.Seen = machine.View(r, d.Process.Now()).Ref()
			}
			r, _, err := d.Journal.Apply(d.Journal.Trail().Along(ctx), r, machine.Erase{Order: o}, machine.Session{})
			if err != nil {
				return err
			}
			erased[r.ID] = r.Updated
		}
		if !blankNow {
			return nil
		}
		d.Journal.EmitNow()
		if err := evidence.Blank(ctx, d.Journal.DB, evidence.Blanking{Erased: erased}); err != nil {
			return fmt.Errorf("execlayer: the record is erased, but not all of its text in the audit trail; erase it again: %w", err)
		}
		return nil
	})
}

// undosOf returns the undos of r's rounds. Each has a copy of its step's
// arguments and output, so the step is not erased unless they can be too.
func (d *Desk) undosOf(ctx context.Context, r *machine.Record) ([]machine.Record, error) {
	var ids []string
	for round := range r.Round {
		ids = append(ids, machine.UndoID(&machine.Record{Record: ledger.Record{ID: r.ID, Round: round + 1}}))
	}
	undos, err := d.Journal.DB.LoadAll(ctx, ids)
	undos = slices.DeleteFunc(undos, func(u machine.Record) bool { return !u.Exists() })
	for _, u := range undos {
		if why := u.Unerasable(); why != "" {
			return nil, machine.NotErasable(fmt.Sprintf("its undo %s has the same arguments, and %s", u.ID, why))
		}
	}
	return undos, err
}

// A checkpoint on a timer should not read years of trail each time. An event is
// stored long after its time only when a clock is wrong, the ledger was down, or
// an expiry went unnoticed. So most look only at what is recent.
const (
	lateEvents = 10 * time.Minute
	sweepEvery = 24 * time.Hour
)

// sweep is when the last checkpoint began, and the last that read the whole trail.
type sweep struct{ last, whole time.Time }

// Checkpoint brings the log up to date, and returns its signed checkpoint.
func (d *Desk) Checkpoint(ctx context.Context, signingKey string, formerKeys []string) (_ []byte, err error) {
	s := evidence.Signing{Now: d.Process.Now}
	if s.Key, err = evidence.ParseSigner(signingKey); err != nil {
		return nil, fmt.Errorf("execlayer: the signing key: %w", err)
	}
	if s.Former, err = evidence.ParseEach("formerKeys", formerKeys); err != nil {
		return nil, err
	}
	if !d.Process.Enter(scope.Of(ctx).Process == d.Process) {
		return nil, process.ErrClosed
	}
	defer d.Process.Leave()
	// Close need not wait for it: each step is whole, and the next checkpoint goes on from there.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.Process.Closing, cancel)()

	now := d.Process.Now()
	next := sweep{now, now}
	before := d.swept.Load()
	if s.HadLog = before != nil; s.HadLog && now.Sub(before.whole).Abs() < sweepEvery {
		s.Since, next.whole = before.last.Add(-lateEvents), before.whole
	}
	d.Journal.EmitNow()
	signed, err := evidence.Checkpoint(ctx, d.Journal.DB, s)
	if signed.Begun {
		d.Process.Log.Warn("execlayer: began a new log of the audit trail; if this ledger had one before, it has been removed", "log", signed.Log)
	}
	switch {
	case err != nil && d.Process.Closed():
		return nil, process.ErrClosed
	case err != nil:
		return nil, fmt.Errorf("execlayer: %w", err)
	}
	d.swept.Store(&next)
	return signed.Note, nil
}
