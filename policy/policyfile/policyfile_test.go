package policyfile_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"example.com/execlayer/policy"
	"example.com/execlayer/policy/policyfile"
)

func sample(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/refunds.yaml")
	require.NoError(t, err)
	return string(data)
}

func call(args string) policy.Call {
	return policy.Call{
		Actor: policy.Actor{ID: "ann", Tenant: "007", Roles: []string{"no"}},
		Tool:  "create_refund", Effects: []string{"payment"}, Irreversible: true, Args: json.RawMessage(args),
	}
}

func decide(t *testing.T, file, args string) (policy.Decision, error) {
	t.Helper()
	p, err := policyfile.Parse("p.yaml", []byte(file))
	require.NoError(t, err)
	return p.Decide(t.Context(), call(args))
}

func TestEveryFieldTakesEffect(t *testing.T) {
	t.Parallel()
	file := "rules:\n"
	for _, list := range []string{"actors", "roles", "tenants", "tools", "effects"} {
		file += fmt.Sprintf("  - {name: %s, %s: [other], level: execute}\n", list, list)
	}
	d, err := decide(t, file+`  - name: all
    actors: ann
    roles: [no]
    tenants: [007]
    tools: [create_refund]
    effects: [payment]
    level: execute
    reason: why
    approvers: [finance]
    approvals: 2
    allow_irreversible: Yes
    limits:
      - {name: calls, max: 9223372036854775807}
      - {name: order, by: args.order, amount: 5, max: 10, per: 7d}
`, `{"order": 9007199254740993}`)
	require.NoError(t, err)
	require.Equal(t, policy.Decision{
		Level: policy.Execute, Rule: "all", Reason: "why", Approvers: []string{"finance"}, Approvals: 2, AllowIrreversible: true,
		Limits:  []policy.Limit{{Name: "calls", Amount: 1, Max: 1<<63 - 1}, {Name: "order/9007199254740993", Amount: 5, Max: 10, Per: 7 * 24 * 3600e9}},
		Version: d.Version,
	}, d)
}

func TestNoRulesDenyEverything(t *testing.T) {
	t.Parallel()
	d, err := decide(t, "rules: []", `{}`)
	require.NoError(t, err)
	require.Equal(t, policy.Deny, d.Level)
}

func TestTheSampleLetsSomeoneSubmitWhatItDrafts(t *testing.T) {
	t.Parallel()
	p, err := policyfile.Parse("p.yaml", []byte(sample(t)))
	require.NoError(t, err)
	for role, want := range map[string]policy.Level{"agent": policy.Draft, "billing": policy.Execute} {
		d, err := p.Decide(t.Context(), policy.Call{Actor: policy.Actor{Roles: []string{role}}, Effects: []string{"billing"}})
		require.NoError(t, err)
		require.Equal(t, want, d.Level, role)
	}
}

func TestHowAFileIsSavedChangesNothing(t *testing.T) {
	t.Parallel()
	clean := sample(t)
	want, err := decide(t, clean, `{"cents": 24900}`)
	require.NoError(t, err)
	require.Equal(t, "bdbe77256850cd9d6cf6d31da142dc06", want.Version, "versions are kept as evidence, so a release must not change them")

	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, file := range map[string]string{
		"byte-order mark": "\ufeff" + clean,
		"UTF-16":          utf16,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"capitals":        strings.ReplaceAll(clean, "require_approval", "REQUIRE_APPROVAL"),
		"comments":        strings.ReplaceAll(clean, "\n", " # é!\n"),
		"document marks":  "---\n" + clean + "---\n",
		"other spellings": strings.NewReplacer("24h", "1d", "200_000", "200000", "[manager]", "manager", "when: ", "when: |\n      ").Replace(clean),
	} {
		got, err := decide(t, file, `{"cents": 24900}`)
		require.NoError(t, err, name)
		require.Equal(t, want, got, name)
	}
}

func TestAnyChangeOfMeaningChangesTheVersion(t *testing.T) {
	t.Parallel()
	versions := map[string]bool{}
	for _, field := range []string{
		"", "actors: a", "roles: a", "tenants: a", "tools: a", "effects: a", "when: true", "reason: a", "approvers: a",
		"approvals: 2", "allow_irreversible: true", "limits: [{name: a, max: 1}]", "limits: [{name: b, max: 1}]",
		"limits: [{name: a, max: 2}]", "limits: [{name: a, max: 1, per: 1s}]", "limits: [{name: a, max: 1, by: tool}]",
		"limits: [{name: a, max: 1, amount: 2}]",
	} {
		for _, head := range []string{"name: a, level: read", "name: b, level: read", "name: a, level: deny"} {
			d, err := decide(t, "rules: [{"+head+", "+field+"}]", `{}`)
			require.NoError(t, err)
			require.NotContains(t, versions, d.Version, field)
			versions[d.Version] = true
		}
	}
}

