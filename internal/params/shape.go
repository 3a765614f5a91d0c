package params

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// class groups the Go types that encoding/json treats alike.
type class uint8

const (
	untyped class = iota // any, or json.RawMessage
	boolean
	signed
	unsigned
	float
	decimal // json.Number
	text
	binary  // []byte, as base64
	instant // time.Time
	list    // a slice or an array
	mapping
	record // a struct
	pointer
	custom // it decodes itself, from a form that only it knows
)

// shape is what encoding/json makes of a Go type. Shapes may form cycles.
type shape struct {
	class class
	typ   reflect.Type
	// elem is what a pointer, list or mapping holds. For a custom type it is
	// only a guess at the member names that its method reads.
	elem         *shape
	fields       []*field
	byName       map[string]*field
	selfDecoding bool               // a record with an UnmarshalJSON, which may tell zero from missing
	rules        *jsonschema.Schema // what the tags demand of a record as a whole
}

type field struct {
	name   string // in JSON
	origin string // in Go, for the author of the type
	index  []int
	tag    reflect.StructTag
	shape  *shape
	omits  bool // encoding/json may leave it out
	quoted bool // the ",string" option

	// Set only when the schema is inferred.
	required, nullable, hidden bool
	rules                      *jsonschema.Schema
	bounds                     *jsonschema.Schema // for a number that may travel inside a string
}

// deref skips pointers. Like the other methods, it accepts nil, which stands
// for a place where any JSON may be.
func (s *shape) deref() *shape {
	for s != nil && s.class == pointer {
		s = s.elem
	}
	return s
}

func (s *shape) is(c class) bool { return s == nil && c == untyped || s != nil && s.class == c }

// child returns the shape of the named member, or of any element, and its
// field if s is a record. A record's unknown member has neither.
func (s *shape) child(name string) (*shape, *field) {
	switch s = s.deref(); {
	case s.is(list), s.is(mapping):
		return s.elem, nil
	case s.is(record) && s.byName[name] != nil:
		return s.byName[name].shape, s.byName[name]
	}
	return nil, nil
}

func (s *shape) holdsObjects() bool {
	return s.is(record) || s.is(mapping) || s.is(untyped) || s.is(custom) && !s.textual()
}

// textual reports whether a custom type is read only from strings.
func (s *shape) textual() bool { return !implements[json.Unmarshaler](s.typ) }

// takesNull reports whether null is how some value of the type is written.
func (s *shape) takesNull() bool {
	k := s.typ.Kind()
	return s.class == custom && !s.textual() ||
		k == reflect.Pointer || k == reflect.Slice || k == reflect.Map || k == reflect.Interface
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func encodesItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

// builder reads types into shapes, and notes whatever JSON cannot carry.
type builder struct {
	shapes       map[reflect.Type]*shape
	problems     []error
	selfDecoding bool
	guesses      *builder // for the insides of custom types, whose problems do not count
}

func newBuilder() *builder {
	guesses := &builder{shapes: map[reflect.Type]*shape{}}
	guesses.guesses = guesses
	return &builder{shapes: map[reflect.Type]*shape{}, guesses: guesses}
}

func (b *builder) problem(origin, format string, args ...any) {
	b.problems = append(b.problems, fmt.Errorf("%s %s", origin, fmt.Sprintf(format, args...)))
}

func (b *builder) shape(t reflect.Type, origin string) *shape {
	if s := b.shapes[t]; s != nil {
		return s
	}
	s := &shape{typ: t}
	b.shapes[t] = s
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		s.class = untyped
	case t == reflect.TypeFor[json.Number]():
		s.class = decimal
	case t == reflect.TypeFor[time.Time]():
		s.class = instant
	case implements[json.Unmarshaler](t) && !encodesItself(t) && hasJSONTags(t):
		// It is written as its fields, so its method only adds defaults or checks.
		s.selfDecoding, b.selfDecoding = true, true
		b.structure(s, origin)
	case implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t):
		s.class, s.elem = custom, &shape{typ: t}
		b.guesses.structure(s.elem, origin)
		if name := hijacker(t); name != "" {
			b.problem(origin, "takes its JSON form from the embedded %s, which drops its other fields; give that field a name", name)
		}
	default:
		b.structure(s, origin)
	}
	return s
}

