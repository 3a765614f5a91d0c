package params

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"example.com/execlayer/internal/canon"
)

// each calls visit once for every schema that root holds or refers to in its own
// document, with that schema's JSON Pointer. visit may replace the schema's content.
func each(root *jsonschema.Schema, visit func(s *jsonschema.Schema, pointer string)) {
	seen := map[*jsonschema.Schema]bool{}
	for queue := []*jsonschema.Schema{root}; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if pointer, own := strings.CutPrefix(s.Location, schemaURL+"#"); own && !seen[s] {
			seen[s] = true
			queue = appendSchemas(queue, subschemas(s)...)
			visit(s, pointer)
		}
	}
}

// makeLinear replaces the two keywords whose cost in the validator is quadratic.
func makeLinear(s *jsonschema.Schema, _ string) {
	if s.UniqueItems {
		s.UniqueItems, s.Extensions = false, append(s.Extensions, uniqueItems{})
	}
	if s.Enum != nil && (len(s.Enum.Values) > 16 || slices.ContainsFunc(s.Enum.Values, isNotString)) {
		s.Enum, s.Extensions = nil, append(s.Extensions, enum{s.Enum.Values, newValueSet(s.Enum.Values...)})
	}
}

// compileNullable compiles a schema as OpenAPI reads it, or returns nil if it never says "nullable".
//
// That reading is only for arguments that fail the plain one. Inside a oneOf or
// a not, allowing null can refuse a call that a ledger already holds.
func compileNullable(data []byte, p *patterns) (*jsonschema.Schema, error) {
	doc, err := readDocument(data)
	if err != nil || !bytes.Contains(data, []byte(`"nullable":true`)) {
		return nil, err
	}
	root, err := compile(&doc, p)
	if err != nil {
		return nil, err
	}
	view := new(checker).view(&doc, nil)
	each(root, func(s *jsonschema.Schema, pointer string) {
		if follow(view, pointer+"/nullable") == true {
			// Null passes whatever else the schema says, since generators also
			// write nullable beside an enum, a $ref or an allOf that lacks null.
			rest, null := *s, new(jsonschema.Types)
			null.Add("null")
			*s = jsonschema.Schema{DraftVersion: s.DraftVersion, Location: s.Location, If: &jsonschema.Schema{Types: null}, Else: &rest}
		}
	})
	return root, nil
}

func isNotString(v any) bool {
	_, ok := v.(string)
	return !ok
}

// subschemas returns the schemas that s holds or refers to. Some may be nil.
func subschemas(s *jsonschema.Schema) []*jsonschema.Schema {
	subs := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems, []*jsonschema.Schema{
		s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else, s.PropertyNames, s.UnevaluatedProperties, s.Contains, s.Items2020, s.UnevaluatedItems,
	})
	subs = slices.AppendSeq(subs, maps.Values(s.Properties))
	subs = slices.AppendSeq(subs, maps.Values(s.PatternProperties))
	subs = slices.AppendSeq(subs, maps.Values(s.DependentSchemas))
	if s.DynamicRef != nil {
		subs = append(subs, s.DynamicRef.Ref)
	}
	for _, sub := range slices.AppendSeq([]any{s.AdditionalProperties, s.Items, s.AdditionalItems}, maps.Values(s.Dependencies)) {
		switch sub := sub.(type) {
		case *jsonschema.Schema:
			subs = append(subs, sub)
		case []*jsonschema.Schema:
			subs = append(subs, sub...)
		}
	}
	return subs
}

// follow returns what a JSON Pointer, as written in a URL, leads to in doc, or nil.
func follow(doc any, pointer string) any {
	for _, token := range strings.Split(pointer, "/")[1:] {
		token, _ = url.PathUnescape(token)
		switch parent := doc.(type) {
		case map[string]any:
			doc = parent[strings.ReplaceAll(strings.ReplaceAll(token, "~1", "/"), "~0", "~")]
		case []any:
			i, err := strconv.Atoi(token)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			doc = parent[i]
		default:
			return nil
		}
	}
	return doc
}

// uniqueItems replaces the validator's keyword, whose hash ignores a number's
// sign and where an array ends. Items that collide are compared in pairs.
type uniqueItems struct{}

func (uniqueItems) Validate(ctx *jsonschema.ValidatorContext, v any) {
	if items, ok := v.([]any); ok && len(newValueSet(items...)) < len(items) {
		ctx.AddError(&kind.UniqueItems{})
	}
}

// enum replaces the validator's keyword, which tries each value in turn and
// parses two numbers for each try.
type enum struct {
	values []any
	set    valueSet
}

func (e enum) Validate(ctx *jsonschema.ValidatorContext, v any) {
	if !e.set[string(appendCanonical(nil, v))] {
		ctx.AddError(&kind.Enum{Got: v, Want: e.values})
	}
}

// valueSet holds values in canonical JSON.
type valueSet map[string]bool

func newValueSet(values ...any) valueSet {
	set := make(valueSet, len(values))
	var buf []byte
	for _, v := range values {
		buf = appendCanonical(buf[:0], v)
		set[string(buf)] = true
	}
	return set
}

// appendCanonical appends a value that is in the validator's form. Two values
// give the same bytes just when JSON Schema calls them equal.
func appendCanonical(dst []byte, v any) []byte {
	switch v := v.(type) {
	case bool:
		return strconv.AppendBool(dst, v)
	case json.Number:
		number, _ := canon.Decimal(string(v))
		return append(dst, number...)
	case string:
		return canon.AppendString(dst, v)
	case []any:
		dst = append(dst, '[')
		for _, item := range v {
			dst = append(appendCanonical(dst, item), ',')
		}
		return append(dst, ']')
	case map[string]any:
		dst = append(dst, '{')
		for _, name := range slices.Sorted(maps.Keys(v)) {
			dst = append(appendCanonical(canon.AppendString(dst, name), v[name]), ',')
		}
		return append(dst, '}')
	}
	return append(dst, "null"...)
}