func TestABadFileIsRefusedWithTheLineAndTheCause(t *testing.T) {
	t.Parallel()
	const when = "args.cents > 10000"
	for _, c := range []struct{ old, new, want string }{
		{"rules:", "rule:", `:2: unknown field "rule"`},
		{"effects:", "efects:", `:4: unknown field "efects": the fields here are name, actors`},
		{"per:", "pre:", `:23: unknown field "pre"`},
		{"draft", "darft", `:10: unknown level "darft"`},
		{"    level: draft\n", "", `:8: an item of "rules" needs the field "level"`},
		{"level: draft", "level: draft\n    level: execute", `:11: "level" is already set on line 10`},
		{"name: everything-else", "name: billing", `:30: two rules are named "billing"`},
		{"[billing]", "[]", `:4: "effects" is an empty list`},
		{"[billing]", "", `:4: "effects" has no value`},
		{"[billing]", "billing, email", `:4: "effects" could be one name or several`},
		{"[billing]", "[bill*]", `:3: rule "billing-team": "bill*" is not a pattern`},
		{"[billing]", "[billing", ":4: not valid YAML"},
		{"[manager]", "[g\xe9rant]", ":17: the text is not UTF-8"},
		{"[manager]", "[manager]\n    approvals: 0", `:18: "approvals" must be from 1`},
		{"[manager]", "[manager]\n    allow_irreversible: maybe", ":18: " + `"allow_irreversible" is "maybe"`},
		{"    level: execute\n    limits", "   level: execute\n    limits", ":27: not valid YAML"},
		{"    level: execute\n    limits", "\tlevel: execute\n    limits", ":27: not valid YAML"},
		{"effects: ", "effects:\u00a0", "no-break spaces"},
		{"*daily", "*weekly", ":28: not valid YAML: unknown anchor"},
		{"*daily", "daily", `:28: "limits" must be a list`},
		{"level: read", "level: read\n---\nrules: []", ":33: a second document"},
		{"200_000", "2000.00", `:22: "max" is "2000.00"`},
		{"200_000", "2,000", `:22: "max" is "2,000"`},
		{"200_000", "0100", `:22: "max" is "0100"`},
		{"200_000", "9223372036854775808", ":22: " + `"max" is "9223372036854775808"`},
		{"200_000", "-1", `:12: rule "large-refund": limit "refunds" needs a max above zero`},
		{"24h", "24", `:23: "per" is "24"`},
		{"24h", "0s", `:23: "per" is "0s"`},
		{"24h", "213504d", `:23: "per" is "213504d"`},
		{"actor.id", "actor.name", "the variables are args"},
		{"amount: args.cents", "amount: 1.5", `:21: "1.5" has the type double`},
		{"amount: args.cents", "amount: int(19.99 * 100.0)", ":21: in the expression"},
		{when, "", `:14: "when" has no value`},
		{when, `" "`, `:14: "when" is blank`},
		{when, "args.cents >", ":14: in the expression"},
		{when, "tool", `:14: "tool" has the type string, but must be true or false`},
		{when, `tool.matches("(")`, ":14: in the expression"},
		{when, `"lead" in actor.roles`, ":14: not valid YAML"},
		{when, "!has(args.x)", `:14: YAML takes a leading "!"`},
		{when, "! read_only", `:14: YAML takes a leading "!"`},
		{when, "&a ! read_only", `:14: YAML takes a leading "!"`},
		{when, strings.Repeat("true && ", 600) + "true", "exceeds limit"},
	} {
		file := strings.Replace(sample(t), c.old, c.new, 1)
		for _, saved := range []string{file, strings.ReplaceAll(file, "\n", "\r\n")} {
			p, err := policyfile.Parse("p.yaml", []byte(saved))
			require.ErrorContains(t, err, c.want)
			require.Nil(t, p)
		}
	}
	for file, want := range map[string]string{
		"":               "p.yaml:1: the file is empty",
		"# nothing":      "p.yaml:1: the file is empty",
		"{}":             `needs the field "rules"`,
		"- name: a":      "must be a mapping",
		"rules:":         `"rules" has no value`,
		"rules: &a [*a]": "must be a mapping",
		"rules: [&a {name: a, level: read, reason: " + strings.Repeat("x", 1e5) + "}" + strings.Repeat(", *a", 100) + "]": "aliases expand",
	} {
		_, err := policyfile.Parse("p.yaml", []byte(file))
		require.ErrorContains(t, err, want)
	}
}

func TestAMissingOrHugeFileIsRefused(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "p.yaml")
	_, err := policyfile.Load(path)
	require.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte(sample(t)+strings.Repeat("\n", 256<<10)), 0o600))
	_, err = policyfile.Load(path)
	require.ErrorContains(t, err, "over the limit of 256 KiB")
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	f.Add(`{"rules": [{name: a, level: read, when: '! has(args.x)'}]}`)
	f.Fuzz(func(t *testing.T, file string) {
		p, err := policyfile.Parse("p.yaml", []byte(file))
		if err != nil {
			require.Regexp(t, `^p\.yaml:`, err.Error())
			return
		}
		if d, err := p.Decide(t.Context(), call(`{"cents": 1}`)); err != nil {
			require.Equal(t, policy.Deny, d.Level)
		}
	})
}

func BenchmarkDecide(b *testing.B) {
	p, err := policyfile.Load("testdata/refunds.yaml")
	require.NoError(b, err)
	c := call(`{"order_id": 48291, "cents": 2490, "reason": "damaged"}`)
	for b.Loop() {
		if _, err := p.Decide(b.Context(), c); err != nil {
			b.Fatal(err)
		}
	}
}
