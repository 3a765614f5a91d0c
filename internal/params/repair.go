package params

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"example.com/execlayer/internal/canon"
)

// Models and their hosts often send a value in the wrong JSON type. This file
// holds the one rule for that: a value that passes as it is stays as it is, and
// one that fails takes its other reading, if it has exactly one that may pass.
//
// Since only what fails is touched, a new kind of repair never changes the
// digest of arguments that a ledger already holds.

// maxPasses bounds how often arguments are checked. A repair can uncover the
// need for another, as when a string holds an object that holds "true".
const maxPasses = 5

// absent marks a member that a repair leaves out. Until the pass ends it is a null.
const absent = "absent"

// reading returns what v says when it is read as another kind: "249" as a
// number, "false" as a boolean, or "[1,2]" as an array.
//
// A number has no such reading as a string, since 1.0 and 007 may already have
// lost their zeros on the way.
func (c *checker) reading(v *canon.Value, as canon.Kind) (read canon.Value, ok bool) {
	read = canon.Value{Kind: as, Name: v.Name}
	text := v.Text
	if c.spec.lenient {
		text = loosely(v, as)
	} else if v.Kind != canon.String {
		return read, false
	}
	switch as {
	case canon.Number:
		read.Text, ok = canon.Decimal(text)
	case canon.Bool:
		if len(text) <= len("false") {
			read.Text = strings.ToLower(text) // Python writes True
		}
		ok = read.Text == "true" || read.Text == "false"
	case canon.String:
		read.Text, ok = text, v.Kind == canon.Number || v.Kind == canon.Bool
	case canon.Array, canon.Object:
		inner, err := canon.Parse([]byte(text), canon.Limits{Bytes: MaxArgs, Depth: MaxDepth, Values: MaxValues - c.unpacked})
		c.unpacked += size(&inner)
		read.Items, ok = inner.Items, err == nil && inner.Kind == as
	default:
	}
	return read, ok
}

func size(v *canon.Value) int {
	n := len(v.Items)
	for i := range v.Items {
		n += size(&v.Items[i])
	}
	return n
}

// want reports whether v is of the kind that its Go type needs, once repaired.
func (c *checker) want(v *canon.Value, kind canon.Kind) bool {
	if v.Kind == kind {
		return true
	}
	read, ok := c.reading(v, kind)
	switch {
	case ok && kind == canon.Bool:
		*v = read
		return true
	case ok && c.mayRepair:
		*v, c.repaired = read, true // the next pass looks inside, within the limits on depth and size
	default:
		c.fault("%s", mismatch(v.Kind.String(), kind.String()))
	}
	return false
}

// omit leaves out the member v, and reports whether it could.
func (c *checker) omit(v *canon.Value) bool {
	if c.mayRepair {
		*v, c.repaired = canon.Value{Name: v.Name, Text: absent}, true
	}
	return c.mayRepair
}

// sweep removes the members that were left out.
func sweep(v *canon.Value) {
	v.Items = slices.DeleteFunc(v.Items, func(m canon.Value) bool { return m.Kind == canon.Null && m.Text == absent })
	for i := range v.Items {
		sweep(&v.Items[i])
	}
}

func isEmptyString(v *canon.Value) bool { return v.Kind == canon.String && v.Text == "" }

// refusesEmpty reports whether f takes strings of some form that "" lacks, such
// as a time or a UUID. For a number or a list, "" could as well mean zero or none.
func (f *field) refusesEmpty() bool {
	s := f.shape.deref()
	return !f.quoted && (s.is(instant) || s.is(custom) && (s.textual() || s.typ.Kind() == reflect.String) && !s.reads([]byte(`""`)))
}

// edit is one repair that a validator's error suggests.
type edit struct {
	at   *canon.Value
	to   canon.Value
	omit bool
}

// repair makes the edits that a validator's error suggests, and reports whether there were any.
func (c *checker) repair(failure *jsonschema.ValidationError, l *locator) bool {
	if !c.mayRepair {
		return false
	}
	edits, _ := c.edits(nil, failure, l)
	for _, e := range edits {
		if *e.at, c.repaired = e.to, true; e.omit {
			c.omit(e.at)
		}
	}
	return len(edits) > 0
}

