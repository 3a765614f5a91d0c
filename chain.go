package execlayer

import (
	"context"
	"encoding/json"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/stages"
)

// chain is the path of every call, typed or raw. Each stage lets the call go on,
// or answers it. Package stages says why each comes where it does.
func chain() stages.Chain {
	return stages.Chain{
		Every: []stages.Stage{
			stages.Parse,     // fit the arguments to the tool's schema
			stages.Authorize, // authorization: the policy, then the tool's Authorize
		},
		Write: []stages.Stage{
			stages.Identify, // which intent is this?
			stages.Find,     // a repeat gets the first call's answer
			stages.Hold,     // a retry in disguise is stopped
			stages.Confirm,  // so, with ConfirmRepeats, is any repeat that has no receipt
			stages.Validate, // validation: the tool's business rules
			stages.Record,   // the record: approval, limits and the claim, in one durable write
			stages.Attempt,  // the attempt, and the retry: only on proof that it is safe
		},
		Read: []stages.Stage{stages.Validate, stages.Charge, stages.Read},

		// After a wait or a lost race, the ledger may have more to say.
		Reread: []stages.Stage{stages.Find, stages.Confirm},
	}
}

// Call is a call as middleware sees it.
type Call struct {
	Tool string
	Args json.RawMessage // as given: not yet checked, and with secrets in the clear
}

// Handler answers a call.
type Handler func(context.Context, Call) Reply

// Middleware wraps the whole chain. It sees each caller's call once, however
// many attempts that takes, and does not see the worker's.
type Middleware func(Handler) Handler

// Call runs a tool on a model's raw arguments. Whatever happens, the answer is
// a value to hand back to the model.
func (l *Layer) Call(ctx context.Context, tool string, args json.RawMessage) Reply {
	r := l.handler(ctx, Call{Tool: tool, Args: args})
	if f := scope.Of(ctx).OnReply; f != nil {
		f(r.forEngine())
	}
	return r
}

// serve is the innermost Handler.
func (l *Layer) serve(ctx context.Context, c Call) Reply {
	return publicReply(l.engine.Calls.Serve(ctx, c.Tool, c.Args))
}

// Outcome returns what a repeat of an intent's call would be told of it now,
// and sends nothing. It is authorized like a replay, and counts as heard only
// if the context's actor is the one who asked, and never from [Config.Notify].
func (l *Layer) Outcome(ctx context.Context, id string) Reply {
	return publicReply(l.engine.Calls.Outcome(ctx, id))
}

// MarkUnheard tells the layer that a reply never reached the agent: its
// connection broke, or its cancellation crossed the reply. The intent's ending
// then counts as unheard, so that a retry is replayed or held. The context's
// actor must be the one who asked.
func (l *Layer) MarkUnheard(ctx context.Context, id string) error {
	return l.engine.Calls.MarkUnheard(ctx, id)
}

// Transact runs steps as one transaction named id. The wrapped writes that
// steps makes with its context are the transaction's steps, and id is their
// request. If steps returns nil the transaction commits. If it returns an error
// the transaction aborts, and the steps that it caused are undone in reverse
// order; the worker finishes that after a crash.
//
// While a step's status is Open nothing is decided, and Transact returns that
// status. Call it again with the same id: finished steps replay, and it goes
// on. Once the decision is stored, steps never runs again for that id.
//
// A step that is Held by an earlier call which may have had its effect leaves the
// transaction undecided too, with the status Unknown. A step that the service has
// taken back aborts it.
//
// After an abort the [*Error] is Failed if nothing had happened, Undone if all
// of it was reversed, and otherwise Unknown. On the call that aborted,
// [errors.Is] finds the error from steps. A transaction has at most 256 steps.
func (l *Layer) Transact(ctx context.Context, id string, steps func(context.Context) error) error {
	if res := l.engine.Txns.Transact(ctx, id, steps); res.Status != reply.Succeeded {
		return publicError(reply.Error{Result: res})
	}
	return nil
}
