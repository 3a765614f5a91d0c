package params

import (
	"bytes"
	"errors"
	"reflect"
	"strconv"
	"strings"

	"example.com/execlayer/internal/canon"
)

// fitCustom lets a type that decodes itself judge v.
func (c *checker) fitCustom(v *canon.Value, s *shape) {
	if s.textual() && (v.Kind == canon.Null && s.takesNull() || !c.want(v, canon.String)) {
		return
	}
	if v.Kind == canon.String && outsized(v.Text) && s.readsDecimals() {
		c.fault("is a number past the limit of %d digits or 1e±%d", canon.MaxDigits, canon.MaxExponent)
		return
	}
	// A big.Int refuses 2.49e2 and "249", but a decimal type may want to keep 10.50.
	if number, ok := canon.Decimal(v.Text); ok && !s.reads(v.Append(nil)) && s.reads([]byte(number)) {
		v.Kind, v.Text = canon.Number, number
	}
	c.decodes(v.Append(nil), s.typ)
}

func (s *shape) reads(data []byte) bool {
	return unmarshal(data, reflect.New(s.typ).Interface()) == nil
}

// readsDecimals reports whether the type takes its strings for numbers, and so
// might set about spelling out "1e999999999".
func (s *shape) readsDecimals() bool { return s.reads([]byte(`"1.5e1"`)) && !s.reads([]byte(`"x"`)) }

// outsized reports whether text, read as a number, would be past the limits.
func outsized(text string) bool {
	if len(text) > canon.MaxDigits {
		return true
	}
	i := strings.LastIndexAny(text, "eEpP")
	exponent, _ := strconv.Atoi(strings.ReplaceAll(text[i+1:], "_", "")) // the nearest int, if too large
	return i >= 0 && (exponent > canon.MaxExponent || exponent < -canon.MaxExponent)
}

// decodes asks the type itself. Its error may well quote the value, so that is
// passed on only if no secret is near, and a panic's text never is.
func (c *checker) decodes(data []byte, t reflect.Type) {
	err := unmarshal(data, reflect.New(t).Interface())
	if err == nil {
		return
	}
	if _, secret := c.secrecy(); secret || errors.Is(err, errPanicked) {
		c.fault("is not valid")
	} else {
		c.fault("is not valid: %q", clip(err.Error(), maxReason/2))
	}
}

// custom lets a type that decodes itself say which spellings are one: a UUID in
// upper and in lower case, say. v holds no other values.
func (m *meaning) custom(v *canon.Value, s *shape) (zero bool) {
	v.Normalize()
	decoded := reflect.New(s.typ)
	valid := unmarshal(v.Append(nil), decoded.Interface()) == nil
	written, ok := reread(decoded.Interface())
	if !valid || !ok || !faithful(v, &written, decoded) {
		written = *v
	}
	written.Normalize()
	start := len(m.buf)
	m.buf = written.Append(m.buf)
	return valid && decoded.Elem().IsZero() || written.Kind != canon.Null && writesZero(m.buf[start:], s.typ)
}

// faithful reports whether what a type wrote can stand for what it was given.
// A type may hide or round what it writes, and an object may gain members.
func faithful(given, written *canon.Value, decoded reflect.Value) bool {
	if given.Kind == canon.Object || written.Kind == canon.Object {
		return false
	}
	if number, ok := canon.Decimal(given.Text); ok {
		if same, _ := canon.Decimal(written.Text); same == number {
			return true
		}
	}
	again := reflect.New(decoded.Type().Elem()).Interface()
	return unmarshal(written.Append(nil), again) == nil && reflect.DeepEqual(decoded.Interface(), again)
}

// writesZero reports whether canonical is how the zero value of t is written.
func writesZero(canonical []byte, t reflect.Type) bool {
	zero, ok := reread(reflect.New(t).Interface())
	zero.Normalize()
	return ok && bytes.Equal(canonical, zero.Append(nil))
}
