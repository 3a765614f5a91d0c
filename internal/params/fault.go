package params

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"example.com/execlayer/internal/canon"
)

// Bounds on the work done for bad input, and on the message about it.
const (
	maxFaults  = 1000 // checking stops here
	maxMessage = 8000 // bytes; the faults past it are only counted
	maxReason  = 400  // bytes for one fault
	maxName    = 64   // bytes of one member's name

	// The budget counts schemas applied to values. The validator has no limit of
	// its own, and a recursive oneOf takes it time exponential in the depth.
	baseBudget = 100_000 // and two more for each byte of input
	maxBudget  = 1_200_000
)

// checker is the state of one pass over a call's arguments.
type checker struct {
	spec   *Spec
	path   []canon.Step // the value being checked
	faults []fault
	budget int
	gaveUp bool // on matching a pattern

	receipt string // taken out of the arguments

	mayRepair bool // another pass can follow
	repaired  bool // another must, and this one's faults do not count
	unpacked  int  // values read out of strings
}

type fault struct {
	where, what string
	rank        int // of the faults in one place, the lowest is reported
}

// The ranks of faults. A missing key field has rank zero.
const (
	fromType = iota + 1
	fromSchema
)

func (c *checker) enter(name string) { c.path = append(c.path, canon.Step{Name: name, Index: -1}) }
func (c *checker) enterIndex(i int)  { c.path = append(c.path, canon.Step{Index: i}) }
func (c *checker) leave()            { c.path = c.path[:len(c.path)-1] }

// done reports whether further checking would be wasted.
func (c *checker) done() bool { return len(c.faults) >= maxFaults || c.budget < 0 }

// fault records what is wrong with the current value. It must not quote it.
func (c *checker) fault(format string, args ...any) {
	c.record(fromType, fmt.Sprintf(format, args...))
}

func (c *checker) record(rank int, what string) {
	if len(c.faults) >= maxFaults {
		return
	}
	shown, _ := c.secrecy()
	if shown < len(c.path) {
		what = "has a part that " + what
	}
	c.faults = append(c.faults, fault{where: spell(c.path[:shown]), what: clip(what, maxReason), rank: rank})
}

// secrecy returns how many steps of the path may be shown, since the names
// inside a secret are secret too, and whether the value is or holds a secret.
func (c *checker) secrecy() (shown int, secret bool) {
	paths := c.spec.fields.Secret
	for i, step := range c.path {
		if step.Index < 0 {
			if paths, secret = below(paths, step.Name, strings.EqualFold); secret {
				return i + 1, true
			}
		}
	}
	return len(c.path), len(paths) > 0
}

// spell writes a path as items[2].sku. A name that could pass for part of the
// message, or move a terminal's cursor, is quoted.
func spell(path []canon.Step) string {
	var b []byte
	for i, step := range path {
		if step.Index >= 0 {
			b = fmt.Appendf(b, "[%d]", step.Index)
			continue
		}
		if i > 0 {
			b = append(b, '.')
		}
		if name := clip(step.Name, maxName); name == "" || strings.ContainsFunc(name, needsQuotes) {
			b = strconv.AppendQuote(b, name)
		} else {
			b = append(b, name...)
		}
	}
	return clip(string(b), maxReason)
}

func needsQuotes(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.$@", r)
}

func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

// err returns the faults as one error, or nil.
func (c *checker) err() error {
	if c.budget < 0 {
		return errors.New("the input is too large or too deeply nested to check against this tool's schema; send less in one call")
	}
	if c.gaveUp {
		return errors.New("the input takes too long to match against the patterns in this tool's schema; send shorter text, in the form that they ask for")
	}
	if len(c.faults) == 0 {
		return nil
	}
	stopped := c.done()
	slices.SortFunc(c.faults, func(a, b fault) int {
		return cmp.Or(strings.Compare(a.where, b.where), a.rank-b.rank, strings.Compare(a.what, b.what))
	})
	faults := slices.CompactFunc(c.faults, func(a, b fault) bool { return a.where == b.where })
	var parts []string
	for size := 0; len(faults) > 0 && size < maxMessage; faults = faults[1:] {
		parts = append(parts, cmp.Or(faults[0].where, "the input")+" "+faults[0].what)
		size += len(parts[len(parts)-1]) + len("; ")
	}
	if len(faults) > 0 && stopped {
		parts = append(parts, fmt.Sprintf("and at least %d more", len(faults)))
	} else if len(faults) > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", len(faults)))
	}
	return errors.New(strings.Join(parts, "; "))
}
