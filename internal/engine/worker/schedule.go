package worker

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Bounds on what one worker has under way.
const (
	maxWork     = 512 // attempts, lookups and rollbacks, over all tools
	maxToolWork = 64  // those of one tool, unless it declares a bound
	maxNotices  = 64
	maxReviews  = 64

	// A record may be megabytes, and nothing says so until it is read. So only a
	// few reviews read at a time, and none starts while the others hold too much.
	maxReading     = 4
	maxReviewBytes = 16 << 20
)

// schedule is the jobs that are queued or running. Worker.mu guards it.
type schedule struct {
	jobs    map[jobKey]*job
	queued  map[laneKey]int // how many there are, by origin
	reviews *pool
	notices *pool
	tools   map[string]*pool
	pools   []*pool // the tools', in a fixed order, so that a simulation repeats
	stamp   uint64

	working        int // over all tools
	reading, bytes int // of the reviews

	// resting has the jobs that have just got nowhere, each with the Work timer
	// that it saw. They are not queued again until the next tick.
	resting map[jobKey]time.Time
}

func newSchedule() schedule {
	return schedule{
		jobs: map[jobKey]*job{}, queued: map[laneKey]int{}, resting: map[jobKey]time.Time{}, tools: map[string]*pool{},
		reviews: newPool(maxReviews), notices: newPool(maxNotices),
	}
}

func (s *schedule) nextStamp() uint64 {
	s.stamp++
	return s.stamp
}

func (s *schedule) add(j *job, p *pool, key laneKey) {
	s.jobs[j.jobKey] = j
	s.queued[j.origin]++
	j.pass.pending++
	p.add(j, key, s.nextStamp())
}

func (s *schedule) isWorking(id string) bool {
	j := s.jobs[jobKey{work, id}]
	return j != nil && j.started
}

// tick gives whatever got nowhere another chance.
func (s *schedule) tick() {
	clear(s.resting)
	s.reviews.probe, s.notices.probe = true, true
	for _, p := range s.pools {
		p.probe = true
	}
}

func due(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }

// lacks reports whether a job is neither queued for this timer nor resting from it.
func (s *schedule) lacks(key jobKey, timer time.Time) bool {
	if j := s.jobs[key]; j != nil && (j.started || j.due.Equal(timer)) {
		return false
	}
	rested, ok := s.resting[key]
	return !ok || !rested.Equal(timer)
}

// needsWork reports whether a record's Work timer calls for a job here. A process
// without the tool must leave that work to one that has it.
func (w *Worker) needsWork(id, tool string, ts machine.Timers, now time.Time) bool {
	return due(ts.Work, now) && (tool == machine.TransactionTool || w.Tools.Get(tool) != nil) && w.lacks(jobKey{work, id}, ts.Work)
}

// needsNotice is needsWork for the Notice timer. Work that is under way comes
// first, since it may settle what the notice would call a person for.
func (w *Worker) needsNotice(id string, ts machine.Timers, now time.Time) bool {
	return due(ts.Notice, now) && w.Notify != nil && !w.isWorking(id) && w.lacks(jobKey{notice, id}, time.Time{})
}

// route queues what r is due for after a job. Work never follows work in one
// pass, or a record that stays due would keep the pass going for ever.
func (w *Worker) route(after *job, r *machine.Record) {
	now, ts := w.Process.Now(), r.Timers()
	if after.kind == review && w.needsWork(r.ID, r.Tool, ts, now) {
		key := laneKey{class: patient, tenant: r.Actor.Tenant}
		if r.State == ledger.Due && r.Attempts == 0 {
			key.class = prompt
		}
		w.add(&job{jobKey: jobKey{work, r.ID}, pass: after.pass, origin: after.origin, due: ts.Work}, w.poolOf(r.Tool), key)
		w.startWork()
	}
	if w.needsNotice(r.ID, ts, now) {
		key := laneKey{class: patient, tool: r.Tool, tenant: r.Actor.Tenant}
		if r.NeedsPerson() {
			key.class = prompt
		}
		w.add(&job{jobKey: jobKey{notice, r.ID}, pass: after.pass, origin: after.origin}, w.notices, key)
	}
}

