package execlayer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer/internal/latch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
)

const (
	// pollInterval is how often, in real time, the worker looks for what other processes have made due.
	pollInterval = 500 * time.Millisecond
	// maxVisits bounds the records that the worker handles at once.
	maxVisits = 64
	// trimInterval is how often the audit trail's retention is applied.
	trimInterval = time.Hour
)

// worker finishes what no caller waits for. A timer on the Clock follows the
// records' own timers, and a poll catches other processes' writes.
type worker struct {
	l       *Layer
	slots   chan struct{}
	polling sync.WaitGroup

	dispatching latch.Latch // one pass at a time reads the index and starts visits
	trimmed     time.Time

	mu        sync.Mutex
	visiting  map[string]chan struct{}
	armed     time.Time // when the timer fires; zero if it is not set
	stopTimer func() bool
}

func (w *worker) start(l *Layer) {
	w.l, w.slots, w.visiting = l, make(chan struct{}, maxVisits), map[string]chan struct{}{}
	w.dispatching = latch.New()
	if l.cfg.NoWorker {
		return
	}
	w.polling.Go(func() {
		for last := l.now(); (realClock{}).Sleep(l.closing, pollInterval) == nil && l.enter(false); {
			// Leave it to the timer, so that a test which is moving its clock sees one
			// pass at a time. A clock that stands still would never fire that.
			if now := l.now(); now.Equal(last) {
				w.dispatch(l.closing, &pass{}, false)
			} else {
				last = now
				w.wakeAt(now)
			}
			l.leave()
		}
	})
}

func (w *worker) halt() {
	w.polling.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopTimer != nil {
		w.stopTimer()
	}
}

// wakeAt makes sure that a pass starts no later than at, unless that is zero.
func (w *worker) wakeAt(at time.Time) {
	if at.IsZero() || w.l.cfg.NoWorker {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// A timer long overdue was set before the clock jumped, or the machine slept.
	covered := !w.armed.IsZero() && !at.Before(w.armed) && w.l.now().Sub(w.armed) < pollInterval
	if covered || w.l.closing.Err() != nil {
		return
	}
	if w.stopTimer != nil && !w.stopTimer() && !w.armed.IsZero() {
		return // it has fired, and its pass has yet to read the index
	}
	w.armed = at
	var set atomic.Bool
	w.stopTimer = w.l.cfg.Clock.AfterFunc(max(0, at.Sub(w.l.now())), func() {
		if set.Load() {
			w.wake()
		} else {
			go w.wake() // the clock may be calling from inside AfterFunc, under mu
		}
	})
	set.Store(true)
}

// wake is a timed pass. It waits for its visits, so that advancing a fake clock
// does the work that falls due; but not for ever, since a tool may itself be
// waiting for that clock to go on.
func (w *worker) wake() {
	if !w.l.enter(false) {
		return
	}
	defer w.l.leave()
	p := &pass{timed: true}
	w.dispatch(w.l.closing, p, false)
	visited, done := context.WithCancel(context.Background())
	w.l.spawn(func() {
		p.visits.Wait()
		done()
	})
	_ = realClock{}.Sleep(visited, 3*time.Second)
}

// RunDue does now all that the background worker has due, and waits for it: it
// finishes accepted intents for the tools wrapped here, delivers notices and
// applies retention. It returns the ledger's errors; a tool's are in its record.
// It must not be called from a tool or a hook.
func (l *Layer) RunDue(ctx context.Context) error {
	if !l.enter(false) {
		return ErrClosed
	}
	defer l.leave()
	p := &pass{}
	p.fail(l.backlog.saveAllEnds())
	if l.worker.drain(ctx) == nil {
		l.worker.dispatch(ctx, p, true)
	}
	if err := l.worker.drain(ctx); err != nil {
		return err
	}
	p.visits.Wait()
	return errors.Join(p.errs...)
}

// drain waits for the visits now under way.
func (w *worker) drain(ctx context.Context) error {
	w.mu.Lock()
	visits := slices.Collect(maps.Values(w.visiting))
	w.mu.Unlock()
	for _, done := range visits {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// pass is one sweep over what is due.
type pass struct {
	timed  bool
	visits sync.WaitGroup
	mu     sync.Mutex
	errs   []error
}

func (p *pass) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && len(p.errs) < 8 {
		p.errs = append(p.errs, err)
	}
}

// dispatch starts a visit to every due record that this process can help.
func (w *worker) dispatch(ctx context.Context, p *pass, asked bool) {
	l := w.l
	fail := func(err error) {
		if p.fail(err); err != nil && !asked && l.closing.Err() == nil {
			l.complain("execlayer: background work failed", err)
		}
	}
	w.dispatching.Lock()
	defer w.dispatching.Unlock()
	if p.timed {
		w.mu.Lock()
		w.armed = time.Time{}
		w.mu.Unlock()
	}
	now := l.now()
	for s, err := range l.db.Due(ctx, now, w.wakeAt) {
		if fail(err); err != nil || !l.canHelp(s, now) {
			continue
		}
		if ctx.Err() != nil {
			return
		}
		select {
		case w.slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		w.visit(s.ID, p, fail)
	}
	if asked || now.Sub(w.trimmed).Abs() >= trimInterval {
		w.trimmed = now
		fail(l.db.TrimEvents(ctx, now, defaultRetention))
	}
}

func (l *Layer) canHelp(s records.Summary, now time.Time) bool {
	due := func(t time.Time) bool { return !t.IsZero() && !t.After(now) }
	return due(s.Timers.Age) ||
		due(s.Timers.Notice) && l.cfg.Notify != nil ||
		due(s.Timers.Work) && (s.Tool == machine.TransactionTool || l.tools.get(s.Tool) != nil)
}

// visit starts work on one record, unless some is under way. It is given a slot, and frees it.
func (w *worker) visit(id string, p *pass, fail func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.visiting[id] != nil {
		<-w.slots
		return
	}
	done := make(chan struct{})
	w.visiting[id] = done
	p.visits.Add(1)
	w.l.spawn(func() {
		defer func() {
			w.mu.Lock()
			delete(w.visiting, id)
			w.mu.Unlock()
			<-w.slots
			close(done)
			p.visits.Done()
		}()
		if err := w.l.attendTo(id); err != nil && !errors.Is(err, ErrNotFound) {
			fail(fmt.Errorf("intent %s: %w", id, err))
		}
	})
}
