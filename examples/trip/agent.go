package main

import (
	"context"
	"fmt"
	"path/filepath"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

type bookingArgs struct {
	Trip string `json:"trip"`
	What string `json:"what"`
}

type booking struct {
	Reference string `json:"reference"`
}

type paymentArgs struct {
	Trip  string `json:"trip"`
	Cents int64  `json:"cents"`
}

// agent books the trip, or finishes what an earlier process began.
func agent(ctx context.Context, dir string, onEvent func(ledger.Event)) error {
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{OnEvent: onEvent})
	if err != nil {
		return err
	}
	defer layer.Close()

	travel := agency{dir}
	book := execlayer.MustWrap(layer, execlayer.Tool[bookingArgs, booking]{
		Name:      "book",
		Run:       travel.book,
		Undo:      travel.cancel,
		KeyFields: []string{"trip", "what"},
	})
	// A step with no Undo goes last, so that nothing can fail after it.
	pay := execlayer.MustWrap(layer, execlayer.Tool[paymentArgs, struct{}]{
		Name:      "pay",
		Run:       travel.pay,
		KeyFields: []string{"trip"},
	})

	err = layer.Transact(ctx, "trip-lisbon", func(ctx context.Context) error {
		fmt.Println("  the steps run")
		for _, what := range []string{"flight", "hotel", "car"} {
			if _, err := book(ctx, bookingArgs{Trip: "lisbon", What: what}); err != nil {
				return err
			}
		}
		_, err := pay(ctx, paymentArgs{Trip: "lisbon", Cents: 1240_00})
		return err
	})
	fmt.Printf("  the agent hears %s: %v\n", execlayer.StatusOf(err), err)
	return layer.Close()
}
