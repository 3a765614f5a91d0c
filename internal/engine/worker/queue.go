package worker

import (
	"cmp"
	"slices"
	"time"
)

// class divides a pool's work, so that a mass of one sort cannot hold up the other.
type class int

const (
	prompt  class = iota // someone expects it now, such as a call just approved
	patient              // it has been tried before, or nobody waits for it
)

// pool runs one kind of job, a bounded number at a time, and shares its places
// between lanes. The next place goes to the lane that has the fewest.
//
// A job that hangs cannot be taken out of its place, so taking turns is not
// enough: some places must be left empty for whoever comes next. See [room].
type pool struct {
	limit   int
	running [2]int // by class
	lanes   map[laneKey]*lane
	waiting [2][]*lane // by class: the lanes with a job queued, the most deserving first
	served  [2]uint64  // by class: when a job last started

	failures int  // jobs in a row that the ledger has failed
	probe    bool // one more job may start, however many have failed
}

type laneKey struct {
	class        class
	tool, tenant string
}

// lane is the jobs of one party, in the order that they were found.
type lane struct {
	key     laneKey
	queued  []*job
	running int
	served  uint64 // when it last started a job, or was made
}

func newPool(limit int) *pool { return &pool{limit: limit, lanes: map[laneKey]*lane{}} }

// room reports whether a party may take one more of limit places. The last quarter
// is for those who have none, and the last eighth for their prompt work.
func room(limit, taken, own int, c class) bool {
	switch {
	case own > 0:
		limit -= limit / 4
	case c == patient:
		limit -= limit / 8
	}
	return taken < limit
}

func (p *pool) busy() int { return p.running[prompt] + p.running[patient] }

// maxFailures is how many jobs in a row the ledger may fail before a pool stops.
// Going on would only ask services questions whose answers cannot be stored.
const maxFailures = 3

func (p *pool) stalled() bool { return p.failures >= maxFailures && !p.probe }

// next returns the lane whose job should start now, or nil if none may.
func (p *pool) next() (best *lane) {
	for c, lanes := range p.waiting {
		if len(lanes) == 0 || !room(p.limit, p.busy(), lanes[0].running, class(c)) {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(p.running[c], p.running[prompt]), cmp.Compare(p.served[c], p.served[prompt])) < 0 {
			best = lanes[0]
		}
	}
	return best
}

// update makes a change to l, and keeps its place in the order right.
func (p *pool) update(l *lane, change func()) {
	waiting := &p.waiting[l.key.class]
	place := func() int {
		i, _ := slices.BinarySearchFunc(*waiting, l, func(a, b *lane) int {
			return cmp.Or(cmp.Compare(a.running, b.running), cmp.Compare(a.served, b.served))
		})
		return i
	}
	if len(l.queued) > 0 {
		i := place()
		*waiting = slices.Delete(*waiting, i, i+1)
	}
	change()
	if len(l.queued) > 0 {
		*waiting = slices.Insert(*waiting, place(), l)
	} else if l.running == 0 {
		delete(p.lanes, l.key)
	}
}

// add queues j. Here and in take, stamp is a number that only grows.
func (p *pool) add(j *job, key laneKey, stamp uint64) {
	l := p.lanes[key]
	if l == nil {
		l = &lane{key: key, served: stamp}
		p.lanes[key] = l
	}
	j.pool, j.lane = p, l
	p.update(l, func() { l.queued = append(l.queued, j) })
}

// take gives the first job of l a place.
func (p *pool) take(l *lane, stamp uint64) *job {
	j := l.queued[0]
	p.update(l, func() {
		l.queued[0] = nil
		l.queued, l.running, l.served = l.queued[1:], l.running+1, stamp
	})
	p.running[l.key.class]++
	p.served[l.key.class] = stamp
	return j
}

// release frees j's place.
func (p *pool) release(j *job) {
	p.running[j.lane.key.class]--
	p.update(j.lane, func() { j.lane.running-- })
}

// kind is what a job does.
type kind int

const (
	review kind = iota // read a record, store what time has done to it, and queue what else it needs
	work               // send, look up or roll back
	notice             // call Notify
	trim               // delete what is too old to keep; it has no record
)

type jobKey struct {
	kind kind
	id   string
}

// job is one thing to do for one record. It holds no record, since it may wait
// for long: it reads the ledger afresh when it starts.
type job struct {
	jobKey
	pass   *pass
	origin laneKey   // of the review that it is, or came of
	due    time.Time // for work: the timer that it was queued for

	pool    *pool
	lane    *lane
	started bool
	reading bool // a review whose record's size is not known yet
	bytes   int  // and then that size
}
