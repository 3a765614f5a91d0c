package httpexec_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
	"example.com/execlayer/ledger/memledger"
)

func ExampleService_Do() {
	// A service that honours keys, and loses its first reply.
	refunds := map[string]string{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Refund-Idempotency")
		if refunds[key] == "" {
			refunds[key] = fmt.Sprint("re_", len(refunds)+1)
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		fmt.Fprint(w, refunds[key])
	}))
	defer server.Close()

	layer, err := execlayer.New(memledger.New(), execlayer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer layer.Close()

	type RefundArgs struct {
		OrderID int `json:"order_id"`
	}
	billing := httpexec.Service{KeyHeader: "X-Refund-Idempotency"}
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", KeyFields: []string{"order_id"}, ServiceDedupes: 24 * time.Hour,
		RunWithKey: func(ctx context.Context, in RefundArgs, _ string) (string, error) { // Do finds the key in ctx
			req, err := http.NewRequestWithContext(ctx, "POST", fmt.Sprintf("%s/orders/%d/refund", server.URL, in.OrderID), nil)
			if err != nil {
				return "", err
			}
			resp, err := billing.Do(req)
			if err != nil {
				return "", err
			}
			defer resp.Body.Close()
			id, err := io.ReadAll(resp.Body)
			return string(id), err
		},
	})

	id, err := refund(context.Background(), RefundArgs{OrderID: 48291})
	fmt.Println(id, err, "refunds:", len(refunds))
	// Output: re_1 <nil> refunds: 1
}

func ExampleProtect() {
	layer, err := execlayer.New(memledger.New(), execlayer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer layer.Close()

	refunds := 0
	handler, err := httpexec.Protect(layer, httpexec.Route{Name: "POST /refunds"},
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			refunds++
			w.WriteHeader(http.StatusCreated)
		}))
	if err != nil {
		log.Fatal(err)
	}

	// Your authentication names the caller.
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: "alice"})
	for _, body := range []string{"cents=24900", "cents=24900", "cents=99"} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "POST", "/refunds", strings.NewReader(body))
		r.Header.Set("Idempotency-Key", `"order-48291"`)
		handler.ServeHTTP(w, r)
		fmt.Printf("%d replayed=%q refunds=%d\n", w.Code, w.Header().Get("Idempotent-Replayed"), refunds)
	}
	// Output:
	// 201 replayed="" refunds=1
	// 201 replayed="true" refunds=1
	// 422 replayed="" refunds=1
}
