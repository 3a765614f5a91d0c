package sim

import (
	"context"
	"encoding/json"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

func asOperator() context.Context {
	return execlayer.WithActor(context.Background(), execlayer.Actor{ID: "operator"})
}

// operate is a person who looks at the inbox now and then, and acts on what the
// service shows them at that moment.
func (w *world) operate() {
	q := ledger.Query{States: []ledger.State{ledger.AwaitingApproval, ledger.Due, ledger.Running, ledger.Unknown}}
	for w.stormy() {
		time.Sleep(w.dice("operator").upTo(2 * time.Second))
		for r, err := range w.operator.layer.List(asOperator(), q) {
			var o order
			if err == nil && json.Unmarshal(r.Args, &o) == nil {
				w.attend(r, o)
			}
		}
	}
}

func (w *world) attend(r ledger.Record, o order) {
	ctx, layer, d := asOperator(), w.operator.layer, w.dice("operator", r.ID)
	time.Sleep(d.upTo(300 * time.Millisecond)) // the record may change under them
	happened := w.service.find(func(e request) bool { return e.key == r.IdempotencyKey })
	switch choice := d.IntN(6); {
	case r.State == ledger.AwaitingApproval && choice < 4:
		w.mu.Lock()
		w.approved[o.Nonce] = w.now()
		w.mu.Unlock()
		if layer.Approve(ctx, r.Ref(), "") == nil {
			w.liftRejections(o)
		}
	case r.State == ledger.AwaitingApproval, r.State == ledger.Due && choice == 0:
		if layer.Reject(ctx, r.Ref(), "") == nil {
			w.rejections = append(w.rejections, rejection{order: o, at: w.now()})
		}
	case choice > 2, w.faults.unattended:
	case len(happened) > 0:
		w.answer(r.ID)
		output, _ := json.Marshal(happened[0].receipt())
		_ = layer.MarkSucceeded(ctx, r.Ref(), output, "")
	case w.service.jobUnder(r.IdempotencyKey) != nil, len(w.service.piecesOf(o.Op)) > 0, w.kindOf(r.Tool).nests:
		// They can see that something has happened, or still may.
	default:
		w.answer(r.ID)
		_ = layer.MarkFailed(ctx, r.Ref(), "")
	}
}
