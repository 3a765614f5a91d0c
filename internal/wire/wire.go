// Package wire is the compact, deterministic binary encoding of stored structs.
//
// A field is stored if it has a number from 1 to 255 in its tag, as in
// `wire:"3"`. Low numbers are cheapest. Fields may be added and renamed, and
// integers widened; a number is never removed, nor reused for another type.
// Data that holds a field unknown to the reader is [ErrNewer], so that an older
// program cannot rewrite a record and drop part of it. As nothing is ever
// skipped, values carry neither a type nor, where it is implied, a length.
//
// # Format
//
// Uvarint and varint are those of encoding/binary.
//
//	struct    Groups of seven field numbers: 1-7, 8-14, and so on. A group is a mask
//	          byte, then the values of the fields that it marks, lowest bit first. The
//	          mask's top bit says that another group follows. Zero values are not
//	          marked, so a zero struct is one zero byte.
//	pointer   The struct that it points to, marked unless the pointer is nil.
//	bool      Nothing but its bit in the mask.
//	int       A varint.
//	uint      A uvarint.
//	string    A uvarint n<<2|form, then by form:
//	            0  n bytes;
//	            1  nothing: it repeats the nth, from 0, of the first 64 strings
//	               stored in another form;
//	            2  16 bytes, spelt as a lower-case UUID (n is 0);
//	            3  n bytes, spelt in lower-case hexadecimal.
//	[]byte    A uvarint length, then the bytes.
//	[N]byte   The bytes.
//	slice     A uvarint count, then the elements: anything but bools and pointers.
//	map       Of string to string: a uvarint count, then keys and values, by key.
//	Duration  A span: the uvarint zigzag(n)<<2|u, for n units of 1000^u nanoseconds,
//	          with u as large as can be. From 2e18 ns up: 0, then a varint.
//	Time      The span since the time stored before it, or at first since 1970. If
//	          that is too long: 0, a varint of Unix seconds, a uvarint of nanoseconds.
//
// Times come back in UTC, and empty slices and maps come back nil.
package wire

import (
	"errors"
	"fmt"
	"reflect"
)

var (
	// ErrNewer means that the data holds a field that the type does not have.
	ErrNewer = errors.New("stored by a newer version: upgrade this program")
	// ErrCorrupt means that the data is not an encoding of the type.
	ErrCorrupt = errors.New("stored data is corrupt")
)

// Marshal returns the encoding of v, which is never empty. It panics if T is not
// a struct that can be stored, whatever the value.
func Marshal[T any](v *T) []byte {
	return Append(make([]byte, 0, 384), v)
}

// Append appends to dst what [Marshal] returns.
func Append[T any](dst []byte, v *T) []byte {
	p, err := planFor(reflect.TypeFor[T]())
	if err != nil {
		panic(err)
	}
	var e encoder
	return e.fields(dst, p, reflect.ValueOf(v).Elem())
}

// Unmarshal replaces all of *v, untagged fields too, with the value in data, or
// with zero on an error. The result shares no memory with data.
func Unmarshal[T any](data []byte, v *T) error {
	target := reflect.ValueOf(v).Elem()
	target.SetZero()
	p, err := planFor(target.Type())
	if err != nil {
		return err
	}
	d := decoder{rest: data}
	d.fields(p, target)
	if len(d.rest) > 0 {
		d.corrupt("bytes after the end")
	}
	if d.err != nil {
		target.SetZero()
		return fmt.Errorf("decode %s: %w", target.Type(), d.err)
	}
	return nil
}

const (
	maxField  = 255
	groupSize = 7
	moreBit   = 1 << groupSize

	maxSeen = 64 // strings that a repeat can refer to

	maxSpan  = 2e18 // nanoseconds; leaves three bits for the sign and the unit
	longSpan = 0    // free as an escape, since a zero span is stored in seconds
)

// The forms of a string.
const (
	formPlain = iota
	formRepeat
	formUUID
	formHex
)

// history is what both sides remember within one value.
type history struct {
	seen      [maxSeen]string
	count     int
	sec, nsec int64 // the last time
}

func (h *history) remember(s string) {
	if h.count < maxSeen {
		h.seen[h.count] = s
		h.count++
	}
}
