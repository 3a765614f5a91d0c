package params

import (
	"encoding"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"example.com/execlayer/internal/canon"
)

// fit checks that v decodes into s without loss, and rewrites it to the form
// that Run will see. at holds the given schemas that may apply to v.
func (c *checker) fit(v *canon.Value, s *shape, at []*jsonschema.Schema) {
	if c.done() || v.Kind == canon.Null && s.class != custom && s.takesNull() {
		return
	}
	switch s = s.deref(); s.class {
	case untyped:
		c.fitUntyped(v, nil, at, !c.spec.lenient)
	case custom:
		c.fitUntyped(v, s.elem, at, false)
		c.fitCustom(v, s)
	case list:
		c.fitList(v, s, at)
	case mapping:
		c.fitMap(v, s, at)
	case record:
		c.fitRecord(v, s, at)
	default:
		c.fitScalar(v, s)
	}
}

func (c *checker) fitList(v *canon.Value, s *shape, at []*jsonschema.Schema) {
	if !c.want(v, canon.Array) {
		return
	}
	if s.typ.Kind() == reflect.Array && len(v.Items) != s.typ.Len() {
		c.fault("must have exactly %s", count(s.typ.Len(), "item"))
	}
	for i := range v.Items {
		c.enterIndex(i)
		c.fit(&v.Items[i], s.elem, c.atItem(at, i))
		c.leave()
	}
}

func (c *checker) fitMap(v *canon.Value, s *shape, at []*jsonschema.Schema) {
	if !c.want(v, canon.Object) {
		return
	}
	if len(c.path) == 0 {
		// These names are the tool's parameters. Deeper down they are data, in
		// which http_proxy and HTTP_PROXY may well differ.
		c.checkCase(v, nil, at)
	}
	key := s.typ.Key()
	converted := key.Kind() != reflect.String || implements[encoding.TextUnmarshaler](key)
	for i := 0; i < len(v.Items) && !c.done(); i++ {
		m := &v.Items[i]
		c.enter(m.Name)
		if converted && !survives(m.Name, key) {
			c.fault("is not a valid name here, or not in its usual spelling")
		}
		// Only a parameter is optional. Among other keys, null may mean "delete this one".
		parameter := len(c.path) == 1 || declares(at, m.Name)
		if !parameter || m.Kind != canon.Null || s.elem.takesNull() || !c.omit(m) {
			c.fit(m, s.elem, c.atMember(at, m.Name))
		}
		c.leave()
	}
}

// survives reports whether a name is the very one that its map key is written
// as. If "01" and "1" both passed, Run would see only one of them.
func survives(name string, key reflect.Type) bool {
	m := reflect.New(reflect.MapOf(key, reflect.TypeFor[int]())).Interface()
	one := canon.Value{Kind: canon.Object, Items: []canon.Value{{Name: name}}}
	if unmarshal(one.Append(nil), m) != nil {
		return false
	}
	back, ok := reread(m)
	return ok && back.Member(name) != nil
}

func (c *checker) fitRecord(v *canon.Value, s *shape, at []*jsonschema.Schema) {
	if !c.want(v, canon.Object) {
		return
	}
	inferred := c.spec.given == nil
	for i := 0; i < len(v.Items) && !c.done(); i++ {
		m := &v.Items[i]
		c.enter(m.Name)
		at := c.atMember(at, m.Name)
		if f := s.byName[m.Name]; f != nil {
			c.fitField(m, f, at)
		} else if name := s.lookalike(m.Name); name != "" {
			c.fault("is not a field; names are case-sensitive, so write %q", name)
		} else if inferred {
			c.fault("is not a field; leave it out")
		} else {
			c.fitUntyped(m, nil, at, true)
		}
		c.leave()
	}
	for _, f := range s.fields {
		if f.required && v.Member(f.name) == nil {
			c.enter(f.name)
			c.fault("is required")
			c.leave()
		}
	}
	if inferred && !s.selfDecoding {
		// A nil json.RawMessage is written as null, but null is read as four bytes.
		v.Items = slices.DeleteFunc(v.Items, func(m canon.Value) bool {
			return m.Kind == canon.Null && s.byName[m.Name] != nil && s.byName[m.Name].raw() && !s.byName[m.Name].required
		})
	}
	c.validate(s.rules, v, s, false)
}

func (f *field) raw() bool { return f.shape.is(untyped) && f.shape.typ.Kind() == reflect.Slice }

// lookalike returns the field that encoding/json would take name for, though
// it is spelled otherwise, or "".
func (s *shape) lookalike(name string) string {
	if s = s.deref(); s.is(record) && s.byName[name] == nil {
		for _, f := range s.fields {
			if strings.EqualFold(f.name, name) {
				return f.name
			}
		}
	}
	return ""
}

