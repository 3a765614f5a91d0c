package params

import (
	"encoding/base64"
	"math"
	"strconv"
	"strings"
	"time"

	"example.com/execlayer/internal/canon"
)

func (c *checker) fitScalar(v *canon.Value, s *shape) {
	switch s.class {
	case boolean:
		c.want(v, canon.Bool)
	case signed, unsigned:
		if c.number(v, "integer") {
			c.fitInteger(v, s)
		}
	case float:
		if c.number(v, "number") {
			c.fitFloat(v, s.typ.Bits())
		}
	case decimal:
		c.number(v, "number")
	case binary:
		if c.want(v, canon.String) {
			c.fitBase64(v)
		}
	case instant:
		if c.want(v, canon.String) {
			c.fitTime(v)
		}
	default:
		c.want(v, canon.String)
	}
}

// number accepts a number, or makes one of a string that holds exactly that.
func (c *checker) number(v *canon.Value, want string) bool {
	if _, ok := c.reading(v, canon.Number); ok {
		v.Kind = canon.Number // a json.Number keeps its digits as they were written
	}
	if v.Kind != canon.Number {
		c.fault("%s", mismatch(v.Kind.String(), want))
	}
	return v.Kind == canon.Number
}

func (c *checker) fitInteger(v *canon.Value, s *shape) {
	v.Text, _ = canon.Decimal(v.Text)
	bits := s.typ.Bits()
	var err error
	low, high := int64(0), uint64(math.MaxUint64)>>(64-bits)
	if s.class == signed {
		low, high = int64(math.MinInt64)>>(64-bits), high>>1
		_, err = strconv.ParseInt(v.Text, 10, bits)
	} else {
		_, err = strconv.ParseUint(v.Text, 10, bits)
	}
	switch {
	case err == nil:
	case strings.Contains(v.Text, "."):
		c.fault("must be an integer, with no fraction")
	default:
		c.fault("must be an integer from %d to %d", low, high)
	}
}

// fitFloat rounds v as Run will see it, so that the policy and the digest see
// the same. Rounding may lose only fine digits of a fraction: a number so large
// that whole units go, such as an id, is refused.
func (c *checker) fitFloat(v *canon.Value, bits int) {
	given, _ := canon.Decimal(v.Text)
	f, rounded := round(given, bits)
	everyInteger := float64(1 << 53)
	if bits == 32 {
		everyInteger = 1 << 24
	}
	if rounded != given && (f == 0 || math.Abs(f) >= everyInteger) {
		c.fault("is too large, too small or too precise for a %d-bit float, which would change it", bits)
		return
	}
	v.Text = rounded
}

// round returns the float nearest to a number, and the canonical form of the
// shortest decimal that stands for that float: "" if it is infinite.
func round(number string, bits int) (float64, string) {
	f, _ := strconv.ParseFloat(number, bits)
	shortest, _ := canon.Decimal(strconv.FormatFloat(f, 'g', -1, bits))
	return f, shortest
}

func (c *checker) fitBase64(v *canon.Value) {
	data, err := base64.StdEncoding.DecodeString(v.Text)
	if err != nil {
		c.fault("must be standard base64, with padding")
		return
	}
	v.Text = base64.StdEncoding.EncodeToString(data)
}

// fitTime keeps the offset, which Run may care about, though the digest does not.
func (c *checker) fitTime(v *canon.Value) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(v.Text))
	if err == nil {
		var buf [len(time.RFC3339Nano)]byte
		var written []byte
		if written, err = t.AppendText(buf[:0]); string(written) != v.Text && err == nil {
			v.Text = string(written)
		}
	}
	if err != nil {
		c.fault("must be an RFC 3339 time with an offset, such as 2026-03-01T09:30:00Z")
	}
}