// poolOf returns a tool's pool. Undos run inside their rollbacks, in the transactions' pool.
func (w *Worker) poolOf(name string) *pool {
	limit := maxToolWork
	if t := w.Tools.Get(name); t != nil {
		name, limit = t.Name, cmp.Or(t.WorkerConcurrency, limit)
	}
	if w.tools[name] == nil {
		w.tools[name] = newPool(limit)
		w.pools = append(w.pools, w.tools[name])
	}
	return w.tools[name]
}

// startAll starts every job that there is room for. Its caller holds mu, and has entered the process.
func (w *Worker) startAll() {
	w.startWork()
	for l := w.nextIn(w.notices); l != nil; l = w.nextIn(w.notices) {
		w.start(w.notices, l)
	}
	for l := w.nextIn(w.reviews); l != nil && w.reading < maxReading && w.bytes < maxReviewBytes; l = w.nextIn(w.reviews) {
		w.start(w.reviews, l)
	}
}

// startWork shares maxWork between tools, as each tool's pool shares its places between tenants.
func (w *Worker) startWork() {
	for {
		var best *pool
		var lane *lane
		for _, p := range w.pools {
			l := w.nextIn(p)
			if l == nil || !room(maxWork, w.working, p.running[l.key.class], l.key.class) {
				continue
			}
			if best == nil || cmp.Or(cmp.Compare(p.busy(), best.busy()), cmp.Compare(l.served, lane.served)) < 0 {
				best, lane = p, l
			}
		}
		if best == nil {
			return
		}
		w.start(best, lane)
	}
}

// nextIn is p.next, unless the ledger has stalled p. RunDue tries everything, and reports the errors.
func (w *Worker) nextIn(p *pool) *lane {
	if p.stalled() && w.asking == 0 {
		return nil
	}
	return p.next()
}

// start runs the first job of l, or drops it if it is no longer wanted.
func (w *Worker) start(p *pool, l *lane) {
	j := p.take(l, w.nextStamp())
	if j.pass.ctx.Err() != nil || w.Process.Closed() || w.jobs[j.jobKey] != j {
		w.remove(j)
		return
	}
	j.started, p.probe = true, false
	if j.kind == work {
		w.working++
	} else if j.reading = j.kind == review; j.reading {
		w.reading++
	}
	w.Process.Spawn(func() {
		var r machine.Record
		var err error
		defer func() { w.finish(j, &r, err) }() // even if a hook ends the goroutine
		if r, err = w.run(j); err != nil && !errors.Is(err, journal.ErrNotFound) {
			w.fail(j.pass, describe(j, err))
		}
	})
}

func describe(j *job, err error) error {
	if j.kind == trim {
		return err
	}
	return fmt.Errorf("intent %s: %w", j.id, err)
}

// weigh notes that a review has read its record, which lets another read.
func (w *Worker) weigh(j *job, bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	j.reading, j.bytes = false, bytes
	w.reading, w.bytes = w.reading-1, w.bytes+bytes
	w.startAll()
}

// finish ends a job, which left its record as r, and starts what can follow it.
func (w *Worker) finish(j *job, r *machine.Record, err error) {
	var again time.Time
	w.mu.Lock()
	delete(w.jobs, j.jobKey)
	if w.bytes -= j.bytes; j.reading {
		w.reading--
	} else if j.kind == work {
		w.working--
	}
	switch {
	case err == nil:
		j.pool.failures = 0
	// One bad record says nothing of the ledger, and must not stop the rest.
	case !errors.Is(err, journal.ErrNotFound) && !errors.Is(err, ledger.ErrDamaged) && !errors.Is(err, wire.ErrNewer):
		j.pool.failures++
	}
	if err != nil || j.kind == work && r.Timers().Work.Equal(j.due) {
		w.resting[j.jobKey] = j.due
	} else if j.kind == work {
		again = r.Wake // the pass that its last write called for may have found it still running
	}
	if err == nil && r.Exists() && j.kind != notice {
		w.route(j, r)
	}
	w.remove(j)
	w.startAll()
	w.mu.Unlock()
	w.WakeAt(again)
}

// remove frees a job's place, and counts it as done.
func (w *Worker) remove(j *job) {
	if w.jobs[j.jobKey] == j {
		delete(w.jobs, j.jobKey)
	}
	w.queued[j.origin]--
	j.pool.release(j)
	w.leave(j.pass)
}
