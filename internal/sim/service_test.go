package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/retry"
)

// order is every tool's input.
type order struct {
	Op     string `json:"op"` // the operation that the user means
	Amount int64  `json:"amount"`
	Words  string `json:"words"`
	Nonce  string `json:"nonce"`  // unique to each call, and ignored by identity
	Review bool   `json:"review"` // the policy wants an approval; ignored by identity

	Receipt string `json:"execlayer_separate_from,omitempty"`
}

// receipt is every tool's output.
type receipt struct {
	ID     string `json:"id"`
	Op     string `json:"op"`
	Amount int64  `json:"amount"`
}

// request is one attempt as the service saw it, or an effect of one.
type request struct {
	order
	ran         time.Duration // when its attempt began, which an approval must cover; a nested call may come between
	kind        kind
	intent, key string
	undo        bool
	began       time.Duration
	items       []int // of a batch: what it asks for
	halts       bool  // of a batch: the service stops before the last item
	wild        bool  // the network broke the tool's declarations for it

	id     string
	landed time.Duration
	item   int  // of a part of a batch
	job    *job // that carried it out
}

func (r request) receipt() receipt { return receipt{r.id, r.Op, r.Amount} }

// visibleAt returns when a search finds an effect: within the lag, counting its flight.
func (r request) visibleAt() time.Duration { return r.landed + lookupLag - timeout }

const batchSize = 3

// service is the truth.
type service struct {
	w        *world
	mu       sync.Mutex
	requests []request
	effects  []request
	parts    []request // of batches; one that is whole is an effect too
	keys     map[string]keyed
	jobs     map[string]*job // by key
}

// keyed is the answer that the service stores under an idempotency key.
type keyed struct {
	until time.Duration
	out   receipt
	err   error
}

var (
	errLost    = errors.New("no reply")
	errBalance = retry.RefusedUnderKey(errors.New("insufficient balance"))
)

// land is a request arriving. It returns the service's answer.
func (s *service) land(r request, refuse bool) (out receipt, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.landed, r.id = s.w.now(), fmt.Sprintf("%s-%d", r.key, s.w.now())
	if r.kind.dedupes && !r.undo {
		if k := s.keys[r.key]; r.landed < k.until {
			s.w.note("service: dropped a repeat", r.Op)
			return k.out, k.err
		}
		defer func() { s.keys[r.key] = keyed{r.landed + keyWindow + slack, out, err} }()
		if refuse {
			return receipt{}, errBalance
		}
	}
	if r.kind.accepts {
		s.accept(r)
		return receipt{}, retry.Accepted(r.id)
	}
	for i, item := range r.items {
		if r.halts && i == len(r.items)-1 {
			s.w.note("fault: stopped halfway", r.Op)
			return receipt{}, errLost
		}
		r.item = item
		s.parts = append(s.parts, r)
		s.w.note("part", r.Op, item)
	}
	if !r.kind.batch || len(r.items) > 0 {
		s.apply(r)
	}
	return r.receipt(), nil
}

// apply makes an effect. Its caller holds the lock.
func (s *service) apply(r request) {
	s.effects = append(s.effects, r)
	if r.undo {
		s.w.note("undo", r.Op)
	} else {
		s.w.note("effect", r.Op, r.Nonce, r.key)
	}
}

func (s *service) filter(all *[]request, match func(request) bool) (found []request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range *all {
		if match(r) {
			found = append(found, r)
		}
	}
	return found
}

// find returns the effects that match.
func (s *service) find(match func(request) bool) []request { return s.filter(&s.effects, match) }

func (s *service) effectsOf(op string, undo bool) []request {
	return s.find(func(r request) bool { return r.Op == op && r.undo == undo })
}

// piecesOf returns what stands of an operation that may not be whole: items of a batch, or a nested write.
func (s *service) piecesOf(op string) []request {
	return append(s.filter(&s.parts, func(r request) bool { return r.Op == op }), s.effectsOf(hotelOf(op), false)...)
}

// missing returns the items of a batch that a search does not show.
func (s *service) missing(key string) (items []int) {
	seen := s.filter(&s.parts, func(r request) bool { return r.key == key && s.w.now() >= r.visibleAt() })
	for item := range batchSize {
		if !slices.ContainsFunc(seen, func(r request) bool { return r.item == item }) {
			items = append(items, item)
		}
	}
	return items
}

