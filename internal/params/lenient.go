package params

import (
	"bytes"
	"encoding/json"
	"reflect"
	"regexp"
	"strings"

	"example.com/execlayer/internal/canon"
)

// Lenient reads arguments as another program will, one that converts each value
// to the type that its schema asks for. Rules and key fields must see that
// reading, or "true" would slip past a rule about true. It is safe for concurrent use.
type Lenient struct{ spec *Spec }

// NewLenient returns the reader for a schema. If the schema cannot be compiled,
// the reader changes nothing, and neither does the zero Lenient.
func NewLenient(schema []byte) Lenient {
	schema = bytes.Clone(schema)
	spec, _ := shareable(func() (*Spec, error) {
		s, err := newSpec(reflect.TypeFor[any](), schema, Fields{})
		if err == nil {
			s.lenient = true
		}
		return s, err
	})
	return Lenient{spec}
}

// Read returns raw with each value in the type that the schema asks for. It
// refuses nothing and leaves no member out: whatever has no such reading, or
// more than one, stays as it is. If nothing changes, the result is raw itself.
func (l Lenient) Read(raw []byte) json.RawMessage {
	if l.spec == nil {
		return raw
	}
	given, err := canon.Parse(raw, argLimits())
	if err != nil {
		return raw
	}
	v, _ := l.spec.check(raw)
	if read := v.Append(nil); v.Kind == canon.Object && given.Kind != canon.Null && !bytes.Equal(read, given.Append(nil)) {
		return read
	}
	return raw
}

// loosely respells v as JSON would write it, given what lenient programs take
// for a value of that kind. The layer would not run on such a guess, but here
// the other program runs on it whatever the layer thinks.
func loosely(v *canon.Value, as canon.Kind) string {
	text := strings.TrimSpace(v.Text)
	if v.Kind == canon.Number {
		text, _ = canon.Decimal(text)
	}
	switch as {
	case canon.Bool:
		switch strings.ToLower(text) {
		case "1", "t", "y", "yes", "on":
			return "true"
		case "0", "f", "n", "no", "off":
			return "false"
		}
	case canon.Number:
		if m := looseNumber.FindStringSubmatch(strings.ReplaceAll(text, "_", "")); m != nil {
			return m[1] + m[2]
		}
	default:
	}
	return text
}

// looseNumber finds the sign and the digits of a number with a plus or leading zeros.
var looseNumber = regexp.MustCompile(`^(?:\+|(-))?0*([0-9][0-9.eE+-]*)$`)
