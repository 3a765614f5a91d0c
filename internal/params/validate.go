package params

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"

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
func (c *checker) validate(rules *jsonschema.Schema, v *canon.Value, s *shape) {
	if rules == nil || c.done() {
		return
	}
	if failure := check(rules, c.view(v, s)); failure != nil {
		c.report(failure, &locator{root: v, shape: s})
	}
}

// validateGiven checks the arguments against the author's schema. They are
// changed to suit it only where they fail as they are, so a string stays a
// string wherever the schema allows one.
func (c *checker) validateGiven(v *canon.Value) {
	if c.done() {
		return
	}
	view := c.view(v, c.spec.root)
	const rounds = 3 // a repair may bring an if or a dependency into play
	for round := 1; ; round++ {
		failure := check(c.spec.given, view)
		if failure == nil {
			return
		}
		l := &locator{root: v, shape: c.spec.root, view: view}
		if round == rounds || !repair(failure, l) {
			c.report(failure, l)
			return
		}
	}
}

func check(schema *jsonschema.Schema, view any) *jsonschema.ValidationError {
	failure, _ := errors.AsType[*jsonschema.ValidationError](schema.Validate(view))
	return failure
}

// repair makes a number of each string that holds the number that the schema
// asks for, and shows the validator each null field that it requires.
func repair(e *jsonschema.ValidationError, l *locator) (changed bool) {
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
	case *kind.Type:
		if k.Got == "string" && (slices.Contains(k.Want, "number") || slices.Contains(k.Want, "integer")) {
			changed = l.locate(e.InstanceLocation).makeNumber()
		}
	case *kind.Enum:
		changed = isNumberAmong(k.Got, k.Want...) && l.locate(e.InstanceLocation).makeNumber()
	case *kind.Const:
		changed = isNumberAmong(k.Got, k.Want) && l.locate(e.InstanceLocation).makeNumber()
	}
	for _, cause := range candidates(e) {
		changed = repair(cause, l) || changed
	}
	return changed
}

func isNumberAmong(got any, allowed ...any) bool {
	text, _ := got.(string)
	number, ok := canon.Decimal(text)
	return ok && slices.ContainsFunc(allowed, func(a any) bool {
		n, _ := a.(json.Number)
		wanted, _ := canon.Decimal(string(n))
		return wanted == number
	})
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

// locator finds the values that the validator's errors speak of.
type locator struct {
	root    *canon.Value
	shape   *shape
	view    any
	indexes map[*canon.Value]map[string]*canon.Value // for large objects, which may have an error in each member
}

// place is one value in each of its forms.
type place struct {
	path         []canon.Step
	value        *canon.Value
	shape        *shape
	view, parent any
}

func (l *locator) locate(location []string) place {
	p := place{value: l.root, shape: l.shape, view: l.view, path: make([]canon.Step, 0, len(location))}
	for _, token := range location {
		p.parent = p.view
		if !p.shape.deref().is(custom) { // all that is inside one belongs to it
			p.shape, _ = p.shape.child(token)
		}
		if i, err := strconv.Atoi(token); err == nil && p.value != nil && p.value.Kind == canon.Array {
			p.path, p.value = append(p.path, canon.Step{Index: i}), &p.value.Items[i]
			if items, ok := p.parent.([]any); ok {
				p.view = items[i]
			}
			continue
		}
		members, _ := p.parent.(map[string]any)
		p.path, p.value, p.view = append(p.path, canon.Step{Name: token, Index: -1}), l.member(p.value, token), members[token]
	}
	return p
}

func (l *locator) member(v *canon.Value, name string) *canon.Value {
	if v == nil || len(v.Items) < 32 {
		return v.Member(name)
	}
	if l.indexes == nil {
		l.indexes = map[*canon.Value]map[string]*canon.Value{}
	}
	if l.indexes[v] == nil {
		index := make(map[string]*canon.Value, len(v.Items))
		for i := range v.Items {
			index[v.Items[i].Name] = &v.Items[i]
		}
		l.indexes[v] = index
	}
	return l.indexes[v][name]
}

// makeNumber turns a string that is exactly a number into one, unless the Go
// type has already settled what is there.
func (p place) makeNumber() bool {
	if p.value == nil || p.value.Kind != canon.String || !p.shape.deref().is(untyped) || len(p.path) == 0 {
		return false
	}
	number, ok := canon.Decimal(p.value.Text)
	if !ok {
		return false
	}
	p.value.Kind, p.value.Text = canon.Number, number
	switch last := p.path[len(p.path)-1]; parent := p.parent.(type) {
	case []any:
		parent[last.Index] = json.Number(number)
	case map[string]any:
		parent[last.Name] = json.Number(number)
	}
	return true
}
