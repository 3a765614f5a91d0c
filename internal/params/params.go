// Package params turns a call's arguments into the one value that is
// authorized, stored and run, and into digests of what that value means.
//
// The Go type of a tool's input is read once, into a shape. Each call is then
// parsed, fitted to the shape, checked against the schema and digested.
package params

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"example.com/execlayer/internal/canon"
)

// Limits on one call.
const (
	MaxArgs   = 8 << 20  // bytes of arguments, both as given and normalized
	MaxOutput = 16 << 20 // bytes of a stored output
	MaxDepth  = 64       // arrays and objects inside one another, in arguments
	MaxValues = 500_000  // JSON values of every kind, in arguments
)

// Fields gives fields their roles. Entries are JSON names, dotted when nested.
// Ignore and Secret lead through arrays; Key cannot.
type Fields struct {
	Key    []string // identify the operation
	Ignore []string // may differ between repeats
	Secret []string // never shown
}

// Spec describes one tool's arguments. It is safe for concurrent use.
type Spec struct {
	root      *shape
	fields    Fields // Key is sorted
	published json.RawMessage
	given     *jsonschema.Schema // nil if inferred: the shape then carries the rules
	nullable  *jsonschema.Schema // given, as OpenAPI reads it; nil if that is the same
	redecode  bool               // some struct decodes itself, so a fit does not prove that decoding works
	lenient   bool               // it serves a Lenient
	patterns  *patterns
	copies    *sync.Pool // of *Spec; nil unless a pattern backtracks
}

// Args is one call's arguments, checked.
type Args struct {
	// JSON is what is authorized, stored and run. It decodes into In, and
	// parsing it again gives the same Args.
	JSON json.RawMessage
	// Digest stands for the meaning of all but the ignored fields.
	Digest [32]byte
	// Key stands for the meaning of the key fields. It is zero if there are none.
	Key [32]byte
	// Receipt is the value of [ReceiptField], which is no part of the rest.
	Receipt string
}

// New describes the arguments of a tool that takes In. An empty schema is
// inferred from In. The error names every faulty field, and its remedy.
func New[In any](schema json.RawMessage, f Fields) (*Spec, error) {
	schema, f = bytes.Clone(schema), Fields{
		Key:    slices.Compact(slices.Sorted(slices.Values(f.Key))),
		Ignore: slices.Clone(f.Ignore),
		Secret: slices.Clone(f.Secret),
	}
	return shareable(func() (*Spec, error) { return newSpec(reflect.TypeFor[In](), schema, f) })
}

func newSpec(t reflect.Type, schema json.RawMessage, f Fields) (*Spec, error) {
	b := newBuilder()
	s := &Spec{root: b.shape(t, t.String()).deref(), fields: f, patterns: new(patterns)}
	if len(b.problems) > 0 {
		return nil, errors.Join(b.problems...)
	}
	if !s.root.holdsObjects() {
		return nil, fmt.Errorf("arguments are a JSON object, which %s cannot hold; make it a field of a struct", t)
	}
	s.redecode = b.selfDecoding
	var err error
	if len(schema) == 0 {
		s.published, err = infer(s.root, s.fields.Key, s.patterns)
	} else if s.published, s.given, err = readSchema(schema, s.patterns); err == nil {
		s.nullable, err = compileNullable(s.published, s.patterns)
	}
	if err = errors.Join(err, s.checkRoles()); err != nil {
		return nil, err
	}
	return s, nil
}

// Schema returns a copy of the JSON Schema to show a model.
func (s *Spec) Schema() json.RawMessage { return bytes.Clone(s.published) }

// Parse checks and normalizes raw. Empty input and null count as {}.
//
// The error is fit to show a model: it names the faulty fields in a fixed
// order, is of bounded length, and says nothing of a Secret field's content.
func (s *Spec) Parse(raw []byte) (Args, error) {
	v, c := s.check(raw)
	if err := c.err(); err != nil {
		return Args{}, err
	}

	args := Args{JSON: v.Append(make([]byte, 0, len(raw))), Receipt: c.receipt}
	if len(args.JSON) > MaxArgs {
		c.fault("is %d bytes long once written out; the limit is %d", len(args.JSON), MaxArgs)
	} else if s.redecode {
		c.decodes(args.JSON, s.root.typ)
	}
	if err := c.err(); err != nil {
		return Args{}, err
	}
	args.Digest, args.Key = s.digests(&v, len(args.JSON))
	return args, nil
}

// check reads raw, repairs it, and leaves what is still wrong in the checker.
// Repaired arguments are read again from the start, so they meet every limit and rule.
func (s *Spec) check(raw []byte) (canon.Value, *checker) {
	if s.copies != nil {
		pool := s.copies
		s = pool.Get().(*Spec)
		defer pool.Put(s)
		s.patterns.spent = 0
	}
	budget := min(baseBudget+2*len(raw), maxBudget)
	var receipt string
	for pass := 1; ; pass++ {
		c := &checker{spec: s, budget: budget, path: make([]canon.Step, 0, 4), mayRepair: pass < maxPasses}
		v, ok := c.read(raw)
		if ok {
			if !s.lenient { // what a Lenient reads is still on its way to the layer
				receipt = cmp.Or(receipt, takeReceipt(&v))
			}
			c.receipt = receipt
			c.fit(&v, s.root, c.expand(nil, s.given))
			c.validateGiven(&v)
			c.requireKeys(&v)
		}
		if c.gaveUp = s.patterns.exhausted(); c.gaveUp || !c.repaired {
			return v, c
		}
		sweep(&v)
		raw = v.Append(nil)
	}
}

func argLimits() canon.Limits {
	return canon.Limits{Bytes: MaxArgs, Depth: MaxDepth, Values: MaxValues}
}

// read parses raw as an object.
func (c *checker) read(raw []byte) (v canon.Value, ok bool) {
	if len(raw) <= MaxArgs && canon.Blank(raw) {
		return canon.Value{Kind: canon.Object}, true
	}
	v, err := canon.Parse(raw, argLimits())
	if syntax, ok := errors.AsType[*canon.Error](err); ok {
		c.path = syntax.Path
		c.fault("%s", syntax.Reason)
		return v, false
	}
	if v.Kind == canon.Null {
		v.Kind = canon.Object
	}
	return v, c.want(&v, canon.Object)
}

// requireKeys refuses arguments whose key fields identify nothing.
func (c *checker) requireKeys(root *canon.Value) {
	for _, key := range c.spec.fields.Key {
		v, _, _ := find(root, nil, key)
		if v == nil || v.Kind == canon.Null || isEmptyString(v) {
			c.faults = append(c.faults, fault{where: key, what: "identifies the operation, so it must not be missing, null or empty"})
		}
	}
}
