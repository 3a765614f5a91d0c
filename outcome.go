package execlayer

import (
	"context"
	"errors"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/policy"
)

// Outcome returns what a repeat of an intent's call would be told of it now,
// and sends nothing. It is authorized like a replay, and counts as heard only
// if the context's actor is the one who asked.
func (l *Layer) Outcome(ctx context.Context, id string) Reply {
	s := scopeOf(ctx)
	if !l.enter(s.layer == l) {
		return refusal(Unavailable, "the outcome check", "the application is shutting down", ErrClosed).Reply
	}
	defer l.leave()
	tool, res := l.outcome(s.inside(l).into(ctx), s, id)
	e := l.called(&s, tool, res)
	e.Detail = "asked for the outcome"
	l.emit(e)
	return res.Reply
}

func (l *Layer) outcome(ctx context.Context, s scope, id string) (tool string, _ *result) {
	const what = "the outcome check"
	r, err := l.loadFor(ctx, s.actor, id)
	if errors.Is(err, ErrNotFound) {
		return "", refusal(Invalid, what, "there is no intent with that id", nil)
	} else if err != nil {
		return "", ledgerDown(what, err)
	}
	requester := s.actor.ID == r.Asker() && s.actor.Tenant == r.Actor.Tenant
	if no := l.mayReplay(ctx, &r, requester); no != nil {
		return r.Tool, refusal(Denied, what, no.reason, nil)
	}
	var session machine.Session
	if requester {
		session.Caller = &machine.Caller{Actor: s.actor.ID, Request: s.request.ID, Digest: r.Digest}
	}
	next, act, err := l.apply(ctx, r, nil, session)
	if err != nil && !Status(act.Status).Done() {
		next, act = r, machine.Action{Status: r.Status(l.now())}
	} else if act.Status == machine.Replaced {
		return r.Tool, refusal(Unavailable, what, "the intent has just been asked for again with other arguments", nil)
	}
	return r.Tool, l.answer(&next, act, true)
}

// mayReplay authorizes the context's actor for r's stored call. Where there is
// nothing left to judge by, there is no output either, and only the requester is told.
func (l *Layer) mayReplay(ctx context.Context, r *machine.Record, requester bool) *denial {
	if r.Erased || r.Tool == machine.TransactionTool {
		if requester {
			return nil
		}
		return &denial{reason: "only the actor who asked for it can be told"}
	}
	t := l.tools.get(r.Tool)
	in, err := l.sealer.openInput(r)
	if t == nil || err != nil {
		return &denial{reason: "this process cannot authorize " + r.Tool}
	}
	_, no := l.decide(ctx, t, in.args, policy.Suggest)
	return no
}

// MarkUnheard tells the layer that a reply never reached the agent: its
// connection broke, or its cancellation crossed the reply. The intent's ending
// then counts as unheard, so that a retry is replayed or held. The context's
// actor must be the one who asked.
func (l *Layer) MarkUnheard(ctx context.Context, id string) error {
	s := scopeOf(ctx)
	if !l.enter(s.layer == l) {
		return ErrClosed
	}
	defer l.leave()
	r, err := l.loadFor(context.WithoutCancel(ctx), s.actor, id)
	if err != nil {
		return err
	}
	if s.actor.ID != r.Asker() {
		return ErrForbidden
	}
	_, _, err = l.apply(ctx, r, machine.Missed{}, machine.Session{})
	return err
}
