package params

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"

	"example.com/execlayer/internal/canon"
)

// Encode returns a typed call's input as JSON for Parse. It refuses a value
// that encoding would silently change, since two calls could then look alike.
// It writes out a key field that omitempty or omitzero would drop, since 0 and
// false are values. in must have the type that s was made for.
func (s *Spec) Encode(in any) (json.RawMessage, error) {
	if in == nil {
		return nil, nil
	}
	ptr := reflect.New(reflect.TypeOf(in))
	ptr.Elem().Set(reflect.ValueOf(in))
	data, err := encode(ptr)
	if err != nil {
		return nil, err
	}
	for _, key := range s.fields.Key {
		if s.root.dropsKey(ptr, key, nil) {
			if doc, err := canon.Parse(data, argLimits()); err == nil { // else Parse will say why
				s.root.dropsKey(ptr, key, &doc)
				data = doc.Append(nil)
			}
		}
	}
	return data, nil
}

// dropsKey reports whether encoding v leaves out a zero on the way to a key
// field. If doc is not nil it is v encoded, and gets back what was left out.
func (s *shape) dropsKey(v reflect.Value, path string, doc *canon.Value) (dropped bool) {
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	if s = s.deref(); !s.is(record) || !v.IsValid() || v.Type() != s.typ || doc != nil && doc.Kind != canon.Object {
		return false
	}
	f, rest := s.byName[path], ""
	for name, tail := range splits(path) {
		if f == nil {
			f, rest = s.byName[name], tail
		}
	}
	if f == nil {
		return false
	}
	v, err := v.FieldByIndexErr(f.index)
	if err != nil || !v.CanInterface() {
		return false
	}
	if dropped = f.omits && v.IsZero(); dropped && doc != nil && doc.Member(f.name) == nil {
		zero, _ := reread(v.Addr().Interface())
		set(doc, f.name, zero)
	}
	return rest != "" && f.shape.dropsKey(v, rest, doc.Member(f.name)) || dropped
}

func encode(ptr reflect.Value) (json.RawMessage, error) {
	if raw, ok := ptr.Interface().(*json.RawMessage); ok {
		return *raw, nil // Parse judges it, and copies it
	}
	if l := lossless(ptr.Elem(), 0); l != nil {
		slices.Reverse(l.path)
		c := checker{spec: &Spec{}, path: l.path}
		c.fault("%s", l.reason)
		return nil, c.err()
	}
	data, err := marshal(ptr.Interface())
	if err != nil {
		return nil, fmt.Errorf("the input cannot be written as JSON: %w", err)
	}
	return data, nil
}

// loss is a part of a value that JSON would not carry.
type loss struct {
	path   []canon.Step // innermost first; it leaves out map keys, which may be secret
	reason string
}

func (l *loss) within(step canon.Step) *loss {
	if len(l.path) < MaxDepth {
		l.path = append(l.path, step)
	}
	return l
}

const notUTF8 = "holds text that is not valid UTF-8; use []byte for binary data"

// lossless looks at values, where New looked at types: it also sees inside an any.
func lossless(v reflect.Value, depth int) *loss {
	if depth > 4*MaxDepth { // pointers and interfaces count here, but not in JSON
		return &loss{reason: fmt.Sprintf("refers to itself, or is nested deeper than the limit of %d levels", MaxDepth)}
	}
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		if v.IsNil() {
			return nil
		}
		return lossless(v.Elem(), depth+1)
	}
	if l, ok := losslessByMethod(v); ok {
		return l
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return &loss{reason: notUTF8}
		}
	case reflect.Float32, reflect.Float64:
		if math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0) {
			return &loss{reason: "must be a finite number"}
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			if l := lossless(v.Index(i), depth+1); l != nil {
				return l.within(canon.Step{Index: i})
			}
		}
	case reflect.Map:
		for key, elem := range v.Seq2() {
			for _, part := range []reflect.Value{key, elem} {
				if l := lossless(part, depth+1); l != nil {
					return &loss{reason: l.reason}
				}
			}
		}
	case reflect.Struct:
		return losslessFields(v, depth)
	default:
	}
	return nil
}

func losslessFields(v reflect.Value, depth int) *loss {
	for i := range v.NumField() {
		value := v.Field(i)
		if value.IsZero() {
			continue // it holds nothing to lose
		}
		f := v.Type().Field(i)
		var l *loss
		if reason := unsent(f); reason != "" {
			l = &loss{reason: reason}
		} else {
			l = lossless(value, depth+1)
		}
		if l != nil {
			return l.within(canon.Step{Name: jsonName(f), Index: -1})
		}
	}
	return nil
}

// losslessByMethod judges a value that writes itself. ok is false for any other.
func losslessByMethod(v reflect.Value) (l *loss, ok bool) {
	self := v
	if v.CanAddr() {
		self = v.Addr()
	}
	if !self.CanInterface() || self.Type().NumMethod() == 0 {
		return nil, false
	}
	switch x := self.Interface().(type) {
	case json.RawMessage, *json.RawMessage:
	case time.Time:
		l = losslessTime(x)
	case *time.Time:
		l = losslessTime(*x)
	case json.Marshaler, encoding.TextMarshaler:
		data, err := marshal(x)
		if err != nil {
			return &loss{reason: "cannot be written as JSON"}, true
		}
		// encoding/json writes this escape only in place of invalid bytes.
		if bytes.Contains(bytes.ReplaceAll(data, []byte(`\\`), nil), []byte(`\ufffd`)) {
			return &loss{reason: notUTF8}, true
		}
		if back := reflect.New(v.Type()); quotable(v.Type()) && unmarshal(data, back.Interface()) == nil && !back.Elem().Equal(v) {
			l = &loss{reason: "is changed by its own marshal method, so Run would see another value; to hide a value, declare it secret instead"}
		}
	default:
		return nil, false
	}
	return l, true
}

func losslessTime(t time.Time) *loss {
	if _, offset := t.Zone(); offset%60 != 0 {
		return &loss{reason: "has a zone offset with seconds, which RFC 3339 cannot carry; use its UTC"}
	}
	return nil
}

var errPanicked = errors.New("a JSON method panicked")

// guard turns a panic in the application's JSON methods into an error. The
// panic's value is left out, since it may quote a secret.
func guard(err *error) {
	if recover() != nil {
		*err = errPanicked
	}
}

func marshal(v any) (data []byte, err error) {
	defer guard(&err)
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false) // or a page of HTML would grow past MaxArgs
	err = enc.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

// reread returns v as it writes itself.
func reread(v any) (canon.Value, bool) {
	data, err := marshal(v)
	if err != nil {
		return canon.Value{}, false
	}
	doc, err := canon.Parse(data, argLimits())
	return doc, err == nil
}
