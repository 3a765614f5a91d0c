package machine

// A lifetime says when a field of a Record is reset. A field that lives too long
// leaks into the next round, as an approval of other arguments would. One that
// goes too soon is forgotten, as a rejection would be.
//
// Every field is exactly one of perAttempt, perRound and perIntent, and may add
// one of the rules for erasure.
type lifetime uint8

const (
	// perAttempt lasts while the round is being attempted. It is cleared
	// whenever the round ends, and replaced when another round begins.
	perAttempt lifetime = 1 << iota
	// perRound outlasts the round's ending, and is replaced when another begins.
	perRound
	// perIntent is kept from round to round.
	perIntent

	// erased is cleared when retention ends. All free text and payloads must be.
	erased
	// erasedUnlessHolding is cleared then too, unless the record may still hold a call.
	erasedUnlessHolding
	// erasedIfSucceeded is cleared then too, but only from a success. A failure
	// needs it in order to start again, or to be charged for a late success.
	erasedIfSucceeded
)

// reset clears the fields that have any of the lifetimes in which.
func (r *Record) reset(which lifetime) { r.take(&Record{}, which) }

// take copies from another record the fields that have any of the lifetimes in which.
//
// It is the one table of lifetimes. A new field of Record or ledger.Record needs
// a line here, and a test fails until it has one. The table is code, not struct
// tags, because it runs for every call and so must not reflect or allocate.
func (r *Record) take(from *Record, which lifetime) {
	// Who the intent is, and what has happened to it over all rounds.
	field(which, &r.Version, &from.Version, perIntent)
	field(which, &r.Change, &from.Change, perIntent)
	field(which, &r.Round, &from.Round, perIntent)
	field(which, &r.Created, &from.Created, perIntent)
	field(which, &r.Updated, &from.Updated, perIntent)
	field(which, &r.Latest, &from.Latest, perIntent)
	field(which, &r.History, &from.History, perIntent|erased)
	field(which, &r.Omitted, &from.Omitted, perIntent|erased)

	// A success can be reported rounds later, and is judged by these.
	field(which, &r.Serial, &from.Serial, perIntent)
	field(which, &r.Disproved, &from.Disproved, perIntent)
	field(which, &r.Won, &from.Won, perIntent)
	field(which, &r.Lost, &from.Lost, perIntent)

	// News of an earlier round, and a second effect of it, can come at any time.
	field(which, &r.FollowUps, &from.FollowUps, perIntent)
	field(which, &r.Doubled, &from.Doubled, perIntent)
	field(which, &r.RemoteIDs, &from.RemoteIDs, perIntent)

	// Asking again must not wipe out a rejection, an alarm or an undelivered notice.
	field(which, &r.Distrust, &from.Distrust, perIntent)
	field(which, &r.Approvals, &from.Approvals, perIntent)
	field(which, &r.Flag, &from.Flag, perIntent)
	field(which, &r.Alarm, &from.Alarm, perIntent)
	field(which, &r.Stray, &from.Stray, perIntent)
	field(which, &r.Notices, &from.Notices, perIntent)
	field(which, &r.NoticeAt, &from.NoticeAt, perIntent)
	field(which, &r.NotifyPending, &from.NotifyPending, perIntent)
	field(which, &r.Notified, &from.Notified, perIntent)

	// What was asked, and by whom. Every proposal carries the same ID and Tool.
	// Digest outlasts erasure, so that a repeat can still be told from a conflict.
	field(which, &r.ID, &from.ID, perRound)
	field(which, &r.Tool, &from.Tool, perRound)
	field(which, &r.Actor, &from.Actor, perRound)
	field(which, &r.RequestID, &from.RequestID, perRound)
	field(which, &r.Conversation, &from.Conversation, perRound)
	field(which, &r.Model, &from.Model, perRound)
	field(which, &r.ToolVersion, &from.ToolVersion, perRound)
	field(which, &r.Versions, &from.Versions, perRound)
	field(which, &r.Terms, &from.Terms, perRound)
	field(which, &r.Digest, &from.Digest, perRound)
	field(which, &r.KeyDigest, &from.KeyDigest, perRound|erasedUnlessHolding)
	field(which, &r.RequestText, &from.RequestText, perRound|erased)
	field(which, &r.Args, &from.Args, perRound|erased)
	field(which, &r.SealedArgs, &from.SealedArgs, perRound|erased)
	field(which, &r.SecretSum, &from.SecretSum, perRound|erased)
	field(which, &r.Asked, &from.Asked, perRound|erased)
	field(which, &r.Within, &from.Within, perRound)
	field(which, &r.SeparateFrom, &from.SeparateFrom, perRound)

	// Who allowed it, and at what cost.
	field(which, &r.Rule, &from.Rule, perRound)
	field(which, &r.PolicyVersion, &from.PolicyVersion, perRound)
	field(which, &r.Approval, &from.Approval, perRound)
	field(which, &r.Drafter, &from.Drafter, perRound)
	field(which, &r.DraftDigest, &from.DraftDigest, perRound)
	field(which, &r.Charges, &from.Charges, perRound|erasedIfSucceeded)
	field(which, &r.Charged, &from.Charged, perRound|erasedIfSucceeded)
	field(which, &r.Submission, &from.Submission, perAttempt)
	field(which, &r.Revalidate, &from.Revalidate, perAttempt)

	// What was sent, and how it ended.
	field(which, &r.State, &from.State, perRound)
	field(which, &r.IdempotencyKey, &from.IdempotencyKey, perRound)
	field(which, &r.KeyRound, &from.KeyRound, perRound)
	field(which, &r.Attempts, &from.Attempts, perRound)
	field(which, &r.Spent, &from.Spent, perRound)
	field(which, &r.RemoteID, &from.RemoteID, perRound)
	field(which, &r.Copies, &from.Copies, perRound)
	field(which, &r.Erased, &from.Erased, perRound)
	field(which, &r.Wake, &from.Wake, perRound)
	field(which, &r.FirstSent, &from.FirstSent, perRound|erasedIfSucceeded)
	field(which, &r.Reason, &from.Reason, perRound|erased)
	field(which, &r.Output, &from.Output, perRound|erased)
	field(which, &r.SealedOutput, &from.SealedOutput, perRound|erased)
	field(which, &r.Settled, &from.Settled, perRound|erased)

	// The claim, the doubt and the pacing of work that has not ended.
	field(which, &r.Token, &from.Token, perAttempt)
	field(which, &r.Deadline, &from.Deadline, perAttempt)
	field(which, &r.Lease, &from.Lease, perAttempt)
	field(which, &r.Doubted, &from.Doubted, perAttempt)
	field(which, &r.Searched, &from.Searched, perAttempt)
	field(which, &r.Barred, &from.Barred, perAttempt)
	field(which, &r.Nested, &from.Nested, perAttempt)
	field(which, &r.Partial, &from.Partial, perAttempt)
	field(which, &r.Ended, &from.Ended, perAttempt)
	field(which, &r.Tries, &from.Tries, perAttempt)
	field(which, &r.Visits, &from.Visits, perAttempt)
	field(which, &r.NotBefore, &from.NotBefore, perAttempt)
	field(which, &r.Revisit, &from.Revisit, perAttempt)
	field(which, &r.Attended, &from.Attended, perAttempt)
	field(which, &r.Overdue, &from.Overdue, perAttempt)

	// Who knows. A round can end twice, as when a success is undone, and having
	// heard the first ending is not having heard the second.
	field(which, &r.Heard, &from.Heard, perAttempt)
	field(which, &r.Known, &from.Known, perAttempt)
	field(which, &r.Pinned, &from.Pinned, perAttempt)
	field(which, &r.Told, &from.Told, perRound)
	field(which, &r.Holds, &from.Holds, perRound)
	field(which, &r.HoldEnd, &from.HoldEnd, perRound|erasedUnlessHolding)
	field(which, &r.ConfirmRepeats, &from.ConfirmRepeats, perRound)
	field(which, &r.RepeatsUntil, &from.RepeatsUntil, perRound)
	field(which, &r.Place, &from.Place, perRound)
	field(which, &r.Promised, &from.Promised, perRound)

	// Transactions.
	field(which, &r.Transaction, &from.Transaction, perRound)
	field(which, &r.Steps, &from.Steps, perRound)
	field(which, &r.Undoes, &from.Undoes, perRound)
	field(which, &r.Bound, &from.Bound, perRound)
	field(which, &r.Aborted, &from.Aborted, perRound)
	field(which, &r.Closed, &from.Closed, perRound)
	field(which, &r.Reverses, &from.Reverses, perRound|erased)
}

// field is one line of the table in take.
func field[T any](which lifetime, to, from *T, life lifetime) {
	if which&life != 0 {
		*to = *from
	}
}
