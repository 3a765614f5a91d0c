package params

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"

	"example.com/execlayer/internal/canon"
)

// Decode returns data as a new T that shares no memory with it.
//
// A number inside an any is a float64, as encoding/json has it, unless that
// would change its digits: then it is a json.Number.
func Decode[T any](data []byte) (T, error) {
	var v T
	var err error
	if raw, ok := any(&v).(*json.RawMessage); ok {
		*raw = bytes.Clone(data)
	} else if hasLongNumber(data) && json.Valid(data) {
		err = unmarshalExactly(data, &v)
	} else {
		err = unmarshal(data, &v)
	}
	if err != nil {
		var zero T
		return zero, err
	}
	return v, nil
}

func unmarshal(data []byte, ptr any) (err error) {
	defer guard(&err)
	return json.Unmarshal(data, ptr)
}

// hasLongNumber reports whether data may hold a number that a float64 would
// change. Any 15 digits with no exponent are safe.
func hasLongNumber(data []byte) bool {
	run, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString:
			if c == '\\' {
				i++
			}
		case '0' <= c && c <= '9' || c == '.':
			if run++; run > 15 {
				return true
			}
		case run > 0 && (c == 'e' || c == 'E'):
			return true
		default:
			run = 0
		}
	}
	return false
}

func unmarshalExactly(data []byte, ptr any) (err error) {
	defer guard(&err)
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err := dec.Decode(ptr); err != nil {
		return err
	}
	restoreFloats(reflect.ValueOf(ptr))
	return nil
}

// restoreFloats makes a float64 of each json.Number inside an any that one
// holds exactly, so that a number's type never depends on its neighbours.
func restoreFloats(v reflect.Value) {
	if !v.IsValid() || quotable(v.Type()) || implements[json.Unmarshaler](v.Type()) {
		return
	}
	switch v.Kind() {
	case reflect.Interface:
		if n, ok := v.Interface().(json.Number); !ok {
			restoreFloats(v.Elem())
		} else if f, ok := exactFloat(n); ok {
			v.Set(reflect.ValueOf(f))
		}
	case reflect.Pointer:
		restoreFloats(v.Elem())
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && !quotable(v.Type().Elem()); i++ {
			restoreFloats(v.Index(i))
		}
	case reflect.Map:
		for key, elem := range v.Seq2() {
			settable := reflect.New(elem.Type()).Elem()
			settable.Set(elem)
			restoreFloats(settable)
			v.SetMapIndex(key, settable)
		}
	case reflect.Struct:
		for f, value := range v.Fields() {
			if unsent(f) == "" {
				restoreFloats(value)
			}
		}
	default:
	}
}

func exactFloat(n json.Number) (float64, bool) {
	given, ok := canon.Decimal(string(n))
	f, rounded := round(given, 64)
	mayBeID := 1<<53 <= math.Abs(f) && math.Abs(f) <= 1<<64 // int64(f) would have other digits
	return f, ok && rounded == given && !mayBeID
}
