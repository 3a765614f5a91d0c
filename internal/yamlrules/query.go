package yamlrules

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"

	"example.com/execlayer/internal/yamlfile"
)

// Query is an expression that makes JSON from JSON, as the proxy's lookups need.
type Query struct {
	program cel.Program
	shape   Shape
	pos     string
	uses    []string
}

// Shape is the kind of JSON that a query must give.
type Shape string

// The shapes, as errors name them.
const (
	AnyValue Shape = "a value"
	Object   Shape = "a map"
	List     Shape = "a list"
)

// Variable is a name that a query may use.
type Variable struct {
	name string
	kind *cel.Type
}

// JSONVar declares a variable that takes [JSON] or [ExactJSON].
func JSONVar(name string) Variable { return Variable{name, cel.DynType} }

// TextVar declares a variable that takes [Text].
func TextVar(name string) Variable { return Variable{name, cel.StringType} }

// TimeVar declares a variable that takes [Time].
func TimeVar(name string) Variable { return Variable{name, cel.TimestampType} }

// maxQueryCost is far above a rule's, since a query searches a whole page of a service's records.
const maxQueryCost = 200 * maxCost

// CompileQuery returns nil if n was left out, or is in error.
func CompileQuery(n yamlfile.Node, shape Shape, variables ...Variable) *Query {
	source := n.Text()
	if !n.Present() || n.Err() != nil {
		return nil
	}
	options := append(exactLibrary(), ext.Strings(), cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals()),
		cel.ParserExpressionSizeLimit(maxExpression), cel.RegexProgramSizeLimit(maxRegex))
	var names []string
	for _, v := range variables {
		options, names = append(options, cel.Variable(v.name, v.kind)), append(names, v.name)
	}
	env, err := cel.NewCustomEnv(options...)
	if err != nil {
		n.Failf("%v", err)
		return nil
	}
	ast, program, err := build(env, source, strings.Join(names, ", "), maxQueryCost)
	if err != nil {
		n.Failf("%v", err)
		return nil
	}
	if kind := ast.OutputType().Kind(); kind != types.DynKind && (shape == Object && kind != types.MapKind || shape == List && kind != types.ListKind) {
		n.Failf("%q has the type %s, but must be %s", source, ast.OutputType(), shape)
		return nil
	}
	q := &Query{program: program, shape: shape, pos: n.Pos()}
	for _, reference := range ast.NativeRep().ReferenceMap() {
		q.uses = append(q.uses, reference.Name)
	}
	return q
}

// Uses reports whether the query, which may be nil, names a variable.
func (q *Query) Uses(variable string) bool { return q != nil && slices.Contains(q.uses, variable) }

// Value is what a variable holds.
type Value struct{ val ref.Val }

// Text returns a string.
func Text(s string) Value { return Value{types.String(s)} }

// Time returns a timestamp.
func Time(t time.Time) Value { return Value{types.Timestamp{Time: t}} }

// ExactJSON returns an object, in which a member with a number that would have to
// be rounded is an error. A search for a rounded number would find nothing.
func ExactJSON(raw []byte) Value { return Value{parseArgs(raw)} }

// JSON returns any JSON, with whole numbers of 64 bits exact. If raw is not JSON,
// a query that reads it fails with whyNot.
func JSON(raw []byte, whyNot string) Value {
	var v any
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.UseNumber()
	if !json.Valid(raw) || dec.Decode(&v) != nil {
		return Value{types.NewErr("%s", whyNot)}
	}
	v, _ = withNumbers(v, func(number string) (ref.Val, bool) {
		n, _ := exactNumber(number)
		return n, true
	})
	return Value{types.DefaultTypeAdapter.NativeToValue(v)}
}

// Eval runs the query. Its errors begin with the query's place in its file.
func (q *Query) Eval(values map[string]Value) (json.RawMessage, error) {
	bound := map[string]any{}
	for name, v := range values {
		bound[name] = v.val
	}
	out, _, err := q.program.Eval(bound)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", q.pos, err)
	}
	if q.shape == Object && out.Type() != types.MapType || q.shape == List && out.Type() != types.ListType {
		return nil, fmt.Errorf("%s: the result has the type %s, but must be %s", q.pos, out.Type().TypeName(), q.shape)
	}
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	v, err := plain(out)
	if err == nil {
		err = enc.Encode(v)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", q.pos, err)
	}
	return bytes.TrimSpace(buf.Bytes()), nil
}

// plain returns v for encoding/json. CEL's own conversion puts large integers in quotes.
func plain(v ref.Val) (_ any, err error) {
	switch v := v.(type) {
	case *types.Err:
		return nil, v
	case types.Null:
		return json.RawMessage("null"), nil
	case types.Bool, types.Int, types.Uint, types.Double, types.String:
		return v.Value(), nil
	case types.Timestamp:
		return v.UTC().Format(time.RFC3339), nil
	case traits.Mapper:
		members := map[string]any{}
		for it := v.Iterator(); err == nil && it.HasNext() == types.True; {
			name, ok := it.Next().(types.String)
			if !ok {
				return nil, errors.New("a map's keys must be strings")
			}
			members[string(name)], err = plain(v.Get(name))
		}
		return members, err
	case traits.Lister:
		items := []any{}
		for it := v.Iterator(); err == nil && it.HasNext() == types.True; {
			var item any
			item, err = plain(it.Next())
			items = append(items, item)
		}
		return items, err
	}
	return nil, fmt.Errorf("JSON has no %s", v.Type().TypeName())
}
