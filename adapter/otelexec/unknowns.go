package otelexec

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/metric"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// observeUnknowns reads the gauges from the ledger, so they cover every process and tenant.
func (t *Telemetry) observeUnknowns(ctx context.Context, o metric.Observer) error {
	t.mu.Lock()
	l := t.layer
	t.mu.Unlock()
	if l == nil {
		return nil
	}
	type tally struct {
		open   int64
		oldest time.Duration
	}
	byTool := map[string]tally{}
	for _, info := range l.Tools() {
		if !info.ReadOnly {
			byTool[info.Name] = tally{} // zero clears an alert, and no value does not
		}
	}
	now := t.now()
	for r, err := range l.List(execlayer.WithActor(ctx, execlayer.Actor{ID: "otelexec"}), ledger.Query{States: []ledger.State{ledger.Unknown}}) {
		if errors.Is(err, execlayer.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("otelexec: cannot count the open unknowns: %w", err)
		}
		byTool[r.Tool] = tally{byTool[r.Tool].open + 1, max(byTool[r.Tool].oldest, now.Sub(inDoubtSince(r)))}
	}
	for name, n := range byTool {
		tool := metric.WithAttributes(keyTool.String(name))
		o.ObserveInt64(t.unknowns, n.open, tool)
		o.ObserveFloat64(t.oldest, n.oldest.Seconds(), tool)
	}
	return nil
}

// inDoubtSince returns when r's round first came into doubt. Updated would not
// do: every lookup and resend moves it.
func inDoubtSince(r ledger.Record) time.Time {
	for _, e := range r.History {
		switch e.Kind {
		case ledger.EventInDoubt, ledger.EventLapsed, ledger.EventLookupFailed, ledger.EventNotFound:
			if e.Round == r.Round {
				return e.Time
			}
		default:
		}
	}
	return r.Updated
}
