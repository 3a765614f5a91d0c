package execlayertest_test

import (
	"context"
	"testing"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
)

// The body of a test. For a real service, declare the tool as the application
// does, leave the Clock out, and count the service's own objects.
func ExampleAssess() {
	var t *testing.T // the test's own

	bank := &execlayertest.Service[Refund, string]{Clock: execlayertest.NewClock(), Dedupes: 24 * time.Hour}
	execlayertest.Assess(t, execlayertest.Assessment[Refund, string]{
		Tool: execlayer.Tool[Refund, string]{
			Name: "refund", RunWithKey: bank.RunWithKey, KeyFields: []string{"order_id"}, ServiceDedupes: 24 * time.Hour,
		},
		Sample:    func(n int) Refund { return Refund{OrderID: n, Cents: 24900} },
		Change:    func(r Refund) Refund { r.Cents *= 10; return r },
		Count:     func(context.Context) (int, error) { return len(bank.Effects()), nil },
		LoseReply: func() { bank.Script(execlayertest.Hang) },
		Config:    execlayer.Config{Clock: bank.Clock},
	})
}
