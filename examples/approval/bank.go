package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"example.com/execlayer"
)

// bank stands in for a payment service. It pays whatever it is asked to.
type bank struct {
	mu      sync.Mutex
	refunds []string
}

func (b *bank) refund(ctx context.Context, in refundArgs) (struct{}, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refunds = append(b.refunds, fmt.Sprintf("order %d  %6s  for %s", in.OrderID, money(in.Cents), execlayer.ActorFrom(ctx).ID))
	return struct{}{}, nil
}

func (b *bank) statement() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(slices.Values(b.refunds))
}

func money(cents int64) string { return fmt.Sprintf("%d.%02d", cents/100, cents%100) }
