package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

type refundArgs struct {
	OrderID int64  `json:"order_id"`
	Cents   int64  `json:"cents"`
	Reason  string `json:"reason"`
}

type emailArgs struct {
	OrderID int64  `json:"order_id"`
	To      string `json:"to"`
	Subject string `json:"subject"`
	Body    string `json:"body"`
}

type parcelArgs struct {
	OrderID int64  `json:"order_id"`
	SKU     string `json:"sku"`
}

type receipt struct {
	ID string `json:"id"`
}

// open starts the application on the ledger at path. A nil clock is real time.
func open(path string, s *shop, clock execlayer.Clock) (*execlayer.Layer, error) {
	rules, err := policy.New("support-7",
		policy.Rule{Name: "managers", Roles: []string{"manager"}, Level: policy.Execute},
		policy.Rule{Name: "large-refund", Tools: []string{"create_refund"}, Reason: "refunds over 500.00 need a manager",
			When: policy.Where("cents", func(cents int64) bool { return cents > 500_00 }), Level: policy.RequireApproval, Approvers: []string{"manager"}},
		policy.Rule{Name: "review-email", Tools: []string{"send_email"}, Level: policy.Draft},
		policy.Rule{Name: "routine", Level: policy.Execute},
	)
	if err != nil {
		return nil, err
	}
	layer, err := execlayer.Open(path, execlayer.Config{Policy: rules, Clock: clock, Versions: map[string]string{"shop": "4.12.0"}})
	if err != nil {
		return nil, err
	}
	remoteID, order := func(r receipt) string { return r.ID }, []string{"order_id"}
	// The payment service can be searched, so a lost reply settles itself. The carrier cannot.
	execlayer.MustWrap(layer, execlayer.Tool[refundArgs, receipt]{
		Name: "create_refund", Run: service[refundArgs](s, "refund"), KeyFields: order, IgnoreFields: []string{"reason"},
		Lookup: s.findRefund, LookupLag: 5 * time.Second, Retry: retry.Policy{Initial: 4 * time.Second}, RemoteID: remoteID,
	})
	execlayer.MustWrap(layer, execlayer.Tool[parcelArgs, receipt]{
		Name: "book_shipment", Run: service[parcelArgs](s, "shipment"), KeyFields: order, RemoteID: remoteID,
	})
	execlayer.MustWrap(layer, execlayer.Tool[parcelArgs, receipt]{
		Name: "reserve_stock", Run: service[parcelArgs](s, "reservation"), KeyFields: order, RemoteID: remoteID,
		Undo: func(ctx context.Context, in parcelArgs, _ receipt) error {
			_, err := service[parcelArgs](s, "release")(ctx, in)
			return err
		},
	})
	execlayer.MustWrap(layer, execlayer.Tool[emailArgs, receipt]{
		Name: "send_email", Run: service[emailArgs](s, "email"), KeyFields: order, RemoteID: remoteID,
	})
	return layer, nil
}

// shop stands in for the outside services. It drops no repeats.
type shop struct {
	mu      sync.Mutex
	w       io.Writer
	effects int
	byKey   map[string]receipt
	asked   map[string]bool
}

func newShop() *shop {
	return &shop{w: io.Discard, byKey: map[string]receipt{}, asked: map[string]bool{}}
}

// report has each effect from now on written to w.
func (s *shop) report(w io.Writer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.w = w
}

// A fault, in a call's context, is what goes wrong at the service.
type (
	faultKey struct{}
	fault    func(apply func()) error
)

func refuse(why string) fault {
	return func(func()) error { return retry.Refused(errors.New(why)) }
}

// service returns a tool's Run, whose effect is of one kind.
func service[In any](s *shop, kind string) func(context.Context, In) (receipt, error) {
	return func(ctx context.Context, in In) (out receipt, err error) {
		apply := func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.effects++
			out.ID = fmt.Sprintf("%s_%d", kind, 7000+s.effects)
			s.byKey[execlayer.AttemptFrom(ctx).IdempotencyKey] = out
			fmt.Fprintf(s.w, "%s %+v\n", out.ID, in)
		}
		if f, ok := ctx.Value(faultKey{}).(fault); ok {
			return receipt{}, f(apply)
		}
		apply()
		return out, nil
	}
}

// findRefund is a search that lags: it finds nothing the first time it is asked.
func (s *shop) findRefund(ctx context.Context, _ refundArgs) (receipt, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := execlayer.AttemptFrom(ctx).IdempotencyKey
	r, found := s.byKey[key]
	found, s.asked[key] = found && s.asked[key], true
	return r, found, nil
}
