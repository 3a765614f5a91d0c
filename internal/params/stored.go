package params

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"example.com/execlayer/internal/canon"
)

// This file compares a Spec with what an earlier declaration of its tool left behind.

// CheckStored reports why arguments that an earlier declaration accepted would not
// reach the tool as they were authorized. Decoding them proves nothing: after
// "cents" is renamed, 24900 decodes without complaint, as 0.
//
// A given schema can allow members that the Go type never reads. Those are in no
// digest, so digest, which returns the one stored with them, shows whether they were read then.
func (s *Spec) CheckStored(stored []byte, digest func() [32]byte) error {
	args, err := s.Parse(stored)
	if err != nil {
		return err
	}
	if !bytes.Equal(args.JSON, stored) {
		return errors.New("a value would have to be converted or dropped")
	}
	if s.given == nil {
		return nil
	}
	v, err := canon.Parse(stored, argLimits())
	if name := unread(&v, s.root); name != "" && args.Digest != digest() {
		return fmt.Errorf("the tool's input has no field %.100q", name)
	}
	return err
}

// unread returns the name of a member of v that decoding into s would drop, or "".
func unread(v *canon.Value, s *shape) string {
	if s = s.deref(); s.is(untyped) || s.is(custom) || s.selfDecoding {
		return ""
	}
	for i := range v.Items {
		child, f := s.child(v.Items[i].Name)
		if s.is(record) && f == nil {
			return v.Items[i].Name
		}
		if name := unread(&v.Items[i], child); name != "" {
			return name
		}
	}
	return ""
}

// Lacks reports whether a value at path can be no part of any digest, because
// the Go type has no such field.
func (s *Spec) Lacks(path string) bool {
	return !s.redecode && resolver{arrays: true}.resolve(s.root, nil, path) != nil
}

// maxKeyDepth bounds how far inside a key field KeyTypes looks.
const maxKeyDepth = 3

// KeyTypes returns, by path, the type in which each key field and what it holds
// are digested: 7 and "7" are different keys. A type that nothing declares is left out.
func (s *Spec) KeyTypes() map[string]string {
	types := map[string]string{}
	for _, path := range s.fields.Key {
		shape, at := descend(s.root, applicable(s.given), path)
		noteTypes(types, path, shape, at, maxKeyDepth)
	}
	return types
}

// descend returns the shape and the schemas at a path that crosses no array.
func descend(s *shape, at []*jsonschema.Schema, path string) (*shape, []*jsonschema.Schema) {
	named := func(name string) bool { _, f := s.child(name); return f != nil || declares(at, name) }
	member := func(name string) (*shape, []*jsonschema.Schema) {
		child, _ := s.child(name)
		return child, applicable(memberSchemas(nil, at, name)...)
	}
	for name, rest := range splits(path) {
		if !named(path) && (named(name) || s.deref().is(mapping)) {
			child, below := member(name)
			return descend(child, below, rest)
		}
	}
	return member(path)
}

func noteTypes(types map[string]string, path string, s *shape, at []*jsonschema.Schema, depth int) {
	s = s.deref()
	if name := digestType(s, at); name != "" {
		types[path] = name
	}
	if depth == 0 || s.is(custom) {
		return
	}
	if types[path] == "array" {
		item, _ := s.child("")
		noteTypes(types, path+"[]", item, applicable(itemSchemas(nil, at, 0)...), depth-1)
	}
	names, _ := declaredNames(at)
	if s.is(record) {
		names = nil
		for _, f := range s.fields {
			names = append(names, f.name)
		}
	}
	for _, name := range names {
		child, _ := s.child(name)
		noteTypes(types, path+"."+name, child, applicable(memberSchemas(nil, at, name)...), depth-1)
	}
}

func digestType(s *shape, at []*jsonschema.Schema) string {
	switch {
	case s.is(boolean):
		return "boolean"
	case s.is(signed), s.is(unsigned), s.is(float), s.is(decimal):
		return "number"
	case s.is(text), s.is(binary), s.is(custom) && s.textual():
		return "string"
	case s.is(instant):
		return "time" // it is digested in UTC, and a string as it was written
	case s.is(list):
		return "array"
	case s.is(mapping), s.is(record):
		return "object"
	}
	var names []string
	for _, schema := range at {
		if schema.Types != nil {
			for _, name := range schema.Types.ToStrings() {
				names = append(names, strings.Replace(name, "integer", "number", 1))
			}
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "null" }) // a key is never null
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " or ")
}
