package policy_test

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/policy"
)

func decide(t *testing.T, c policy.Call, rules ...policy.Rule) (policy.Decision, error) {
	t.Helper()
	p, err := policy.New("v1", rules...)
	require.NoError(t, err)
	return p.Decide(t.Context(), c)
}

func withArgs(args string) policy.Call { return policy.Call{Args: json.RawMessage(args)} }

func TestARuleMatchesOnlyIfEveryPartDoes(t *testing.T) {
	t.Parallel()
	rule := policy.Rule{
		Name: "r", Actors: []string{"bo", "ann"}, Roles: []string{"lead", "support"}, Tenants: []string{"acme"},
		Tools: []string{"refund"}, Effects: []string{"billing"}, When: policy.Arg[bool]("ok"),
		Level: policy.Execute, Reason: "why", Approvers: []string{"finance"}, Approvals: 2, AllowIrreversible: true,
		Limits: []policy.Cap{{Name: "calls", Max: 5, Per: time.Minute}},
	}
	call := policy.Call{
		Actor: policy.Actor{ID: "ann", Tenant: "acme", Roles: []string{"staff", "support"}},
		Tool:  "refund", Effects: []string{"email", "billing"}, Args: json.RawMessage(`{"ok": true}`),
	}
	d, err := decide(t, call, rule, policy.Rule{Name: "later", Level: policy.Read})
	require.NoError(t, err)
	require.Equal(t, policy.Decision{
		Level: policy.Execute, Rule: "r", Reason: "why", Approvers: []string{"finance"}, Approvals: 2, AllowIrreversible: true,
		Limits: []policy.Limit{{Name: "calls", Amount: 1, Max: 5, Per: time.Minute}}, Version: "v1",
	}, d)

	for name, change := range map[string]func(*policy.Call){
		"actor":   func(c *policy.Call) { c.Actor.ID = "Ann" },
		"roles":   func(c *policy.Call) { c.Actor.Roles = nil },
		"tenant":  func(c *policy.Call) { c.Actor.Tenant = "" },
		"effects": func(c *policy.Call) { c.Effects = []string{"email"} },
		"when":    func(c *policy.Call) { c.Args = json.RawMessage(`{"ok": false}`) },
		"tool, whose arguments are then not read": func(c *policy.Call) { c.Tool, c.Args = "refunds", nil },
	} {
		other := call
		change(&other)
		d, err := decide(t, other, rule)
		require.NoError(t, err, name)
		require.Equal(t, policy.Decision{Reason: "no rule allows this call", Version: "v1"}, d, name)
	}
}

