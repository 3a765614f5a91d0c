package execlayertest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

type payout struct {
	Order int    `json:"order"`
	Cents int    `json:"cents"`
	Memo  string `json:"memo,omitempty"`
}

type (
	payoutService    = execlayertest.Service[payout, string]
	payoutAssessment = execlayertest.Assessment[payout, string]
)

// newAssessment returns an assessment of a tool that declares no guarantee, and its service.
func newAssessment() (*payoutAssessment, *payoutService) {
	bank := &payoutService{Clock: execlayertest.NewClock(), Output: func(n int, _ payout) string { return fmt.Sprint("po_", n) }}
	return &payoutAssessment{
		Tool: execlayer.Tool[payout, string]{
			Name: "pay", RunWithKey: bank.RunWithKey, KeyFields: []string{"order"}, RemoteID: func(id string) string { return id },
		},
		Sample:          func(n int) payout { return payout{Order: n, Cents: 24900} },
		Change:          func(p payout) payout { p.Cents *= 10; return p },
		Count:           func(context.Context) (int, error) { return len(bank.Effects()), nil },
		LoseReply:       func() { bank.Script(execlayertest.Hang) },
		FailAfterCommit: func() { bank.Script(execlayertest.LoseReply) },
		Config:          execlayer.Config{Clock: bank.Clock, Logger: slog.New(slog.DiscardHandler)},
	}, bank
}

func withKeys(a *payoutAssessment, bank *payoutService) {
	bank.Dedupes, a.Tool.ServiceDedupes = 24*time.Hour, 24*time.Hour
}

func withLookup(a *payoutAssessment, bank *payoutService) {
	bank.Lag, a.Tool.Lookup, a.Tool.LookupLag = 30*time.Second, bank.Lookup, time.Minute
}

func withRechecks(a *payoutAssessment, bank *payoutService) {
	bank.Lag, a.Tool.LookupAll, a.Tool.LookupLag, a.Tool.Recheck = 30*time.Second, bank.LookupAll, time.Minute, time.Hour
	a.StopHalfway = func() { bank.Script(execlayertest.StopHalfway) }
}

// withJobs makes the service accept each request, and finish it ten minutes later.
func withJobs(a *payoutAssessment, bank *payoutService) {
	var jobs atomic.Int32
	var scripted atomic.Bool
	next := func(f execlayertest.Fault) func() { return func() { bank.Script(f); scripted.Store(true) } }
	a.LoseReply, a.FailAfterCommit, a.StopHalfway = next(execlayertest.Hang), next(execlayertest.LoseReply), nil
	a.Tool.RunWithKey = func(ctx context.Context, in payout, key string) (string, error) {
		job := key
		if bank.Dedupes == 0 {
			job = fmt.Sprint("job_", jobs.Add(1))
		}
		if !scripted.Swap(false) {
			bank.Script(execlayertest.Accept(job, 10*time.Minute, nil))
		}
		return bank.RunWithKey(ctx, in, key)
	}
}

// forgetting500s makes the service store nothing under the key of a request that it fails.
func forgetting500s(a *payoutAssessment, bank *payoutService) {
	var broken atomic.Bool
	a.FailAfterCommit = func() { broken.Store(true) }
	a.Tool.RunWithKey = func(ctx context.Context, in payout, key string) (string, error) {
		if !broken.Swap(false) {
			return bank.RunWithKey(ctx, in, key)
		}
		_, _ = bank.Run(ctx, in)
		return "", errors.New("500 Internal Server Error")
	}
}

// misreadingHalves makes the lookup return as for half an effect.
func misreadingHalves(a *payoutAssessment, bank *payoutService, as []string) {
	withRechecks(a, bank)
	a.Tool.LookupAll = func(ctx context.Context, in payout) ([]string, error) {
		ids, err := bank.LookupAll(ctx, in)
		if err != nil {
			ids = as
		}
		return ids, nil
	}
}

// assessed is what Assess returned, and what it told its test.
type assessed struct {
	testing.TB
	execlayertest.Report
	errors []string
	fatal  string
}

func (r *assessed) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func (r *assessed) Fatalf(format string, args ...any) {
	r.fatal = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func assess(t *testing.T, a *payoutAssessment) *assessed {
	r := &assessed{TB: t}
	var running sync.WaitGroup
	running.Go(func() { r.Report = execlayertest.Assess(r, *a) })
	running.Wait()
	return r
}

func (r *assessed) check(name string) execlayertest.Check {
	r.Helper()
	for _, c := range r.Checks {
		if c.Name == name {
			return c
		}
	}
	require.FailNow(r.TB, "no such check", "%s %s", name, r.fatal)
	return execlayertest.Check{}
}

func (r *assessed) named(v execlayertest.Verdict) (names []string) {
	for _, c := range r.Checks {
		if c.Verdict == v {
			names = append(names, c.Name)
		}
	}
	return names
}

func noCredentials(context.Context, ledger.Record) (context.Context, error) {
	return nil, errors.New("the vault is sealed")
}
