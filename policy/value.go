package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// Value computes something that a rule needs from a call: a condition, an amount
// or a counter's key. An error denies the call. It is called concurrently.
type Value[T any] func(context.Context, Call) (T, error)

// ActorID is the [Value] of the actor's ID. As a [Cap]'s By, it gives each actor
// a counter of its own.
func ActorID(_ context.Context, c Call) (string, error) { return c.Actor.ID, nil }

// Arg reads the argument at path: an exact JSON field name, dotted when nested.
// The empty path is all the arguments, for a T that is the tool's input type.
//
// A missing or null argument is an error, so that a misspelt path denies; but
// if T is a pointer, it is nil. An integer T is exact: 249, 249.00 and 2.49e2
// are the same, and 249.5, or a number too large for T, is an error.
func Arg[T any](path string) Value[T] {
	want := reflect.TypeFor[T]()
	return func(_ context.Context, c Call) (T, error) {
		var v, zero T
		raw, err := member(c.Args, path)
		switch {
		case err != nil:
			return zero, err
		case raw == nil && want.Kind() == reflect.Pointer:
			return zero, nil
		case raw == nil:
			return zero, fmt.Errorf("argument %q is missing", path)
		}
		dec := json.NewDecoder(bytes.NewReader(plainInteger(raw)))
		dec.UseNumber()
		if dec.Decode(&v) != nil {
			// The decoder's error quotes the value, which may be a secret.
			return zero, fmt.Errorf("argument %q does not fit the type %s", path, want)
		}
		return v, nil
	}
}

// Where is the condition that test holds for the argument at path, which is read
// as by [Arg].
func Where[T any](path string, test func(T) bool) Value[bool] {
	arg := Arg[T](path)
	return func(ctx context.Context, c Call) (bool, error) {
		v, err := arg(ctx, c)
		return err == nil && test(v), err
	}
}

// member returns the JSON at path, or nil if it is missing or null.
func member(raw json.RawMessage, path string) (json.RawMessage, error) {
	if !json.Valid(raw) {
		return nil, fmt.Errorf("argument %q: the arguments are not JSON", path)
	}
	for rest := path; rest != "" && raw != nil; {
		var object map[string]json.RawMessage
		if json.Unmarshal(raw, &object) != nil {
			return nil, fmt.Errorf("argument %q: what should hold it is not an object", path)
		}
		var name string
		name, rest, _ = strings.Cut(rest, ".")
		raw = object[name]
	}
	if raw = bytes.TrimSpace(raw); string(raw) == "null" {
		return nil, nil
	}
	return raw, nil
}

// plainInteger respells a whole number that may fit 64 bits without its point
// and exponent, which encoding/json refuses in an integer. It returns any other
// JSON value as it is.
func plainInteger(raw json.RawMessage) json.RawMessage {
	unsigned, negative := bytes.CutPrefix(raw, []byte("-"))
	if unsigned[0] < '0' || unsigned[0] > '9' {
		return raw
	}
	mantissa, exponent, scientific := strings.Cut(strings.ToLower(string(unsigned)), "e")
	zeros, err := strconv.ParseInt(exponent, 10, 32)
	if scientific && err != nil {
		return raw
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	zeros += int64(len(whole) - len(digits))
	switch digits = strings.TrimLeft(digits, "0"); {
	case digits == "":
		return json.RawMessage("0")
	case zeros < 0 || zeros > 19:
		return raw
	case negative:
		digits = "-" + digits
	}
	return json.RawMessage(digits + strings.Repeat("0", int(zeros)))
}
