package params

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"example.com/execlayer/internal/canon"
)

// infer writes the JSON Schema of a shape, and compiles the rules in its tags
// into its fields. Types and presence need no rules: fit checks them.
func infer(root *shape, keys []string, p *patterns) (json.RawMessage, error) {
	in := inferrer{root: root, keys: keys, patterns: p, open: map[*shape]bool{}, refs: map[*shape]string{}, tags: map[*field]*tags{}}
	doc := in.schema(root)
	if !root.is(record) {
		set(&doc, "type", str("object"))
	}
	if len(in.defs) > 0 {
		set(&doc, "$defs", canon.Value{Kind: canon.Object, Items: in.defs})
	}
	return doc.Append(nil), errors.Join(in.problems...)
}

type inferrer struct {
	root     *shape
	keys     []string
	patterns *patterns
	open     map[*shape]bool   // being written now: meeting one again is recursion
	refs     map[*shape]string // the names of recursive shapes under $defs
	defs     []canon.Value
	tags     map[*field]*tags // a field is read once, however often its struct is used
	problems []error
}

// schema writes s in place, which models read best, unless it is recursive.
func (in *inferrer) schema(s *shape) canon.Value {
	s = s.deref()
	if in.open[s] && s == in.root {
		return object("$ref", str("#"))
	}
	if in.open[s] && in.refs[s] == "" {
		name, _, _ := strings.Cut(s.typ.Name(), "[")
		in.refs[s] = name + strconv.Itoa(len(in.refs)+1)
	}
	if in.refs[s] == "" {
		in.open[s] = true
		doc := in.describe(s)
		in.open[s] = false
		if doc.Name = in.refs[s]; doc.Name == "" {
			return doc
		}
		in.defs = append(in.defs, doc)
	}
	return object("$ref", str("#/$defs/"+in.refs[s]))
}

func (in *inferrer) describe(s *shape) canon.Value {
	doc := canon.Value{Kind: canon.Object}
	if name := s.jsonType(); name != "" {
		set(&doc, "type", str(name))
	}
	switch s.class {
	case unsigned:
		set(&doc, "minimum", integer(0))
	case binary:
		set(&doc, "contentEncoding", str("base64"))
	case instant:
		set(&doc, "format", str("date-time"))
	case list:
		set(&doc, "items", in.schema(s.elem))
		if s.typ.Kind() == reflect.Array {
			set(&doc, "minItems", integer(s.typ.Len()))
			set(&doc, "maxItems", integer(s.typ.Len()))
		}
	case mapping:
		if values := in.schema(s.elem); len(values.Items) > 0 {
			set(&doc, "additionalProperties", values)
		}
	case record:
		in.describeRecord(&doc, s)
	default:
	}
	return doc
}

// jsonType returns the "type" of s in a schema, or "" if any may do.
func (s *shape) jsonType() string {
	switch s = s.deref(); s.class {
	case boolean:
		return "boolean"
	case signed, unsigned:
		return "integer"
	case float, decimal:
		return "number"
	case text, binary, instant:
		return "string"
	case list:
		return "array"
	case mapping, record:
		return "object"
	default:
		if s.class == custom && s.textual() {
			return "string"
		}
		return ""
	}
}

func (in *inferrer) describeRecord(doc *canon.Value, s *shape) {
	properties, required, groups := canon.Value{Kind: canon.Object}, canon.Value{Kind: canon.Array}, canon.Value{Kind: canon.Object}
	for _, f := range s.fields {
		t := in.read(f)
		if f.hidden {
			continue
		}
		property := object("type", str("string"))
		if !f.quoted {
			property = in.schema(f.shape)
		}
		set(&properties, f.name, t.apply(property))
		if rest, key := below(in.keys, f.name, exact); f.required || s == in.root && (key || len(rest) > 0) {
			required.Items = append(required.Items, str(f.name))
		}
		for _, g := range t.groups {
			join(&groups, g, f.name)
		}
	}
	set(doc, "properties", properties)
	if len(required.Items) > 0 {
		set(doc, "required", required)
	}
	set(doc, "additionalProperties", canon.Value{Kind: canon.Bool, Text: "false"})
	if len(groups.Items) > 0 {
		merge(doc, groups)
		var err error
		s.rules, err = compile(&groups, in.patterns)
		in.problems = append(in.problems, err)
	}
}

// join adds a field to a named group of fields that are required together.
func join(groups *canon.Value, g group, name string) {
	union := ensure(groups, g.keyword, canon.Array)
	i := slices.IndexFunc(union.Items, func(v canon.Value) bool { return v.Member("title").Text == g.title })
	if i < 0 {
		i, union.Items = len(union.Items), append(union.Items, object("title", str(g.title)))
	}
	push(&union.Items[i], "required", str(name))
}

// read parses the tags of f, and stores in f what they demand.
func (in *inferrer) read(f *field) *tags {
	if t := in.tags[f]; t != nil {
		return t
	}
	t, err := parseTags(f)
	in.tags[f] = t
	f.hidden, f.nullable = t.hidden, t.nullable
	f.required = !t.hidden && (t.required || !f.omits && !f.shape.is(pointer) && !f.raw())
	if err == nil && len(t.rules.Items) > 0 {
		f.rules, err = compile(&t.rules, in.patterns)
	}
	if err == nil && len(t.bounds.Items) > 0 {
		f.bounds, err = compile(&t.bounds, in.patterns)
	}
	if err != nil {
		in.problems = append(in.problems, fmt.Errorf("%s has a bad jsonschema tag: %w", f.origin, err))
	}
	return t
}

func str(s string) canon.Value  { return canon.Value{Kind: canon.String, Text: s} }
func integer(n int) canon.Value { return canon.Value{Kind: canon.Number, Text: strconv.Itoa(n)} }

func object(name string, member canon.Value) canon.Value {
	member.Name = name
	return canon.Value{Kind: canon.Object, Items: []canon.Value{member}}
}

// ensure returns the named member of doc, adding an empty one if there is none.
func ensure(doc *canon.Value, name string, kind canon.Kind) *canon.Value {
	if doc.Member(name) == nil {
		doc.Kind, doc.Items = canon.Object, append(doc.Items, canon.Value{Kind: kind, Name: name})
	}
	return doc.Member(name)
}

func set(doc *canon.Value, name string, v canon.Value) {
	v.Name = name
	*ensure(doc, name, v.Kind) = v
}

// push appends v to the named array in doc.
func push(doc *canon.Value, name string, v canon.Value) {
	array := ensure(doc, name, canon.Array)
	array.Items = append(array.Items, v)
}

// merge copies the keywords of from into doc, and likewise into their "items".
func merge(doc *canon.Value, from canon.Value) {
	for _, m := range from.Items {
		if m.Name == "items" {
			merge(ensure(doc, m.Name, canon.Object), m)
		} else {
			set(doc, m.Name, m)
		}
	}
}
