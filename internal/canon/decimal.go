package canon

import (
	"strconv"
	"strings"
)

// Bounds on a number. They hold every float64, and keep exact arithmetic cheap.
const (
	MaxDigits   = 400 // digits as written, the exponent's apart
	MaxExponent = 400 // the power of ten, up or down
)

// maxZeros is the most zeros that the canonical form spells out before it turns
// to an exponent. It keeps every 256-bit integer in plain digits.
const maxZeros = 80

// Decimal returns the one spelling of the number s: 249.00 and 2.49e2 give 249,
// and -0 gives 0. It reports false unless s is exactly a JSON number within
// the bounds. Stored digests depend on this spelling.
func Decimal(s string) (string, bool) {
	n, ok := scanNumber(s)
	if !ok || n.length != len(s) {
		return "", false
	}
	return n.canonical(s)
}

// canonical is Decimal for the s that n was scanned from.
func (n *numeral) canonical(s string) (string, bool) {
	if len(n.whole)+len(n.fraction) > MaxDigits {
		return "", false
	}
	if n.exponent == "" && n.whole != "0" && len(s) <= maxZeros && !strings.HasSuffix(n.fraction, "0") {
		return s, true
	}
	exponent := 0
	if n.exponent != "" {
		e, err := strconv.ParseInt(n.exponent, 10, 16)
		if err != nil {
			return "", false
		}
		exponent = int(e)
	}
	digits := strings.TrimLeft(n.whole+n.fraction, "0")
	point := len(digits) - len(n.fraction) + exponent // how many digits stand before the point
	if digits = strings.TrimRight(digits, "0"); digits == "" {
		return "0", true
	}
	if point-1 > MaxExponent || point-1 < -MaxExponent {
		return "", false
	}
	return n.sign + spell(digits, point), true
}

func spell(digits string, point int) string {
	switch zeros := point - len(digits); {
	case zeros >= 0 && zeros <= maxZeros && point <= MaxDigits:
		return digits + strings.Repeat("0", zeros)
	case zeros < 0 && point > 0:
		return digits[:point] + "." + digits[point:]
	case point <= 0 && -point <= maxZeros && -zeros < MaxDigits:
		return "0." + strings.Repeat("0", -point) + digits
	case len(digits) == 1:
		return digits + "e" + strconv.Itoa(point-1)
	}
	return digits[:1] + "." + digits[1:] + "e" + strconv.Itoa(point-1)
}

type numeral struct {
	sign, whole, fraction, exponent string
	length                          int
}

// scanNumber splits the JSON number that s begins with.
func scanNumber(s string) (n numeral, ok bool) {
	i := 0
	accept := func(set string) bool {
		found := i < len(s) && strings.IndexByte(set, s[i]) >= 0
		if found {
			i++
		}
		return found
	}
	digits := func() string {
		start := i
		for i < len(s) && '0' <= s[i] && s[i] <= '9' {
			i++
		}
		return s[start:i]
	}
	accept("-")
	n.sign = s[:i]
	if n.whole = digits(); n.whole == "" || len(n.whole) > 1 && n.whole[0] == '0' {
		return n, false
	}
	if accept(".") {
		if n.fraction = digits(); n.fraction == "" {
			return n, false
		}
	}
	if accept("eE") {
		start := i
		accept("+-")
		if digits() == "" {
			return n, false
		}
		n.exponent = s[start:i]
	}
	n.length = i
	return n, true
}
