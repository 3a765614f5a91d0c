package sim

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

// order is every tool's input.
type order struct {
	Op     string `json:"op"` // the operation that the user means
	Amount int64  `json:"amount"`
	Words  string `json:"words"`
	Nonce  string `json:"nonce"` // unique to each call, and ignored by identity
}

// receipt is every tool's output.
type receipt struct {
	Op     string `json:"op"`
	Amount int64  `json:"amount"`
}

// request is one attempt as the service saw it.
type request struct {
	order
	kind   kind
	key    string
	undo   bool
	began  time.Duration
	landed time.Duration
}

// service is the truth.
type service struct {
	w        *world
	mu       sync.Mutex
	requests []request
	effects  []request
	keys     map[string]keyed
}

// keyed is what the service stores under an idempotency key.
type keyed struct {
	until   time.Duration
	refused bool
}

var errLost = errors.New("no reply")

// land is a request arriving. It reports whether the key holds a refusal.
func (s *service) land(r request, refuse bool) (refused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.landed = s.w.now()
	if r.kind.dedupes && !r.undo {
		if k := s.keys[r.key]; r.landed < k.until {
			s.w.note("service: dropped a repeat", r.Op)
			return k.refused
		}
		if s.keys == nil {
			s.keys = map[string]keyed{}
		}
		if s.keys[r.key] = (keyed{r.landed + keyWindow + slack, refuse}); refuse {
			return true
		}
	}
	s.effects = append(s.effects, r)
	if r.undo {
		s.w.note("undo", r.Op)
	} else {
		s.w.note("effect", r.Op, r.Nonce, r.key)
	}
	return false
}

// find returns the effects that match.
func (s *service) find(match func(request) bool) []request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.effects), func(r request) bool { return !match(r) })
}

func (s *service) effectsOf(op string, undo bool) []request {
	return s.find(func(r request) bool { return r.Op == op && r.undo == undo })
}

// send is a tool's request and all that can happen to it.
func (p *process) send(ctx context.Context, k kind, o order, undo bool) (receipt, error) {
	w, s := p.w, &p.w.service
	r := request{order: o, kind: k, key: execlayer.AttemptFrom(ctx).IdempotencyKey, undo: undo, began: w.now()}
	d := w.dice(p.name, "send", r.key)
	if p.mayCrash(d, 4*w.faults.crash) {
		return receipt{}, errDead
	}
	s.mu.Lock()
	s.requests = append(s.requests, r)
	s.mu.Unlock()

	overruns := d.fault(w.faults.overrun)
	if overruns && w.faults.calm() && d.IntN(2) == 0 && !k.dedupes {
		time.Sleep(d.upTo(5 * timeout)) // its lease keeps others away, but could not keep a key alive
	} else if p.Sleep(ctx, d.upTo([]time.Duration{time.Millisecond, timeout}[d.IntN(2)])) != nil {
		return receipt{}, ctx.Err()
	}
	if p.dead.Load() {
		return receipt{}, errDead
	}
	err := p.deliver(ctx, d, r)
	if overruns {
		time.Sleep(d.upTo(5 * timeout))
	}
	if p.mayCrash(d, 4*w.faults.crash) {
		return receipt{}, errDead
	}
	return receipt{o.Op, o.Amount}, err
}

func (p *process) deliver(ctx context.Context, d dice, r request) error {
	s := &p.w.service
	fault := -1
	if d.fault(p.w.faults.request) {
		fault = d.IntN(10)
	}
	if from := p.w.faults.outage; from > 0 && p.w.now() > from && p.w.now() < from+keyWindow+timeout {
		fault = 3
	}
	switch fault {
	case 0:
		return retry.NotApplied(errors.New("connection refused"))
	case 1:
		return retry.After(retry.NotApplied(errors.New("slow down")), d.upTo(3*time.Second))
	case 2:
		return retry.Refused(errors.New("unauthorized"))
	case 3:
		return errLost
	case 4, 5:
		p.w.note("fault: landed late", r.Op)
		time.AfterFunc(d.upTo(timeout-slack), func() { s.land(r, false) })
		return errLost
	}
	refused := s.land(r, fault == 6)
	switch {
	case fault == 7:
		return errLost
	case fault == 8:
		<-ctx.Done()
		return ctx.Err()
	case fault == 9:
		panic("after the effect")
	case refused:
		return retry.RefusedUnderKey(errors.New("insufficient balance"))
	}
	return nil
}

// search is a tool's lookup. An effect shows within the lag, counting its flight.
func (p *process) search(ctx context.Context, _ order) (receipt, bool, error) {
	w, key := p.w, execlayer.AttemptFrom(ctx).IdempotencyKey
	d := w.dice(p.name, "search", key)
	found := w.service.find(func(r request) bool { return r.key == key && w.now() >= r.landed+lookupLag-timeout })
	time.Sleep(d.upTo([]time.Duration{time.Millisecond, timeout / 2}[d.IntN(2)]))
	switch {
	case p.mayCrash(d, w.faults.crash), d.fault(w.faults.lookupError):
		return receipt{}, false, errLost
	case len(found) == 0:
		return receipt{}, false, nil
	}
	return receipt{found[0].Op, found[0].Amount}, true, nil
}
