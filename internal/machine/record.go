package machine

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// Record is a ledger.Record with the bookkeeping that the rules need. Fields
// with a wire number are the stored format: add to them, never renumber. Every
// field has a line in lifetime.go, which says when it is reset.
type Record struct {
	ledger.Record `wire:"1"`
	Version       ledger.Version // of the stored value; Absent for an intent that does not exist
	Change        Change         // what the last Step did

	// Times, and the tool's terms. They are stored so that a process without the
	// tool, such as the command line, reaches the same answers as one with it.
	Latest  time.Time `wire:"2"` // the latest time ever stored here
	Wake    time.Time `wire:"3"` // the earliest of Timers, as last stored
	Terms   Terms     `wire:"4"`
	Asked   time.Time `wire:"5"` // Expiry counts from here
	Settled time.Time `wire:"6"` // Retention counts from here

	// Digest stands for what the arguments mean, however they are spelt, and tells
	// a repeat from a conflict. Where Args or Output has secrets masked, the Sealed
	// field has the whole of it, encrypted.
	Digest       Digest `wire:"7"`
	KeyDigest    Digest `wire:"8"` // zero for a tool with no key fields
	SealedArgs   []byte `wire:"9"`
	SealedOutput []byte `wire:"10"`
	SecretSum    Digest `wire:"11"` // of the plain arguments' bytes, where Args is masked

	// The claim. Token names the attempt, and stays set until its end is recorded or
	// ceases to matter. Deadline is when the tool is told to stop. Lease is when its
	// process, if silent, is presumed dead.
	Token    uint64    `wire:"12"`
	Deadline time.Time `wire:"13"`
	Lease    time.Time `wire:"14"`

	// Doubt: whether an effect may exist that nobody has confirmed. Doubt about the
	// latest attempt is the state Unknown.
	Doubted   bool      `wire:"15"` // an attempt before the current one may have applied
	Spent     bool      `wire:"16"` // an attempt was refused or in doubt, so the key cannot start again
	Searched  bool      `wire:"17"` // a lookup found nothing, after the lag
	Barred    bool      `wire:"18"` // a resend was denied
	Nested    int       `wire:"50"` // the first serial under which a nested write may have applied
	FirstSent time.Time `wire:"19"`
	Ended     time.Time `wire:"20"` // the latest that any finished attempt ended

	// What is needed to judge a success that is reported late. Serial counts
	// attempts over all rounds, so it tells an old attempt from the present one.
	Serial    int `wire:"21"`
	Disproved int `wire:"22"` // attempts up to this serial were taken not to have applied
	Won       int `wire:"23"` // the latest round that has a success
	Lost      int `wire:"51"` // the latest round that was replaced without one

	// When the work is next taken up, and by whom. At Overdue a person is told.
	Tries     int       `wire:"24"` // attempts since it last started
	Visits    int       `wire:"25"` // times that it was put off since then
	NotBefore time.Time `wire:"26"` // no send until then
	Revisit   time.Time `wire:"27"` // when the worker comes back
	Attended  time.Time `wire:"28"` // a caller is presumed to wait until then
	Overdue   time.Time `wire:"29"`

	// Who knows how it ended. Until HoldEnd, an ending that the requester has not
	// heard holds similar calls: see [Holding].
	Heard   time.Time `wire:"30"` // when any caller first did
	Known   bool      `wire:"31"` // the actor who asked does
	Pinned  []string  `wire:"32"` // requests for which it stays unheard
	Holds   bool      `wire:"33"` // a retry of it could arrive as another intent
	HoldEnd time.Time `wire:"34"`

	// Asking the caller whether a repeat is meant: see twin.go. These stay zero for
	// a tool without ConfirmRepeats, so that an older program can read its records.
	// ConfirmRepeats is not one of the Terms, since index keys depend on it.
	ConfirmRepeats time.Duration `wire:"52"`
	RepeatsUntil   time.Time     `wire:"53"` // a success holds its twins until then, heard or not
	Place          time.Time     `wire:"54"` // when it began, made later than any twin before it
	Promised       bool          `wire:"55"` // a caller was told to come back for the ending, and has not

	// Reading the service back: see followup.go. These stay zero for a tool that does not.
	FollowUps []FollowUp `wire:"56"` // oldest first
	Copies    int        `wire:"57"` // how many effects a lookup found, if more than one
	Doubled   int        `wire:"58"` // the round that RemoteIDs belong to

	// Within is the tool that a proposal is nested in. It is stored beside the record.
	Within string

	// Who allowed it, and what it costs against limits.
	Drafter     string           `wire:"35"` // who asked, once a person has submitted it
	DraftDigest Digest           `wire:"36"`
	Submission  *Submission      `wire:"37"` // set from a submission until it has passed its checks
	Revalidate  bool             `wire:"38"` // Validate must run before the next claim
	Distrust    *ledger.Approval `wire:"39"` // since a rejection: whose approval any round needs
	Approvals   int              `wire:"40"` // approval requests ever made
	Charges     []Charge         `wire:"41"`
	Charged     bool             `wire:"42"` // the counters hold Charges now

	// What a person must be told.
	Alarm    ledger.Flag `wire:"43"` // a flag that only a person clears
	Stray    bool        `wire:"59"` // and an effect may stand that is not this round's: see contest.go
	Notices  int         `wire:"44"` // notices ever due
	NoticeAt time.Time   `wire:"45"` // the next try at the pending one

	// Transactions.
	Bound    bool    `wire:"46"` // a step whose transaction has not ended
	Aborted  bool    `wire:"47"`
	Closed   bool    `wire:"48"` // a person accepted what a rollback left behind
	Reverses Payload `wire:"49"` // of an undo: its step's output
}

