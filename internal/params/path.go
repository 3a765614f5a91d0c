package params

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"example.com/execlayer/internal/canon"
)

// below follows dotted paths into the member called name. It returns what is
// left of those that lead on, and whether one ends there. A name may itself
// hold dots.
func below(paths []string, name string, equal func(a, b string) bool) (rest []string, hit bool) {
	for _, path := range paths {
		hit = hit || equal(path, name)
		for head, tail := range splits(path) {
			if equal(head, name) {
				rest = append(rest, tail)
			}
		}
	}
	return rest, hit
}

func exact(a, b string) bool { return a == b }

// find returns the value at a path that crosses no array, or nil, with its
// shape and its field where it has them.
func find(v *canon.Value, s *shape, path string) (*canon.Value, *shape, *field) {
	if m := v.Member(path); m != nil {
		s, f := s.child(path)
		return m, s, f
	}
	for name, rest := range splits(path) {
		if m := v.Member(name); m != nil {
			s, _ := s.child(name)
			if m, s, f := find(m, s, rest); m != nil {
				return m, s, f
			}
		}
	}
	return nil, nil, nil
}

// splits yields each way to cut path at a dot.
func splits(path string) iter.Seq2[string, string] {
	return func(yield func(name, rest string) bool) {
		for i := range len(path) {
			if path[i] == '.' && !yield(path[:i], path[i+1:]) {
				return
			}
		}
	}
}

// CheckFields reports the paths that name no field of T. Any name goes inside
// a map, a json.RawMessage or a type that encodes itself.
func CheckFields[T any](paths []string) error {
	t := reflect.TypeFor[T]()
	root := newBuilder().guesses.shape(t, t.String())
	var errs []error
	for _, path := range paths {
		if err := (resolver{arrays: true, output: true}).resolve(root, nil, path); err != nil {
			errs = append(errs, fmt.Errorf("%q names no field of %s: %w", path, t, err))
		}
	}
	return errors.Join(errs...)
}

// checkRoles checks that every entry of Fields names a field, and that no field
// both identifies the operation and is ignored.
func (s *Spec) checkRoles() error {
	var errs []error
	check := func(role string, paths []string, r resolver) {
		for _, path := range paths {
			if err := r.resolve(s.root, applicable(s.given), path); err != nil {
				errs = append(errs, fmt.Errorf("the %s field %q names no field of the arguments: %w", role, path, err))
			}
		}
	}
	check("key", s.fields.Key, resolver{})
	check("ignored", s.fields.Ignore, resolver{arrays: true})
	check("secret", s.fields.Secret, resolver{arrays: true})
	for _, key := range s.fields.Key {
		for _, ignored := range s.fields.Ignore {
			if strings.HasPrefix(key+".", ignored+".") || strings.HasPrefix(ignored+".", key+".") {
				errs = append(errs, fmt.Errorf("the key field %q overlaps the ignored field %q; a value cannot both identify a call and be ignored, so drop or narrow one", key, ignored))
			}
		}
	}
	return errors.Join(errs...)
}

// resolver checks a declared path against a shape and, where the shape allows
// any name, against the schemas that apply there.
type resolver struct {
	arrays bool // a path may lead through arrays
	output bool // the type is encoded, not decoded
}

func (r resolver) resolve(s *shape, at []*jsonschema.Schema, path string) error {
	if path == "" {
		return errors.New("a name is empty")
	}
	s, at, err := r.skipArrays(s, at)
	if err != nil {
		return err
	}
	names, closed := declaredNames(at)
	switch {
	case s.is(untyped), s.is(mapping), s.is(custom) && !s.textual():
	case r.output && !s.is(instant) && implements[json.Marshaler](s.typ):
		return nil
	case s.is(record):
		names, closed = slices.Sorted(maps.Keys(s.byName)), true
	default:
		return fmt.Errorf("a %s has no field %q", s.typ, path)
	}
	if slices.Contains(names, path) {
		return nil
	}
	for name, rest := range splits(path) {
		if slices.Contains(names, name) || !closed && name != "" {
			child, _ := s.child(name)
			return r.resolve(child, applicable(memberSchemas(nil, at, name)...), rest)
		}
	}
	if closed {
		return fmt.Errorf("%q is not one of the JSON names %q", path, names)
	}
	return nil
}

func (r resolver) skipArrays(s *shape, at []*jsonschema.Schema) (*shape, []*jsonschema.Schema, error) {
	for range MaxDepth {
		items := itemSchemas(nil, at, 0)
		names, _ := declaredNames(at)
		if s = s.deref(); !s.is(list) && (!s.is(untyped) || len(items) == 0 || len(names) > 0) {
			break
		}
		if !r.arrays {
			return nil, nil, errors.New("it leads through an array; name the array itself")
		}
		s, _ = s.child("")
		at = applicable(items...)
	}
	return s.deref(), at, nil
}

// declaredNames returns the properties that the schemas list, and whether they
// describe no others, so that another name is likely a slip.
func declaredNames(at []*jsonschema.Schema) (names []string, closed bool) {
	open := false
	for _, s := range at {
		names = slices.AppendSeq(names, maps.Keys(s.Properties))
		names = append(names, s.Required...)
		closed = closed || len(s.Properties) > 0 || s.AdditionalProperties == false
		open = open || len(s.PatternProperties) > 0 || s.AdditionalProperties != nil && s.AdditionalProperties != false
	}
	slices.Sort(names)
	return slices.Compact(names), closed && !open
}
