package params

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"example.com/execlayer/internal/canon"
)

// tags is what a field's jsonschema tags say. Two dialects share that tag:
// the keywords of github.com/invopop/jsonschema, and the plain description of
// github.com/google/jsonschema-go.
type tags struct {
	notes  canon.Value // keywords that only inform
	rules  canon.Value // keywords to enforce
	bounds canon.Value // numeric keywords, for a number that may travel inside a string
	groups []group

	required, nullable, hidden bool
}

// group is a set of fields that one branch of a oneOf or an anyOf requires.
type group struct{ keyword, title string }

// apply returns the schema of the field, given that of its type.
func (t *tags) apply(doc canon.Value) canon.Value {
	merge(&doc, t.rules)
	merge(&doc, t.bounds)
	if t.nullable {
		doc = object("anyOf", canon.Value{Kind: canon.Array, Items: []canon.Value{doc, object("type", str("null"))}})
	}
	merge(&doc, t.notes)
	return doc
}

func parseTags(f *field) (*tags, error) {
	t := &tags{}
	if description := f.tag.Get("jsonschema_description"); description != "" {
		set(&t.notes, "description", str(description))
	}
	var errs []error
	if tag := f.tag.Get("jsonschema"); isDescription(tag) {
		set(&t.notes, "description", str(tag))
	} else {
		for _, entry := range entries(tag) {
			errs = append(errs, t.add(f, entry))
		}
	}
	for _, entry := range entries(f.tag.Get("jsonschema_extras")) {
		if err := t.add(f, entry); errors.Is(err, errUnknownKeyword) {
			name, value, _ := strings.Cut(entry, "=")
			v, _ := typed(value, "")
			set(&t.rules, name, v)
		} else {
			errs = append(errs, err)
		}
	}
	return t, errors.Join(errs...)
}

// isDescription tells the dialects apart. The MCP SDK forbids a description to
// begin with WORD=, which leaves only the bare flags to look for.
func isDescription(tag string) bool {
	for entry := range strings.SplitSeq(tag, ",") {
		if entry = strings.TrimSpace(entry); isKeyword(entry) {
			return false
		} else if !isFlag(entry) {
			return true
		}
	}
	return false
}

func isKeyword(entry string) bool {
	name, _, ok := strings.Cut(entry, "=")
	return ok && !strings.ContainsAny(name, " \t\n")
}

func isFlag(entry string) bool {
	switch entry {
	case "", "-", "required", "nullable", "uniqueItems", "optional", "omitempty":
		return true
	}
	return false
}

