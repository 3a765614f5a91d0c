package console

import (
	"context"
	"fmt"
	"strings"

	"example.com/execlayer/internal/display"
	proof "example.com/execlayer/internal/evidence"
	"example.com/execlayer/ledger"
)

// signatures returns what the ledger says has been signed of r. The console has
// no public keys, so it reports and does not verify.
func (h *handler) signatures(ctx context.Context, r ledger.Record) (facts []fact, _ error) {
	if r.Approval != nil && len(r.Approval.Approvers) > 0 {
		var each []string
		for _, a := range r.Approval.Approvers {
			if key := proof.SignedBy(a); key != "" {
				each = append(each, a.Actor.ID+": signed with "+key)
			} else {
				each = append(each, a.Actor.ID+": not signed")
			}
		}
		facts = append(facts, fact{Name: "Signatures", Value: strings.Join(each, " · ")})
	}
	timed, cancel := context.WithTimeout(ctx, h.search.time)
	defer cancel()
	var c proof.Coverage
	var says string
	switch _, err := h.layer.Get(proof.WithCoverage(timed, &c), r.ID); {
	case err != nil && ctx.Err() != nil:
		return nil, err
	case err != nil: // the rest of the page is still worth showing
		says = "It could not be read. Run execlayer verify."
	case c.Checkpoint.Log == "":
		says = "none has been made"
	case c.Signed+c.Unsigned == 0:
		says = "None of its events is in the audit trail."
	case c.Signed == 0:
		says = "Its events are not under one yet."
	default:
		says = fmt.Sprintf("%d of %d events are under the checkpoint of %s, by %s. Only execlayer verify checks that.",
			c.Signed, max(c.Signed+c.Unsigned, len(r.History)), display.Stamp(c.Checkpoint.Time), c.Checkpoint.Key)
	}
	return append(facts, fact{Name: "Checkpoint", Value: says}), nil
}
