package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// news is what the bank posts about a transfer.
type news struct {
	Transfer string `json:"transfer"`
	Event    string `json:"event"` // paid, failed or returned
	Reason   string `json:"reason,omitempty"`
}

// webhook settles payouts. A real one must first check the sender's signature.
//
// Senders repeat themselves and arrive out of order. The marks return nil for a
// repeat, and any other status than 200 asks the sender to come back.
func webhook(layer *execlayer.Layer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var n news
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&n); err != nil || n.Transfer == "" {
			http.Error(w, "the body must be JSON with a transfer and an event", http.StatusBadRequest)
			return
		}
		ctx := execlayer.WithActor(r.Context(), execlayer.Actor{ID: "bank-webhook"})
		// An id that was never accepted is searched for, so the time bounds that search.
		query := ledger.Query{Tool: "payout", RemoteID: n.Transfer, UpdatedAfter: time.Now().AddDate(0, -3, 0)}
		for record, err := range layer.List(ctx, query) {
			// This Ref names the round that owns the transfer, which may not be the latest.
			switch ref := record.Ref(); {
			case err != nil:
			case n.Event == "paid":
				output, _ := json.Marshal(Payout{n.Transfer})
				err = layer.MarkSucceeded(ctx, ref, output, "")
			case n.Event == "failed":
				err = layer.MarkFailed(ctx, ref, n.Reason)
			case n.Event == "returned":
				err = layer.MarkUndone(ctx, ref, n.Reason)
			}
			if errors.Is(err, execlayer.ErrStale) { // such as "failed" of a payout that was paid
				http.Error(w, err.Error(), http.StatusConflict)
			} else if err != nil {
				http.Error(w, "the ledger cannot be reached", http.StatusServiceUnavailable)
			}
			return
		}
		// The webhook can come before the tool has returned the transfer's id.
		w.Header().Set("Retry-After", "5")
		http.Error(w, "no payout has this transfer yet", http.StatusServiceUnavailable)
	}
}
