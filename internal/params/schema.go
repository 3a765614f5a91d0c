package params

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"example.com/execlayer/internal/canon"
)

// readSchema compiles a schema that a tool's author gave.
func readSchema(data []byte, p *patterns) (json.RawMessage, *jsonschema.Schema, error) {
	doc, err := readDocument(data)
	if err != nil {
		return nil, nil, fmt.Errorf("the schema cannot be read: %w", err)
	}
	schema, err := compile(&doc, p)
	if err != nil {
		return nil, nil, fmt.Errorf("the schema is not valid: %w", err)
	}
	if schema.Types != nil && !slices.Contains(schema.Types.ToStrings(), "object") {
		return nil, nil, errors.New(`the schema must allow "type": "object", since arguments are one`)
	}
	return doc.Append(nil), schema, nil
}

const schemaURL = "tool:///schema.json"

func compile(doc *canon.Value, p *patterns) (*jsonschema.Schema, error) {
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft2020)
	c.AssertFormat()
	c.UseRegexpEngine(p.compile)
	c.UseLoader(noLoader{})
	if err := c.AddResource(schemaURL, new(checker).view(doc, nil)); err != nil {
		return nil, err
	}
	schema, err := c.Compile(schemaURL)
	if err == nil {
		each(schema, makeLinear)
	}
	return schema, err
}

// noLoader replaces the library's default, which reads files.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New(`a schema never loads a URL or a file; copy what it refers to into "$defs"`)
}

// The rest of this file finds the schemas that the validator may apply to each
// value, before it runs. That tells which names are declared where, and what
// the validation will cost.

// applicable is expand for use outside a call.
func applicable(schemas ...*jsonschema.Schema) []*jsonschema.Schema {
	c := checker{budget: baseBudget}
	return c.expand(nil, schemas...)
}

// expand appends the schemas, and all that they apply to the same value, once
// for each way of reaching them.
func (c *checker) expand(at []*jsonschema.Schema, schemas ...*jsonschema.Schema) []*jsonschema.Schema {
	for _, s := range schemas {
		at = c.reach(at, s, make([]*jsonschema.Schema, 0, 8))
	}
	return at
}

func (c *checker) reach(at []*jsonschema.Schema, s *jsonschema.Schema, via []*jsonschema.Schema) []*jsonschema.Schema {
	if s == nil || c.budget < 0 || slices.Contains(via, s) {
		return at
	}
	c.budget -= 1 + len(c.path)/16 // each of the validator's errors copies the path
	at, via = append(at, s), append(via, s)
	for _, group := range [][]*jsonschema.Schema{{s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf} {
		for _, sub := range group {
			at = c.reach(at, sub, via)
		}
	}
	if s.DynamicRef != nil {
		at = c.reach(at, s.DynamicRef.Ref, via)
	}
	for _, sub := range s.DependentSchemas {
		at = c.reach(at, sub, via)
	}
	for _, dependency := range s.Dependencies {
		sub, _ := dependency.(*jsonschema.Schema)
		at = c.reach(at, sub, via)
	}
	return at
}

func (c *checker) atMember(at []*jsonschema.Schema, name string) []*jsonschema.Schema {
	if len(at) == 0 {
		return nil
	}
	c.budget -= len(at) / 8 // the validator visits each member for each schema
	return c.expand(nil, memberSchemas(make([]*jsonschema.Schema, 0, 8), at, name)...)
}

func (c *checker) atItem(at []*jsonschema.Schema, i int) []*jsonschema.Schema {
	if len(at) == 0 {
		return nil
	}
	c.budget -= len(at) / 8
	return c.expand(nil, itemSchemas(make([]*jsonschema.Schema, 0, 8), at, i)...)
}

func memberSchemas(found, at []*jsonschema.Schema, name string) []*jsonschema.Schema {
	for _, s := range at {
		before := len(found)
		found = appendSchemas(found, s.Properties[name])
		for pattern, sub := range s.PatternProperties {
			if pattern.MatchString(name) {
				found = append(found, sub)
			}
		}
		if len(found) == before {
			additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
			found = appendSchemas(found, additional, s.UnevaluatedProperties)
		}
	}
	return found
}

func itemSchemas(found, at []*jsonschema.Schema, i int) []*jsonschema.Schema {
	for _, s := range at {
		prefix := s.PrefixItems
		if tuple, ok := s.Items.([]*jsonschema.Schema); ok {
			prefix = tuple
		}
		if i < len(prefix) {
			found = appendSchemas(found, prefix[i], s.Contains)
			continue
		}
		items, _ := s.Items.(*jsonschema.Schema)
		additional, _ := s.AdditionalItems.(*jsonschema.Schema)
		found = appendSchemas(found, items, additional, s.Items2020, s.UnevaluatedItems, s.Contains)
	}
	return found
}

func appendSchemas(found []*jsonschema.Schema, schemas ...*jsonschema.Schema) []*jsonschema.Schema {
	for _, s := range schemas {
		if s != nil {
			found = append(found, s)
		}
	}
	return found
}

func declares(at []*jsonschema.Schema, name string) bool {
	return slices.ContainsFunc(at, func(s *jsonschema.Schema) bool { return s.Properties[name] != nil })
}

// declaredLookalike returns a property that differs from name only in case, or "".
func (c *checker) declaredLookalike(at []*jsonschema.Schema, name string) (meant string) {
	for _, s := range at {
		c.budget -= len(s.Properties) / 16
		for property := range s.Properties {
			if strings.EqualFold(property, name) {
				meant = max(meant, property) // the same choice whatever the map's order
			}
		}
	}
	return meant
}
