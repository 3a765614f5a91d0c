package otelexec_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"example.com/execlayer"
	"example.com/execlayer/adapter/otelexec"
	"example.com/execlayer/ledger/memledger"
)

func Example() {
	spans := tracetest.NewSpanRecorder()
	telemetry, err := otelexec.New(otelexec.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	if err != nil {
		log.Fatal(err)
	}
	defer telemetry.Close()

	layer, err := execlayer.New(memledger.New(), telemetry.Configure(execlayer.Config{}))
	if err != nil {
		log.Fatal(err)
	}
	defer layer.Close()
	telemetry.Observe(layer)

	type RefundArgs struct {
		OrderID int `json:"order_id"`
	}
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", KeyFields: []string{"order_id"},
		Run: func(context.Context, RefundArgs) (string, error) { return "re_1", nil },
	})
	layer.Call(context.Background(), "create_refund", []byte(`{"order_id":48291}`))
	layer.Call(context.Background(), "make_it_so", []byte(`{}`))

	for _, span := range spans.Ended() {
		fmt.Printf("%s: %s\n", span.Name(), span.Status().Code)
	}
	// Output:
	// execute_tool create_refund: Unset
	// execute_tool: Error
}