// edits appends the repairs for e, and reports whether they answer all of it.
func (c *checker) edits(found []edit, e *jsonschema.ValidationError, l *locator) (_ []edit, whole bool) {
	switch e.ErrorKind.(type) {
	case *kind.AnyOf, *kind.OneOf:
		edits, whole := c.unionEdits(e, l)
		return append(found, edits...), whole
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		whole = true
		for _, cause := range e.Causes {
			var answered bool
			found, answered = c.edits(found, cause, l)
			whole = whole && answered
		}
		return found, whole
	case *kind.Type, *kind.Enum, *kind.Const, *kind.Format, *kind.Pattern:
		if edit, ok := c.edit(e, l); ok {
			return append(found, edit), true
		}
	}
	return found, false
}

// unionEdits returns the repairs that would satisfy a branch of a union. If two
// branches need different ones, nobody can tell which was meant, so there are none.
func (c *checker) unionEdits(e *jsonschema.ValidationError, l *locator) (chosen []edit, whole bool) {
	var partial []edit
	meant := candidates(e)
	for _, branch := range e.Causes {
		switch edits, answered := c.edits(nil, branch, l); {
		case answered && whole && !sameEdits(chosen, edits):
			return nil, false
		case answered:
			chosen, whole = edits, true
		case len(meant) == 1 && branch == meant[0]:
			partial = edits
		}
	}
	if !whole {
		return partial, false
	}
	return chosen, true
}

func sameEdits(a, b []edit) bool {
	kinds := func(edits []edit) map[*canon.Value]canon.Kind {
		m := make(map[*canon.Value]canon.Kind, len(edits))
		for _, e := range edits {
			m[e.at] = e.to.Kind // a value has one reading of each kind
		}
		return m
	}
	return maps.Equal(kinds(a), kinds(b))
}

// edit returns the repair for an error about one value.
func (c *checker) edit(e *jsonschema.ValidationError, l *locator) (edit, bool) {
	p := l.locate(e.InstanceLocation)
	v := p.value
	if v == nil || len(v.Items) > 0 {
		return edit{}, false
	}
	_, wrongType := e.ErrorKind.(*kind.Type)
	if v.Kind == canon.Null || isEmptyString(v) && !wrongType {
		return edit{at: v, to: canon.Value{Name: v.Name}, omit: true}, !c.spec.lenient && l.mayOmit(p.path)
	}
	if !p.shape.deref().is(untyped) {
		return edit{}, false // the Go type has settled what is there
	}
	var readings []canon.Value
	for _, as := range []canon.Kind{canon.Bool, canon.Number, canon.String, canon.Array, canon.Object} {
		if as == v.Kind || !asksFor(e, as) {
			continue
		}
		if read, ok := c.reading(v, as); ok && l.allows(e, &read) {
			readings = append(readings, read)
		}
	}
	if len(readings) != 1 {
		return edit{}, false
	}
	return edit{at: v, to: readings[0]}, true
}

// asksFor reports whether a value of this kind could answer e.
func asksFor(e *jsonschema.ValidationError, as canon.Kind) bool {
	switch k := e.ErrorKind.(type) {
	case *kind.Type:
		return slices.Contains(k.Want, as.String()) || as == canon.Number && slices.Contains(k.Want, "integer")
	case *kind.Enum, *kind.Const:
		return as != canon.Array && as != canon.Object
	}
	return false
}

// allows reports whether v is among the values that e lists, if it lists any.
func (l *locator) allows(e *jsonschema.ValidationError, v *canon.Value) bool {
	switch k := e.ErrorKind.(type) {
	case *kind.Enum:
		if l.enums == nil {
			l.enums = map[string]valueSet{}
		}
		if l.enums[e.SchemaURL] == nil {
			l.enums[e.SchemaURL] = newValueSet(k.Want...)
		}
		return l.enums[e.SchemaURL][string(v.Append(nil))]
	case *kind.Const:
		return newValueSet(k.Want)[string(v.Append(nil))]
	}
	return true
}

// mayOmit reports whether the value at path may be an optional member. Only a
// name that a schema declares is: among the keys of a map, null often means
// "delete this one". Whether it is required after all, the next pass will tell.
func (l *locator) mayOmit(path []canon.Step) bool {
	if len(path) == 0 {
		return l.optional
	}
	at := applicable(l.schema)
	for _, step := range path[:len(path)-1] {
		if step.Index < 0 {
			at = applicable(memberSchemas(nil, at, step.Name)...)
		} else {
			at = applicable(itemSchemas(nil, at, step.Index)...)
		}
	}
	last := path[len(path)-1]
	return last.Index < 0 && declares(at, last.Name)
}