// entries splits a tag at its commas. A comma is kept if a backslash precedes
// it, or if it is plainly part of a description, a title or a pattern.
func entries(tag string) []string {
	var list []string
	for part := range strings.SplitSeq(tag, ",") {
		last, trimmed := "", strings.TrimSpace(part)
		if len(list) > 0 {
			last = list[len(list)-1]
		}
		name, _, _ := strings.Cut(last, "=")
		prose := name == "description" || name == "title" || name == "pattern"
		if strings.HasSuffix(last, `\`) || prose && !isFlag(trimmed) && !isKeyword(trimmed) {
			list[len(list)-1] = strings.TrimSuffix(last, `\`) + "," + part
		} else if trimmed != "" {
			list = append(list, strings.TrimLeft(part, " "))
		}
	}
	return list
}

var errUnknownKeyword = errors.New("is not a known keyword")

// add takes in one flag, or one keyword=value.
func (t *tags) add(f *field, entry string) error {
	name, value, _ := strings.Cut(entry, "=")
	switch name {
	case "-":
		t.hidden = true
	case "required":
		t.required = value != "false"
	case "nullable":
		t.nullable = value != "false"
	case "optional", "omitempty": // often seen, and without effect in either library
	case "title", "description":
		set(&t.notes, name, str(value))
	case "anchor":
		set(&t.notes, "$anchor", str(value))
	case "readOnly", "writeOnly":
		set(&t.notes, name, canon.Value{Kind: canon.Bool, Text: strconv.FormatBool(value != "false")})
	case "type":
		set(&t.rules, name, str(value))
	case "oneof_type", "anyof_type":
		for option := range strings.SplitSeq(value, ";") {
			push(&t.rules, name[:3]+"Of", object("type", str(option)))
		}
	case "oneof_required", "anyof_required":
		t.groups = append(t.groups, group{keyword: name[:3] + "Of", title: value})
	case "oneof_ref", "anyof_ref":
		return fmt.Errorf("%s refers to definitions that a type does not have; give the tool a Schema", name)
	case "minItems", "maxItems":
		return put(&t.rules, name, value, "integer", f.shape.jsonType(), "array")
	case "minProperties", "maxProperties":
		return put(&t.rules, name, value, "integer", f.shape.jsonType(), "object")
	case "uniqueItems":
		return put(&t.rules, name, strconv.FormatBool(value != "false"), "boolean", f.shape.jsonType(), "array")
	default:
		return t.addValueKeyword(f, name, value)
	}
	return nil
}

// addValueKeyword takes in a keyword that, on a slice, speaks of its elements.
func (t *tags) addValueKeyword(f *field, name, value string) error {
	s, rules, isList := f.shape.deref(), &t.rules, f.shape.deref().is(list)
	if isList {
		s, rules = s.elem.deref(), ensure(rules, "items", canon.Object)
	}
	wire := s.jsonType()
	if declared := t.rules.Member("type"); declared != nil && wire == "" && !isList {
		wire = declared.Text
	}
	if f.quoted {
		wire = "string"
	}
	switch name {
	case "format":
		set(rules, name, str(value))
	case "pattern":
		return put(rules, name, value, "string", wire, "string")
	case "minLength", "maxLength":
		return put(rules, name, value, "integer", wire, "string")
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		if isList && s.is(custom) {
			return fmt.Errorf("%s cannot be enforced on a list of %s; check it in Validate", name, s.typ)
		}
		if f.quoted && !s.is(text) || s.is(custom) {
			return put(&t.bounds, name, value, "number", "", "")
		}
		return put(rules, name, value, "number", strings.Replace(wire, "integer", "number", 1), "number")
	case "enum", "default", "example":
		v, ok := typed(value, wire)
		switch {
		case !ok && name == "enum":
			return fmt.Errorf("enum=%s is not %s", value, withArticle(wire))
		case !ok: // it would only inform, and wrongly
		case name == "enum":
			push(rules, name, v)
		case name == "example" && isList:
			push(ensure(&t.notes, "items", canon.Object), "examples", v)
		case name == "example":
			push(&t.notes, "examples", v)
		case isList:
			push(&t.notes, name, v)
		default:
			set(&t.notes, name, v)
		}
	default:
		return fmt.Errorf(`%q %w; check its spelling, write enum=a,enum=b for a list, and \\, for a comma`, name, errUnknownKeyword)
	}
	return nil
}

// put sets a keyword whose value has the type valueType, and which applies only
// to fields of the type needs. Left unenforced, it would be a false comfort.
func put(doc *canon.Value, name, value, valueType, fieldType, needs string) error {
	if fieldType != "" && fieldType != needs {
		return fmt.Errorf("%s applies to %s, not %s; remove it or change the field's type", name, withArticle(needs), withArticle(fieldType))
	}
	v, ok := typed(value, valueType)
	if !ok {
		return fmt.Errorf("%s=%s is not %s", name, value, withArticle(valueType))
	}
	set(doc, name, v)
	return nil
}

// typed reads the text in a tag as a value of a JSON type; for "", of whichever
// type it looks like.
func typed(value, jsonType string) (v canon.Value, ok bool) {
	number, isNumber := canon.Decimal(value)
	switch {
	case isNumber && (jsonType == "" || jsonType == "number" || jsonType == "integer" && !strings.Contains(number, ".")):
		return canon.Value{Kind: canon.Number, Text: number}, true
	case (value == "true" || value == "false") && (jsonType == "" || jsonType == "boolean"):
		return canon.Value{Kind: canon.Bool, Text: value}, true
	}
	return str(value), jsonType == "" || jsonType == "string"
}
