package evidence

import (
	"crypto/sha256"
	"encoding/binary"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// An event is hashed in two parts, so that its text can be erased and the rest
// still checked. These hashes are stored and signed: they can never change.

// erasedText takes the place of an event's text.
const erasedText = "[erased]"

const saltSize = 16

// hasText reports whether e holds words or arguments that a person or a service supplied.
func hasText(e *ledger.Event) bool {
	switch e.Kind {
	case ledger.EventApprovalRequested, ledger.EventFlagged, ledger.EventPruned, ledger.EventConfirmed:
		return false // the layer wrote their Detail, and it is evidence
	default:
		return e.Args != nil || e.Detail != "" && e.Detail != erasedText
	}
}

// sum hashes parts, each with its length, so that no two lists hash alike.
func sum(parts ...[]byte) machine.Digest {
	b := make([]byte, 0, 512)
	for _, p := range parts {
		b = append(binary.AppendUvarint(b, uint64(len(p))), p...)
	}
	return sha256.Sum256(b)
}

// textHash returns the hash of e's text, or nil if it has none.
func textHash(e *ledger.Event, w *records.EventWitness) []byte {
	switch {
	case hasText(e):
		h := sum(w.Salt, []byte(e.Detail), e.Args)
		return h[:]
	case e.Detail == erasedText:
		return w.Erased
	}
	return nil
}

func eventHash(e ledger.Event, w *records.EventWitness) machine.Digest {
	text := textHash(&e, w)
	if text != nil {
		e.Detail, e.Args = "", nil
	}
	var likeness []byte
	if w.Record != nil {
		likeness = wire.Marshal(w.Record)
	}
	return sum(records.AppendEvent(make([]byte, 0, 256), e), text, likeness)
}

// batchHash returns the hash of each event, and the hash of those. There must be a witness for each.
func batchHash(events []ledger.Event, witnesses []records.EventWitness) (each []machine.Digest, all machine.Digest) {
	each, h := make([]machine.Digest, len(events)), sha256.New()
	for i, e := range events {
		each[i] = eventHash(e, &witnesses[i])
		h.Write(each[i][:])
	}
	return each, machine.Digest(h.Sum(nil))
}

// likenessOf returns the hashes of what r holds.
func likenessOf(r *machine.Record, salt []byte) *records.Likeness {
	// Fields are picked one by one, so that a field added later changes no hash.
	parties := ledger.Record{Tool: r.Tool, Actor: r.Actor, IdempotencyKey: r.IdempotencyKey, RequestID: r.RequestID, Conversation: r.Conversation}
	var approval ledger.Approval
	if r.Approval != nil {
		approval = ledger.Approval{ID: r.Approval.ID, Roles: r.Approval.Roles, Needed: r.Approval.Needed}
		for _, a := range r.Approval.Approvers {
			approval.Approvers = append(approval.Approvers, ledger.Approver{Actor: a.Actor, Time: a.Time, Signature: a.Signature})
		}
	}
	l := &records.Likeness{
		State: r.State, Updated: r.Updated, Events: len(r.History) + r.Omitted, Erased: r.Erased,
		Parties: sum(wire.Marshal(&parties), r.Digest[:]), Approval: sum(wire.Marshal(&approval)), RemoteID: sum([]byte(r.RemoteID)),
		Args: sum(salt, r.Args, r.SecretSum[:], []byte(r.RequestText)), Reason: sum(salt, []byte(r.Reason)),
		Opening: openingHash(r.History, salt),
	}
	if r.Output != nil {
		l.Output = sum(salt, r.Output)
	}
	return l
}

// openingEvents is how many of its first events a history keeps, however long it grows.
const openingEvents = 16

// openingHash hashes the part of a history that only erasure removes.
func openingHash(history []ledger.Event, salt []byte) machine.Digest {
	parts := [][]byte{salt}
	for i := range min(len(history), openingEvents) {
		parts = append(parts, wire.Marshal(&history[i]))
	}
	return sum(parts...)
}
