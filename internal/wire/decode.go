package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/bits"
	"reflect"
	"time"
)

// decoder keeps its first error, after which every read gives zero.
type decoder struct {
	history
	rest []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.rest = nil
}

func (d *decoder) corrupt(why string) {
	if d.err == nil {
		d.fail(fmt.Errorf("%w: %s", ErrCorrupt, why))
	}
}

// take returns the next n bytes, or nil if there are fewer.
func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.corrupt("cut short")
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) uvarint() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.corrupt("a number is cut short or too long")
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) varint() int64 { return unzigzag(d.uvarint()) }

func unzigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }

// length reads a count of elements. Each takes a byte at least, so the data's
// own size bounds what is allocated for them.
func (d *decoder) length() int {
	n := d.uvarint()
	if n > uint64(len(d.rest)) {
		d.corrupt("cut short")
		return 0
	}
	return int(n)
}

func (d *decoder) fields(p *plan, v reflect.Value) {
	known := p.fields
	for base := 0; ; base += groupSize {
		mask := d.take(1)
		if mask == nil {
			return
		}
		for set := mask[0] &^ moreBit; set != 0; set &= set - 1 {
			slot := base + bits.TrailingZeros8(set)
			for len(known) > 0 && known[0].slot < slot {
				known = known[1:]
			}
			if len(known) == 0 || known[0].slot != slot {
				d.fail(fmt.Errorf("%s has no field %d: %w", v.Type(), slot+1, ErrNewer))
				return
			}
			d.value(known[0].plan, v.Field(known[0].index))
		}
		if mask[0]&moreBit == 0 {
			return
		}
	}
}

func (d *decoder) value(p *plan, v reflect.Value) {
	switch p.kind {
	case kindBool:
		v.SetBool(true)
	case kindInt:
		n := d.varint()
		if v.SetInt(n); v.Int() != n {
			d.corrupt("a number does not fit its field")
		}
	case kindUint:
		n := d.uvarint()
		if v.SetUint(n); v.Uint() != n {
			d.corrupt("a number does not fit its field")
		}
	case kindDuration:
		ns, ok := d.span()
		if !ok {
			ns = d.varint()
		}
		v.SetInt(ns)
	case kindTime:
		*timeIn(v) = d.time()
	case kindString:
		v.SetString(d.string())
	case kindBytes:
		if b := d.take(d.uvarint()); len(b) > 0 {
			v.SetBytes(bytes.Clone(b))
		}
	case kindArray:
		copy(v.Bytes(), d.take(uint64(v.Len())))
	case kindSlice:
		n := d.length()
		v.Grow(n)
		v.SetLen(n)
		for i := 0; i < n && d.err == nil; i++ {
			d.value(p.elem, v.Index(i))
		}
	case kindMap:
		v.Set(reflect.ValueOf(d.stringMap()).Convert(v.Type()))
	case kindPointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(p.elem, v.Elem())
	case kindStruct:
		d.fields(p, v)
	}
}

func (d *decoder) stringMap() map[string]string {
	n := d.length()
	if n == 0 {
		return nil
	}
	m := map[string]string{}
	for ; n > 0 && d.err == nil; n-- {
		key := d.string()
		m[key] = d.string()
	}
	return m
}

// span reads nanoseconds, or reports that the long form follows.
func (d *decoder) span() (ns int64, ok bool) {
	head := d.uvarint()
	n, unit := unzigzag(head>>2), [...]int64{1, 1e3, 1e6, 1e9}[head&3]
	if max(n, -n) > maxSpan/unit {
		d.corrupt("a span of time is too long")
	}
	return n * unit, head != longSpan
}

func (d *decoder) time() time.Time {
	var t time.Time
	if ns, ok := d.span(); ok {
		t = time.Unix(d.sec, d.nsec+ns)
	} else {
		sec := d.varint()
		t = time.Unix(sec, int64(d.uvarint()))
	}
	d.sec, d.nsec = t.Unix(), int64(t.Nanosecond())
	return t.UTC()
}

func (d *decoder) string() string {
	head := d.uvarint()
	var s string
	switch n := head >> 2; head & 3 {
	case formRepeat:
		if n >= uint64(d.count) {
			d.corrupt("a string repeats one that is not there")
			return ""
		}
		return d.seen[n]
	case formPlain:
		s = string(d.take(n))
	case formHex:
		s = hex.EncodeToString(d.take(n))
	case formUUID:
		if n != 0 {
			d.corrupt("a UUID has a length")
		}
		var x [32]byte
		hex.Encode(x[:], d.take(16))
		s = string(x[:8]) + "-" + string(x[8:12]) + "-" + string(x[12:16]) + "-" + string(x[16:20]) + "-" + string(x[20:])
	}
	d.remember(s)
	return s
}
