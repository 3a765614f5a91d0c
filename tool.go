package execlayer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"example.com/execlayer/retry"
)

// Tool declares a function that changes or reads the world, and what its
// service guarantees. In and Out may be [json.RawMessage]. A replay decodes Out
// from its stored JSON, and so lacks whatever encoding/json leaves out.
//
// An error from Run means that the effect may have happened, unless it carries
// a mark from package retry.
type Tool[In, Out any] struct {
	// Name is part of every identity: a renamed tool is a new tool.
	Name, Description string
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
	// Without ServiceDedupes they need approval, unless the policy's decision
	// says otherwise.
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
	// IdentityVersion is raised to acknowledge a change of KeyFields,
	// IgnoreFields, PerRequest or Namespace, which gives old calls new identities.
	IdentityVersion int

	// SecretFields and SecretOutput name the fields of In and of Out that are
	// masked everywhere but in the tool's own functions, the policy and the
	// reply, and stored encrypted. They need [Config.SealKeys].
	SecretFields, SecretOutput []string

	// ServiceDedupes is how long the service drops repeats of an idempotency
	// key. It needs RunWithKey.
	ServiceDedupes time.Duration
	// Idempotent declares a PUT: it is sent again when in doubt, and never
	// replayed once heard. It needs KeyFields, which name the thing being set.
	Idempotent bool
	// Lookup asks the service whether this round's effect exists, and must find
	// no other: search by the key in [AttemptFrom]. An error means "cannot tell".
	Lookup func(context.Context, In) (out Out, found bool, err error)
	// LookupLag is the longest from an attempt's end until Lookup sees its
	// effect. With zero, "not found" never counts.
	LookupLag time.Duration
	// RemoteID picks the service's own id out of an output, for the record.
	RemoteID func(Out) string
	// Undo reverses the effect when its transaction aborts. See [Layer.Transact].
	Undo func(context.Context, In, Out) error

	// Retry paces attempts. Its zero value is three, from 200ms apart.
	Retry retry.Policy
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

const maxToolName = 256

// withDefaults returns t with every zero setting made explicit.
func (t Tool[In, Out]) withDefaults() Tool[In, Out] {
	t.Timeout = cmp.Or(t.Timeout, defaultTimeout)
	t.Expiry = cmp.Or(t.Expiry, defaultExpiry)
	t.Retention = cmp.Or(t.Retention, defaultRetention)
	t.Retry.Attempts = cmp.Or(t.Retry.Attempts, 3)
	t.Retry.Initial = cmp.Or(t.Retry.Initial, 200*time.Millisecond)
	t.Retry.Max = cmp.Or(t.Retry.Max, max(10*time.Second, t.Retry.Initial))
	return t
}

// check reports every contradiction in a declaration, each with its remedy.
func (t Tool[In, Out]) check(hasKeys bool) error {
	var faults []error
	refuse := func(wrong bool, text string) {
		if wrong {
			faults = append(faults, errors.New(text))
		}
	}
	odd := func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }
	refuse(t.Name == "", "it has no Name; give it one, and keep it")
	refuse(len(t.Name) > maxToolName || strings.HasPrefix(t.Name, "@") || strings.ContainsFunc(t.Name, odd),
		fmt.Sprintf("its Name must be at most %d bytes of printable text, not beginning with @", maxToolName))
	refuse((t.Run == nil) == (t.RunWithKey == nil), "set exactly one of Run and RunWithKey")
	refuse(slices.Min([]time.Duration{t.RepeatAfter, t.ServiceDedupes, t.LookupLag, t.Timeout, t.Expiry, t.Retention, t.Retry.Initial, t.Retry.Max}) < 0,
		"a duration is negative; zero means the default")
	refuse(t.Retry.Attempts < 0 || t.IdentityVersion < 0, "Retry.Attempts and IdentityVersion cannot be negative")
	refuse(t.ServiceDedupes > 0 && t.RunWithKey == nil, "ServiceDedupes needs RunWithKey, which must pass the key to the service")
	refuse(t.Idempotent && len(t.KeyFields) == 0, "Idempotent needs KeyFields that name the thing being set")
	refuse(t.Idempotent && t.RepeatAfter > 0, "an Idempotent tool is never replayed once heard; remove RepeatAfter")
	refuse(t.PerRequest && len(t.KeyFields) == 0, "PerRequest needs KeyFields; without them, identity is already per request")
	refuse(t.LookupLag > 0 && t.Lookup == nil && t.ServiceDedupes == 0, "LookupLag needs Lookup")
	refuse(t.Irreversible && t.Undo != nil, "it is Irreversible and has an Undo; remove one")
	refuse(len(t.SecretFields)+len(t.SecretOutput) > 0 && !hasKeys, "it has secret fields and there is no key to seal them; set Config.SealKeys")
	refuse(t.ReadOnly && (t.Irreversible || t.Idempotent || t.ServiceDedupes > 0 || t.Lookup != nil || t.Undo != nil ||
		t.RunWithKey != nil || len(t.KeyFields) > 0 || t.RepeatAfter > 0),
		"it is ReadOnly and declares what only a write has (Irreversible, Idempotent, ServiceDedupes, Lookup, Undo, RunWithKey, KeyFields or RepeatAfter); remove one or the other")
	return errors.Join(faults...)
}
