// Package canon reads JSON within fixed bounds and writes it in a form that
// depends only on its meaning.
//
// Numbers are exact decimals and never pass through a float. Whatever two
// readers could understand differently is refused: duplicate members, invalid
// UTF-8 and unpaired surrogates.
package canon

import (
	"slices"
	"strings"
)

// Kind is the JSON type of a Value.
type Kind uint8

// The kinds of Value.
const (
	Null Kind = iota
	Bool
	Number
	String
	Array
	Object
)

// String returns the kind's name in JSON Schema.
func (k Kind) String() string {
	return [...]string{"null", "boolean", "number", "string", "array", "object"}[k]
}

// Value is one JSON value. The zero Value is null.
type Value struct {
	Kind  Kind
	Name  string  // set if the value is a member of an object
	Text  string  // a string's content; a number or a boolean as it was written
	Items []Value // elements or members, in the order given
}

// Member returns the member with exactly this name, or nil. v may be nil.
func (v *Value) Member(name string) *Value {
	if v == nil || v.Kind != Object {
		return nil
	}
	for i := range v.Items {
		if v.Items[i].Name == name {
			return &v.Items[i]
		}
	}
	return nil
}

// Append appends v as compact JSON, with members and digits as they stand.
func (v *Value) Append(dst []byte) []byte {
	switch v.Kind {
	case Null:
		return append(dst, "null"...)
	case Bool, Number:
		return append(dst, v.Text...)
	case String:
		return AppendString(dst, v.Text)
	default:
		return v.appendItems(dst)
	}
}

func (v *Value) appendItems(dst []byte) []byte {
	opening, closing := v.Kind.Brackets()
	dst = append(dst, opening)
	for i := range v.Items {
		if i > 0 {
			dst = append(dst, ',')
		}
		if v.Kind == Object {
			dst = append(AppendString(dst, v.Items[i].Name), ':')
		}
		dst = v.Items[i].Append(dst)
	}
	return append(dst, closing)
}

// Normalize rewrites v in place so that Append gives its canonical form: the
// same bytes for two values if and only if they mean the same.
func (v *Value) Normalize() {
	if v.Kind == Number {
		v.Text, _ = Decimal(v.Text)
	}
	for i := range v.Items {
		v.Items[i].Normalize()
	}
	if v.Kind == Object {
		slices.SortFunc(v.Items, func(a, b Value) int { return strings.Compare(a.Name, b.Name) })
	}
}

// Brackets returns the bytes that enclose an Array or an Object.
func (k Kind) Brackets() (opening, closing byte) {
	if k == Object {
		return '{', '}'
	}
	return '[', ']'
}

// AppendString appends s in quotes, escaping only what JSON requires.
// Stored digests depend on these exact bytes.
func AppendString(dst []byte, s string) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst = append(dst, s[start:i]...)
		start = i + 1
		if n := strings.IndexByte(escaped, c); n >= 0 {
			dst = append(dst, '\\', escapes[n])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(dst, s[start:]...), '"')
}

// A backslash and escapes[i] stand for escaped[i].
const (
	escapes = `"\/bfnrt`
	escaped = "\"\\/\b\f\n\r\t"
)
