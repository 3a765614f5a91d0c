package params

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"example.com/execlayer/internal/canon"
)

// view returns v in the validator's form. Null is how Go writes a nil slice,
// map or pointer, which a schema seldom allows: so a struct's null field is
// shown as missing, and any other nil slice or map as empty.
func (c *checker) view(v *canon.Value, s *shape) any {
	switch v.Kind {
	case canon.Null:
		return empty(s)
	case canon.Bool:
		return v.Text == "true"
	case canon.Number:
		return json.Number(v.Text)
	case canon.String:
		return v.Text
	default:
		return c.viewItems(v, s)
	}
}

func (c *checker) viewItems(v *canon.Value, s *shape) any {
	if s != nil && c.spec.given == nil {
		c.budget -= len(v.Items) / 2 // the tags of a recursive type look at one value many times
	}
	if v.Kind == canon.Array {
		elem, _ := s.child("")
		items := make([]any, len(v.Items))
		for i := range items {
			items[i] = c.view(&v.Items[i], elem)
		}
		return items
	}
	members := make(map[string]any, len(v.Items))
	for i := range v.Items {
		m := &v.Items[i]
		if child, f := s.child(m.Name); f == nil || m.Kind != canon.Null {
			members[m.Name] = c.view(m, child)
		}
	}
	return members
}

// empty returns what null means for s: an empty slice, map or []byte, or nil.
func empty(s *shape) any {
	switch {
	case s.is(list) && s.typ.Kind() == reflect.Slice:
		return []any{}
	case s.is(mapping):
		return map[string]any{}
	case s.is(binary):
		return ""
	}
	return nil
}

// validate checks the current value against the rules from its tags, if any.
// optional says that the value is a member which may be left out.
func (c *checker) validate(rules *jsonschema.Schema, v *canon.Value, s *shape, optional bool) {
	if rules == nil || c.done() {
		return
	}
	if failure := check(rules, c.view(v, s)); failure != nil {
		if l := (&locator{root: v, shape: s, schema: rules, optional: optional}); !c.repair(failure, l) {
			c.report(failure, l)
		}
	}
}

// validateGiven checks the arguments against the author's schema, if there is one.
func (c *checker) validateGiven(v *canon.Value) {
	if c.spec.given == nil || c.done() || c.repaired {
		return
	}
	view := c.view(v, c.spec.root)
	failure, l := c.conformTo(c.spec.given, v, view)
	if failure != nil && c.spec.nullable != nil {
		failure, l = c.conformTo(c.spec.nullable, v, view)
	}
	if failure != nil && !c.repair(failure, l) {
		c.report(failure, l)
	}
}

// conformTo returns what is wrong with v once conform has done what it can.
func (c *checker) conformTo(schema *jsonschema.Schema, v *canon.Value, view any) (*jsonschema.ValidationError, *locator) {
	const rounds = 3 // a change may bring an if or a dependency into play
	for round := 1; ; round++ {
		failure := check(schema, view)
		if failure == nil {
			return nil, nil
		}
		l := &locator{root: v, shape: c.spec.root, schema: schema, view: view}
		if round == rounds || !c.conform(failure, l) {
			return failure, l
		}
	}
}

func check(schema *jsonschema.Schema, view any) *jsonschema.ValidationError {
	failure, _ := errors.AsType[*jsonschema.ValidationError](schema.Validate(view))
	return failure
}

// conform makes a number of each string that holds the number that the schema
// asks for, and shows the validator each null field that it requires.
//
// It comes before any other repair, and in a union it takes a number wherever a
// likely branch wants one. Stored digests depend on both.
func (c *checker) conform(e *jsonschema.ValidationError, l *locator) (changed bool) {
	switch k := e.ErrorKind.(type) {
	case *kind.PropertyNames:
		return false
	case *kind.Required:
		p := l.locate(e.InstanceLocation)
		members, _ := p.view.(map[string]any)
		for _, name := range k.Missing {
			if child, f := p.shape.child(name); f != nil && members != nil && l.member(p.value, name) != nil {
				members[name], changed = empty(child), true
			}
		}
	case *kind.Type, *kind.Enum, *kind.Const:
		if p := l.locate(e.InstanceLocation); asksFor(e, canon.Number) && p.value != nil && p.value.Kind == canon.String {
			number, ok := c.reading(p.value, canon.Number)
			changed = ok && l.allows(e, &number) && p.setNumber(number)
		}
	}
	for _, cause := range candidates(e) {
		changed = c.conform(cause, l) || changed
	}
	return changed
}

// candidates returns the causes of e. Of the branches of a union it keeps those
// that the value seems meant for, if some stand out: the ones whose type fits,
// and then the ones whose constants fit.
func candidates(e *jsonschema.ValidationError) []*jsonschema.ValidationError {
	if !isUnion(e) {
		return e.Causes
	}
	depth := len(e.InstanceLocation)
	branches := e.Causes
	for _, ruledOut := range []func(*jsonschema.ValidationError) bool{
		func(b *jsonschema.ValidationError) bool { return failsBy[*kind.Type](b, depth) },
		func(b *jsonschema.ValidationError) bool { return failsBy[*kind.Const](b, depth+1) },
		func(b *jsonschema.ValidationError) bool { return failsBy[*kind.Enum](b, depth+1) },
	} {
		if left := slices.DeleteFunc(slices.Clone(branches), ruledOut); len(left) > 0 {
			branches = left
		}
	}
	return branches
}

func isUnion(e *jsonschema.ValidationError) bool {
	switch e.ErrorKind.(type) {
	case *kind.AnyOf, *kind.OneOf:
		return len(e.Causes) > 0
	}
	return false
}

// failsBy reports whether e comes down to a K at this depth.
func failsBy[K jsonschema.ErrorKind](e *jsonschema.ValidationError, depth int) bool {
	if _, ok := e.ErrorKind.(K); ok || isUnion(e) || len(e.InstanceLocation) > depth {
		return ok && len(e.InstanceLocation) == depth
	}
	return slices.ContainsFunc(e.Causes, func(cause *jsonschema.ValidationError) bool { return failsBy[K](cause, depth) })
}
