package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/secret"
)

// New checks a declaration and erases its types.
func New[In, Out any](t Declaration[In, Out], s Settings) (*Tool, error) {
	if err := t.check(s.HasKeys); err != nil {
		return nil, err
	}
	t = t.withDefaults()
	spec, err := params.New[In](t.Schema, params.Fields{Key: t.KeyFields, Ignore: t.IgnoreFields, Secret: t.SecretFields})
	if err != nil {
		return nil, err
	}
	if err := params.CheckFields[Out](t.SecretOutput); err != nil {
		return nil, fmt.Errorf("SecretOutput: %w", err)
	}
	names := t.names()
	w := &Tool{
		Name: names[0], Names: names, Spec: spec, RepeatAfter: t.RepeatAfter, version: t.Version, versions: s.Versions,
		WorkerConcurrency: t.WorkerConcurrency, ConfirmRepeats: t.ConfirmRepeats,
		Info: Info{
			Name: t.Name, Description: t.Description, Effects: slices.Clone(t.Effects),
			ReadOnly: t.ReadOnly, Irreversible: t.Irreversible, Idempotent: t.Idempotent,
		},
		Identity: records.Identity{
			Version: t.IdentityVersion, Namespace: s.Namespace,
			Key: set(t.KeyFields), Ignore: set(t.IgnoreFields), PerRequest: t.PerRequest,
		},
		Terms:     t.terms(s),
		Authorize: checker(t.Authorize), Validate: checker(t.Validate),
		Run: t.run, Lookup: t.lookup, ReadOutput: t.readOutput,
	}
	if t.Undo != nil {
		undo := *w
		undo.Name, undo.Names, undo.Run, undo.Validate = machine.UndoPrefix+w.Name, nil, t.undo, nil
		for _, name := range names {
			undo.Names = append(undo.Names, machine.UndoPrefix+name)
		}
		undo.ReadOutput = Declaration[In, struct{}]{}.readOutput
		// What the service guarantees of a refund says nothing of its reversal. An
		// undo never expires either, since that would leave its step standing.
		k := &undo.Terms
		k.Dedupes, k.Idempotent, k.Lookup, k.LookupLag, k.Expiry, k.NoOutput = 0, false, false, 0, 0, true
		k.Recheck, undo.ConfirmRepeats = 0, 0
		w.Undo = &undo
	}
	return w, nil
}

func (t Declaration[In, Out]) terms(s Settings) machine.Terms {
	if t.DedupesSuccessOnly {
		t.ServiceDedupes = 0 // a key that the service may have forgotten makes no resend safe
	}
	return machine.Terms{
		Dedupes: t.ServiceDedupes, Idempotent: t.Idempotent, Irreversible: t.Irreversible,
		Lookup: t.looksUp(), LookupLag: t.LookupLag, Recheck: t.Recheck,
		Timeout: t.Timeout, Expiry: t.Expiry, Retention: t.Retention,
		Attempts: t.Retry.Attempts, Initial: t.Retry.Initial, Max: t.Retry.Max,
		SecretArgs: set(t.SecretFields), SecretOutput: set(t.SecretOutput),
		Notify: s.Notify, NoOutput: reflect.TypeFor[Out]().Size() == 0,
	}
}

func checker[In any](f func(context.Context, In) error) Check {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, args json.RawMessage) error {
		in, err := params.Decode[In](args)
		if err != nil {
			return err
		}
		return f(ctx, in)
	}
}

func (t Declaration[In, Out]) run(ctx context.Context, x secret.Input) (*Output, error) {
	in, err := params.Decode[In](x.Args)
	if err != nil {
		return nil, err
	}
	var out Out
	if t.Run != nil {
		out, err = t.Run(ctx, in)
	} else {
		out, err = t.RunWithKey(ctx, in, scope.AttemptOf(ctx).IdempotencyKey)
	}
	if err != nil {
		return nil, err
	}
	return t.output(out), nil
}

func (t Declaration[In, Out]) lookup(ctx context.Context, x secret.Input) (*Output, error) {
	in, err := params.Decode[In](x.Args)
	if err != nil {
		return nil, err
	}
	if t.LookupAll != nil {
		return t.lookupAll(ctx, in)
	}
	out, found, err := t.Lookup(ctx, in)
	if err != nil || !found {
		return nil, err
	}
	return t.output(out), nil
}

// lookupAll returns the first effect found, and the ids of all if there are more.
// A search that pages can list one effect twice, which is not two effects.
func (t Declaration[In, Out]) lookupAll(ctx context.Context, in In) (*Output, error) {
	outs, err := t.LookupAll(ctx, in)
	if err != nil || len(outs) == 0 {
		return nil, err
	}
	first, seen := t.output(outs[0]), map[string]bool{}
	for _, out := range outs {
		if id := t.remoteID(out); id == "" || !seen[id] {
			first.Copies, seen[id] = append(first.Copies, id), true
		}
	}
	return first, nil
}

func (t Declaration[In, Out]) undo(ctx context.Context, x secret.Input) (*Output, error) {
	in, err := params.Decode[In](x.Args)
	if err != nil {
		return nil, err
	}
	var out Out
	if x.Reverses != nil {
		if out, err = params.Decode[Out](x.Reverses); err != nil {
			return nil, err
		}
	}
	if err := t.Undo(ctx, in, out); err != nil {
		return nil, err
	}
	return &Output{JSON: json.RawMessage("{}")}, nil
}

// output describes a success. The effect has happened, so nothing that goes
// wrong here may turn it into an error, which would invite a second one.
func (t Declaration[In, Out]) output(out Out) *Output {
	o := &Output{Value: &out, RemoteID: t.remoteID(out)}
	_ = process.Guard(func() error {
		o.JSON = encode(&out)
		return nil
	})
	return o
}

// encode returns v as JSON with its text left as it is, or nil if JSON cannot carry it.
func encode[T any](v *T) json.RawMessage {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if enc.Encode(v) != nil {
		return nil
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n"))
}

func (t Declaration[In, Out]) remoteID(out Out) (id string) {
	if t.RemoteID != nil {
		_ = process.Guard(func() error {
			id = t.RemoteID(out)
			return nil
		})
	}
	return id
}

func (t Declaration[In, Out]) readOutput(data json.RawMessage) (remoteID string, err error) {
	out, err := params.Decode[Out](data)
	if err != nil {
		return "", err
	}
	return t.remoteID(out), nil
}