// Digest is a SHA-256 sum.
type Digest [32]byte

// Payload is arguments or an output as stored.
type Payload struct {
	Shown  json.RawMessage `wire:"1"` // with secrets masked; nil if there is none to give
	Sealed []byte          `wire:"2"` // the whole, encrypted; nil if Shown hides nothing
}

// Change is what a step asks its caller to store and announce. The record, the
// debits and the refund go in one write, so a crash cannot part a claim from its
// charge. If Dirty is false, there is nothing to store.
type Change struct {
	Dirty  bool
	Began  bool // a call began a round, or started a failed one again
	Events []ledger.Event
	Debits []Charge
	Forced bool // the debits may exceed their limits
	Refund []Charge

	InTrail bool // set by the write, if it took Events to the audit trail too
}

// Exists reports whether the intent has ever been stored.
func (r *Record) Exists() bool { return r.Round > 0 }

// Done reports whether nothing more is expected to happen in this round.
func (r *Record) Done() bool { return r.State.Settled() || r.Closed }

// Asker is the actor whose call began this round. A person who submits a draft
// becomes its Actor, but it is still the drafter who might retry.
func (r *Record) Asker() string {
	if r.DraftDigest != (Digest{}) {
		return r.Drafter
	}
	return r.Actor.ID
}

// Matches reports whether a call with these arguments repeats this round, as it
// stands or as it was drafted.
func (r *Record) Matches(d Digest) bool { return d == r.Digest || d == r.DraftDigest }

// Edited reports whether a person changed what the drafter asked for.
func (r *Record) Edited() bool { return r.DraftDigest != Digest{} && r.DraftDigest != r.Digest }

// View returns the public form of r as of now. It stores nothing.
func View(r Record, now time.Time) ledger.Record {
	r, _, _ = Step(r, nil, Session{}, now)
	v := r.Record
	// A record written by a clock far ahead makes no progress until that time
	// comes. It would look merely slow, so say why.
	if v.Flag == "" && !r.Done() && r.Latest.Sub(now) > clockTolerance {
		v.Flag = ledger.FlagClock
	}
	v.History = slices.Clone(v.History)
	for i := range v.History {
		r.label(&v.History[i])
	}
	return v
}

// clockTolerance is how far hosts' clocks may differ before a person is told.
const clockTolerance = time.Minute

// label fills in the fields that a stored event leaves out, because they would
// be the same all through the history.
func (r *Record) label(e *ledger.Event) {
	e.IntentID, e.Tool, e.Tenant = r.ID, r.Tool, r.Actor.Tenant
	if e.Attempt > 0 {
		e.IdempotencyKey = RoundKey(r.ID, e.Round)
	}
}

// Terms are what a tool declares, as far as the rules need it. A record keeps
// the terms that it was sent under, so a process without the tool can judge it.
type Terms struct {
	// What makes it safe to send again in doubt. The service drops a repeated key
	// for Dedupes, or the tool is Idempotent, or a Lookup can find the effect,
	// which it is sure to see once LookupLag has passed.
	Dedupes      time.Duration `wire:"1"`
	Idempotent   bool          `wire:"2"`
	Lookup       bool          `wire:"3"`
	LookupLag    time.Duration `wire:"4"`
	Irreversible bool          `wire:"5"`
	// How long an attempt may run, a request stays good, and an ended record keeps its content.
	Timeout   time.Duration `wire:"6"`
	Expiry    time.Duration `wire:"7"` // zero: none
	Retention time.Duration `wire:"8"`
	// The retry policy: how many attempts, and the first and longest wait between them.
	Attempts int           `wire:"9"`
	Initial  time.Duration `wire:"10"`
	Max      time.Duration `wire:"11"`
	// What else a process without the tool must know.
	Notify       bool     `wire:"12"` // the application has a hook
	SecretArgs   []string `wire:"13"`
	SecretOutput []string `wire:"14"`
	NoOutput     bool     `wire:"15"` // the output type is struct{}
	LagWithdrawn bool     `wire:"16"` // one deploy declared LookupLag, or the lookup, and another did not: it is waited out, and proves nothing
	// How long after a round ends its lookup is asked for the last time. Zero: never.
	Recheck time.Duration `wire:"17"`
}

// tighten returns today's terms, with each guarantee no stronger than it was in t.
//
// Say a refund was sent without a key, and a later deploy declares that the tool's
// service drops repeats. That is no help to the request already sent, and a resend
// on the strength of it would pay twice. Likewise a lookup that a deploy adds
// may search for a tag which a request that was already sent does not carry.
func (t Terms) tighten(today Terms, sent bool) Terms {
	today.Dedupes = min(t.Dedupes, today.Dedupes)
	today.Idempotent = t.Idempotent && today.Idempotent
	today.Irreversible = t.Irreversible || today.Irreversible
	today.Timeout = max(t.Timeout, today.Timeout)
	today.Expiry = min(t.Expiry, today.Expiry)
	today.Notify = t.Notify || today.Notify
	today.LagWithdrawn = t.LagWithdrawn || (t.LookupLag == 0) != (today.LookupLag == 0) || sent && today.Lookup && !t.Lookup
	today.LookupLag = max(t.LookupLag, today.LookupLag)
	return today
}

// expiryOrDay returns Expiry, for a wait that must end. An undo has none, and nor has an erased record.
func (t Terms) expiryOrDay() time.Duration { return cmp.Or(t.Expiry, 24*time.Hour) }
