package frameworks

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// object is a JSON Schema, or a map of them. Its numbers are json.Number, which loses no digit.
type object = map[string]any

func decode(schema json.RawMessage) (s object, err error) {
	d := json.NewDecoder(bytes.NewReader(schema))
	d.UseNumber()
	err = d.Decode(&s)
	return s, err
}

// portableSchema rewrites a schema as draft 2020-12 with a plain object at its
// root. It also returns the rules that cannot stand there.
func portableSchema(schema json.RawMessage) (_ json.RawMessage, rest object, err error) {
	root, err := decode(schema)
	if err != nil {
		return nil, nil, err
	}
	walk(root, modernize)
	rest = flatten(root)
	if given, _ := decode(schema); reflect.DeepEqual(given, root) {
		return schema, nil, nil // with its properties in their author's order
	}
	schema, err = json.Marshal(root)
	return schema, rest, err
}

// walk calls visit on s, and then on every schema inside it.
func walk(schema any, visit func(object)) {
	switch s := schema.(type) {
	case []any:
		for _, sub := range s {
			walk(sub, visit)
		}
	case object:
		visit(s)
		for keyword, v := range s {
			switch keyword {
			case "properties", "patternProperties", "dependentSchemas", "$defs":
				named, _ := v.(object)
				walk(slices.Collect(maps.Values(named)), visit)
			case "items", "prefixItems", "contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties",
				"allOf", "anyOf", "oneOf", "not", "if", "then", "else":
				walk(v, visit)
			}
		}
	}
}

func rename(s object, from, to string) {
	if v, ok := s[from]; ok {
		s[to] = v
		delete(s, from)
	}
}

// modernize respells the keywords of older drafts and of OpenAPI. Eino drops
// "definitions", and cannot read a tuple or a boolean bound.
func modernize(s object) {
	delete(s, "$schema")
	if old, ok := s["definitions"].(object); ok {
		maps.Copy(member(s, "$defs"), old)
		delete(s, "definitions")
	}
	if ref, ok := s["$ref"].(string); ok {
		s["$ref"] = strings.Replace(ref, "#/definitions/", "#/$defs/", 1)
	}
	if _, tuple := s["items"].([]any); tuple {
		rename(s, "items", "prefixItems")
		rename(s, "additionalItems", "items")
	}
	for bound, exclusive := range map[string]string{"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"} {
		if flag, ok := s[exclusive].(bool); ok {
			if delete(s, exclusive); flag {
				rename(s, bound, exclusive)
			}
		}
	}
	if s["type"] == "array" && s["items"] == nil {
		s["items"] = object{} // OpenAI wants it even so
	}
	if s["nullable"] == true {
		delete(s, "nullable")
		inner := maps.Clone(s)
		clear(s)
		maps.Copy(s, orNull(inner))
	}
}

func orNull(s any) object { return object{"anyOf": []any{s, object{"type": "null"}}} }

// member returns the object called name in s, adding it if there is none.
func member(s object, name string) object {
	if _, ok := s[name].(object); !ok {
		s[name] = object{}
	}
	return s[name].(object)
}

// resolve returns the schema that a reference leads to, or nil.
func resolve(root object, ref any) object {
	path, _ := ref.(string)
	if path != "#" && !strings.HasPrefix(path, "#/") {
		return nil
	}
	for _, name := range strings.Split(path, "/")[1:] {
		root, _ = root[name].(object)
	}
	return root
}

// flatten makes root a plain object, since OpenAI and Anthropic take no union
// there. The properties of every branch become its own. It returns what it took out.
func flatten(root object) (rest object) {
	rest = object{}
	for _, keyword := range []string{"$ref", "allOf", "anyOf", "oneOf", "not", "enum"} {
		if v, ok := root[keyword]; ok {
			rest[keyword] = v
			delete(root, keyword)
		}
	}
	root["type"] = "object"
	member(root, "properties")
	gather(root, rest, true, map[any]bool{"#": true})
	// A reference into what was taken out must still lead somewhere.
	walk([]any{root, rest}, func(s object) {
		ref, _ := s["$ref"].(string)
		if path := strings.Split(ref, "/"); len(path) > 1 && rest[path[1]] != nil {
			s["$ref"] = "#/$defs/_root" + ref[1:]
			member(root, "$defs")["_root"] = rest
		}
	})
	return rest
}

// gather adds to root the properties of s and of its branches. always says
// whether s applies to every call, so that what it requires is required.
func gather(root, s object, always bool, seen map[any]bool) {
	properties := member(root, "properties")
	declared, _ := s["properties"].(object)
	for name, schema := range declared {
		if other, ok := properties[name]; ok && !reflect.DeepEqual(other, schema) {
			schema = object{"anyOf": []any{other, schema}}
		}
		properties[name] = schema
	}
	names, _ := s["required"].([]any)
	for _, name := range names {
		if required, _ := root["required"].([]any); always && !slices.Contains(required, name) {
			root["required"] = append(required, name)
		}
	}
	if target := resolve(root, s["$ref"]); target != nil && !seen[s["$ref"]] {
		seen[s["$ref"]] = true
		gather(root, target, always, seen)
	}
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		branches, _ := s[keyword].([]any)
		for _, branch := range branches {
			branch, _ := branch.(object)
			gather(root, branch, always && keyword == "allOf", seen)
		}
	}
}

// withRules tells a model in words the rules that its provider will not carry.
func withRules(description string, rules object) string {
	if len(rules) == 0 {
		return description
	}
	text, _ := json.Marshal(rules) // it came from JSON
	return strings.TrimSpace(description + "\nMust also satisfy this JSON Schema: " + string(text))
}
