package frameworks

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
)

// strictSchema rewrites an offered schema for OpenAI's strict mode, in which every
// member is required and no other is allowed. An optional member becomes one that
// may be null, which the layer reads as absent.
//
// It reports false where that would change what a call can say: for a map, a
// value of any type, or an optional member for which null means something itself.
func strictSchema(schema json.RawMessage) (_ json.RawMessage, ok bool) {
	root, err := decode(schema)
	if err != nil {
		return nil, false
	}
	given, _ := decode(schema)
	ok = true
	walk(root, func(s object) { ok = makeStrict(s, given) && ok })
	schema, err = json.Marshal(root)
	return schema, ok && err == nil
}

// structure lists the keywords that are kept. Strict mode takes some others too,
// but which depends on the model, so they go into the description.
var structure = []string{"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref", "$defs", "description"}

func makeStrict(s, root object) bool {
	properties, isObject := s["properties"].(object)
	if s["type"] == nil && s["anyOf"] == nil {
		rename(s, "oneOf", "anyOf")
	}
	rules := object{}
	for keyword, v := range s {
		if !slices.Contains(structure, keyword) || keyword == "anyOf" && s["type"] != nil {
			rules[keyword] = v
			delete(s, keyword)
		}
	}
	if description, _ := s["description"].(string); len(rules) > 0 {
		s["description"] = withRules(description, rules)
	}
	if ref, ok := s["$ref"].(string); ok {
		delete(s, "description") // nothing may stand beside a reference
		return len(s) == 1 && resolve(root, ref) != nil && definition.MatchString(ref)
	}
	if _, untyped := s["items"].(bool); untyped || rules["patternProperties"] != nil || rules["prefixItems"] != nil {
		return false
	}
	if !isObject {
		return (s["type"] != nil || s["anyOf"] != nil) && !hasType(s, "object")
	}
	if others := s["additionalProperties"]; others != false && (others != nil || len(properties) == 0) {
		return false
	}
	required, _ := s["required"].([]any)
	for name, property := range properties {
		property, isSchema := property.(object)
		optional := !slices.Contains(required, any(name))
		if !isSchema || optional && takesNull(property, root, 0) {
			return false
		} else if optional {
			properties[name] = orNull(property)
		}
	}
	if s["type"] == nil {
		s["type"] = "object"
	}
	s["required"], s["additionalProperties"] = append([]string{}, slices.Sorted(maps.Keys(properties))...), false
	return true
}

var definition = regexp.MustCompile(`^#(/\$defs/[^/]+)?$`)

func hasType(s object, name string) bool {
	types, _ := s["type"].([]any)
	return s["type"] == name || slices.Contains(types, any(name))
}

func takesNull(s, root object, depth int) bool {
	branches, _ := s["anyOf"].([]any)
	exclusive, _ := s["oneOf"].([]any)
	if target := resolve(root, s["$ref"]); target != nil {
		branches = []any{target}
	}
	return depth > 10 || hasType(s, "null") || slices.ContainsFunc(slices.Concat(branches, exclusive), func(branch any) bool {
		sub, _ := branch.(object)
		return takesNull(sub, root, depth+1)
	})
}
