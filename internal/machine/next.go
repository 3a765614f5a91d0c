package machine

import (
	"hash/fnv"
	"time"

	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

// next is the table of what a session may do with a record. The first case that
// matches wins, and an empty case means that the session rests.
func (t *transition) next() Action {
	s, status := t.session, t.Status(t.now)
	inDoubt := t.State == ledger.Unknown || t.overran(t.now)
	sendAt := later(t.NotBefore, t.Latest)
	do := Rest
	switch {
	case s.Caller != nil && t.replacedStatus(s.Caller) != "":
		return Action{Do: Rest, Status: t.replacedStatus(s.Caller)}
	case t.claimed:
		// Once stored, a claim says that the tool may have run, so it must be seen through.
		do = Run
	case !s.Drives, s.Stop, t.postponed, t.Tool == TransactionTool:
		// This session may do no work. A transaction has no tool to run.
	case s.Caller == nil && t.passed(t.recheckAt()):
		do = Recheck
	case !t.inProgress():
	case s.Caller == nil && t.now.Before(t.Attended):
		// The worker leaves alone what a live caller is driving.
	case t.State == ledger.Accepted:
		// The service has it, so there is nothing to send. It is only asked for news.
		if t.passed(t.workAt()) && s.Looked != t.Serial && s.Sent == 0 {
			do = Look
		}
	case inDoubt && t.Terms.Lookup && s.Looked != t.Serial:
		// In doubt, look first: a lookup can settle it, and cannot cause an effect.
		do = Look
	case t.State == ledger.Running:
		// One attempt at a time. A second caller waits for the first one's result.
		if s.Caller != nil && s.Caller.Left == "" && !inDoubt {
			do = Watch
		}
	case s.NoSend, s.Sent >= t.Terms.Attempts:
	case inDoubt && (t.Barred && s.Caller == nil || !later(t.now, sendAt).Before(t.resendUntil())):
		// In doubt, send again only while the service is sure to drop a repeat.
	case !t.now.Before(sendAt):
		do = Send
	case s.Caller != nil && sendAt.Sub(t.now) <= t.Terms.Max:
		// A caller waits out a short pause. A longer one is left to the worker.
		return Action{Do: Wait, Until: sendAt, Status: status}
	}
	if do != Rest {
		return Action{Do: do, Status: status}
	}
	if s.Drives && s.Caller == nil && !s.Stop && t.passed(t.workAt()) {
		t.putOff(time.Time{}) // the worker found nothing to do, and must not spin
	}
	return Action{Do: Rest, Until: t.newsAt(), Status: status}
}

// replacedStatus returns what a caller is told if the record has left its round
// behind, and otherwise "". It keeps a slow caller from being given the result of
// someone else's arguments. If its round ended without effect and the same thing
// was asked for again, the caller follows the new round.
func (r *Record) replacedStatus(c *Caller) Status {
	if c.Round == 0 || c.Round == r.Round || c.Round > r.Won {
		if r.Matches(c.Digest) {
			return ""
		}
		return Replaced
	}
	// The caller's round, or one after it, has succeeded, and the record has moved on.
	switch sameValue := r.Won == r.Round && r.Matches(c.Digest); {
	case sameValue && r.Terms.Idempotent:
		return ""
	case c.Round == r.Won, c.Round > r.Lost:
		return AlreadyDone
	case sameValue:
		return ""
	}
	// The record no longer says how the caller's round ended, so do not guess.
	return Unknown
}

// inProgress reports whether the round has been let through and has not ended.
func (r *Record) inProgress() bool {
	return !r.Closed && (r.State == ledger.Due || r.State == ledger.Running || r.State == ledger.Unknown || r.State == ledger.Accepted)
}

// overran reports whether an attempt is still running past its deadline. A tool
// that ignores its context may yet have its effect, so callers are told "unknown".
func (r *Record) overran(now time.Time) bool {
	return r.State == ledger.Running && r.Token != 0 && !now.Before(r.Deadline)
}

// expires returns when the request, or its approval, stops being good; zero is
// never. Repeating the call extends the request, but never the approval.
func (r *Record) expires() time.Time {
	if r.Terms.Expiry == 0 {
		return time.Time{}
	}
	end := r.Asked.Add(r.Terms.Expiry)
	if r.approved() {
		end = sooner(end, r.Approval.Expires)
	}
	return end
}

// resendUntil returns the time before which a send in doubt is harmless and
// still wanted. It is zero if there is none.
//
// A resend is harmless if the tool is idempotent, if the service still remembers
// the key, or if a lookup has shown that only nested writes, which replay, can
// have applied. After half an effect, it is safe once a lookup has seen all that
// is there, since the tool then sends only the rest.
func (r *Record) resendUntil() time.Time {
	switch k := r.Terms; {
	case r.Stray: // if the first send was lost, this one would add to the stray effect
	case k.Idempotent, r.partStands() && r.Searched && r.absenceCounts() && r.Tries < k.Attempts:
		return r.expires()
	case k.Dedupes > 0 && !r.Partial:
		// The attempt must end, and its request land, while the service still
		// knows the key. A resend that arrived just after would be a second effect.
		lastStart := r.FirstSent.Add(k.Dedupes).Add(-max(k.LookupLag, k.Timeout)).Add(-k.Timeout)
		return sooner(lastStart.Add(1), r.expires())
	}
	return time.Time{}
}

// mayResend reports whether the worker could still send r, in doubt, at or after from.
func (r *Record) mayResend(from time.Time) bool {
	return !r.Barred && later(from, r.NotBefore).Before(r.resendUntil())
}

// lastEnded returns the latest that any attempt ended. With no end recorded, that
// is when its owner, wherever it is, must have given up.
func (r *Record) lastEnded() time.Time {
	if r.Token == 0 {
		return r.Ended
	}
	return later(r.Ended, later(r.Deadline, r.Lease))
}

// visibleAt returns when a lookup would see the effect of every attempt so far.
func (r *Record) visibleAt() time.Time { return r.lastEnded().Add(r.Terms.LookupLag) }

// absenceCounts reports whether "not found" can ever prove that nothing happened.
// That takes a declared bound on the lookup's lag. For an effect that cannot be
// reversed, the price of a wrong bound is too high, and a person decides.
func (r *Record) absenceCounts() bool {
	return r.Terms.LookupLag > 0 && !r.Terms.LagWithdrawn && !r.Terms.Irreversible
}

// workAt returns when a worker that has the tool can do something for r; zero is
// never. A round in doubt that can be neither looked up nor resent has no such
// time: it waits for a person, and costs the worker nothing.
func (r *Record) workAt() time.Time {
	at := later(r.Revisit, r.Attended)
	switch {
	case !r.inProgress(), r.State == ledger.Running:
		return time.Time{}
	case r.Aborted, r.Terms.Lookup && (r.State == ledger.Unknown || r.State == ledger.Accepted):
		return at
	case r.State == ledger.Accepted:
		return time.Time{} // only a webhook or a person can settle it
	case r.State == ledger.Due, r.mayResend(later(at, r.Latest)):
		return later(at, r.NotBefore)
	}
	return time.Time{}
}

// newsAt returns when a caller might as well come back; zero if nobody can say.
// It is only advice, and coming back sooner is harmless.
func (t *transition) newsAt() time.Time {
	switch {
	case !t.postponedUntil.IsZero():
		return t.postponedUntil
	case t.State == ledger.Running && !t.overran(t.now):
		return t.Lease
	case t.State == ledger.Unknown && t.absenceCounts() && !t.mayResend(t.now) && t.now.Before(t.visibleAt()):
		return t.visibleAt()
	case t.workAt().IsZero():
		return time.Time{}
	}
	return later(t.workAt(), t.Latest)
}

// steadyVisits is how often work is put off by the tool's retry policy alone.
// After that the waits grow with the round's age, so that a record which nobody
// settles costs about a hundred visits in its first month, not thousands a day.
const steadyVisits = 20

// putOff sets when the worker comes back: no later than by, if that is set,
// nor than the moment that something new becomes possible.
func (t *transition) putOff(by time.Time) {
	t.Visits++
	wait := t.retryWait(t.Visits)
	if t.Visits > steadyVisits {
		wait = max(wait, t.stamp().Sub(t.Asked)/8)
	}
	t.Revisit, t.Change.Dirty = t.stamp().Add(wait), true
	for _, at := range []time.Time{by, t.NotBefore, t.searchableAt()} {
		if at.After(t.stamp()) {
			t.Revisit = sooner(t.Revisit, at)
		}
	}
}

// retryWait returns the wait after the nth failure. Its jitter comes from the ID,
// so intents that failed together do not retry together, and a step stays pure.
func (r *Record) retryWait(n int) time.Duration {
	h := fnv.New64a()
	h.Write([]byte(r.ID))
	return max(1, retry.Policy{Initial: r.Terms.Initial, Max: r.Terms.Max}.Backoff(n, h.Sum64()))
}
