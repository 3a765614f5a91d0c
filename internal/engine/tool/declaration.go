package tool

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

// Declaration is the root package's Tool, which explains each field. The root
// converts one to the other, so the compiler keeps the two lists the same.
type Declaration[In, Out any] struct {
	Name, Description string
	FormerNames       []string
	Version           string

	Run        func(context.Context, In) (Out, error)
	RunWithKey func(ctx context.Context, in In, idempotencyKey string) (Out, error)
	Schema     json.RawMessage
	Authorize  func(context.Context, In) error
	Validate   func(context.Context, In) error

	ReadOnly     bool
	Irreversible bool
	Effects      []string

	KeyFields       []string
	IgnoreFields    []string
	PerRequest      bool
	RepeatAfter     time.Duration
	ConfirmRepeats  time.Duration
	IdentityVersion int

	SecretFields, SecretOutput []string

	ServiceDedupes     time.Duration
	DedupesSuccessOnly bool
	Idempotent         bool
	Lookup             func(context.Context, In) (out Out, found bool, err error)
	LookupAll          func(context.Context, In) ([]Out, error)
	LookupLag          time.Duration
	Recheck            time.Duration
	RemoteID           func(Out) string
	Undo               func(context.Context, In, Out) error

	Retry             retry.Policy
	WorkerConcurrency int
	Timeout           time.Duration
	Expiry            time.Duration
	Retention         time.Duration
}

const (
	defaultTimeout   = 30 * time.Second
	defaultExpiry    = 24 * time.Hour
	defaultRetention = 30 * 24 * time.Hour
)

// withDefaults returns t with every zero setting made explicit.
func (t Declaration[In, Out]) withDefaults() Declaration[In, Out] {
	t.Timeout = cmp.Or(t.Timeout, defaultTimeout)
	t.Expiry = cmp.Or(t.Expiry, defaultExpiry)
	t.Retention = cmp.Or(t.Retention, defaultRetention)
	t.Retry.Attempts = cmp.Or(t.Retry.Attempts, 3)
	t.Retry.Initial = cmp.Or(t.Retry.Initial, 200*time.Millisecond)
	t.Retry.Max = cmp.Or(t.Retry.Max, max(10*time.Second, t.Retry.Initial))
	return t
}

const maxFormerNames = 16

// names returns all that t has been called, oldest first.
func (t Declaration[In, Out]) names() []string { return append(slices.Clone(t.FormerNames), t.Name) }

func (t Declaration[In, Out]) looksUp() bool { return t.Lookup != nil || t.LookupAll != nil }

// check reports every contradiction in a declaration, each with its remedy.
func (t Declaration[In, Out]) check(hasKeys bool) error {
	var faults []error
	refuse := func(wrong bool, text string) {
		if wrong {
			faults = append(faults, errors.New(text))
		}
	}
	odd := func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }
	refuse(t.Name == "", "it has no Name; give it one, and keep it")
	unfit := func(name string) bool {
		return len(name) > MaxName || strings.HasPrefix(name, "@") || strings.ContainsFunc(name, odd)
	}
	rule := fmt.Sprintf("at most %d bytes of printable text, not beginning with @", MaxName)
	refuse(unfit(t.Name), "its Name must be "+rule)
	refuse(slices.ContainsFunc(t.FormerNames, unfit) || slices.Contains(t.FormerNames, ""), "each of its FormerNames must be a name: "+rule)
	refuse(len(set(t.names())) <= len(t.FormerNames) || len(t.FormerNames) > maxFormerNames,
		fmt.Sprintf("FormerNames must list at most %d names, each once, and not the present Name", maxFormerNames))
	refuse((t.Run == nil) == (t.RunWithKey == nil), "set exactly one of Run and RunWithKey")
	refuse(slices.Min([]time.Duration{t.RepeatAfter, t.ConfirmRepeats, t.Recheck, t.ServiceDedupes, t.LookupLag, t.Timeout, t.Expiry, t.Retention, t.Retry.Initial, t.Retry.Max}) < 0,
		"a duration is negative; zero means the default")
	refuse(t.Retry.Attempts < 0 || t.IdentityVersion < 0, "Retry.Attempts and IdentityVersion cannot be negative")
	refuse(t.WorkerConcurrency < 0, "WorkerConcurrency is negative; zero means the default")
	refuse(t.ServiceDedupes > 0 && t.RunWithKey == nil, "ServiceDedupes needs RunWithKey, which must pass the key to the service")
	refuse(t.DedupesSuccessOnly && t.ServiceDedupes == 0, "DedupesSuccessOnly needs ServiceDedupes")
	refuse(t.Idempotent && len(t.KeyFields) == 0, "Idempotent needs KeyFields that name the thing being set")
	refuse(t.Idempotent && t.RepeatAfter > 0, "an Idempotent tool is never replayed once heard; remove RepeatAfter")
	refuse(t.PerRequest && len(t.KeyFields) == 0, "PerRequest needs KeyFields; without them, identity is already per request")
	refuse(t.LookupLag > 0 && !t.looksUp() && t.ServiceDedupes == 0, "LookupLag needs Lookup")
	refuse(t.Lookup != nil && t.LookupAll != nil, "set one of Lookup and LookupAll; LookupAll does all that Lookup does")
	refuse(t.Recheck > 0 && !t.looksUp(), "Recheck needs a lookup; add LookupAll, which can see two effects, or Lookup")
	refuse(t.ConfirmRepeats > 0 && t.Idempotent, "a repeat of an Idempotent tool does no harm; remove ConfirmRepeats")
	refuse(t.ConfirmRepeats > 0 && t.ReadOnly, "a repeat of a ReadOnly tool does no harm; remove ConfirmRepeats")
	refuse(t.Irreversible && t.Undo != nil, "it is Irreversible and has an Undo; remove one")
	refuse(len(t.SecretFields)+len(t.SecretOutput) > 0 && !hasKeys, "it has secret fields and there is no key to seal them; set Config.SealKeys")
	refuse(t.ReadOnly && (t.Irreversible || t.Idempotent || t.ServiceDedupes > 0 || t.looksUp() || t.Undo != nil ||
		t.RunWithKey != nil || len(t.KeyFields) > 0 || t.RepeatAfter > 0),
		"it is ReadOnly and declares what only a write has (Irreversible, Idempotent, ServiceDedupes, Lookup, Undo, RunWithKey, KeyFields or RepeatAfter); remove one or the other")
	return errors.Join(faults...)
}
