// Package rpc reads and edits MCP's JSON-RPC messages without encoding them
// again, so that unknown members, their order and every digit survive.
package rpc

import (
	"bytes"
	"encoding/json"
	"slices"
)

// Value is valid JSON as it was written, or nil for a value that is absent.
// Reading what is not there gives a zero value. A Value is never changed in place.
type Value []byte

// member is one member of an object, and where its value lies.
type member struct {
	name       string
	start, end int
}

// members returns v's members in order, or none if v is not an object.
func (v Value) members() []member {
	if !v.IsObject() {
		return nil
	}
	var found []member
	for i := v.skipSpace(1); v[i] == '"'; {
		nameEnd := v.skipString(i)
		start := v.skipSpace(v.skipSpace(nameEnd) + 1)
		end := v.skipValue(start)
		found = append(found, member{v[i:nameEnd].Text(), start, end})
		if i = v.skipSpace(end); v[i] == ',' {
			i = v.skipSpace(i + 1)
		}
	}
	return found
}

func (v Value) skipSpace(i int) int {
	for v[i] <= ' ' {
		i++
	}
	return i
}

func (v Value) skipString(i int) int {
	for i++; v[i] != '"'; i++ {
		if v[i] == '\\' {
			i++
		}
	}
	return i + 1
}

// skipValue returns the end of the member's value that starts at i.
func (v Value) skipValue(i int) int {
	for depth := 0; ; i++ {
		switch c := v[i]; {
		case c == '"':
			i = v.skipString(i) - 1
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == '}' || c == ',' || c <= ' '):
			return i
		case c == '}' || c == ']':
			depth--
		}
	}
}

// IsObject reports whether v is an object.
func (v Value) IsObject() bool { return len(v) > 0 && v[0] == '{' }

// True reports whether v is true.
func (v Value) True() bool { return string(v) == "true" }

// Given reports whether v is there and is not null.
func (v Value) Given() bool { return v != nil && string(v) != "null" }

// Get follows a path of exact member names. Of two members with one name it
// takes the last, as most readers do.
func (v Value) Get(path ...string) Value {
	for _, name := range path {
		m, ok := v.find(name)
		if !ok {
			return nil
		}
		v = v[m.start:m.end:m.end]
	}
	return v
}

func (v Value) find(name string) (member, bool) {
	for _, m := range slices.Backward(v.members()) {
		if m.name == name {
			return m, true
		}
	}
	return member{}, false
}

// Names returns the names of an object's members, in order.
func (v Value) Names() []string {
	var names []string
	for _, m := range v.members() {
		names = append(names, m.name)
	}
	return names
}

// Text returns a string's content, and "" for any other value.
func (v Value) Text() (s string) {
	if len(v) > 1 && v[0] == '"' && json.Unmarshal(v, &s) == nil {
		return s
	}
	return ""
}

// Items returns an array's elements, and nil for any other value.
func (v Value) Items() []Value {
	var raw []json.RawMessage
	if json.Unmarshal(v, &raw) != nil || raw == nil {
		return nil
	}
	items := make([]Value, len(raw))
	for i, r := range raw {
		items[i] = Value(r)
	}
	return items
}

// With returns v with value at path. What is not an object on the way becomes one.
func (v Value) With(value Value, path ...string) Value {
	if len(path) == 0 {
		return value
	}
	if m, ok := v.find(path[0]); ok {
		return slices.Concat(v[:m.start], v[m.start:m.end].With(value, path[1:]...), v[m.end:])
	}
	head := Value("{")
	if len(v.members()) > 0 {
		head = slices.Concat(v[:len(v)-1], Value(","))
	}
	return slices.Concat(head, Encode(path[0]), Value(":"), Value(nil).With(value, path[1:]...), Value("}"))
}

// Without returns the object v less its members with these names.
func (v Value) Without(names ...string) Value {
	kept := Value("{}")
	for _, m := range v.members() {
		if !slices.Contains(names, m.name) {
			kept = kept.With(v[m.start:m.end], m.name)
		}
	}
	return kept
}

// Key returns one spelling for an id or a token, to use in a map.
func (v Value) Key() string {
	if text := v.Text(); text != "" {
		return `"` + text
	}
	return string(v)
}

// MarshalJSON returns v itself.
func (v Value) MarshalJSON() ([]byte, error) { return json.RawMessage(v).MarshalJSON() }

// Encode returns x as JSON. x must be of a type that cannot fail to encode.
func Encode(x any) Value {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if enc.Encode(x) != nil {
		return Value("null")
	}
	return bytes.TrimSpace(buf.Bytes())
}
