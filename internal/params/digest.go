package params

import (
	"crypto/sha256"
	"reflect"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/canon"
)

// Ledgers keep digests for ever, and a changed digest is a second effect. Any
// change to the bytes hashed here needs a new version and a way to find the old.
const (
	argsDomain = "execlayer/args/1\n"
	keyDomain  = "execlayer/key/1\n"
)

// digests hashes the meaning of the arguments, and that of an object from each
// key field's path to its value. It reorders and respells root as it goes.
func (s *Spec) digests(root *canon.Value, size int) (digest, key [32]byte) {
	m := meaning{buf: make([]byte, 0, len(argsDomain)+size)}
	if len(s.fields.Key) > 0 {
		m.buf = append(m.buf, keyDomain+"{"...)
		for i, path := range s.fields.Key {
			if i > 0 {
				m.buf = append(m.buf, ',')
			}
			m.buf = append(canon.AppendString(m.buf, path), ':')
			v, shape, f := find(root, s.root, path)
			m.member(v, shape, f, nil)
		}
		key = sha256.Sum256(append(m.buf, '}'))
	}
	m.buf = append(m.buf[:0], argsDomain...)
	m.value(root, s.root, s.fields.Ignore)
	return sha256.Sum256(m.buf), key
}

// meaning writes fitted values as canonical JSON, less what Run cannot tell
// apart or should not: a struct's zero fields, and the offset of a time.
type meaning struct {
	buf       []byte
	keepZeros bool // inside a struct that decodes itself
}

func isZero(v *canon.Value, s *shape) bool { return new(meaning).value(v, s, nil) }

// value appends the meaning of v, and reports whether a struct's field that
// holds it is the same as one left out.
func (m *meaning) value(v *canon.Value, s *shape, ignore []string) (zero bool) {
	switch {
	case s.is(custom) && len(v.Items) == 0:
		return m.custom(v, s)
	case v.Kind == canon.Null:
		m.buf = v.Append(m.buf)
		return true
	case s.is(pointer):
		m.value(v, s.elem, ignore)
		return false
	case v.Kind == canon.Array || v.Kind == canon.Object:
		return m.container(v, s, ignore)
	case v.Kind == canon.Number:
		number, _ := canon.Decimal(v.Text)
		m.buf = append(m.buf, number...)
		return number == "0" && !s.is(untyped)
	case s.is(instant):
		t, _ := time.Parse(time.RFC3339, v.Text)
		m.buf = append(t.UTC().AppendFormat(append(m.buf, '"'), time.RFC3339Nano), '"')
		return t.IsZero()
	}
	m.buf = v.Append(m.buf)
	return !s.is(untyped) && (v.Text == "" || v.Kind == canon.Bool && v.Text == "false")
}

func (m *meaning) member(v *canon.Value, s *shape, f *field, ignore []string) (zero bool) {
	if f != nil && f.quoted {
		inner := unquote(v, s)
		return m.value(&inner, s, ignore)
	}
	return m.value(v, s, ignore)
}

func (m *meaning) container(v *canon.Value, s *shape, ignore []string) (zero bool) {
	if s.is(record) && s.selfDecoding && !m.keepZeros {
		m.keepZeros = true
		defer func() { m.keepZeros = false }()
	}
	if v.Kind == canon.Object {
		slices.SortFunc(v.Items, func(a, b canon.Value) int { return strings.Compare(a.Name, b.Name) })
	}
	opening, closing := v.Kind.Brackets()
	m.buf = append(m.buf, opening)
	first, allZero := len(m.buf), true
	for i := range v.Items {
		item, rest, ignored := &v.Items[i], ignore, false
		if v.Kind == canon.Object {
			rest, ignored = below(ignore, item.Name, exact)
		}
		child, f := s.child(item.Name)
		if ignored || s.is(record) && f == nil && !s.selfDecoding {
			continue
		}
		start := len(m.buf)
		if start > first {
			m.buf = append(m.buf, ',')
		}
		if v.Kind == canon.Object {
			m.buf = append(canon.AppendString(m.buf, item.Name), ':')
		}
		zero := m.member(item, child, f, rest)
		if zero && f != nil && !m.keepZeros {
			m.buf = m.buf[:start]
		}
		allZero = allZero && zero
	}
	blank := len(m.buf) == first
	m.buf = append(m.buf, closing)
	switch {
	case s.is(untyped):
		return false
	case s.is(custom):
		return len(ignore) == 0 && writesZero(m.buf[first-1:], s.typ)
	case s.typ.Kind() == reflect.Array:
		return allZero
	}
	return blank
}
