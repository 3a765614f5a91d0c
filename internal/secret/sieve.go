package secret

import (
	"math/bits"
	"strings"
)

// sieve rules out strings that a text does not hold, in time that does not grow
// with the text. It keeps one bit for the hash of every four bytes in a row. A
// false "may" only costs time; a string that is there is never ruled out.
type sieve struct {
	size  int // of the text
	shift int
	bits  []uint64
}

const (
	window = 4
	sample = 1 << 10 // a string's first bytes are enough to rule it out
)

func newSieve(text string) *sieve {
	order := max(bits.Len(uint(len(text)))+2, 12) // at most a quarter of the bits are set
	s := &sieve{size: len(text), shift: 64 - order, bits: make([]uint64, 1<<order/64)}
	for i := 0; i+window <= len(text); i++ {
		n := s.hash(text[i:])
		s.bits[n/64] |= 1 << (n % 64)
	}
	return s
}

func (s *sieve) hash(b string) uint64 {
	return (uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24) * 0x9e3779b97f4a7c15 >> s.shift
}

// mayHold reports whether the text may hold part.
func (s *sieve) mayHold(part string) bool {
	if len(part) > s.size {
		return false
	}
	for i := 0; i+window <= min(len(part), sample); i++ {
		if n := s.hash(part[i:]); s.bits[n/64]&(1<<(n%64)) == 0 {
			return false
		}
	}
	return true
}

// mayHoldEscaped reports whether the text may hold some escaping of part. None
// is shorter than part, and all keep its runs of letters and digits.
func (s *sieve) mayHoldEscaped(part string) bool {
	if len(part) > s.size {
		return false
	}
	for run := range strings.FieldsFuncSeq(part[:min(len(part), sample)], mayBeEscaped) {
		if !s.mayHold(run) {
			return false
		}
	}
	return true
}
