package execlayer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// flushDelay is how long audit events, and outcomes that the ledger would not
// take, wait in memory. It is real time: the ledger is not on the Clock.
const flushDelay = 200 * time.Millisecond

// backlog is what the layer has yet to store and no caller waits for.
type backlog struct {
	l     *Layer
	trail *records.Trail

	mu        sync.Mutex
	ends      map[string][]unsavedEnd // by intent
	stopTimer func() bool             // set while a flush is scheduled
	hurried   bool
	complaint string
}

// unsavedEnd is the end of an attempt that is not in the ledger yet.
type unsavedEnd struct {
	tool    *tool
	end     machine.Returned
	heardBy *machine.Caller // who was told of it anyway; only a success can be
	unsure  bool            // a failed write of it may have applied, as heard, though its caller was told Unknown
}

func (b *backlog) init(l *Layer) {
	b.l, b.trail, b.ends = l, l.db.Trail(), map[string][]unsavedEnd{}
}

// schedule arranges a flush: soon, or at once if the trail is filling up.
func (b *backlog) schedule(hurry bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delay := flushDelay
	if hurry && !b.hurried && (b.stopTimer == nil || b.stopTimer()) {
		delay, b.hurried, b.stopTimer = 0, true, nil
	}
	if b.stopTimer != nil || b.l.closing.Err() != nil {
		return
	}
	b.stopTimer = realClock{}.AfterFunc(delay, func() {
		if !b.l.enter(false) {
			return
		}
		defer b.l.leave()
		b.mu.Lock()
		b.stopTimer = nil
		b.mu.Unlock()
		err := b.flush()
		b.mu.Lock()
		b.hurried = err != nil // a failing ledger is not hurried
		b.mu.Unlock()
		if err != nil {
			b.l.complain("execlayer: cannot write the ledger; trying again", err)
			b.schedule(false)
		}
	})
}

func (b *backlog) add(u unsavedEnd) {
	b.mu.Lock()
	b.ends[u.end.Claimed.ID] = append(b.ends[u.end.Claimed.ID], u)
	b.mu.Unlock()
	b.schedule(false)
}

// endOf returns the unsaved end of r's running attempt, if this process has it.
func (b *backlog) endOf(r *machine.Record) (machine.Returned, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, u := range b.ends[r.ID] {
		if u.end.Claimed.Token == r.Token {
			return u.end, true
		}
	}
	return machine.Returned{}, false
}

// save tries to store what this process knows of an intent, before it acts on
// less. What cannot be stored waits for the next flush.
func (b *backlog) save(ctx context.Context, id string) { _ = b.saveEnds(ctx, id) }

func (b *backlog) saveEnds(ctx context.Context, id string) error {
	b.mu.Lock()
	ends := slices.Clone(b.ends[id])
	b.mu.Unlock()
	for _, u := range ends {
		// Two goroutines may store one end; the second changes nothing that matters.
		r, _, err := b.l.applyTo(ctx, id, u.end, machine.Session{Terms: &u.tool.terms, Caller: u.heardBy})
		if err == nil && u.unsure && r.State == ledger.Failed && r.Serial == u.end.Claimed.Serial {
			_, _, err = b.l.apply(ctx, r, machine.Missed{}, machine.Session{})
		}
		if err == nil && u.end.OK {
			err = b.l.undoneLate(ctx, &r)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		b.mu.Lock()
		if b.ends[id] = slices.DeleteFunc(b.ends[id], func(o unsavedEnd) bool { return o.end.Claimed == u.end.Claimed }); len(b.ends[id]) == 0 {
			delete(b.ends, id)
		}
		b.mu.Unlock()
	}
	return nil
}

// saveLate stores the end of an attempt that outlived its flight, and perhaps the layer.
func (l *Layer) saveLate(id string) {
	if !l.enter(true) {
		l.cfg.Logger.Warn("execlayer: a tool returned after Close, and its outcome is not recorded", "intent", id)
		return
	}
	defer l.leave()
	l.backlog.save(context.Background(), id)
}

func (b *backlog) saveAllEnds() error {
	b.mu.Lock()
	ids := slices.Sorted(maps.Keys(b.ends))
	b.mu.Unlock()
	var errs []error
	for _, id := range ids {
		if err := b.saveEnds(context.Background(), id); err != nil {
			if errs = append(errs, fmt.Errorf("the outcome of intent %s is not recorded: %w", id, err)); len(errs) == 3 {
				break
			}
		}
	}
	return errors.Join(errs...)
}

func (b *backlog) flush() error { return errors.Join(b.saveAllEnds(), b.flushTrail()) }

func (b *backlog) flushTrail() error {
	dropped, err := b.trail.Flush(context.Background())
	if dropped > 0 {
		b.l.cfg.Logger.Error("execlayer: audit events were lost while the ledger could not be written", "events", dropped)
	}
	return err
}

// close makes the last flush, once nothing else is running.
func (b *backlog) close() error {
	b.mu.Lock()
	if b.stopTimer != nil {
		b.stopTimer()
	}
	b.mu.Unlock()
	if err := b.flush(); err != nil {
		return fmt.Errorf("execlayer: %w", err)
	}
	return nil
}