// send is a tool's request and all that can happen to it.
func (p *process) send(ctx context.Context, k kind, o order, undo bool, ran time.Duration) (receipt, error) {
	w, s, attempt := p.w, &p.w.service, execlayer.AttemptFrom(ctx)
	r := request{order: o, kind: k, intent: attempt.IntentID, key: attempt.IdempotencyKey, undo: undo, ran: ran, began: w.now()}
	d := w.dice(p.name, "send", r.key)
	if p.mayCrash(d, 4*w.faults.crash) {
		return receipt{}, errDead
	}
	if k.batch {
		r.items, r.halts = s.missing(r.key), d.fault(w.faults.request)
	}
	s.mu.Lock()
	s.requests = append(s.requests, r)
	s.mu.Unlock()

	overruns := d.fault(w.faults.overrun)
	if overruns && w.faults.calm() && d.IntN(2) == 0 && !k.dedupes {
		time.Sleep(d.upTo(5 * timeout)) // its lease keeps others away, but could not keep a key alive
	} else if ctx.Err() != nil || p.Sleep(ctx, d.upTo([]time.Duration{time.Millisecond, timeout}[d.IntN(2)])) != nil {
		return receipt{}, ctx.Err()
	}
	if p.dead.Load() {
		return receipt{}, errDead
	}
	out, err := p.deliver(ctx, d, r)
	if overruns {
		time.Sleep(d.upTo(5 * timeout))
	}
	if p.mayCrash(d, 4*w.faults.crash) {
		return receipt{}, errDead
	}
	if kind, _ := mark.Of(err); err == nil || kind != mark.None && (kind != mark.Accepted || k.confirms) {
		w.answer(r.intent)
	}
	return out, err
}

func (p *process) deliver(ctx context.Context, d dice, r request) (receipt, error) {
	s := &p.w.service
	wild := r.kind.wild() && d.fault(p.w.faults.wild)
	if wild {
		stray := r
		stray.wild = true
		time.AfterFunc(d.upTo(recheck), func() { _, _ = s.land(stray, false) })
		if d.IntN(3) > 0 {
			p.w.note("fault: landed after the lag", r.Op)
			return receipt{}, errLost
		}
		p.w.note("fault: delivered twice", r.Op)
	}
	fault := -1
	if d.fault(p.w.faults.request) {
		fault = d.IntN(10)
	}
	if wild && fault < 2 {
		fault = -1 // a request that the network copied did leave, so no tool could say that it had not
	}
	if from := p.w.faults.outage; from > 0 && p.w.now() > from && p.w.now() < from+keyWindow+timeout {
		fault = 3
	}
	switch fault {
	case 0:
		return receipt{}, retry.NotApplied(errors.New("connection refused"))
	case 1:
		return receipt{}, retry.After(retry.NotApplied(errors.New("slow down")), d.upTo(3*time.Second))
	case 2:
		return receipt{}, retry.Refused(errors.New("unauthorized"))
	case 3:
		return receipt{}, errLost
	case 4, 5:
		p.w.note("fault: landed late", r.Op)
		time.AfterFunc(d.upTo(timeout-slack), func() { _, _ = s.land(r, false) })
		return receipt{}, errLost
	}
	out, err := s.land(r, fault == 6)
	switch fault {
	case 7:
		return receipt{}, errLost
	case 8:
		<-ctx.Done()
		return receipt{}, ctx.Err()
	case 9:
		panic("after the effect")
	}
	return out, err
}

// searchAll is a tool's LookupAll.
func (p *process) searchAll(ctx context.Context, _ order) (found []receipt, err error) {
	w, attempt := p.w, execlayer.AttemptFrom(ctx)
	key := attempt.IdempotencyKey
	d := w.dice(p.name, "search", key)
	for _, e := range w.service.find(func(r request) bool { return r.key == key && w.now() >= r.visibleAt() }) {
		found = append(found, e.receipt())
	}
	if len(found) == 0 {
		if err = w.service.jobStatus(key); len(w.service.missing(key)) < batchSize {
			err = retry.Partial(errors.New("some items are missing"))
		}
	}
	time.Sleep(d.upTo([]time.Duration{time.Millisecond, timeout / 2}[d.IntN(2)]))
	if p.mayCrash(d, w.faults.crash) || d.fault(w.faults.lookupError) {
		return nil, errLost
	}
	w.note("searched", p.name, key, len(found), err)
	w.answer(attempt.IntentID)
	return found, err
}

// search is a tool's Lookup.
func (p *process) search(ctx context.Context, o order) (receipt, bool, error) {
	found, err := p.searchAll(ctx, o)
	if len(found) == 0 {
		return receipt{}, false, err
	}
	return found[0], true, nil
}
