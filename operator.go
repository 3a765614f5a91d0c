package execlayer

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// Errors of the operator's methods. Test for them with [errors.Is].
var (
	// ErrNotFound means that there is no such intent, or that it is another tenant's.
	ErrNotFound = journal.ErrNotFound
	// ErrStale means that the record is no longer as it was seen, or is not in a state that allows the action.
	ErrStale = machine.ErrStale
	// ErrRunning means that an attempt may still take effect.
	ErrRunning = machine.ErrRunning
	// ErrForbidden means that the context has no actor, or one who may not do this.
	ErrForbidden = machine.ErrForbidden
	// ErrClosed means that Close has been called.
	ErrClosed = process.ErrClosed
)

// Get returns an intent's record as it stands now.
//
// Get and the other methods for operators act as the context's actor, and
// return [ErrForbidden] if there is none. An actor with a tenant sees and
// touches only that tenant's records. Beyond that, and an approval's roles, the
// application decides who may reach these methods.
func (l *Layer) Get(ctx context.Context, id string) (rec ledger.Record, err error) {
	return l.engine.Desk.Get(ctx, id)
}

// List yields the records that match q, in order of their last stored event.
// An error ends it. A record that changes meanwhile may come at its old place,
// its new one, or neither.
//
// Flagged, NeedsPerson and unsettled States read only the open records, and
// IDPrefix and IdempotencyKey only their matches, as does the RemoteID of a round
// that was accepted. Any other query reads every record in its time range.
func (l *Layer) List(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Record, error] {
	return l.engine.Desk.List(ctx, q)
}

// Audit yields the events that match q in time order: every call, refused ones
// and reads too, and every change to a record. An error ends it.
//
// Events reach the trail in batches, a fraction of a second after they happen.
// A crash can lose that last batch; a record's own History is always durable.
func (l *Layer) Audit(ctx context.Context, q ledger.AuditQuery) iter.Seq2[ledger.Event, error] {
	return l.engine.Desk.Audit(ctx, q)
}

// Approve adds the context's actor to an intent's approvers. Once it has enough
// of them, the worker runs the stored arguments with no further call. The
// requester cannot approve.
//
// Here and below, seen is the [ledger.Record.Ref] of the record that the person
// was shown. If the record has changed since, the error is [ErrStale].
func (l *Layer) Approve(ctx context.Context, seen ledger.Ref, note string) error {
	return l.engine.Desk.Approve(ctx, seen, note)
}

// Reject stops an intent that is a draft, awaiting approval or due. The caller
// is shown the note. Every later round of that intent needs approval, whatever
// the policy says, until one is approved.
func (l *Layer) Reject(ctx context.Context, seen ledger.Ref, note string) error {
	return l.engine.Desk.Reject(ctx, seen, note)
}

// Submit sends a draft on, with edited as its arguments unless that is nil, and
// makes the context's actor its requester. An edit cannot change a key field,
// and a secret field left masked keeps its value.
//
// The submission is authorized and validated as that actor's own call: here if
// the tool is wrapped here, where a bad edit is an [*Error] with status Invalid,
// and in any case before it is sent. If it does not pass, it is a draft again.
func (l *Layer) Submit(ctx context.Context, seen ledger.Ref, edited json.RawMessage) error {
	return publicError(l.engine.Desk.Submit(ctx, seen, edited))
}

// MarkSucceeded records outside word that an intent's effect happened, with its
// output if that is known. It suits webhooks too: it is never [ErrStale] within
// a round, and a repeat returns nil. If the intent had failed, it is flagged.
// A webhook finds its record by [ledger.Query.IdempotencyKey] or RemoteID. If
// that is an earlier round's, the error is ErrStale, unless the service had
// accepted that round: word that agrees then returns nil, and any other is flagged.
//
// On a transaction that was left open, it commits.
func (l *Layer) MarkSucceeded(ctx context.Context, seen ledger.Ref, output json.RawMessage, note string) error {
	return publicError(l.engine.Desk.MarkSucceeded(ctx, seen, output, note))
}

// MarkFailed records outside word that an intent's effect did not happen. On a
// round that the service accepted it works at once, a repeat returns nil, and the
// note is the reason that callers hear. Word of an earlier round never fails a later one.
//
// On any other round it is [ErrRunning] for as long as a request could still land: until LookupLag,
// or else one Timeout, after the last attempt ended.
//
// On a transaction that was left open, it aborts. On one whose rollback left
// effects behind, it says that they have been reversed by hand.
func (l *Layer) MarkFailed(ctx context.Context, seen ledger.Ref, note string) error {
	return l.engine.Desk.MarkFailed(ctx, seen, note)
}