func TestARuleThatCannotBeEvaluatedDeniesRatherThanFallsThrough(t *testing.T) {
	t.Parallel()
	call := withArgs(`{"negative": -1, "long": "` + strings.Repeat("x", 257) + `"}`)
	capped := func(c policy.Cap) policy.Rule {
		c.Name, c.Max = "c", 10
		return policy.Rule{Limits: []policy.Cap{c}}
	}
	for cause, rule := range map[string]policy.Rule{
		"EOF":               {When: func(context.Context, policy.Call) (bool, error) { return true, io.EOF }},
		`"typo" is missing`: {When: policy.Where("typo", func(int) bool { return false })},
		`"sum" is missing`:  capped(policy.Cap{Amount: policy.Arg[int64]("sum")}),
		`"who" is missing`:  capped(policy.Cap{By: policy.Arg[string]("who")}),
		"is negative":       capped(policy.Cap{Amount: policy.Arg[int64]("negative")}),
		"is empty":          capped(policy.Cap{By: policy.ActorID}),
		"over 256 bytes":    capped(policy.Cap{By: policy.Arg[string]("long")}),
	} {
		rule.Name, rule.Level = "broken", policy.Execute
		d, err := decide(t, call, rule, policy.Rule{Name: "rest", Level: policy.Execute})
		require.ErrorContains(t, err, cause)
		require.Equal(t, policy.Deny, d.Level)
		require.Equal(t, "broken", d.Rule)
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	t.Parallel()
	first := policy.Rule{Name: "first", Limits: []policy.Cap{{Name: "shared", Max: 1, Per: time.Hour}}}
	for cause, rule := range map[string]policy.Rule{
		"rule 2 has no name":    {},
		"two rules are named":   {Name: "first"},
		"unknown level 6":       {Name: "r", Level: 6},
		"approvals is negative": {Name: "r", Approvals: -1},
		"empty list":            {Name: "r", Actors: []string{}},
		"not a pattern":         {Name: "r", Tools: []string{"delete_*"}},
		"without a slash":       {Name: "r", Limits: []policy.Cap{{Name: "a/b", Max: 1}}},
		"max above zero":        {Name: "r", Limits: []policy.Cap{{Name: "a"}}},
		"negative period":       {Name: "r", Limits: []policy.Cap{{Name: "a", Max: 1, Per: -1}}},
		"listed twice":          {Name: "r", Limits: []policy.Cap{{Name: "a", Max: 1}, {Name: "a", Max: 2}}},
		"another per":           {Name: "r", Limits: []policy.Cap{{Name: "shared", Max: 1}}},
		"or by":                 {Name: "r", Limits: []policy.Cap{{Name: "shared", Max: 1, Per: time.Hour, By: policy.ActorID}}},
	} {
		_, err := policy.New("", first, rule)
		require.ErrorContains(t, err, cause)
	}
}

func TestAPolicySharesNoMemoryWithItsRulesOrDecisions(t *testing.T) {
	t.Parallel()
	names := []string{"a"}
	p, err := policy.New("", policy.Rule{Name: "r", Tools: names, Approvers: names})
	require.NoError(t, err)
	names[0] = "b"
	for range 2 {
		d, err := p.Decide(t.Context(), policy.Call{Tool: "a"})
		require.NoError(t, err)
		require.Equal(t, []string{"a"}, d.Approvers)
		d.Approvers[0] = "c"
	}
}

func TestIntegerArgumentsAreExact(t *testing.T) {
	t.Parallel()
	arg := policy.Arg[int64]("a.n")
	for number, want := range map[string]int64{
		"249": 249, "249.00": 249, "2.49e2": 249, "24900E-2": 249, "0.0249e+4": 249, "-1200.0": -1200, "-0.0": 0, "1e18": 1e18,
		"9007199254740993.0": 9007199254740993, "9223372036854775807": math.MaxInt64, "-9223372036854775808": math.MinInt64,
	} {
		got, err := arg(t.Context(), withArgs(`{"a": {"n": `+number+`, "N": 1}}`))
		require.NoError(t, err, number)
		require.Equal(t, want, got, number)
	}
	for _, bad := range []string{
		"249.5", "1.00000000000000000001", "9223372036854775808", "1e999999999", "1e-999999999", "1e99999999999999999999",
		`"249"`, "null", "true", "[249]", "-", "",
	} {
		_, err := arg(t.Context(), withArgs(`{"a": {"n": `+bad+`}}`))
		require.ErrorContains(t, err, `argument "a.n"`, bad)
		require.NotContains(t, err.Error(), "249", "the value may be a secret")
	}
}

func TestAPointerMakesAnArgumentOptional(t *testing.T) {
	t.Parallel()
	arg := policy.Arg[*int]("a.n")
	for args, want := range map[string]*int{`{}`: nil, `{"a": null}`: nil, `{"a": {"n": null}}`: nil, `{"a": {"n": 1.0}}`: new(1)} {
		got, err := arg(t.Context(), withArgs(args))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	_, err := arg(t.Context(), withArgs(`{"a": 1}`))
	require.ErrorContains(t, err, "not an object")
}

func TestLevelsSurviveText(t *testing.T) {
	t.Parallel()
	var got policy.Level
	for level := policy.Deny; level <= policy.Execute; level++ {
		text, err := level.MarshalText()
		require.NoError(t, err)
		require.NoError(t, got.UnmarshalText(text))
		require.Equal(t, level, got)
	}
	for _, text := range []string{"REQUIRE_APPROVAL", "RequireApproval", "require-approval", "Require approval"} {
		require.NoError(t, got.UnmarshalText([]byte(text)))
		require.Equal(t, policy.RequireApproval, got)
	}
	require.ErrorContains(t, got.UnmarshalText([]byte("allow")), `unknown level "allow"`)
	require.Equal(t, policy.Deny, got)

	_, err := policy.Level(-1).MarshalText()
	require.Error(t, err)
	require.Equal(t, "Level(6)", policy.Level(6).String())
}
