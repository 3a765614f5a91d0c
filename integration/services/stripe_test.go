//go:build linux

package services_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

// stripeMock is stripe-stateful-mock, which honours idempotency keys.
type stripeMock struct{ addr string }

type refundArgs struct {
	Charge string `json:"charge"`
	Cents  int64  `json:"cents" jsonschema:"minimum=1"`
}

func startStripe(t *testing.T) stripeMock {
	s := stripeMock{freeAddr(t)}
	_, port, _ := net.SplitHostPort(s.addr)
	module, err := filepath.Abs("../node_modules/stripe-stateful-mock")
	require.NoError(t, err)
	require.DirExists(t, module, "install it with: PATH=$(.ci/setup)")
	const script = `require(process.argv[1]).createExpressApp().listen(+process.argv[2], "127.0.0.1")`
	newHome(t).serve([]string{s.addr}, "node", "--eval", script, module, port)
	return s
}

func (s stripeMock) client() *stripe.Client {
	return stripe.NewClient("sk_test_mock", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:               new("http://" + s.addr),
		HTTPClient:        oneShot(),
		MaxNetworkRetries: new(int64(0)), // or an error would speak only for the SDK's last request
		EnableTelemetry:   new(false),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
}

func (s stripeMock) tool() execlayer.Tool[refundArgs, string] {
	client := s.client()
	return execlayer.Tool[refundArgs, string]{
		Name: "create_refund", Version: "1",
		RunWithKey: func(ctx context.Context, in refundArgs, key string) (string, error) {
			params := &stripe.RefundCreateParams{Charge: &in.Charge, Amount: &in.Cents}
			params.SetIdempotencyKey(key)
			refund, err := client.V1Refunds.Create(ctx, params)
			if err != nil {
				return "", markStripe(err)
			}
			return refund.ID, nil
		},
		KeyFields:      []string{"charge"},
		Irreversible:   true,
		ServiceDedupes: 24 * time.Hour,
		RemoteID:       func(id string) string { return id },
	}
}

// markStripe marks the answers that prove that this attempt did nothing.
func markStripe(err error) error {
	if e, ok := errors.AsType[*stripe.Error](err); ok {
		switch e.HTTPStatusCode {
		case http.StatusTooManyRequests, http.StatusUnauthorized:
			return retry.NotApplied(err)
		case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusNotFound:
			return retry.Refused(err)
		}
	}
	return err
}

func (s stripeMock) count(ctx context.Context) (n int, err error) {
	for _, err := range s.client().V1Refunds.List(ctx, &stripe.RefundListParams{}).All(ctx) {
		if err != nil {
			return 0, err
		}
		n++
	}
	return n, nil
}

// sampleRefund makes a charge, and asks for so little of it back that the
// service would pay a duplicate too.
func (s stripeMock) sampleRefund(t *testing.T) refundArgs {
	charge, err := s.client().V1Charges.Create(t.Context(), &stripe.ChargeCreateParams{
		Amount: new(int64(500_000)), Currency: new("usd"), Source: &stripe.PaymentSourceSourceParams{Token: new("tok_visa")},
	})
	require.NoError(t, err)
	return refundArgs{Charge: charge.ID, Cents: 24900}
}
