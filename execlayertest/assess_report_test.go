package execlayertest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/execlayertest"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// reports runs an assessment and returns the two files that it wrote.
func reports(t *testing.T, a *payoutAssessment) (r *assessed, data, page string) {
	a.ReportDir = filepath.Join(t.TempDir(), "reports")
	r = assess(t, a)
	read := func(pattern string) string {
		paths, err := filepath.Glob(filepath.Join(a.ReportDir, pattern))
		require.NoError(t, err)
		require.Len(t, paths, 1)
		content, err := os.ReadFile(paths[0])
		require.NoError(t, err)
		return string(content)
	}
	return r, read("assessment-*.json"), read("assessment-*.html")
}

func TestTheReportHoldsTheEvidence(t *testing.T) {
	t.Parallel()
	a, _ := newAssessment()
	a.Tool.Version, a.Tool.ServiceDedupes = "tool-3", time.Hour
	a.Config.Versions = map[string]string{"application": "app-7", "model": "model-5"}
	a.Config.Policy = policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
		return policy.Decision{Level: policy.RequireApproval, Version: "policy-2"}, nil
	})
	r, data, page := reports(t, a)

	var saved execlayertest.Report
	require.NoError(t, json.Unmarshal([]byte(data), &saved))
	require.Len(t, saved.Checks, len(r.Checks))
	lost := saved.Checks[1]
	require.Equal(t, "Lost reply", lost.Name)
	require.Equal(t, execlayertest.Failed, lost.Verdict)
	require.Equal(t, 2, lost.Attempts)
	require.Equal(t, 2, lost.Effects)
	require.JSONEq(t, `{"order":2,"cents":24900}`, string(lost.Calls[0].Args))
	require.Equal(t, map[string]string{"application": "app-7", "model": "model-5", "policy": "policy-2", "tool": "tool-3"}, lost.Versions)
	require.Equal(t, lost.Versions, r.check("Expired request").Versions, "a call that opens no intent has them too")

	_, section, _ := strings.Cut(page, `id="check-1"`)
	section, _, _ = strings.Cut(section, "</section>")
	for _, want := range []string{
		lost.Calls[0].RequestID, lost.Intents[0].Approval.ID, lost.Intents[0].ID, lost.Message, "24900",
		lost.Failure.Transition, lost.Failure.Remedy, "app-7", "model-5", "policy-2", "tool-3",
	} {
		require.NotEmpty(t, want)
		require.Contains(t, section, want)
	}
	require.Contains(t, r.errors[0], lost.Failure.Transition)
	require.Equal(t, len(r.named(execlayertest.Passed)), strings.Count(page, `"badge passed"`)/2, "a gap is never shown as a pass")
	require.NotRegexp(t, `<script|<link|src=|url\(|href="[^#]`, page, "the page stands alone")
}

func TestTheReportKeepsInputsAsText(t *testing.T) {
	t.Parallel()
	const markup = `</code><script>alert(1)</script><img src=x>`
	a, bank := newAssessment()
	a.Tool.Name, a.Tool.Version = "../"+markup, markup
	a.Sample = func(n int) payout { return payout{Order: n, Memo: "\u202e" + markup + strings.Repeat("é", 10_000)} }
	bank.Script(execlayertest.Refuse("\x1b[2J" + markup))
	r, _, page := reports(t, a)

	require.NotRegexp(t, "<script|<img|\u202e", page)
	require.Contains(t, page, "&lt;script&gt;alert(1)")
	require.Less(t, len(page), 40_000)
	require.NotContains(t, r.errors[0], "\x1b")
}

func TestTheReportMasksSecrets(t *testing.T) {
	t.Parallel()
	const card = "4242424242424242"
	a, bank := newAssessment()
	a.Tool.SecretFields, a.Tool.LookupLag = []string{"memo"}, time.Second
	a.Sample = func(n int) payout { return payout{Order: n, Cents: 1, Memo: card} }
	a.Tool.RunWithKey = func(ctx context.Context, in payout, _ string) (string, error) {
		if _, err := bank.Run(ctx, in); err != nil {
			return "", retry.NotApplied(fmt.Errorf("paying %s: %w", in.Memo, err))
		}
		return "paid " + in.Memo, nil
	}
	a.Tool.Lookup = func(_ context.Context, in payout) (string, bool, error) {
		return "", false, fmt.Errorf("searching for %s", in.Memo)
	}
	r, data, page := reports(t, a)

	require.Subset(t, r.named(execlayertest.Failed), []string{"Lost reply", "Timeout after the commit", "Lookup's scope"})
	require.Equal(t, card, bank.Effects()[0].In.Memo)
	for _, text := range []string{data, page, strings.Join(r.errors, "\n")} {
		require.Contains(t, text, "[secret]")
		require.NotContains(t, text, card)
	}
}

func TestAReportThatCannotBeWrittenFailsTheTest(t *testing.T) {
	t.Parallel()
	a, _ := newAssessment()
	a.ReportDir = filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(a.ReportDir, nil, 0o600))
	r := assess(t, a)

	require.Len(t, r.errors, 1)
	require.Contains(t, r.errors[0], "ReportDir")
	require.NotEmpty(t, r.named(execlayertest.Passed))
}

func TestAFalseDeclarationShowsTheRequestsThatProvedIt(t *testing.T) {
	t.Parallel()
	a, _ := newAssessment()
	a.Tool.ServiceDedupes, a.Tool.LookupLag = time.Hour, time.Second
	a.Tool.Lookup = func(context.Context, payout) (string, bool, error) { return "anything", true, nil }
	r, _, page := reports(t, a)

	repeated := r.check("Repeated key")
	require.Equal(t, execlayertest.Failed, repeated.Verdict)
	require.Len(t, repeated.Probes, 1)
	require.Equal(t, repeated.Intents[0].IdempotencyKey, repeated.Probes[0].IdempotencyKey)
	require.Equal(t, repeated.Effects, repeated.Attempts+repeated.Probes[0].Times, "every effect has its request")
	require.Equal(t, 4, r.check("Overlapping key").Probes[0].Times)

	scope := r.check("Lookup's scope")
	require.Equal(t, execlayertest.Failed, scope.Verdict)
	require.Regexp(t, "Lookup</code>.*"+scope.Probes[0].IdempotencyKey+".*found an effect", page)
	require.Contains(t, page, "or what it declares of its service")
}
