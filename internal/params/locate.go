package params

import (
	"encoding/json"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"example.com/execlayer/internal/canon"
)

// locator finds the values that the validator's errors speak of.
type locator struct {
	root     *canon.Value
	shape    *shape
	schema   *jsonschema.Schema
	view     any
	optional bool // root is a member that may be left out

	enums   map[string]valueSet                      // by their place in the schema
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

// setNumber puts a number in place of the value, unless the Go type has already
// settled what is there.
func (p place) setNumber(number canon.Value) bool {
	if !p.shape.deref().is(untyped) || len(p.path) == 0 {
		return false
	}
	*p.value = number
	switch last := p.path[len(p.path)-1]; parent := p.parent.(type) {
	case []any:
		parent[last.Index] = json.Number(number.Text)
	case map[string]any:
		parent[last.Name] = json.Number(number.Text)
	}
	return true
}
