package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

// job is a request that the service has accepted. Its fate is drawn at once, and comes to light later.
type job struct {
	request
	ends    time.Duration
	fails   bool
	bounces time.Duration // when its effect is taken back; zero: never

	bounceKnown time.Duration // when the layer acknowledged that
	// Its failure was reported before the layer knew of the job. That looks just like a
	// person's mistaken word, so late news of the job rightly calls someone.
	failedUnknown bool
}

func (r request) bouncedBy(at time.Duration) bool {
	return r.job != nil && r.job.bounces > 0 && r.job.bounces <= at
}

// accept begins a job. Its caller holds the lock.
func (s *service) accept(r request) {
	w, d := s.w, s.w.dice("job", r.key)
	if s.jobs[r.key] != nil {
		w.violate("%s was sent again after the service had accepted it", r.Nonce)
	}
	takes := d.upTo(time.Millisecond) // so short that the webhook can beat the reply
	if d.fault(700) {
		takes = d.upTo(4 * time.Second)
	}
	j := &job{request: r, ends: r.landed + takes, fails: d.fault(400)}
	s.jobs[r.key] = j
	w.note("accepted", r.Op, r.Nonce, r.key)
	time.AfterFunc(takes, func() {
		w.answer(r.intent)
		if j.fails {
			w.announce(j, ledger.Failed)
			return
		}
		s.mu.Lock()
		r.landed, r.job = w.now(), j
		s.apply(r)
		s.mu.Unlock()
		w.announce(j, ledger.Succeeded)
	})
	if !j.fails && d.fault(400) {
		j.bounces = j.ends + d.upTo(2*time.Second)
		time.AfterFunc(j.bounces-r.landed, func() { w.announce(j, ledger.Undone) })
	}
}

// jobStatus is what a search that finds no effect says of the job under key, if it shows one.
func (s *service) jobStatus(key string) error {
	switch j, now := s.jobUnder(key), s.w.now(); {
	case j == nil || now < j.visibleAt():
		return nil
	case j.fails && now >= j.ends:
		return errBalance
	default:
		return retry.Accepted(j.id)
	}
}

// failedUnknown reports whether that is true of any job of an intent.
func (s *service) failedUnknown(intent string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		if j.intent == intent && j.failedUnknown {
			return true
		}
	}
	return false
}

func (s *service) jobUnder(key string) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs[key]
}

// announce sends a job's webhook, perhaps twice. Each copy takes a time of its
// own, so they arrive in any order, and each is sent until it is acknowledged.
func (w *world) announce(j *job, state ledger.State) {
	w.note("job "+string(state), j.key)
	for n := range 1 + w.dice(j.key, string(state)).IntN(2) {
		go func() {
			label := fmt.Sprint("webhook", j.key, state, n)
			d := w.dice(label)
			wait := d.upTo(time.Millisecond)
			if d.fault(600) {
				wait = d.upTo(6 * time.Second)
			}
			for ; w.now()+wait < stormLasts+calmLasts-time.Second; wait = w.dice(label).upTo(3 * time.Second) {
				time.Sleep(wait)
				if w.webhook(label, j, state) {
					return
				}
			}
		}()
	}
}

// webhook is the application's handler. It reports whether the news was taken.
func (w *world) webhook(label string, j *job, state ledger.State) bool {
	d := w.dice(label, "handler")
	p, q := w.host(d), ledger.Query{RemoteID: j.id}
	if p == nil || !d.stormy {
		p = w.operator
	}
	if w.dice(label).IntN(3) == 0 {
		q = ledger.Query{IdempotencyKey: j.key}
	}
	ctx := context.WithValue(asOperator(), callerKey{}, label)
	for r, err := range p.layer.List(ctx, q) {
		if err != nil {
			return false
		}
		if r.KeyRound != 0 {
			w.note("webhook: past round", j.key)
		}
		switch state { //nolint:exhaustive // a job ends in one of three ways
		case ledger.Succeeded:
			output, _ := json.Marshal(j.receipt())
			err = p.layer.MarkSucceeded(ctx, r.Ref(), output, "")
		case ledger.Failed:
			err = p.layer.MarkFailed(ctx, r.Ref(), "declined")
		default:
			err = p.layer.MarkUndone(ctx, r.Ref(), "bounced")
		}
		w.note("webhook: "+string(state), j.key, r.State, r.Round, r.KeyRound, err)
		refused := errors.Is(err, execlayer.ErrStale) || errors.Is(err, execlayer.ErrRunning)
		if refused && r.State == ledger.Accepted && r.KeyRound == 0 && (state != ledger.Undone || r.Flag == "") {
			w.violate("the service's word on accepted job %s was refused: %v", j.key, err)
		}
		w.mu.Lock()
		j.failedUnknown = j.failedUnknown || state == ledger.Failed && r.KeyRound == 0 && (r.State == ledger.Unknown || r.State == ledger.Due)
		if err == nil && state == ledger.Undone && j.bounceKnown == 0 {
			j.bounceKnown = w.now()
		}
		w.mu.Unlock()
		return err == nil
	}
	w.note("webhook: early", j.key)
	return false
}
