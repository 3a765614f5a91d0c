package params

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// report records the validator's errors as faults. The library's own messages
// will not do: they quote values, round numbers and come in a random order.
func (c *checker) report(e *jsonschema.ValidationError, l *locator) {
	base := len(c.path)
	visit(e, nil, func(location []string, what string) bool {
		c.path = append(c.path[:base], l.locate(location).path...)
		c.record(fromSchema, what)
		return len(c.faults) < maxFaults
	})
	c.path = c.path[:base]
}

// visit yields the faults in e in a fixed order, until yield returns false.
// outer is the location of the error that holds e.
func visit(e *jsonschema.ValidationError, outer []string, yield func(location []string, what string) bool) bool {
	members := func(names []string, what string) bool {
		for _, name := range slices.Sorted(slices.Values(names)) {
			if !yield(append(slices.Clip(e.InstanceLocation), name), what) {
				return false
			}
		}
		return true
	}
	switch k := e.ErrorKind.(type) {
	case *kind.Required:
		return members(k.Missing, "is required")
	case *kind.Dependency:
		return members(k.Missing, fmt.Sprintf("is required when %q is given", k.Prop))
	case *kind.DependentRequired:
		return members(k.Missing, fmt.Sprintf("is required when %q is given", k.Prop))
	case *kind.AdditionalProperties:
		return members(k.Properties, "is not a field; leave it out")
	case *kind.PropertyNames:
		// The library goes on writing to this error's location, so it cannot be trusted.
		return yield(outer, fmt.Sprintf("holds a member whose name breaks the rule at %s", e.SchemaURL[strings.IndexByte(e.SchemaURL, '#')+1:]))
	case *kind.AnyOf, *kind.OneOf:
		if branches := candidates(e); len(branches) == 1 {
			return visit(branches[0], e.InstanceLocation, yield)
		}
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		slices.SortStableFunc(e.Causes, func(a, b *jsonschema.ValidationError) int {
			return slices.Compare(locationOf(a), locationOf(b))
		})
		return !slices.ContainsFunc(e.Causes, func(cause *jsonschema.ValidationError) bool {
			return !visit(cause, e.InstanceLocation, yield)
		})
	}
	return yield(e.InstanceLocation, explain(e))
}

func locationOf(e *jsonschema.ValidationError) []string {
	if _, ok := e.ErrorKind.(*kind.PropertyNames); ok {
		return nil
	}
	return e.InstanceLocation
}

// explain says what the schema wants. It quotes the schema, never the value.
func explain(e *jsonschema.ValidationError) string {
	switch k := e.ErrorKind.(type) {
	case *kind.Type:
		return mismatch(k.Got, k.Want...)
	case *kind.Enum:
		return "must be one of " + literal(k.Want)
	case *kind.Const:
		return "must be " + literal(k.Want)
	case *kind.Format:
		return "must be a valid " + k.Want
	case *kind.Pattern:
		return "must match the pattern " + k.Want
	case *kind.Minimum:
		return "must be at least " + digits(k.Want)
	case *kind.Maximum:
		return "must be at most " + digits(k.Want)
	case *kind.ExclusiveMinimum:
		return "must be more than " + digits(k.Want)
	case *kind.ExclusiveMaximum:
		return "must be less than " + digits(k.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + digits(k.Want)
	case *kind.MinLength:
		return "must have at least " + count(k.Want, "character")
	case *kind.MaxLength:
		return "must have at most " + count(k.Want, "character")
	case *kind.MinItems:
		return "must have at least " + count(k.Want, "item")
	case *kind.MaxItems:
		return "must have at most " + count(k.Want, "item")
	case *kind.MinProperties:
		return "must have at least " + count(k.Want, "member")
	case *kind.MaxProperties:
		return "must have at most " + count(k.Want, "member")
	case *kind.UniqueItems:
		return "must not hold the same item twice"
	case *kind.FalseSchema:
		return "is not allowed; leave it out"
	case *kind.Not:
		return `matches what the schema's "not" forbids`
	case *kind.AnyOf, *kind.OneOf:
		return explainUnion(e)
	}
	return fmt.Sprintf("breaks the schema's %q rule", strings.Join(e.ErrorKind.KeywordPath(), "/"))
}

// explainUnion gives the first fault in each branch. It names a member only if
// the schema does, since a name from the input may be part of a secret.
func explainUnion(e *jsonschema.ValidationError) string {
	if len(e.Causes) == 0 {
		return "matches more than one of the forms in the schema; it must match just one"
	}
	var reasons []string
	for _, branch := range candidates(e) {
		reasons = append(reasons, firstReason(branch, len(e.InstanceLocation)))
	}
	slices.Sort(reasons)
	return "matches none of the allowed forms (" + clip(strings.Join(slices.Compact(reasons), ", or "), maxReason-40) + ")"
}

func firstReason(e *jsonschema.ValidationError, depth int) string {
	subject := "it"
	if len(locationOf(e)) > depth {
		subject = "a part"
		if name := e.InstanceLocation[len(e.InstanceLocation)-1]; strings.HasSuffix(e.SchemaURL, "/properties/"+name) {
			subject = name
		}
	}
	switch k := e.ErrorKind.(type) {
	case *kind.Required:
		return subject + " needs " + literal(k.Missing)
	case *kind.Group, *kind.Reference, *kind.AllOf:
		first := slices.MinFunc(e.Causes, func(a, b *jsonschema.ValidationError) int {
			return slices.Compare(locationOf(a), locationOf(b))
		})
		return firstReason(first, depth)
	}
	if isUnion(e) {
		return subject + " matches none of its own forms"
	}
	return subject + " " + explain(e)
}

func mismatch(got string, want ...string) string {
	wanted := make([]string, len(want))
	for i, name := range want {
		wanted[i] = withArticle(name)
	}
	return "must be " + strings.Join(wanted, " or ") + ", not " + withArticle(got)
}

func withArticle(typeName string) string {
	switch typeName {
	case "null":
		return typeName
	case "integer", "array", "object":
		return "an " + typeName
	}
	return "a " + typeName
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func digits(r *big.Rat) string {
	places, _ := r.FloatPrec()
	return r.FloatString(places)
}

// literal writes a part of a schema, which came from JSON and so can return to it.
func literal(v any) string {
	data, _ := marshal(v)
	return string(data)
}
