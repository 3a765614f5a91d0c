package yamlrules

import (
	"bytes"
	"context"
	"encoding/json"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"example.com/execlayer/policy"
)

const variableNames = "args, tool, effects, read_only, irreversible, separate_from, within, actor.id, actor.tenant and actor.roles"

// variables declares the actor's fields one by one, rather than as a map, so that
// a misspelt one is refused when the file is read.
func variables() []cel.EnvOption {
	return []cel.EnvOption{
		cel.Variable("args", cel.MapType(cel.StringType, cel.DynType)),
		cel.Variable("tool", cel.StringType),
		cel.Variable("effects", cel.ListType(cel.StringType)),
		cel.Variable("read_only", cel.BoolType),
		cel.Variable("irreversible", cel.BoolType),
		cel.Variable("separate_from", cel.StringType),
		cel.Variable("within", cel.StringType),
		cel.Variable("actor.id", cel.StringType),
		cel.Variable("actor.tenant", cel.StringType),
		cel.Variable("actor.roles", cel.ListType(cel.StringType)),
	}
}

// scope holds one call's variables. It travels in the context so that the
// arguments are parsed at most once, however many expressions read them.
type scope struct {
	call policy.Call
	args ref.Val
}

type scopeKey struct{}

func withScope(ctx context.Context, call policy.Call) context.Context {
	return context.WithValue(ctx, scopeKey{}, &scope{call: call})
}

func scopeFrom(ctx context.Context) *scope { return ctx.Value(scopeKey{}).(*scope) }

func (s *scope) Parent() cel.Activation { return nil }

func (s *scope) ResolveName(name string) (any, bool) {
	switch name {
	case "args":
		if s.args == nil {
			s.args = parseArgs(s.call.Args)
		}
		return s.args, true
	case "tool":
		return s.call.Tool, true
	case "effects":
		return s.call.Effects, true
	case "read_only":
		return s.call.ReadOnly, true
	case "irreversible":
		return s.call.Irreversible, true
	case "separate_from":
		return s.call.SeparateFrom, true
	case "within":
		return s.call.Within, true
	case "actor.id":
		return s.call.Actor.ID, true
	case "actor.tenant":
		return s.call.Actor.Tenant, true
	case "actor.roles":
		return s.call.Actor.Roles, true
	}
	return nil, false
}

// parseArgs makes an argument with an inexact number anywhere in it an error,
// which denies only if an expression reads that argument.
func parseArgs(raw json.RawMessage) ref.Val {
	var args map[string]any
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.UseNumber()
	if !json.Valid(raw) || dec.Decode(&args) != nil {
		return types.NewErr("the arguments are not a JSON object")
	}
	for name, v := range args {
		var ok bool
		if args[name], ok = withNumbers(v, exactNumber); !ok {
			args[name] = types.NewErr("argument %q has a number that cannot be held without rounding", name)
		}
	}
	return types.NewStringInterfaceMap(types.DefaultTypeAdapter, args)
}

// withNumbers replaces each json.Number in v, in place.
func withNumbers(v any, read func(string) (ref.Val, bool)) (_ any, ok bool) {
	switch v := v.(type) {
	case json.Number:
		return read(string(v))
	case []any:
		for i := range v {
			if v[i], ok = withNumbers(v[i], read); !ok {
				return nil, false
			}
		}
	case map[string]any:
		for key := range v {
			if v[key], ok = withNumbers(v[key], read); !ok {
				return nil, false
			}
		}
	}
	return v, true
}
