package worker

import (
	"context"
	"sync/atomic"
	"time"

	"example.com/execlayer/internal/records"
)

const (
	// A sweep reads all that is due. While that is more than fewDue entries, each
	// one puts the next sweep off by sweepCost, and the passes between read only
	// what has fallen due lately. So a backlog costs a fixed share of the time.
	fewDue    = 256
	sweepCost = 100 * time.Microsecond
	// lately covers a write that was slow to commit, or came from a clock a little behind.
	lately = 2 * time.Second

	// maxQueued bounds the jobs in memory of one tool and class. The rest wait in
	// the ledger for a later sweep.
	maxQueued = 1 << 16

	// tickInterval is how long a job that got nowhere rests.
	tickInterval = time.Second
	// trimInterval is how often the audit trail's retention is applied.
	trimInterval = time.Hour
)

// pass is one look at what is due, with the jobs that come of it.
type pass struct {
	ctx   context.Context // once it ends, its queued jobs are dropped
	asked bool            // by RunDue, which returns the errors
	done  chan struct{}
	ended atomic.Int64 // jobs so far

	// Worker.mu guards these.
	pending int
	errs    []error
}

// cursor is what the passes so far have covered. Worker.scanning guards it.
type cursor struct {
	last, nextSweep time.Time
	ticked, trimmed time.Time
	tools           int64 // Worker.wrapped at the last sweep
}

// scan makes a pass. It only reads the indexes and queues jobs, so no job can hold it up.
func (w *Worker) scan(ctx context.Context, why cause) *pass {
	w.scanning.Lock()
	defer w.scanning.Unlock()
	p := &pass{ctx: ctx, asked: why == asked, done: make(chan struct{}), pending: 1}
	w.mu.Lock()
	if w.passes[p] = true; why == timed {
		w.armed = time.Time{}
	}
	w.mu.Unlock()

	// A layer with no tools and no hook, such as a console on someone's laptop,
	// only looks. If its clock were ahead, it would expire and erase for everyone.
	now, c := w.Process.Now(), &w.cursor
	if p.asked || w.Notify != nil || w.wrapped.Load() > 0 {
		w.mu.Lock()
		if why != timed || now.Sub(c.ticked).Abs() >= tickInterval {
			c.ticked = now
			w.tick()
		}
		w.mu.Unlock()
		w.queueDue(p, now)
		w.mu.Lock()
		if key := (jobKey{kind: trim}); (p.asked || now.Sub(c.trimmed).Abs() >= trimInterval) && w.jobs[key] == nil {
			c.trimmed = now
			w.add(&job{jobKey: key, pass: p}, w.reviews, laneKey{class: patient, tool: "@trim"})
		}
		w.mu.Unlock()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.startAll()
	w.leave(p)
	return p
}

// queueDue queues a review of each due record that this process can help.
func (w *Worker) queueDue(p *pass, now time.Time) {
	c, tools := &w.cursor, w.wrapped.Load()
	var from time.Time
	if !p.asked && tools == c.tools && now.Before(c.nextSweep) && !now.Before(c.last) {
		from = c.last.Add(-lately)
		w.WakeAt(c.nextSweep)
	}
	seen, left := 0, false
	var later time.Time
	for s, err := range w.Journal.DB.Due(p.ctx, from, now, w.WakeAt) {
		if p.ctx.Err() != nil {
			return
		}
		if err != nil {
			w.fail(p, err)
			continue
		}
		seen++
		left = !w.consider(p, s, now) || left
		// The index has only a record's first timer. If nothing here can serve
		// that one, the others would never be noticed.
		for _, at := range []time.Time{s.Timers.Age, s.Timers.Work, s.Timers.Notice} {
			if at.After(now) && (later.IsZero() || at.Before(later)) {
				later = at
			}
		}
	}
	if c.last = now; from.IsZero() {
		if c.tools, c.nextSweep = tools, now; seen > fewDue {
			c.nextSweep = now.Add(time.Duration(seen) * sweepCost)
		}
	}
	if left {
		w.WakeAt(c.nextSweep)
	}
	w.WakeAt(later)
}

// consider queues a review of one due record, if it needs a job that it does not
// have. It returns false if there is no room for that.
func (w *Worker) consider(p *pass, s records.Summary, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	key, hasWork := jobKey{review, s.ID}, w.needsWork(s.ID, s.Tool, s.Timers, now)
	if !hasWork && !due(s.Timers.Age, now) && !w.needsNotice(s.ID, s.Timers, now) || w.isWorking(s.ID) || !w.lacks(key, time.Time{}) {
		return true
	}
	lane := laneKey{class: patient, tool: s.Tool}
	if hasWork && justAccepted(s) {
		lane.class = prompt
	}
	if w.queued[lane] >= maxQueued && !p.asked {
		return false
	}
	w.add(&job{jobKey: key, pass: p, origin: lane}, w.reviews, lane)
	w.startAll()
	return true
}

// justAccepted guesses from the index alone that work is due because of the
// record's last event, as after an approval, and not because a wait has run out.
func justAccepted(s records.Summary) bool { return !s.Timers.Work.After(s.Updated) }

// leave counts one of p's jobs, or its scan, as done. Its caller holds mu.
func (w *Worker) leave(p *pass) {
	p.ended.Add(1)
	if p.pending--; p.pending == 0 {
		delete(w.passes, p)
		close(p.done)
	}
}

// fail reports an error to whoever asked for the pass, or else to the log.
func (w *Worker) fail(p *pass, err error) {
	if !p.asked {
		if !w.Process.Closed() {
			w.Process.Complain("execlayer: background work failed", err)
		}
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(p.errs) < 8 {
		p.errs = append(p.errs, err)
	}
}
