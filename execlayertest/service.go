package execlayertest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/retry"
)

// Service is a fake downstream system, and the authority on what happened. Its
// Run, RunWithKey, Lookup and LookupAll methods fit the fields of an [execlayer.Tool].
//
// Set its fields before its first use; it is then safe for concurrent use. They
// are what the service really does, whatever the tool declares.
type Service[In, Out any] struct {
	// Clock is the layer's clock. It is required.
	Clock *Clock
	// Output makes the output of the nth effect, counted from 1. It must not
	// call the service. Nil gives the zero Out.
	Output func(n int, in In) Out
	// Dedupes is how long a key's first result answers its repeats. Zero means
	// that keys are ignored.
	Dedupes time.Duration
	// Lag is how long an effect stays hidden from Lookup.
	Lag time.Duration

	mu       sync.Mutex
	script   []Fault
	requests []Request[In]
	effects  []Effect[In, Out]
	lookups  int
	byKey    map[string]answer[Out]
	jobs     map[string]error // by key: what a lookup says of a job that has had no effect
}

// Request is one request sent to a [Service].
type Request[In any] struct {
	In   In
	Key  string // the round's idempotency key, whether or not the service honours it
	Time time.Time
}

// Effect is one change that a [Service] has made.
type Effect[In, Out any] struct {
	In   In
	Out  Out
	Key  string    // of the request that caused it
	Time time.Time // when it was applied
	// Partial means that it stopped halfway, and no resend has finished it yet.
	Partial bool
}

type answer[Out any] struct {
	out  Out
	err  error
	time time.Time
}

// Script queues faults, one for each of the next requests. A nil fault, and any
// request after the last, is served normally.
func (s *Service[In, Out]) Script(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = append(s.script, faults...)
}

// Run sends a request that is never deduplicated. Lookup can still find its effect.
func (s *Service[In, Out]) Run(ctx context.Context, in In) (Out, error) {
	return s.serve(ctx, in, execlayer.AttemptFrom(ctx).IdempotencyKey, 0)
}

// RunWithKey sends a request under an idempotency key.
func (s *Service[In, Out]) RunWithKey(ctx context.Context, in In, key string) (Out, error) {
	return s.serve(ctx, in, key, s.Dedupes)
}

func (s *Service[In, Out]) serve(ctx context.Context, in In, key string, window time.Duration) (none Out, err error) {
	if s.Clock == nil {
		panic("execlayertest: Service.Clock is nil; give it the layer's clock")
	}
	if err := ctx.Err(); err != nil {
		return none, err // as a real client would, it sends nothing
	}
	apply := sync.OnceValue(func() answer[Out] { return s.decide(in, key, window, nil) })
	if fault := s.receive(in, key); fault != nil {
		ctx = context.WithValue(ctx, serviceKey{}, requestAt{
			again:   func() { s.decide(in, key, window, nil) },
			halfway: func() { s.stopHalfway(key, apply) },
			job:     func(news error) { s.setJob(key, news) },
		})
		err = fault(ctx, s.Clock, func() { apply() })
	}
	var a answer[Out]
	switch kind, _ := mark.Of(err); {
	case err == nil:
		a = apply()
	case kind == mark.RefusedUnderKey:
		a = s.decide(in, key, window, err)
	default:
		a.err = err
	}
	return a.out, a.err
}

// receive notes a request and returns its fault.
func (s *Service[In, Out]) receive(in In, key string) (fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, Request[In]{In: in, Key: key, Time: s.Clock.Now()})
	if len(s.script) > 0 {
		fault, s.script = s.script[0], s.script[1:]
	}
	return fault
}

// decide repeats the answer stored under key or, with none, applies or refuses the request.
func (s *Service[In, Out]) decide(in In, key string, window time.Duration, refusal error) answer[Out] {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, keyed := s.Clock.Now(), window > 0 && key != ""
	if first, ok := s.byKey[key]; keyed && ok && now.Sub(first.time) < window {
		return first
	}
	a := answer[Out]{err: refusal, time: now}
	if i := slices.IndexFunc(s.effects, func(e Effect[In, Out]) bool { return e.Partial && e.Key == key }); refusal == nil && i >= 0 {
		s.effects[i].Partial, s.effects[i].Time, a.out = false, now, s.effects[i].Out // the resend has only what was missing
	} else if refusal == nil {
		if s.Output != nil {
			a.out = s.Output(len(s.effects)+1, in)
		}
		s.effects = append(s.effects, Effect[In, Out]{In: in, Out: a.out, Key: key, Time: now})
	}
	if keyed {
		if s.byKey == nil {
			s.byKey = map[string]answer[Out]{}
		}
		s.byKey[key] = a
	}
	return a
}

// stopHalfway applies a request, and leaves its effect unfinished.
func (s *Service[In, Out]) stopHalfway(key string, apply func() answer[Out]) {
	apply()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, e := range slices.Backward(s.effects) {
		if e.Key == key {
			s.effects[i].Partial = true
			return
		}
	}
}

func (s *Service[In, Out]) setJob(key string, news error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs == nil {
		s.jobs = map[string]error{}
	}
	s.jobs[key] = news
}

// Lookup is LookupAll for a tool that asks only for the first effect.
func (s *Service[In, Out]) Lookup(ctx context.Context, in In) (out Out, found bool, err error) {
	outs, err := s.LookupAll(ctx, in)
	if len(outs) == 0 {
		return out, false, err
	}
	return outs[0], true, nil
}

// LookupAll finds the effects of the round in [execlayer.AttemptFrom], once Lag has
// passed. It reports an effect that stopped halfway as [retry.Partial], a job that is
// not finished as [retry.Accepted], and one that failed as [retry.RefusedUnderKey].
func (s *Service[In, Out]) LookupAll(ctx context.Context, _ In) (outs []Out, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookups++
	key := execlayer.AttemptFrom(ctx).IdempotencyKey
	for _, e := range s.effects {
		switch {
		case e.Key != key || s.Clock.Now().Sub(e.Time) < s.Lag:
		case e.Partial:
			return nil, retry.Partial(errors.New("execlayertest: only half of it is there"))
		default:
			outs = append(outs, e.Out)
		}
	}
	if len(outs) == 0 {
		return nil, s.jobs[key]
	}
	return outs, nil
}

// Effects returns the changes made so far, oldest first.
func (s *Service[In, Out]) Effects() []Effect[In, Out] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.effects)
}

// Requests returns the requests sent so far, whatever became of them, oldest first.
func (s *Service[In, Out]) Requests() []Request[In] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Lookups returns how often Lookup or LookupAll has been asked.
func (s *Service[In, Out]) Lookups() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lookups
}
