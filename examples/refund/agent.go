package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"example.com/execlayer"
)

// RefundArgs is what the model asks for.
type RefundArgs struct {
	OrderID int64  `json:"order_id"`
	Cents   int64  `json:"cents" jsonschema:"minimum=1"`
	Reason  string `json:"reason"`
}

// protectedAgent runs a model's tool call through the layer.
func protectedAgent(ctx context.Context, pay client, ledgerPath string, args json.RawMessage) error {
	// The lease is how long a dead process is waited for. The default is 15s.
	layer, err := execlayer.Open(ledgerPath, execlayer.Config{Lease: time.Second})
	if err != nil {
		return err
	}
	defer layer.Close()

	_, err = execlayer.Wrap(layer, execlayer.Tool[RefundArgs, Refund]{
		Name:         "create_refund",
		KeyFields:    []string{"order_id"}, // one refund per order
		IgnoreFields: []string{"reason"},   // the model may reword this
		RunWithKey:   pay.createRefund,     // the key becomes the refund's reference

		// After a timeout or a crash, look before saying or sending anything.
		Lookup: func(ctx context.Context, _ RefundArgs) (Refund, bool, error) {
			return pay.findRefund(ctx, execlayer.AttemptFrom(ctx).IdempotencyKey)
		},
		LookupLag: time.Minute, // "not found" counts only this long after the attempt
	})
	if err != nil {
		return err
	}

	reply := layer.Call(ctx, "create_refund", args)
	fmt.Printf("%s %s\n", reply.Status, reply.Output)
	return nil
}

// plainAgent runs the same tool call directly.
func plainAgent(ctx context.Context, pay client, args json.RawMessage) error {
	var in RefundArgs
	if err := json.Unmarshal(args, &in); err != nil {
		return err
	}
	refund, err := pay.createRefund(ctx, in, "")
	if err != nil {
		return err
	}
	output, err := json.Marshal(refund)
	fmt.Printf("succeeded %s\n", output)
	return err
}
