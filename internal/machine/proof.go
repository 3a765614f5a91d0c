package machine

import (
	"bytes"
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// Proof is how a claim tells a real approval from one that was written into the
// ledger. Whoever can do that can write any field of the record, so what the
// rules rest on comes from the claimant.
type Proof struct {
	// Signed reports whether a trusted key has signed a's agreement to r, which is still good at now.
	Signed func(r *Record, a ledger.Approver, now time.Time) bool
	Undo   bool   // the tool that will run really is an undo, which needs no approval
	Sealed []byte // the sealed arguments that the policy judged, which a Ref does not cover
}

func (p *Proof) judged(r *Record) bool { return p == nil || bytes.Equal(p.Sealed, r.SealedArgs) }

// believed returns the agreements that count. A copy of one does not count again.
func (p *Proof) believed(t *transition, all []ledger.Approver) (signed []ledger.Approver) {
	if p == nil {
		return all
	}
	for _, a := range all {
		same := func(b ledger.Approver) bool { return b.Actor.ID == a.Actor.ID }
		if !slices.ContainsFunc(signed, same) && p.Signed(&t.Record, a, t.now) {
			signed = append(signed, a)
		}
	}
	return signed
}