func (c *checker) fitField(v *canon.Value, f *field, at []*jsonschema.Schema) {
	if !f.required && isEmptyString(v) && f.refusesEmpty() && c.omit(v) {
		return
	}
	before := len(c.faults)
	if f.quoted {
		*v = unquote(v, f.shape)
	}
	switch {
	case v.Kind == canon.Null && f.refusesNull():
		c.fault("is required, and must not be null")
	case v.Kind != canon.Null || f.shape.is(custom) && f.shape.takesNull():
		c.fit(v, f.shape, at)
	}
	if f.hidden && len(c.faults) == before && !c.repaired && !isZero(v, f.shape) {
		c.fault("is not a field; leave it out")
	}
	if v.Kind == canon.Null {
		if f.required && !f.nullable && empty(f.shape) != nil {
			c.validate(f.rules, v, f.shape, false) // a nil slice has too few items
		}
		return
	}
	if f.bounds != nil {
		if number := *v; c.number(&number, "number") {
			c.validate(f.bounds, &number, nil, false)
		}
	}
	if f.quoted {
		*v = canon.Value{Kind: canon.String, Name: v.Name, Text: string(v.Append(nil))}
	}
	if !f.hidden {
		c.validate(f.rules, v, f.shape, !f.required)
	}
}

// refusesNull reports whether null would leave a required field unset. Where
// it is how Go writes the zero value, as for a nil slice, it has to pass.
func (f *field) refusesNull() bool {
	if !f.required || f.nullable {
		return false
	}
	if f.shape.is(custom) {
		return !writesZero([]byte("null"), f.shape.typ)
	}
	return f.shape.is(pointer) || !f.shape.takesNull()
}

// unquote undoes the ",string" option. What is not in that form stays as it
// is, and is judged like any other value.
func unquote(v *canon.Value, s *shape) canon.Value {
	if v.Kind != canon.String {
		return *v
	}
	inner, err := canon.Parse([]byte(v.Text), canon.Limits{Bytes: MaxArgs, Values: 1})
	if err != nil || inner.Kind == canon.Null || s.deref().is(text) != (inner.Kind == canon.String) {
		return *v
	}
	inner.Name = v.Name
	return inner
}

// fitUntyped checks JSON that the tool will read in a way unknown to us, perhaps
// into a struct. guess is what that struct is likely to be, or nil.
func (c *checker) fitUntyped(v *canon.Value, guess *shape, at []*jsonschema.Schema, respell bool) {
	if guess = guess.deref(); guess.is(custom) {
		guess = guess.elem
	}
	if v.Kind == canon.Number && respell {
		v.Text, _ = canon.Decimal(v.Text)
	}
	if v.Kind == canon.Object && !guess.is(mapping) && !c.spec.lenient {
		c.checkCase(v, guess, at)
	}
	for i := 0; i < len(v.Items) && !c.done(); i++ {
		item := &v.Items[i]
		child, _ := guess.child(item.Name)
		if v.Kind == canon.Object {
			c.enter(item.Name)
			c.fitUntyped(item, child, c.atMember(at, item.Name), respell)
		} else {
			c.enterIndex(i)
			c.fitUntyped(item, child, c.atItem(at, i), respell)
		}
		c.leave()
	}
}

// checkCase refuses a member that differs only in case from another member or
// from a declared name. encoding/json would take the one for the other, while
// the schema and a policy would not. Declared names are always welcome.
func (c *checker) checkCase(v *canon.Value, guess *shape, at []*jsonschema.Schema) {
	seen := make(map[string]int, len(v.Items))
	for i := range v.Items {
		seen[strings.Map(fold, v.Items[i].Name)]++
	}
	for i := 0; i < len(v.Items) && !c.done(); i++ {
		name := v.Items[i].Name
		if _, f := guess.child(name); f != nil || declares(at, name) {
			continue
		}
		c.enter(name)
		if meant := max(guess.lookalike(name), c.declaredLookalike(at, name)); meant != "" {
			c.fault("is not a field; names are case-sensitive, so write %q", meant)
		} else if len(seen) < len(v.Items) && seen[strings.Map(fold, name)] > 1 {
			c.fault("differs from another member only in case; give it once")
		}
		c.leave()
	}
}

// fold maps all runes that strings.EqualFold takes as one to the same rune.
// It leaves lower-case ASCII alone, so that most names need no copy.
func fold(r rune) rune {
	if r > unicode.MaxASCII {
		for other, first := unicode.SimpleFold(r), r; other != first; other = unicode.SimpleFold(other) {
			r = min(r, other)
		}
	}
	if 'A' <= r && r <= 'Z' {
		r += 'a' - 'A'
	}
	return r
}
