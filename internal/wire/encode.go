package wire

import (
	"encoding/binary"
	"maps"
	"reflect"
	"slices"
	"time"
)

type encoder struct{ history }

func (e *encoder) fields(b []byte, p *plan, v reflect.Value) []byte {
	mask, group := len(b), 0
	b = append(b, 0)
	for _, f := range p.fields {
		fv := v.Field(f.index)
		if isZero(f.plan, fv) {
			continue
		}
		for ; group < f.slot/groupSize; group++ {
			b[mask] |= moreBit
			mask = len(b)
			b = append(b, 0)
		}
		b[mask] |= 1 << (f.slot % groupSize)
		b = e.value(b, f.plan, fv)
	}
	return b
}

// isZero looks only at what is stored, unlike reflect's IsZero.
func isZero(p *plan, v reflect.Value) bool {
	switch p.kind {
	case kindString, kindBytes, kindSlice, kindMap:
		return v.Len() == 0
	case kindInt, kindDuration:
		return v.Int() == 0
	case kindTime:
		return timeIn(v).IsZero()
	case kindStruct:
		for _, f := range p.fields {
			if !isZero(f.plan, v.Field(f.index)) {
				return false
			}
		}
		return true
	default:
		return v.IsZero()
	}
}

// timeIn goes through a pointer, which unlike a time fits in an interface
// without an allocation.
func timeIn(v reflect.Value) *time.Time { return v.Addr().Interface().(*time.Time) }

func (e *encoder) value(b []byte, p *plan, v reflect.Value) []byte {
	switch p.kind {
	case kindBool:
	case kindInt:
		b = binary.AppendVarint(b, v.Int())
	case kindUint:
		b = binary.AppendUvarint(b, v.Uint())
	case kindDuration:
		b = appendDuration(b, v.Int())
	case kindTime:
		b = e.time(b, *timeIn(v))
	case kindString:
		b = e.string(b, v.String())
	case kindBytes:
		b = append(binary.AppendUvarint(b, uint64(v.Len())), v.Bytes()...)
	case kindArray:
		b = append(b, v.Bytes()...)
	case kindSlice:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for i := range v.Len() {
			b = e.value(b, p.elem, v.Index(i))
		}
	case kindMap:
		b = e.stringMap(b, v.Convert(reflect.TypeFor[map[string]string]()).Interface().(map[string]string))
	case kindPointer:
		b = e.value(b, p.elem, v.Elem())
	case kindStruct:
		b = e.fields(b, p, v)
	}
	return b
}

func (e *encoder) stringMap(b []byte, m map[string]string) []byte {
	keys := slices.AppendSeq(make([]string, 0, 8), maps.Keys(m))
	slices.Sort(keys)
	b = binary.AppendUvarint(b, uint64(len(m)))
	for _, k := range keys {
		b = e.string(e.string(b, k), m[k])
	}
	return b
}

func appendDuration(b []byte, ns int64) []byte {
	if -maxSpan < ns && ns < maxSpan {
		return appendSpan(b, ns)
	}
	return binary.AppendVarint(append(b, longSpan), ns)
}

func appendSpan(b []byte, n int64) []byte {
	var unit uint64
	for ; unit < 3 && n%1000 == 0; unit++ {
		n /= 1000
	}
	return binary.AppendUvarint(b, uint64(n<<1^n>>63)<<2|unit)
}

// time avoids Time.Sub, which saturates and prefers the monotonic clock.
func (e *encoder) time(b []byte, t time.Time) []byte {
	sec, nsec := t.Unix(), int64(t.Nanosecond())
	dsec, dnsec := sec-e.sec, nsec-e.nsec
	e.sec, e.nsec = sec, nsec
	if -maxSpan/1e9 < dsec && dsec < maxSpan/1e9 {
		return appendSpan(b, dsec*1e9+dnsec)
	}
	return binary.AppendUvarint(binary.AppendVarint(append(b, longSpan), sec), uint64(nsec))
}

func (e *encoder) string(b []byte, s string) []byte {
	if i := slices.Index(e.seen[:e.count], s); i >= 0 {
		return appendForm(b, i, formRepeat)
	}
	e.remember(s)
	if len(s) == 36 && s[8] == '-' && s[13] == '-' && s[18] == '-' && s[23] == '-' {
		if packed, ok := packHex(appendForm(b, 0, formUUID), s[:8], s[9:13], s[14:18], s[19:23], s[24:]); ok {
			return packed
		}
	}
	if len(s) > 0 && len(s)%2 == 0 {
		if packed, ok := packHex(appendForm(b, len(s)/2, formHex), s); ok {
			return packed
		}
	}
	return append(appendForm(b, len(s), formPlain), s...)
}

func appendForm(b []byte, n int, form uint64) []byte {
	return binary.AppendUvarint(b, uint64(n)<<2|form)
}

// packHex appends the bytes that parts of even length spell. Unlike
// encoding/hex it refuses capitals, which would not come back as they were.
func packHex(b []byte, parts ...string) (_ []byte, ok bool) {
	for _, s := range parts {
		for i := 0; i < len(s); i += 2 {
			hi, lo := nibble(s[i]), nibble(s[i+1])
			if hi|lo > 0xf {
				return nil, false
			}
			b = append(b, hi<<4|lo)
		}
	}
	return b, true
}

func nibble(c byte) byte {
	switch {
	case '0' <= c && c <= '9':
		return c - '0'
	case 'a' <= c && c <= 'f':
		return c - 'a' + 10
	}
	return 0xff
}
