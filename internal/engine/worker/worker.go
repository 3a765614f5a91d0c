// Package worker finishes what no caller waits for: approved calls, retries,
// lookups, rollbacks, notices and retention. It keeps nothing of its own. Each
// record says when it is next due, so any process can take over from any other.
//
// Nothing that can hang shares a queue with anything else:
//
//	pass ─▶ review ─┬▶ work    a pool for each tool, and in it a lane for each tenant
//	                └▶ notice  one pool, with a lane for each tool and tenant
//
// A pass reads the index of what is due, and never waits for a job. A review
// reads one record, stores what time has done to it, and learns whose it is,
// which the index does not say. Only work and notices run the application's tools
// and Notify. Replicas share the work through the ledger: a send is claimed, a
// notice is taken, and a lookup has a ticket.
package worker

import (
	"context"
	"errors"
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
	"example.com/execlayer/ledger"
)

const (
	// pollInterval is how often, in real time, the worker looks for what other processes have made due.
	pollInterval = 500 * time.Millisecond
	// patience is how long, in real time, a timed pass waits for jobs of which none ends.
	patience = 3 * time.Second
)

// cause is why a pass is made.
type cause int

const (
	timed  cause = iota // the timer on the Clock fired
	polled              // the Clock is standing still
	asked               // RunDue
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

	polling sync.WaitGroup
	wrapped atomic.Int64 // tools so far

	scanning latch.Latch // one pass at a time reads the index
	cursor   cursor

	mu sync.Mutex
	schedule
	passes    map[*pass]bool // those with jobs left
	asking    int            // calls of RunDue under way
	armed     time.Time      // when the timer fires; zero if it is not set
	stopTimer func() bool
}

// Start begins the polling. Call it once, with the exported fields set.
func (w *Worker) Start() {
	w.schedule, w.passes, w.scanning = newSchedule(), map[*pass]bool{}, latch.New()
	if w.Manual {
		return
	}
	w.polling.Go(func() {
		for last := w.Process.Now(); (process.RealClock{}).Sleep(w.Process.Closing, pollInterval) == nil && w.Process.Enter(false); {
			// Leave it to the timer, so that a test which is moving its clock sees one
			// pass at a time. A clock that stands still would never fire that.
			if now := w.Process.Now(); now.Equal(last) {
				w.scan(w.Process.Closing, polled)
			} else {
				last = now
				w.WakeAt(now)
			}
			w.Process.Leave()
		}
	})
}

// ToolAdded looks for the work that an earlier process may have left for a new tool.
func (w *Worker) ToolAdded() {
	w.wrapped.Add(1)
	w.WakeAt(w.Process.Now())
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
// does the work that falls due; but only while they keep ending, since a tool
// may itself be waiting for that clock to go on.
func (w *Worker) wake() {
	if !w.Process.Enter(false) {
		return
	}
	p := w.scan(w.Process.Closing, timed)
	w.Process.Leave()
	if _, isReal := w.Process.Clock.(process.RealClock); isReal {
		return
	}
	stuck := time.NewTicker(patience)
	defer stuck.Stop()
	for ended := int64(-1); ended != p.ended.Load(); {
		ended = p.ended.Load()
		select {
		case <-p.done:
			return
		case <-w.Process.Closing.Done():
			return
		case <-stuck.C:
		}
	}
}

// RunDue does now all that is due, and waits for it.
func (w *Worker) RunDue(ctx context.Context) error {
	if !w.Process.Enter(false) {
		return process.ErrClosed
	}
	defer w.Process.Leave()
	w.ask(+1)
	defer w.ask(-1)
	unsaved := w.Journal.SaveAll()
	if err := w.drain(ctx); err != nil {
		return err
	}
	p := w.scan(ctx, asked)
	if err := w.drain(ctx); err != nil {
		return err
	}
	return errors.Join(unsaved, errors.Join(p.errs...))
}

func (w *Worker) ask(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asking += n
	w.startAll()
}

// drain waits for the jobs now queued or running, and those that come of them.
func (w *Worker) drain(ctx context.Context) error {
	w.mu.Lock()
	passes := slices.Collect(maps.Keys(w.passes))
	w.mu.Unlock()
	for _, p := range passes {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
	if w.Process.Closed() { // which drops the jobs that have not started
		return process.ErrClosed
	}
	return ctx.Err()
}
