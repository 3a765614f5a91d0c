package policyfile_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/policy"
	"example.com/execlayer/policy/policyfile"
)

// denyWhen would execute the call if a broken condition counted as false.
func denyWhen(condition string) string {
	return fmt.Sprintf("rules:\n- {name: guard, level: deny, when: %q}\n- {name: rest, level: execute}", condition)
}

func TestConditionsSeeTheCallExactly(t *testing.T) {
	t.Parallel()
	const args = `{"id": 9007199254740993, "max": 18446744073709551615, "n": 2.4900e2, "price": 100.01, "none": null,
		"items": [{"id": 9007199254740993.0}], "to": "a@example.com", "unread": 0.1234567890123456789012}`
	for _, condition := range []string{
		`actor.id == "ann" && actor.tenant == "007" && "no" in actor.roles`,
		`tool.startsWith("create_") && effects == ["payment"] && irreversible && !read_only`,
		"args.id == 9007199254740993 && args.id != 9007199254740992 && args.id > 9007199254740992",
		"args.items.all(i, i.id == 9007199254740993 && i.id != 9007199254740992)",
		"args.max == 18446744073709551615u && args.max > 10000",
		"args.n == 249 && args.n + 1 == 250 && args.n > 248.5",
		"args.price > 100 && args.price == 100.01",
		"!has(args.absent) && args.none == null",
		`args.to.matches("(?i)@EXAMPLE[.]com$")`,
	} {
		d, err := decide(t, denyWhen(condition), args)
		require.NoError(t, err, condition)
		require.Equal(t, "guard", d.Rule, condition)
	}
}

func TestAConditionThatCannotBeEvaluatedDenies(t *testing.T) {
	t.Parallel()
	many := `{"a": [` + strings.Repeat("1,", 999) + `1], "s": "` + strings.Repeat("x", 10_000) + `"}`
	for _, c := range []struct{ condition, args, cause string }{
		{"args.cnets > 100", `{"cents": 5}`, "no such key: cnets"},
		{"args.cents > 100", `{"cents": "500"}`, "no such overload"},
		{"args.cents > 100", `{"cents": null}`, "no such overload"},
		{"args.cents > 100", `{"cents": 100.00000000000000001}`, "without rounding"},
		{"args.cents != 0", `{"cents": 1e-999}`, "without rounding"},
		{"args.cents < 100", `{"cents": 1e999}`, "without rounding"},
		{"1 in args.a.ids", `{"a": {"ids": [1.00000000000000000001]}}`, "without rounding"},
		{"args.cents * 2 < 0", `{"cents": 9223372036854775807}`, "overflow"},
		{"args.cents", `{"cents": 0}`, "must be true or false"},
		{"has(args.cents)", `[]`, "not a JSON object"},
		{"has(args.cents)", `{} {}`, "not a JSON object"},
		{"args.a.exists(x, args.a.exists(y, args.a.exists(z, x + y + z < 0)))", many, "cost limit"},
		{"args.a.all(x, x in args.a)", many, "cost limit"},
		{"args.a.all(x, args == args)", many, "cost limit"},
		{"args.a.all(x, size(args.s) > 0)", many, "cost limit"},
	} {
		d, err := decide(t, denyWhen(c.condition), c.args)
		require.ErrorContains(t, err, `rule "guard": p.yaml:2: `, c)
		require.ErrorContains(t, err, c.cause)
		require.Equal(t, policy.Deny, d.Level)
	}
}

func TestAmountsAreNeverRoundedOrWrapped(t *testing.T) {
	t.Parallel()
	const denied = -1
	for _, c := range []struct {
		amount, n string
		want      int64
	}{
		{"args.n", "9007199254740993", 9007199254740993},
		{"args.n", "249.00", 249},
		{"args.n", "249.5", denied},
		{"args.n", "-1", denied},
		{"args.n", "9223372036854775808", denied},
		{"args.n", `"249"`, denied},
		{"args.n * 100", "9223372036854775807", denied},
		{"int(args.n)", `"249"`, 249},
		{"int(args.n)", "249.5", denied},
		{"int(uint(args.n))", "249.5", denied},
		{"minor(args.n, 2)", "19.99", 1999},
		{"minor(args.n, 2)", `"19.90"`, 1990},
		{"minor(args.n, 2)", "20", 2000},
		{"minor(args.n, 2)", "19.999", denied},
		{"minor(args.n, 2)", "9223372036854775807", denied},
		{"minor(args.n, 2)", `"19,99"`, denied},
		{"minor(args.n, 2)", "null", denied},
		{"minor(1, args.n)", `"2"`, denied},
	} {
		file := fmt.Sprintf("rules: [{name: r, level: execute, limits: [{name: c, max: 1, amount: %q}]}]", c.amount)
		d, err := decide(t, file, `{"n": `+c.n+`}`)
		if c.want == denied {
			require.Error(t, err, c)
			require.Equal(t, policy.Deny, d.Level)
			continue
		}
		require.NoError(t, err, c)
		require.Equal(t, c.want, d.Limits[0].Amount, c)
	}
}

func TestConcurrentCallsSeeTheirOwnArguments(t *testing.T) {
	t.Parallel()
	p, err := policyfile.Load("testdata/refunds.yaml")
	require.NoError(t, err)
	var wg sync.WaitGroup
	for cents := range int64(64) {
		wg.Go(func() {
			d, err := p.Decide(t.Context(), call(fmt.Sprintf(`{"cents": %d}`, cents)))
			if assert.NoError(t, err) {
				assert.Equal(t, cents, d.Limits[0].Amount)
			}
		})
	}
	wg.Wait()
}
