package proxy

import (
	"context"
	"slices"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/ledger"
)

// resume gives the worker a way to the server. The connection carries its user's
// credentials, so only one of the requester's own will do. With none, the work is
// left as it is: put off ever longer, it would keep the right proxy waiting too.
func (p *Proxy) resume(ctx context.Context, r ledger.Record) (context.Context, error) {
	u := p.userOf(requester(r), r.Actor.Tenant)
	if u == nil {
		return nil, scope.ErrNotMine
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for s, way := range p.routes {
		if s.user == u && s.conn.Context().Err() == nil {
			// The rules then judge by the roles that the user has today.
			return context.WithValue(u.acting(ctx), routeKey{}, way), nil
		}
	}
	return nil, scope.ErrNotMine
}

// requester returns the actor whose call began a record's round. That is not the
// record's Actor once a person has submitted it as a draft.
func requester(r ledger.Record) string {
	if e := latest(r, ledger.EventRequested); e.Actor != "" {
		return e.Actor
	}
	return r.Actor.ID
}

// latest returns the last event of a kind in a record's round, or the zero Event.
func latest(r ledger.Record, kinds ...ledger.EventKind) ledger.Event {
	for _, e := range slices.Backward(r.History) {
		if e.Round == r.Round && slices.Contains(kinds, e.Kind) {
			return e
		}
	}
	return ledger.Event{}
}

// acting returns ctx with the user's actor.
func (u *user) acting(ctx context.Context) context.Context { return execlayer.WithActor(ctx, u.Actor) }

// record returns an intent's record, or the zero Record if it cannot be read.
func (c *call) record(intent string) ledger.Record {
	r, _ := c.p.writes.Get(c.s.user.acting(context.Background()), intent)
	return r
}

// recordWait bounds the wait for the layer to store an attempt's end.
const recordWait = 2 * time.Second

// recorded waits for the layer to store the end of an attempt that has
// returned. It does that in the background if no caller was still waiting.
func (a *attempt) recorded() {
	ctx, cancel := context.WithTimeout(a.s.user.acting(context.Background()), recordWait)
	defer cancel()
	for {
		if r, err := a.s.p.writes.Get(ctx, a.intent); err != nil || r.State != ledger.Running {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}
