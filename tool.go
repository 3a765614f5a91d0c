package execlayer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/retry"
)

// Tool declares a function that changes or reads the world, and what its
// service guarantees. Most tools need five fields:
//
//   - Name, and Run or RunWithKey;
//   - which calls are the same: KeyFields or, where there is no such field, ConfirmRepeats;
//   - what settles a timeout: ServiceDedupes, or Lookup with LookupLag.
//
// The rest can stay zero. docs/declare.md has declarations to copy.
//
// In and Out may be [json.RawMessage]. A replay decodes Out
// from its stored JSON, and so lacks whatever encoding/json leaves out.
//
// An error from Run means that the effect may have happened, unless it carries
// a mark from package retry.
type Tool[In, Out any] struct {
	// Name is part of every identity: without FormerNames, a renamed tool is a new tool.
	Name, Description string
	// FormerNames lists what the tool used to be called, oldest first. Its records keep
	// the oldest name, so repeats are recognized and open intents are finished, also after
	// a rollback. A pause under any of the names applies. The policy is told only Name.
	FormerNames []string
	// Version is stored with each intent as evidence.
	Version string

	// Run does the work. Its context has the caller's values and the attempt's
	// deadline, and outlives the caller.
	Run func(context.Context, In) (Out, error)
	// RunWithKey is used instead of Run by a tool that passes the key to its service.
	RunWithKey func(ctx context.Context, in In, idempotencyKey string) (Out, error)
	// Schema is the JSON Schema of the arguments. Nil means inferred from In.
	Schema json.RawMessage
	// Authorize says whether this actor may touch this object. It runs for
	// every call, replays too, and before every attempt. An error denies.
	Authorize func(context.Context, In) error
	// Validate checks business rules before an intent is opened, and again after
	// an approval. Replays skip it, so never check access here. An error is
	// Invalid or, marked [retry.NotApplied], Unavailable.
	Validate func(context.Context, In) error

	// ReadOnly tools are retried on any error but a refusal, and never replayed.
	ReadOnly bool
	// Irreversible tools are never sent again because a lookup found nothing.
	// Without ServiceDedupes, or with DedupesSuccessOnly, they need approval,
	// unless the policy's decision says otherwise.
	Irreversible bool
	// Effects name what it touches, for policies: "billing", "notification".
	Effects []string

	// KeyFields identify an operation: a change in one means another operation.
	// Entries here and below are JSON field names, dotted when nested.
	KeyFields []string
	// IgnoreFields may differ between repeats. Every other field must match.
	IgnoreFields []string
	// PerRequest makes KeyFields count within one [Request], not across the tenant.
	PerRequest bool
	// RepeatAfter is how long after a caller heard of its success the same call
	// is a new operation. Zero means never.
	RepeatAfter time.Duration
	// ConfirmRepeats is how long after a success the same call, from any request, is
	// Held until the caller confirms that it wants another. Set it on every write
	// with no business key: it stops "try again" after a turn that died once the
	// tool had replied. A model confirms by passing [Reply.Receipt] as the argument
	// execlayer_separate_from, and a typed caller with [WithReceipt]. It does not
	// apply to nested calls or to a transaction's steps. Zero means off.
	ConfirmRepeats time.Duration
	// IdentityVersion is raised to acknowledge a change that gives old calls new identities:
	// of KeyFields or their JSON types, IgnoreFields, PerRequest, Namespace or the oldest name.
	IdentityVersion int

	// SecretFields and SecretOutput name the fields of In and of Out that are
	// masked everywhere but in the tool's own functions, the policy and the
	// reply, and stored encrypted. They need [Config.SealKeys].
	SecretFields, SecretOutput []string

	// ServiceDedupes is how long the service drops repeats of an idempotency
	// key. It needs RunWithKey.
	ServiceDedupes time.Duration
	// DedupesSuccessOnly says that the service forgets the key of a request that it
	// answers with a 5xx, even one that had its effect. Any lost reply may have been
	// such an answer, so a call in doubt is sent again only if a lookup shows that
	// it did not happen, and otherwise stays unknown. It needs ServiceDedupes.
	DedupesSuccessOnly bool
	// Idempotent declares a PUT: it is sent again when in doubt, and never
	// replayed once heard. It needs KeyFields, which name the thing being set.
	Idempotent bool
	// Lookup asks the service whether this round's effect exists, and must find
	// no other: search by the key in [AttemptFrom]. An error means "cannot tell",
	// unless it is [retry.RefusedUnderKey], [retry.Accepted] or [retry.Partial].
	Lookup func(context.Context, In) (out Out, found bool, err error)
	// LookupAll is used instead of Lookup by a tool that can list every effect made
	// under this round's key. More than one flags the record as doubled.
	LookupAll func(context.Context, In) ([]Out, error)
	// LookupLag is the longest from an attempt's end until Lookup sees its
	// effect. With zero, "not found" never counts.
	LookupLag time.Duration
	// Recheck makes the worker look again after a write has settled: once LookupLag
	// has passed, and at the end of this span. It notices a request that was delivered
	// twice, or landed after it was given up. It needs a lookup, and LookupAll to see
	// two effects. Zero means never.
	Recheck time.Duration
	// RemoteID picks the service's own id out of an output, for the record.
	RemoteID func(Out) string
	// Undo reverses the effect when its transaction aborts. See [Layer.Transact].
	Undo func(context.Context, In, Out) error

	// Retry paces attempts. Its zero value is three, from 200ms apart.
	Retry retry.Policy
	// WorkerConcurrency bounds the attempts and lookups that one process's worker
	// has under way for this tool, so that a service which comes back from an
	// outage is not flooded. Calls with a caller waiting do not count. Zero means 64.
	WorkerConcurrency int
	// Timeout bounds one attempt, and one lookup. Zero means 30s.
	Timeout time.Duration
	// Expiry is how long a request, or an approval, stays good. Zero means 24h.
	Expiry time.Duration
	// Retention is how long a settled intent keeps its arguments, output and
	// history. Its identity is kept for ever. Zero means 30 days.
	Retention time.Duration
}

