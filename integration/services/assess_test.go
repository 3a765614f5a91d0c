//go:build linux

package services_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/retry"
)

func (g gitea) assessment() execlayertest.Assessment[ticketArgs, ticket] {
	return execlayertest.Assessment[ticketArgs, ticket]{
		Tool: g.tool(), Sample: sampleTicket, Count: g.count,
		Change: func(in ticketArgs) ticketArgs { in.Body = "Only smoke."; return in },
	}
}

// assessment sends through a proxy, since SMTP is beyond the reach of net/http's hooks.
func (m mailpit) assessment(t *testing.T, tool func(mailpit) execlayer.Tool[mailArgs, struct{}]) execlayertest.Assessment[mailArgs, struct{}] {
	p := newProxy(t, m.smtp, smtpWrite)
	return execlayertest.Assessment[mailArgs, struct{}]{
		Tool: tool(mailpit{p.addr, m.api}), Sample: sampleMail, Count: m.count,
		Change:    func(in mailArgs) mailArgs { in.Body = "Your order is late."; return in },
		LoseReply: func() { p.stallNext() },
	}
}

func checksOf(r execlayertest.Report, v execlayertest.Verdict) (names []string, byName map[string]execlayertest.Check) {
	byName = map[string]execlayertest.Check{}
	for _, c := range r.Checks {
		if c.Verdict == v {
			names, byName[c.Name] = append(names, c.Name), c
		}
	}
	return names, byName
}

// requirePasses checks that all but the given gaps were tested, and what a lost reply came to.
func requirePasses(t *testing.T, r execlayertest.Report, lostReply execlayer.Status, gaps ...string) {
	t.Helper()
	untested, _ := checksOf(r, execlayertest.Untested)
	require.Equal(t, gaps, untested)
	_, passed := checksOf(r, execlayertest.Passed)
	require.Len(t, passed, len(r.Checks)-len(gaps))
	require.Equal(t, lostReply, passed["Lost reply"].Status)
	require.Equal(t, 1, passed["Timeout after the commit"].Effects)
}

func TestTheAssessmentPassesOnGitea(t *testing.T) {
	t.Parallel()
	r := execlayertest.Assess(t, startGitea(t).assessment())
	requirePasses(t, r, execlayer.Succeeded, "Delivered twice", "Commit after the lag", "Lag at its worst", "Marks on other errors")
}

func TestTheAssessmentSeesRechecksWorkOnGitea(t *testing.T) {
	t.Parallel()
	g := startGitea(t)
	a := g.assessment()
	a.Tool = g.recheckingTool()
	requirePasses(t, execlayertest.Assess(t, a), execlayer.Succeeded, "Lag at its worst", "Marks on other errors")
}

func TestTheAssessmentCatchesARetryAfterADeadTurn(t *testing.T) {
	t.Parallel()
	a := startMailpit(t).assessment(t, mailpit.tool)
	a.Tool.ConfirmRepeats = 0
	failed := requireCaught(t, a, "retry was taken for another operation", "new → due (requested)", "Dead turn")
	require.Equal(t, 2, failed["Dead turn"].Effects)
}

func TestTheAssessmentPassesOnMailpit(t *testing.T) {
	t.Parallel()
	m := startMailpit(t)
	plain := m.assessment(t, mailpit.tool)
	plain.Tool.Irreversible = true // so every mail needs approval
	requirePasses(t, execlayertest.Assess(t, plain), execlayer.Unknown, "Delivered twice", "Marks on other errors")

	searching := m.assessment(t, mailpit.searchingTool)
	searching.Tool.Name += "_and_search"
	requirePasses(t, execlayertest.Assess(t, searching), execlayer.Succeeded, "Delivered twice", "Commit after the lag", "Lag at its worst", "Marks on other errors")
}

func TestTheAssessmentPassesOnStripe(t *testing.T) {
	t.Parallel()
	s := startStripe(t)
	r := execlayertest.Assess(t, execlayertest.Assessment[refundArgs, string]{
		Tool: s.tool(), Count: s.count,
		Sample: func(int) refundArgs { return s.sampleRefund(t) },
		Change: func(in refundArgs) refundArgs { in.Cents *= 10; return in },
	})
	requirePasses(t, r, execlayer.Succeeded, "Key window", "Key after a server error", "Marks on other errors")
}

// expectingErrors keeps an assessment's failures from failing the test.
type expectingErrors struct {
	testing.TB
	errors int
}

func (e *expectingErrors) Errorf(format string, args ...any) {
	e.errors++
	e.Logf(format, args...)
}

// requireCaught checks that the named checks fail, and that every failure has the one diagnosis.
func requireCaught[In, Out any](t *testing.T, a execlayertest.Assessment[In, Out], cause, transition string, names ...string) map[string]execlayertest.Check {
	t.Helper()
	tb := &expectingErrors{TB: t}
	failedNames, failed := checksOf(execlayertest.Assess(tb, a), execlayertest.Failed)
	require.Subset(t, failedNames, names)
	require.Len(t, failed, tb.errors)
	for name, c := range failed {
		require.Contains(t, c.Failure.Cause, cause, name)
		require.Equal(t, transition, c.Failure.Transition, name)
		require.Equal(t, "tool", c.Failure.Owner, name)
	}
	return failed
}

func TestTheAssessmentCatchesServiceDedupesOnGitea(t *testing.T) {
	t.Parallel()
	a := startGitea(t).assessment()
	a.Tool.ServiceDedupes, a.Tool.Lookup, a.Tool.LookupLag = 24*time.Hour, nil, 0
	failed := requireCaught(t, a, "ServiceDedupes is declared", "unknown → running (sent)", "Lost reply", "Restart mid-call", "Repeated key")
	require.Equal(t, 2, failed["Lost reply"].Effects)
}

func TestTheAssessmentCatchesTooShortALookupLag(t *testing.T) {
	t.Parallel()
	a := startGitea(t).assessment()
	a.Tool.LookupLag = time.Millisecond
	requireCaught(t, a, "LookupLag", "unknown → due (not_found)", "Lookup's lag")
}

func TestTheAssessmentCatchesATimeoutMarkedNotApplied(t *testing.T) {
	t.Parallel()
	a := startGitea(t).assessment()
	create := a.Tool.RunWithKey
	a.Tool.RunWithKey = func(ctx context.Context, in ticketArgs, key string) (ticket, error) {
		out, err := create(ctx, in, key)
		if errors.Is(err, context.DeadlineExceeded) {
			err = retry.NotApplied(err)
		}
		return out, err
	}
	failed := requireCaught(t, a, "deadline exceeded", "running → due (not_applied)", "Timeout after the commit")
	require.Len(t, failed, 1)
	require.Equal(t, 2, failed["Timeout after the commit"].Effects)
}
