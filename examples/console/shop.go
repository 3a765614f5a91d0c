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

type payoutArgs struct {
	Seller string `json:"seller"`
	Week   int    `json:"week"`
	Cents  int64  `json:"cents"`
}

type recallArgs struct {
	SKU string   `json:"sku"`
	To  []string `json:"to"`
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
		Name: "create_refund", Run: service[refundArgs](s, "refund"), KeyFields: order, IgnoreFields: []string{"reason"}, RepeatAfter: 30 * time.Minute,
		LookupAll: s.findRefunds, LookupLag: 5 * time.Second,
		Retry: retry.Policy{Initial: 4 * time.Second}, RemoteID: remoteID,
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
	// A goodwill credit has no key: the same one can be wanted twice. So the agent is asked about
	// a repeat, and each is looked up again afterwards, in case the network delivered it twice.
	execlayer.MustWrap(layer, execlayer.Tool[refundArgs, receipt]{
		Name: "grant_credit", Run: service[refundArgs](s, "credit"), ConfirmRepeats: time.Hour, RemoteID: remoteID,
		LookupAll: s.findRefunds, LookupLag: 5 * time.Second, Recheck: 10 * time.Minute,
	})
	// The bank takes a payout, and says days later how it ended.
	execlayer.MustWrap(layer, execlayer.Tool[payoutArgs, receipt]{
		Name: "pay_seller", KeyFields: []string{"seller", "week"}, RemoteID: remoteID, Expiry: 5 * 24 * time.Hour,
		Run: func(ctx context.Context, in payoutArgs) (receipt, error) {
			job, _ := service[payoutArgs](s, "payout")(ctx, in) // it meets no faults
			return receipt{}, retry.Accepted(job.ID)
		},
	})
	// The mailer can stop halfway through a batch, and can only count what it has sent.
	execlayer.MustWrap(layer, execlayer.Tool[recallArgs, receipt]{
		Name: "send_recall", Run: service[recallArgs](s, "batch"), KeyFields: []string{"sku"}, Retry: retry.Policy{Attempts: 1}, LookupLag: 5 * time.Second,
		Lookup: func(_ context.Context, in recallArgs) (receipt, bool, error) {
			return receipt{}, false, retry.Partial(fmt.Errorf("%d of %d letters were sent", len(in.To)/2, len(in.To)))
		},
	})
	return layer, nil
}

// shop stands in for the outside services. It drops no repeats.
type shop struct {
	mu      sync.Mutex
	w       io.Writer
	effects int
	byKey   map[string][]receipt
	lagging map[string]bool
}

func newShop() *shop {
	return &shop{w: io.Discard, byKey: map[string][]receipt{}, lagging: map[string]bool{}}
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

// deliverTwice is a network that repeats a request, where no client can see it.
func deliverTwice(apply func()) error {
	apply()
	apply()
	return nil
}

// service returns a tool's Run, whose effect is of one kind.
func service[In any](s *shop, kind string) func(context.Context, In) (receipt, error) {
	return func(ctx context.Context, in In) (out receipt, err error) {
		apply := func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.effects++
			out.ID = fmt.Sprintf("%s_%d", kind, 7000+s.effects)
			key := execlayer.AttemptFrom(ctx).IdempotencyKey
			s.byKey[key] = append(s.byKey[key], out)
			fmt.Fprintf(s.w, "%s %+v\n", out.ID, in)
		}
		if f, ok := ctx.Value(faultKey{}).(fault); ok {
			err = f(apply)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.lagging[execlayer.AttemptFrom(ctx).IdempotencyKey] = err != nil
			return out, err
		}
		apply()
		return out, nil
	}
}

// findRefunds is a search that lags: after a lost reply, it finds nothing the first time it is asked.
func (s *shop) findRefunds(ctx context.Context, _ refundArgs) ([]receipt, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := execlayer.AttemptFrom(ctx).IdempotencyKey
	if s.lagging[key] {
		delete(s.lagging, key)
		return nil, nil
	}
	return s.byKey[key], nil
}
