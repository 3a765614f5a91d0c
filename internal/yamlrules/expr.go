package yamlrules

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"example.com/execlayer/internal/yamlfile"
	"example.com/execlayer/policy"
)

const (
	maxExpression = 4096    // characters
	maxCost       = 100_000 // of one evaluation, in CEL's units: about one an operation
	maxRegex      = 10_000  // instructions of a compiled pattern
)

type compiler struct {
	env      *cel.Env
	compiled map[string]expression // by source, which aliases repeat
}

type expression struct {
	program cel.Program
	result  *cel.Type
}

func newCompiler() (*compiler, error) {
	env, err := cel.NewCustomEnv(slices.Concat(exactLibrary(), variables(), []cel.EnvOption{
		cel.CrossTypeNumericComparisons(true),
		cel.ExtendedValidations(),
		cel.ParserExpressionSizeLimit(maxExpression),
		cel.RegexProgramSizeLimit(maxRegex),
	})...)
	return &compiler{env: env, compiled: map[string]expression{}}, err
}

func (c *compiler) condition(n yamlfile.Node) policy.Value[bool] {
	return compile(c, n, "true or false", []*cel.Type{cel.BoolType}, func(v ref.Val) (bool, bool) {
		b, ok := v.(types.Bool)
		return bool(b), ok
	})
}

// amount takes no double, even a whole one: it may have been rounded on the way.
func (c *compiler) amount(n yamlfile.Node) policy.Value[int64] {
	const want = "an integer of 64 bits (for a decimal, use minor(x, 2))"
	return compile(c, n, want, []*cel.Type{cel.IntType}, func(v ref.Val) (int64, bool) {
		i, ok := v.(types.Int)
		return int64(i), ok
	})
}

func (c *compiler) key(n yamlfile.Node) policy.Value[string] {
	return compile(c, n, "a string or an integer", []*cel.Type{cel.StringType, cel.IntType}, func(v ref.Val) (string, bool) {
		if i, ok := v.(types.Int); ok {
			return strconv.FormatInt(int64(i), 10), true
		}
		s, ok := v.(types.String)
		return string(s), ok
	})
}

// compile returns nil if n was left out or is in error. An expression's type is
// checked now if it is known, and by convert if it depends on the arguments.
func compile[T any](c *compiler, n yamlfile.Node, want string, allowed []*cel.Type, convert func(ref.Val) (T, bool)) policy.Value[T] {
	source := n.Text()
	if !n.Present() || n.Err() != nil {
		return nil
	}
	expr, err := c.expression(source)
	if err != nil {
		n.Failf("%v", err)
		return nil
	}
	if !slices.ContainsFunc(append(allowed, cel.DynType), expr.result.IsExactType) {
		n.Failf("%q has the type %s, but must be %s", source, expr.result, want)
		return nil
	}
	pos := n.Pos()
	return func(ctx context.Context, _ policy.Call) (T, error) {
		var zero T
		out, _, err := expr.program.Eval(scopeFrom(ctx))
		if err != nil {
			return zero, fmt.Errorf("%s: %w", pos, err)
		}
		v, ok := convert(out)
		if !ok {
			return zero, fmt.Errorf("%s: the result has the type %s, but must be %s", pos, out.Type().TypeName(), want)
		}
		return v, nil
	}
}

func (c *compiler) expression(source string) (expression, error) {
	if expr, ok := c.compiled[source]; ok {
		return expr, nil
	}
	ast, program, err := build(c.env, source, variableNames, maxCost)
	if err != nil {
		return expression{}, err
	}
	c.compiled[source] = expression{program, ast.OutputType()}
	return c.compiled[source], nil
}

// build compiles source. An error about an unknown name lists the variables.
func build(env *cel.Env, source, variables string, costLimit uint64) (*cel.Ast, cel.Program, error) {
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		cause := issues.Errors()[0].Message
		if strings.HasPrefix(cause, "undeclared reference") {
			cause = strings.TrimSuffix(cause, " (in container '')") + "; the variables are " + variables
		}
		return nil, nil, fmt.Errorf("in the expression %.80q: %s", source, cause)
	}
	program, err := env.Program(ast, cel.CostTracking(sizeCost{}), cel.CostLimit(costLimit))
	if err != nil {
		return nil, nil, fmt.Errorf("in the expression %.80q: %w", source, err)
	}
	return ast, program, nil
}
