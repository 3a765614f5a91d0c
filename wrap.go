package execlayer

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"example.com/execlayer/internal/params"
)

// Wrap adds t to the layer and returns the function to call instead of t.Run.
// That function's only error type is [*Error]. A wrong declaration fails here,
// with its remedy.
func Wrap[In, Out any](l *Layer, t Tool[In, Out]) (func(context.Context, In) (Out, error), error) {
	wrapped, err := newTool(l, t)
	if err == nil {
		err = l.register(wrapped)
	}
	if err != nil {
		return nil, fmt.Errorf("execlayer: cannot wrap tool %q: %w", t.Name, err)
	}
	return func(ctx context.Context, in In) (Out, error) {
		typed := &typedCall{}
		args, err := wrapped.spec.Encode(in)
		typed.unencodable = err
		s := scopeOf(ctx)
		s.typed = typed
		return typedResult[Out](l.Call(s.into(ctx), t.Name, args), typed.result.Load())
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

// Tools returns the wrapped tools, by name.
func (l *Layer) Tools() []ToolInfo {
	var infos []ToolInfo
	for _, t := range l.tools.all() {
		info := t.info
		info.Schema, info.Effects = t.spec.Schema(), slices.Clone(info.Effects)
		infos = append(infos, info)
	}
	slices.SortFunc(infos, func(a, b ToolInfo) int { return cmp.Compare(a.Name, b.Name) })
	return infos
}

// typedCall carries, past the middleware, what a Reply cannot.
type typedCall struct {
	unencodable error
	result      atomic.Pointer[result]
}

// typedResult turns the reply to a typed call into its results. The chain's own
// value and error count only if no middleware has replaced its reply.
func typedResult[Out any](reply Reply, own *result) (out Out, err error) {
	if own == nil || own.Status != reply.Status || !bytes.Equal(own.Output, reply.Output) {
		own = &result{}
	}
	if reply.Status != Succeeded {
		return out, &Error{Reply: reply, cause: own.cause}
	}
	if v, ok := own.value.(*Out); ok {
		return *v, nil
	}
	if reflect.TypeFor[Out]().Size() == 0 {
		return out, nil
	}
	if out, err = params.Decode[Out](reply.Output); err != nil {
		reply.Status, reply.Message, reply.Output = AlreadyDone, "It has already been done, once, but its result cannot be read.", nil
		return out, &Error{Reply: reply, cause: err}
	}
	return out, nil
}
