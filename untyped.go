package execlayer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
)

// tool is a Tool with its types erased. Its functions take stored arguments and
// decode them afresh.
type tool struct {
	name        string // of its records; an undo's differs from info.Name
	info        ToolInfo
	version     string
	spec        *params.Spec
	identity    records.Identity
	terms       machine.Terms
	repeatAfter time.Duration
	undo        *tool

	authorize, validate check
	decodes             func(args json.RawMessage) error
	run, lookup         func(context.Context, input) (*output, error) // a lookup that finds nothing returns nil, nil
	readOutput          func(json.RawMessage) (remoteID string, err error)
}

// input is what an attempt runs on, with its secrets in the clear.
type input struct {
	args     json.RawMessage
	key      string
	reverses json.RawMessage // for an undo: its step's output
}

// output is what a tool returned.
type output struct {
	value    any             // a pointer to the tool's Out
	json     json.RawMessage // nil if it cannot be encoded
	remoteID string
}

func newTool[In, Out any](l *Layer, t Tool[In, Out]) (*tool, error) {
	if err := t.check(len(l.sealer) > 0); err != nil {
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
	w := &tool{
		name: t.Name, version: t.Version, spec: spec, repeatAfter: t.RepeatAfter,
		info: ToolInfo{
			Name: t.Name, Description: t.Description, Effects: slices.Clone(t.Effects),
			ReadOnly: t.ReadOnly, Irreversible: t.Irreversible, Idempotent: t.Idempotent,
		},
		identity: records.Identity{
			Version: t.IdentityVersion, Namespace: l.cfg.Namespace,
			Key: set(t.KeyFields), Ignore: set(t.IgnoreFields), PerRequest: t.PerRequest,
		},
		terms:     t.terms(l),
		authorize: checker(t.Authorize), validate: checker(t.Validate),
		run: t.run, lookup: t.lookup, readOutput: t.readOutput,
		decodes: func(args json.RawMessage) error {
			_, err := params.Decode[In](args)
			return err
		},
	}
	if t.Undo != nil {
		undo := *w
		undo.name, undo.run, undo.validate = machine.UndoPrefix+t.Name, t.undo, nil
		undo.readOutput = Tool[In, struct{}]{}.readOutput
		k := &undo.terms
		k.Dedupes, k.Idempotent, k.Lookup, k.LookupLag, k.Expiry, k.NoOutput = 0, false, false, 0, 0, true
		w.undo = &undo
	}
	return w, nil
}

func (t Tool[In, Out]) terms(l *Layer) machine.Terms {
	return machine.Terms{
		Dedupes: t.ServiceDedupes, Idempotent: t.Idempotent, Irreversible: t.Irreversible,
		Lookup: t.Lookup != nil, LookupLag: t.LookupLag,
		Timeout: t.Timeout, Expiry: t.Expiry, Retention: t.Retention,
		Attempts: t.Retry.Attempts, Initial: t.Retry.Initial, Max: t.Retry.Max,
		SecretArgs: set(t.SecretFields), SecretOutput: set(t.SecretOutput),
		Notify: l.cfg.Notify != nil, NoOutput: reflect.TypeFor[Out]().Size() == 0,
	}
}

func set(s []string) []string { return slices.Compact(slices.Sorted(slices.Values(s))) }

// check is a tool's Authorize or Validate. A nil one passes everything.
type check func(context.Context, json.RawMessage) error

func (c check) run(ctx context.Context, args json.RawMessage) error {
	if c == nil {
		return nil
	}
	return guard(func() error {
		err := c(ctx, args)
		mark.Of(err) // an error that panics when unwrapped, as a nil pointer does, does so here
		return err
	})
}

func checker[In any](f func(context.Context, In) error) check {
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

func (t Tool[In, Out]) run(ctx context.Context, x input) (*output, error) {
	in, err := params.Decode[In](x.args)
	if err != nil {
		return nil, err
	}
	var out Out
	if t.Run != nil {
		out, err = t.Run(ctx, in)
	} else {
		out, err = t.RunWithKey(ctx, in, x.key)
	}
	if err != nil {
		return nil, err
	}
	return t.output(out), nil
}

func (t Tool[In, Out]) lookup(ctx context.Context, x input) (*output, error) {
	in, err := params.Decode[In](x.args)
	if err != nil {
		return nil, err
	}
	out, found, err := t.Lookup(ctx, in)
	if err != nil || !found {
		return nil, err
	}
	return t.output(out), nil
}

func (t Tool[In, Out]) undo(ctx context.Context, x input) (*output, error) {
	in, err := params.Decode[In](x.args)
	if err != nil {
		return nil, err
	}
	var out Out
	if x.reverses != nil {
		if out, err = params.Decode[Out](x.reverses); err != nil {
			return nil, err
		}
	}
	if err := t.Undo(ctx, in, out); err != nil {
		return nil, err
	}
	return &output{json: json.RawMessage("{}")}, nil
}

// output describes a success. Nothing that goes wrong here makes it less of one.
func (t Tool[In, Out]) output(out Out) *output {
	o := &output{value: &out, remoteID: t.remoteID(out)}
	_ = guard(func() error {
		o.json = encode(&out)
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

func (t Tool[In, Out]) remoteID(out Out) (id string) {
	if t.RemoteID != nil {
		_ = guard(func() error {
			id = t.RemoteID(out)
			return nil
		})
	}
	return id
}

func (t Tool[In, Out]) readOutput(data json.RawMessage) (remoteID string, err error) {
	out, err := params.Decode[Out](data)
	if err != nil {
		return "", err
	}
	return t.remoteID(out), nil
}
