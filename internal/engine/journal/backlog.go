package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// flushDelay is how long audit events, and outcomes that the ledger would not
// take, wait in memory. It is real time: the ledger is not on the Clock.
const flushDelay = 200 * time.Millisecond

// backlog is what the layer has yet to store and no caller waits for.
type backlog struct {
	trail *records.Trail

	mu        sync.Mutex
	ends      map[string][]Unsaved // by intent
	stopTimer func() bool          // set while a flush is scheduled
	failure   error                // of the last write of the trail
	hurried   bool                 // that flush is due at once, or the last one failed
}

// Unsaved is the end of an attempt that is not in the ledger yet. Dropping it
// would turn a known outcome into an unknown for a person to settle.
type Unsaved struct {
	Terms   *machine.Terms // what its tool declares
	End     machine.Returned
	HeardBy *machine.Caller // who was told of it anyway; only a success can be
	Unsure  bool            // a failed write of it may have applied, as heard, though its caller was told Unknown
}

// schedule arranges a flush: soon, or at once if the trail is filling up.
func (j *Journal) schedule(hurry bool) {
	b := &j.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	delay := flushDelay
	if hurry && !b.hurried && (b.stopTimer == nil || b.stopTimer()) {
		delay, b.hurried, b.stopTimer = 0, true, nil
	}
	if b.stopTimer != nil || j.proc.Closed() {
		return
	}
	b.stopTimer = process.RealClock{}.AfterFunc(delay, func() {
		if !j.proc.Enter(false) {
			return
		}
		defer j.proc.Leave()
		b.mu.Lock()
		b.stopTimer = nil
		b.mu.Unlock()
		err := j.flush()
		b.mu.Lock()
		b.hurried = err != nil // hurrying a ledger that fails would spin
		b.mu.Unlock()
		if err != nil {
			j.proc.Complain("execlayer: cannot write the ledger; trying again", err)
			j.schedule(false)
		}
	})
}

// Keep takes an attempt's end, and stores it as soon as the ledger allows.
func (j *Journal) Keep(u Unsaved) {
	b, id := &j.backlog, u.End.Claimed.ID
	b.mu.Lock()
	b.ends[id] = append(b.ends[id], u)
	b.mu.Unlock()
	j.schedule(false)
}

// KeepLate is Keep for an attempt that outlived its drive, and perhaps the layer.
func (j *Journal) KeepLate(u Unsaved) {
	j.Keep(u)
	if !j.proc.Enter(true) {
		j.proc.Log.Warn("execlayer: a tool returned after Close, and its outcome is not recorded", "intent", u.End.Claimed.ID)
		return
	}
	defer j.proc.Leave()
	j.Save(context.Background(), u.End.Claimed.ID)
}

// EndOf returns the unsaved end of r's running attempt, if this process has it.
func (j *Journal) EndOf(r *machine.Record) (machine.Returned, bool) {
	b := &j.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, u := range b.ends[r.ID] {
		if u.End.Claimed.Token == r.Token {
			return u.End, true
		}
	}
	return machine.Returned{}, false
}

// Save tries to store what this process knows of an intent, before it acts on
// less. What cannot be stored waits for the next flush.
func (j *Journal) Save(ctx context.Context, id string) { _ = j.saveEnds(ctx, id) }

func (j *Journal) saveEnds(ctx context.Context, id string) error {
	b := &j.backlog
	b.mu.Lock()
	ends := slices.Clone(b.ends[id])
	b.mu.Unlock()
	for _, u := range ends {
		// Two goroutines may store one end; the second changes nothing that matters.
		r, _, err := j.ApplyTo(ctx, id, u.End, machine.Session{Terms: u.Terms, Caller: u.HeardBy})
		if err == nil && u.Unsure && r.State == ledger.Failed && r.Serial == u.End.Claimed.Serial {
			_, _, err = j.Apply(ctx, r, machine.Missed{}, machine.Session{})
		}
		if err == nil && u.End.OK {
			err = j.UndoneLate(ctx, &r)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		b.mu.Lock()
		if b.ends[id] = slices.DeleteFunc(b.ends[id], func(o Unsaved) bool { return o.End.Claimed == u.End.Claimed }); len(b.ends[id]) == 0 {
			delete(b.ends, id)
		}
		b.mu.Unlock()
	}
	return nil
}

// SaveAll is Save for every intent. It gives up after a few errors, since a
// ledger that is down would otherwise be waited for once for each.
func (j *Journal) SaveAll() error {
	j.backlog.mu.Lock()
	ids := slices.Sorted(maps.Keys(j.backlog.ends))
	j.backlog.mu.Unlock()
	var errs []error
	for _, id := range ids {
		if err := j.saveEnds(context.Background(), id); err != nil {
			if errs = append(errs, fmt.Errorf("the outcome of intent %s is not recorded: %w", id, err)); len(errs) == 3 {
				break
			}
		}
	}
	return errors.Join(errs...)
}

func (j *Journal) flush() error { return errors.Join(j.SaveAll(), j.flushTrail()) }

func (j *Journal) flushTrail() error {
	dropped, err := j.backlog.trail.Flush(context.Background())
	j.backlog.mu.Lock()
	j.backlog.failure = err
	j.backlog.mu.Unlock()
	if dropped > 0 {
		j.proc.Log.Error("execlayer: audit events were lost while the ledger could not be written", "events", dropped)
	}
	return err
}

// Failure returns why the last write of the audit trail failed, or nil if it did
// not. Every call leaves an event to write, and a failed write is tried again until
// it works. So this follows whether the ledger takes writes, whatever ails any one record.
func (j *Journal) Failure() error {
	j.backlog.mu.Lock()
	defer j.backlog.mu.Unlock()
	return j.backlog.failure
}

// Close makes the last flush, once nothing else is running.
func (j *Journal) Close() error {
	b := &j.backlog
	b.mu.Lock()
	if b.stopTimer != nil {
		b.stopTimer()
	}
	b.mu.Unlock()
	if err := j.flush(); err != nil {
		return fmt.Errorf("execlayer: %w", err)
	}
	return nil
}