// structure fills in s from the kind of its type.
func (b *builder) structure(s *shape, origin string) {
	switch t := s.typ; t.Kind() {
	case reflect.Bool:
		s.class = boolean
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		s.class = signed
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		s.class = unsigned
	case reflect.Float32, reflect.Float64:
		s.class = float
	case reflect.String:
		s.class = text
	case reflect.Pointer:
		elem := b.shape(t.Elem(), origin)
		if elem.deref() == s {
			b.problem(origin, "has type %s, which points only to itself; use a struct", t)
			return
		}
		s.class, s.elem = pointer, elem
	case reflect.Slice, reflect.Array:
		s.class, s.elem = list, b.shape(t.Elem(), origin)
		if t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !encodesItself(t.Elem()) {
			s.class = binary
		}
	case reflect.Map:
		s.class, s.elem = mapping, b.shape(t.Elem(), origin)
		if !usableKey(t.Key()) {
			b.problem(origin, "has map keys of type %s, which JSON cannot carry; use strings or integers", t.Key())
		}
	case reflect.Struct:
		s.class, s.byName = record, map[string]*field{}
		b.addFields(s, []reflect.Type{t}, nil, origin, false)
	case reflect.Interface:
		if t.NumMethod() > 0 {
			b.problem(origin, "has the interface type %s, which JSON cannot be decoded into; use a concrete type", t)
		}
	default:
		b.problem(origin, "has type %s, which JSON cannot carry; pass it in the context or a closure", t)
	}
}

func usableKey(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || zero.CanInt() || zero.CanUint() ||
		t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && implements[encoding.TextUnmarshaler](t)
}

func hasJSONTags(t reflect.Type) bool {
	return t.Kind() == reflect.Struct &&
		slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return f.Tag.Get("json") != "" })
}

// hijacker names the embedded field, such as a time.Time, whose promoted method
// writes the whole of a struct that has other fields too.
func hijacker(t reflect.Type) string {
	if t.Kind() != reflect.Struct || t.NumField() < 2 {
		return ""
	}
	whole, err := marshal(reflect.New(t).Interface())
	for f := range t.Fields() {
		if err == nil && f.Anonymous && encodesItself(f.Type) && hasJSONTags(t) {
			if part, _ := marshal(reflect.New(f.Type).Interface()); slices.Equal(part, whole) && whole[0] == '"' {
				return f.Name
			}
		}
	}
	return ""
}

// addFields adds to s the fields of the last struct in chain, a list of structs
// each embedded in the one before. optional says that a pointer lies between.
func (b *builder) addFields(s *shape, chain []reflect.Type, index []int, origin string, optional bool) {
	for sf := range chain[len(chain)-1].Fields() {
		origin, index := origin+"."+sf.Name, slices.Concat(index, sf.Index)
		name, options, _ := strings.Cut(sf.Tag.Get("json"), ",")
		target, indirect := sf.Type, sf.Type.Kind() == reflect.Pointer
		if indirect {
			target = target.Elem()
		}
		embedded := sf.Anonymous && target.Kind() == reflect.Struct
		switch reason := unsent(sf); {
		case reason != "" && (sf.Name == "_" || sf.Type.Size() == 0): // it holds nothing
		case embedded && indirect && !sf.IsExported() && b.guesses == b && !slices.Contains(chain, target):
			b.addFields(s, append(slices.Clip(chain), target), index, origin, true) // it can be written, though not read
		case reason != "":
			b.problem(origin, "%s", reason)
		case strings.ContainsFunc(name, illegalInName):
			b.problem(origin, "has the JSON name %q, which encoding/json ignores; use letters, digits and plain punctuation", name)
		case embedded && name == "" && slices.Contains(chain, target):
			b.problem(origin, "embeds its own type, so JSON drops it; give the field a name")
		case embedded && name == "":
			b.addFields(s, append(slices.Clip(chain), target), index, origin, optional || indirect)
		default:
			f := &field{name: jsonName(sf), origin: origin, index: index, tag: sf.Tag, shape: b.shape(sf.Type, origin)}
			has := func(option string) bool { return slices.Contains(strings.Split(options, ","), option) }
			f.omits = optional || has("omitempty") || has("omitzero")
			f.quoted = has("string") && quotable(target)
			if f.quoted && f.shape.deref().is(custom) {
				b.problem(origin, `has both its own JSON methods and the ",string" option, which disagree; drop the option`)
			}
			b.addField(s, f)
		}
	}
}

func (b *builder) addField(s *shape, f *field) {
	if twin := s.byName[f.name]; twin != nil {
		b.problem(f.origin, "and %s share the JSON name %q, so one is dropped; rename one", twin.origin, f.name)
		return
	}
	s.fields, s.byName[f.name] = append(s.fields, f), f
}

func jsonName(f reflect.StructField) string {
	if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && f.Tag.Get("json") != "-" {
		return name
	}
	return f.Name
}

// unsent says why JSON cannot carry a field there and back, or "" if it can.
func unsent(f reflect.StructField) string {
	const consequence = ", so Run would never see it and two different calls could look alike; "
	switch {
	case f.Tag.Get("json") == "-":
		return `is tagged json:"-"` + consequence + "give it a JSON name, or pass it in the context"
	case !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct):
		return "is unexported" + consequence + "export it, or pass it in the context"
	}
	return ""
}

func illegalInName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
}

// quotable reports whether encoding/json honours ",string" on t.
func quotable(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.Bool || t.Kind() == reflect.String || zero.CanInt() || zero.CanUint() || zero.CanFloat()
}