// ToolInfo is what a model SDK needs to offer a tool.
type ToolInfo struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"schema"`

	ReadOnly     bool     `json:"read_only,omitempty"`
	Irreversible bool     `json:"irreversible,omitempty"`
	Idempotent   bool     `json:"idempotent,omitempty"`
	Effects      []string `json:"effects,omitempty"`
}

// Wrap adds t to the layer and returns the function to call instead of t.Run.
// That function's only error type is [*Error]. A wrong declaration fails here,
// with its remedy.
func Wrap[In, Out any](l *Layer, t Tool[In, Out]) (func(context.Context, In) (Out, error), error) {
	wrapped, err := tool.New(tool.Declaration[In, Out](t), l.engine.Settings)
	if err == nil {
		err = l.engine.Register(wrapped)
	}
	if err != nil {
		return nil, fmt.Errorf("execlayer: cannot wrap tool %q: %w", t.Name, err)
	}
	return func(ctx context.Context, in In) (Out, error) {
		args, err := wrapped.Spec.Encode(in)
		s := scope.Of(ctx)
		s.Typed = &scope.Typed{Unencodable: err}
		return typedResult[Out](l.Call(s.Into(ctx), t.Name, args), s.Typed.Result.Load())
	}, nil
}

// MustWrap is [Wrap] for declarations made at start-up. It panics on an error.
func MustWrap[In, Out any](l *Layer, t Tool[In, Out]) func(context.Context, In) (Out, error) {
	f, err := Wrap(l, t)
	if err != nil {
		panic(err)
	}
	return f
}

// Tools returns the wrapped tools, by name. The schema of one with ConfirmRepeats
// has the optional string execlayer_separate_from as well.
func (l *Layer) Tools() []ToolInfo {
	var infos []ToolInfo
	for _, info := range l.engine.Tools.Infos() {
		infos = append(infos, ToolInfo(info))
	}
	return infos
}

// typedResult turns the reply to a typed call into its results. The chain's own
// value and error count only if no middleware has replaced its reply.
func typedResult[Out any](r Reply, own *reply.Result) (out Out, err error) {
	if own == nil || Status(own.Status) != r.Status || !bytes.Equal(own.Output, r.Output) {
		own = &reply.Result{}
	}
	if r.Status != Succeeded {
		return out, &Error{Reply: r, cause: own.Cause}
	}
	if v, ok := own.Value.(*Out); ok {
		return *v, nil
	}
	if reflect.TypeFor[Out]().Size() == 0 {
		return out, nil
	}
	if out, err = params.Decode[Out](r.Output); err != nil {
		// The type has changed since the output was stored. The effect still happened.
		r.Status, r.Message, r.Output = AlreadyDone, "It has already been done, once, but its result cannot be read.", nil
		return out, &Error{Reply: r, cause: err}
	}
	return out, nil
}
