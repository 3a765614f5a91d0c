package params

import (
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Bounds on the patterns that backtrack, in one call.
const (
	maxMatchTime  = time.Second
	maxMatchStack = 1 << 22 // integers
)

// patterns compiles the regular expressions of one Spec.
//
// JSON Schema's are ECMAScript's, with lookaheads and backreferences that only
// a backtracking engine can match, in time that may be exponential. A limit on
// each match would not do, since one call can hold thousands of strings.
type patterns struct {
	backtrack atomic.Bool   // some pattern does
	spent     time.Duration // on them, by the call that has this Spec to itself
}

// compile prefers Go's engine, whose time is linear.
func (p *patterns) compile(pattern string) (jsonschema.Regexp, error) {
	if re, err := regexp.Compile(pattern); err == nil {
		return re, nil
	}
	stack := regexp2.OptionMaxBacktrackingStackSize(maxMatchStack)
	re, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode, stack)
	if err != nil {
		// Generators copy a pattern without its flags, and escapes such as \' are valid only without "u".
		if re, err = regexp2.Compile(pattern, regexp2.ECMAScript, stack); err != nil {
			return nil, err
		}
	}
	re.MatchTimeout = maxMatchTime
	p.backtrack.Store(true)
	return backtracking{re, p}, nil
}

func (p *patterns) exhausted() bool { return p.spent >= maxMatchTime }

type backtracking struct {
	*regexp2.Regexp
	shared *patterns
}

// MatchString cannot report that it gave up, and under "not" its false would
// let a value through. So whoever validates must ask exhausted afterwards.
func (b backtracking) MatchString(s string) bool {
	if b.shared.exhausted() {
		return false
	}
	start := time.Now()
	matched, err := b.Regexp.MatchString(s)
	if b.shared.spent += time.Since(start); err != nil {
		b.shared.spent = maxMatchTime
	}
	return matched
}

// shareable returns what build makes, safe for concurrent use. If its patterns
// count time, each call borrows a copy, so that one call cannot spend another's.
func shareable(build func() (*Spec, error)) (*Spec, error) {
	s, err := build()
	if err == nil && s.patterns.backtrack.Load() {
		s.copies = &sync.Pool{New: func() any {
			twin, _ := build() // it worked for s
			return twin
		}}
	}
	return s, err
}
