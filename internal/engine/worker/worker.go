// Package worker finishes what no caller waits for: approved calls, retries,
// lookups, rollbacks, notices and retention. It keeps nothing of its own. Each
// record says when it is next due, so any process can take over from any other.
package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer/internal/engine/driver"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/engine/txn"
	"example.com/execlayer/internal/latch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

const (
	// pollInterval is how often, in real time, the worker looks for what other processes have made due.
	pollInterval = 500 * time.Millisecond
	// maxJobs bounds the records that the worker handles at once.
	maxJobs = 64
	// trimInterval is how often the audit trail's retention is applied.
	trimInterval = time.Hour
	// defaultAuditRetention applies until an application stores another.
	defaultAuditRetention = 30 * 24 * time.Hour
)

// Worker finishes what no caller waits for. A timer on the Clock follows the
// records' own timers, and a poll catches other processes' writes.
type Worker struct {
	Process *process.Process
	Journal *journal.Journal
	Tools   *tool.Registry
	Driver  *driver.Driver
	Txns    *txn.Coordinator
	Notify  func(context.Context, ledger.Record) error // may be nil
	Manual  bool                                       // it works only in RunDue

	slots   chan struct{}
	polling sync.WaitGroup

	dispatching latch.Latch // one pass at a time reads the index and starts jobs
	trimmed     time.Time

	mu        sync.Mutex
	running   map[string]chan struct{}
	armed     time.Time // when the timer fires; zero if it is not set
	stopTimer func() bool
}

// Start begins the polling. Call it once, with the exported fields set.
func (w *Worker) Start() {
	w.slots, w.running = make(chan struct{}, maxJobs), map[string]chan struct{}{}
	w.dispatching = latch.New()
	if w.Manual {
		return
	}
	w.polling.Go(func() {
		for last := w.Process.Now(); (process.RealClock{}).Sleep(w.Process.Closing, pollInterval) == nil && w.Process.Enter(false); {
			// Leave it to the timer, so that a test which is moving its clock sees one
			// pass at a time. A clock that stands still would never fire that.
			if now := w.Process.Now(); now.Equal(last) {
				w.dispatch(w.Process.Closing, &pass{}, false)
			} else {
				last = now
				w.WakeAt(now)
			}
			w.Process.Leave()
		}
	})
}

// Halt stops the worker, once its process has been closed.
func (w *Worker) Halt() {
	w.polling.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopTimer != nil {
		w.stopTimer()
	}
}

// WakeAt makes sure that a pass starts no later than at, unless that is zero.
func (w *Worker) WakeAt(at time.Time) {
	if at.IsZero() || w.Manual {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// A timer long overdue was set before the clock jumped, or the machine slept.
	covered := !w.armed.IsZero() && !at.Before(w.armed) && w.Process.Now().Sub(w.armed) < pollInterval
	if covered || w.Process.Closed() {
		return
	}
	if w.stopTimer != nil && !w.stopTimer() && !w.armed.IsZero() {
		return // it has fired, and its pass has yet to read the index
	}
	w.armed = at
	var set atomic.Bool
	w.stopTimer = w.Process.Clock.AfterFunc(max(0, at.Sub(w.Process.Now())), func() {
		if set.Load() {
			w.wake()
		} else {
			go w.wake() // the clock may be calling from inside AfterFunc, under mu
		}
	})
	set.Store(true)
}

// wake is a timed pass. It waits for its jobs, so that advancing a fake clock
// does the work that falls due; but not for ever, since a tool may itself be
// waiting for that clock to go on.
func (w *Worker) wake() {
	if !w.Process.Enter(false) {
		return
	}
	defer w.Process.Leave()
	p := &pass{timed: true}
	w.dispatch(w.Process.Closing, p, false)
	finished, done := context.WithCancel(context.Background())
	w.Process.Spawn(func() {
		p.jobs.Wait()
		done()
	})
	_ = process.RealClock{}.Sleep(finished, 3*time.Second)
}

// RunDue does now all that is due, and waits for it.
func (w *Worker) RunDue(ctx context.Context) error {
	if !w.Process.Enter(false) {
		return process.ErrClosed
	}
	defer w.Process.Leave()
	p := &pass{}
	p.fail(w.Journal.SaveAll())
	if w.drain(ctx) == nil {
		w.dispatch(ctx, p, true)
	}
	if err := w.drain(ctx); err != nil {
		return err
	}
	p.jobs.Wait()
	return errors.Join(p.errs...)
}

// drain waits for the jobs now under way.
func (w *Worker) drain(ctx context.Context) error {
	w.mu.Lock()
	jobs := slices.Collect(maps.Values(w.running))
	w.mu.Unlock()
	for _, done := range jobs {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// pass is one sweep over what is due.
type pass struct {
	timed bool
	jobs  sync.WaitGroup
	mu    sync.Mutex
	errs  []error
}

func (p *pass) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && len(p.errs) < 8 {
		p.errs = append(p.errs, err)
	}
}

// dispatch starts a job for every due record that this process can help.
func (w *Worker) dispatch(ctx context.Context, p *pass, asked bool) {
	fail := func(err error) {
		if p.fail(err); err != nil && !asked && !w.Process.Closed() {
			w.Process.Complain("execlayer: background work failed", err)
		}
	}
	w.dispatching.Lock()
	defer w.dispatching.Unlock()
	if p.timed {
		w.mu.Lock()
		w.armed = time.Time{}
		w.mu.Unlock()
	}
	now := w.Process.Now()
	for s, err := range w.Journal.DB.Due(ctx, now, w.WakeAt) {
		if fail(err); err != nil || !w.canHelp(s, now) {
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
		w.startJob(s.ID, p, fail)
	}
	if asked || now.Sub(w.trimmed).Abs() >= trimInterval {
		w.trimmed = now
		fail(w.Journal.DB.TrimEvents(ctx, now, defaultAuditRetention))
	}
}

// canHelp reports whether this process has what a record is due for. A command
// line, say, has no tools, and must leave their work to the application.
func (w *Worker) canHelp(s records.Summary, now time.Time) bool {
	due := func(t time.Time) bool { return !t.IsZero() && !t.After(now) }
	return due(s.Timers.Age) ||
		due(s.Timers.Notice) && w.Notify != nil ||
		due(s.Timers.Work) && (s.Tool == machine.TransactionTool || w.Tools.Get(s.Tool) != nil)
}

// startJob starts work on one record, unless some is under way. It is given a slot, and frees it.
func (w *Worker) startJob(id string, p *pass, fail func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running[id] != nil {
		<-w.slots
		return
	}
	done := make(chan struct{})
	w.running[id] = done
	p.jobs.Add(1)
	w.Process.Spawn(func() {
		defer func() {
			w.mu.Lock()
			delete(w.running, id)
			w.mu.Unlock()
			<-w.slots
			close(done)
			p.jobs.Done()
		}()
		if err := w.job(id); err != nil && !errors.Is(err, journal.ErrNotFound) {
			fail(fmt.Errorf("intent %s: %w", id, err))
		}
	})
}