// MarkUndone records that the service took a success back, as when a payment
// bounces. Repeats of the call hear Undone, with the note as the reason, and its
// charge goes back to its limits. Once that is heard, a new request may try again
// under a new key. A repeat returns nil. It also ends a job that was accepted,
// whose success may be reported later or never. On anything else it is [ErrStale].
// So it is if another effect may stand, as when the round was doubled.
func (l *Layer) MarkUndone(ctx context.Context, seen ledger.Ref, note string) error {
	return l.engine.Desk.MarkUndone(ctx, seen, note)
}

// ClearFlag records that a person has dealt with a settled record's flag. On a
// transaction whose rollback left effects behind, it accepts them.
func (l *Layer) ClearFlag(ctx context.Context, seen ledger.Ref, note string) error {
	return l.engine.Desk.ClearFlag(ctx, seen, note)
}

// Pause durably stops the writes of one tool or, if tool is empty, of all, in
// every process: for the context's actor's tenant, or for all if it has none.
// New writes are Unavailable and accepted ones wait. Attempts under way finish,
// and reads, replays, lookups, drafts and approval requests go on.
func (l *Layer) Pause(ctx context.Context, tool, note string) error {
	return l.engine.Desk.Pause(ctx, tool, note)
}

// Unpause lifts the pause that [Layer.Pause] set for the same tool and tenant.
// With no such pause it does nothing, unless a wider or a narrower one stops
// the tool, which is an error.
func (l *Layer) Unpause(ctx context.Context, tool, note string) error {
	return l.engine.Desk.Unpause(ctx, tool, note)
}

// Pauses returns the pauses that the context's actor is subject to or can see.
func (l *Layer) Pauses(ctx context.Context) (pauses []ledger.Pause, err error) {
	return l.engine.Desk.Pauses(ctx)
}

// Prune deletes the settled, unflagged intents that were last updated before a
// time, and returns how many. If progress is not nil, it is called with the count so far.
//
// This gives up the protection that Retention keeps: a repeat of a pruned call
// is a new intent and has its effect again, unless the service still knows the
// key. Prune only what nothing can ask for any more.
func (l *Layer) Prune(ctx context.Context, before time.Time, progress func(pruned int)) (n int, err error) {
	return l.engine.Desk.Prune(ctx, before, progress)
}

// Erase does now, to a settled record, what Retention does later, and blanks the
// text and arguments of its events in the audit trail, all of which it reads.
// The intent's identity stays, so a repeat is still not sent. The note stays
// too: keep out of it what is being erased.
//
// It is [ErrStale] for a record that is open, flagged, or part of an unfinished
// transaction. After any other error, call it again.
func (l *Layer) Erase(ctx context.Context, seen ledger.Ref, note string) error {
	return l.engine.Desk.Erase(ctx, seen, note)
}

// Checkpoint adds the audit trail's new events to its Merkle log, and returns
// the log's checkpoint, signed with signingKey. Keep that outside the ledger, for
// "execlayer verify". Call it on a timer: it takes no lock, and gives way to calls.
// It needs no actor.
//
// The key is the text of a NAME.key from "execlayer keygen". A log that another
// key has signed is extended only if that key's NAME.pub is among formerKeys.
//
// If the ledger has no log, a layer's first checkpoint begins one and logs a
// warning. A later one returns an error that wraps [ledger.ErrDamaged].
//
// A layer's first checkpoint, and one a day, looks through the whole trail. The
// others may leave an event that was stored over ten minutes late until then.
func (l *Layer) Checkpoint(ctx context.Context, signingKey string, formerKeys ...string) ([]byte, error) {
	return l.engine.Desk.Checkpoint(ctx, signingKey, formerKeys)
}

// Verify reads the whole ledger, while it is in use, and returns an error that
// wraps [ledger.ErrDamaged] if a record is unreadable or disagrees with the
// indexes. If progress is not nil, it is called with the records checked so far.
// It needs an operator who spans all tenants.
func (l *Layer) Verify(ctx context.Context, progress func(records int)) error {
	return l.engine.Desk.Verify(ctx, progress)
}
