package yamlrules

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/env"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"example.com/execlayer/policy"
)

// integer reads a JSON number just as a rule written in Go would.
func integer[T int64 | uint64](number string) (T, bool) {
	n, err := policy.Arg[T]("")(context.Background(), policy.Call{Args: json.RawMessage(number)})
	return n, err == nil
}

// exactNumber returns a whole number as an int or uint, however it is spelt, and
// any other as a double if that gives the same digits back.
func exactNumber(number string) (ref.Val, bool) {
	if n, err := strconv.ParseInt(number, 10, 64); err == nil {
		return types.Int(n), true
	}
	f, err := strconv.ParseFloat(number, 64)
	if f == math.Trunc(f) {
		if n, ok := integer[int64](number); ok {
			return types.Int(n), true
		}
		if n, ok := integer[uint64](number); ok {
			return types.Uint(n), true
		}
	}
	return types.Double(f), err == nil && digits(number) == digits(strconv.FormatFloat(f, 'e', -1, 64))
}

// digits returns a number's significant digits.
func digits(number string) string {
	mantissa, _, _ := strings.Cut(strings.ToLower(number), "e")
	return strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
}

// exactLibrary is CEL's standard library with minor, and without the conversions
// that drop a fraction: int(19.99 * 100.0) would be 1998.
func exactLibrary() []cel.EnvOption {
	subset := env.NewLibrarySubset().AddExcludedFunctions(
		env.NewFunction(overloads.TypeConvertInt, env.NewOverload(overloads.DoubleToInt, nil, nil)),
		env.NewFunction(overloads.TypeConvertUint, env.NewOverload(overloads.DoubleToUint, nil, nil)),
	)
	return []cel.EnvOption{
		cel.StdLib(cel.StdLibSubset(subset)),
		cel.Function("minor", cel.Overload("minor", []*cel.Type{cel.DynType, cel.IntType}, cel.IntType, cel.BinaryBinding(minor))),
	}
}

// minor moves a decimal's point right by places, in its digits rather than by
// multiplying: minor(19.99, 2) is 1999. The decimal may be a string.
func minor(x, places ref.Val) ref.Val {
	var decimal string
	switch x := x.(type) {
	case types.Double:
		decimal = strconv.FormatFloat(float64(x), 'f', -1, 64)
	case types.Int, types.Uint, types.String:
		decimal = fmt.Sprint(x.Value())
	}
	n, ok := integer[int64](fmt.Sprintf("%se%d", decimal, places.Value()))
	if !ok {
		return types.NewErr("minor: not a decimal of at most %d places that fits 64 bits", places.Value())
	}
	return types.Int(n)
}
