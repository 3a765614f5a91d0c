package stages

import (
	"context"
	"errors"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
)

// outcomeCheck stands where a message would name the tool.
const outcomeCheck = "the outcome check"

// Outcome is a replay by ID: it says what a repeat would be told, and sends nothing.
func (r *Runner) Outcome(ctx context.Context, id string) reply.Reply {
	s := scope.Of(ctx)
	if !r.Process.Enter(s.Process == r.Process) {
		return reply.ShuttingDown(outcomeCheck, process.ErrClosed).Reply
	}
	defer r.Process.Leave()
	tool, res := r.outcome(s.Inside(r.Process).Into(ctx), &s, id)
	e := s.Called(tool, res, r.Process.Now())
	e.Detail = "asked for the outcome"
	r.Journal.Emit(e)
	return res.Reply
}

func (r *Runner) outcome(ctx context.Context, s *scope.Scope, id string) (tool string, _ *reply.Result) {
	rec, err := r.Journal.LoadFor(ctx, s.Actor, id)
	if errors.Is(err, journal.ErrNotFound) {
		return "", reply.Refusal(reply.Invalid, outcomeCheck, "there is no intent with that id", nil)
	} else if err != nil {
		return "", reply.LedgerDown(outcomeCheck, err)
	}
	requester := s.Actor.ID == rec.Asker() && s.Actor.Tenant == rec.Actor.Tenant
	if no := r.mayReplay(ctx, &rec, requester); no != nil {
		return rec.Tool, reply.Refusal(reply.Denied, outcomeCheck, no.Reason, nil)
	}
	// An operator who looks does not tell the agent, whose retry must still be held.
	// Nor does Notify, even one that makes a context of its own while its notice is out.
	notifying := s.Notifying || rec.NotifyPending && rec.NoticeAt.After(r.Process.Now())
	var session machine.Session
	if requester && !notifying {
		session.Caller = &machine.Caller{Actor: s.Actor.ID, Request: s.Request.ID, Digest: rec.Digest}
	}
	next, act, err := r.Journal.Apply(ctx, rec, nil, session)
	now := r.Process.Now()
	told, act := reply.Checked(&rec, &next, act, err != nil, now)
	if told == nil {
		return rec.Tool, reply.Refusal(reply.Unavailable, outcomeCheck, "the intent has just been asked for again with other arguments", nil)
	}
	act.News = act.News || requester && notifying && !rec.Known // it is passed on as news all the same
	return rec.Tool, reply.Of(r.Keys, told, act, true, now)
}

// mayReplay authorizes the context's actor for rec's stored call. Where there is
// nothing left to judge by, there is no output either, and only the requester is told.
func (r *Runner) mayReplay(ctx context.Context, rec *machine.Record, requester bool) *authority.Denial {
	switch {
	case !rec.Erased && rec.Tool != machine.TransactionTool:
		return r.Authority.MayRead(ctx, r.Tools.Get(rec.Tool), rec)
	case requester:
		return nil
	}
	return &authority.Denial{Reason: "only the actor who asked for it can be told"}
}

// MarkUnheard records that the reply which reported an intent's ending never arrived.
func (r *Runner) MarkUnheard(ctx context.Context, id string) error {
	s := scope.Of(ctx)
	if !r.Process.Enter(s.Process == r.Process) {
		return process.ErrClosed
	}
	defer r.Process.Leave()
	// The context has usually ended: that is how the reply was lost.
	rec, err := r.Journal.LoadFor(context.WithoutCancel(ctx), s.Actor, id)
	if err != nil {
		return err
	}
	if s.Actor.ID != rec.Asker() {
		return machine.ErrForbidden
	}
	_, _, err = r.Journal.Apply(ctx, rec, machine.Missed{}, machine.Session{})
	return err
}
