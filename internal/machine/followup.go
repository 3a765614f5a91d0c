package machine

import (
	"slices"
	"time"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// A FollowUp is a round of which the service may yet have news: one that it accepted,
// or one that is due a recheck. It outlives the round, since a webhook or a late
// effect can come after the agent has asked again. Without it, round 1's news
// would be taken for round 2's.
type FollowUp struct {
	Round int    `wire:"1"`
	Key   string `wire:"2"`

	Accepted bool   `wire:"3"`
	RemoteID string `wire:"4"`

	// The rechecks: the next, zero if there is none, and the last.
	Next     time.Time `wire:"5"`
	Last     time.Time `wire:"6"`
	Failures int       `wire:"7"` // in a row
	Copies   int       `wire:"8"` // the most effects that a person has been told of

	// Once another round has replaced it: how it stands, and its record as it was,
	// encoded, without its history. Retention erases that.
	State    ledger.State `wire:"9"`
	Was      []byte       `wire:"10"`
	Refunded bool         `wire:"11"` // the charges in Was have been given back
}

// Bounds on what one record follows. The oldest makes way.
const (
	maxFollowUps     = 64
	maxFollowedBytes = 16 << 20
)

func (r *Record) followUp(key string) (FollowUp, bool) {
	return r.findFollowUp(func(w FollowUp) bool { return w.Key == key })
}

func (r *Record) followUpOf(round int) (FollowUp, bool) {
	return r.findFollowUp(func(w FollowUp) bool { return w.Round == round && w.Key != r.IdempotencyKey })
}

func (r *Record) findFollowUp(match func(FollowUp) bool) (FollowUp, bool) {
	if i := slices.IndexFunc(r.FollowUps, match); i >= 0 {
		return r.FollowUps[i], true
	}
	return FollowUp{}, false
}

// ownFollowUp returns the follow-up of the present round, which may not be stored yet.
func (r *Record) ownFollowUp() FollowUp {
	w, _ := r.followUp(r.IdempotencyKey)
	w.Round, w.Key, w.State, w.Was, w.Refunded = r.keyRound(), r.IdempotencyKey, "", nil, false
	return w
}

// keyRound returns the number under which the present round began, and by which a
// search for its key names it. Late news can bring a round back under a later one.
func (r *Record) keyRound() int {
	for round := r.Round; round > 0; round-- {
		if RoundKey(r.ID, round) == r.IdempotencyKey {
			return round
		}
	}
	return r.Round
}

// setFollowUp stores w, or drops it if there is nothing left to wait for.
func (t *transition) setFollowUp(w FollowUp) {
	t.FollowUps = slices.DeleteFunc(slices.Clone(t.FollowUps), func(o FollowUp) bool { return o.Key == w.Key })
	if w.Accepted || !w.Next.IsZero() {
		t.FollowUps = append(t.FollowUps, w)
		slices.SortStableFunc(t.FollowUps, func(a, b FollowUp) int { return a.Round - b.Round })
	}
	if len(t.FollowUps) == 0 {
		t.FollowUps = nil
	}
	t.Change.Dirty = true
}

// keepFollowing keeps what the present round's follow-up needs, as another round replaces it.
func (t *transition) keepFollowing() {
	w, ok := t.followUp(t.IdempotencyKey)
	if !ok {
		return
	}
	if w.State = t.State; !t.Erased {
		was := t.Record
		was.History, was.FollowUps, was.Output, was.SealedOutput = nil, nil, nil, nil
		w.Was = wire.Marshal(&was)
	}
	t.setFollowUp(w)
	size := 0
	for i, w := range slices.Backward(t.FollowUps) {
		if size += len(w.Was); len(t.FollowUps)-i > maxFollowUps || size > maxFollowedBytes {
			t.log(ledger.Event{Kind: ledger.EventLookupFailed, Round: w.Round, Detail: "so many rounds have followed it that it is no longer followed"})
			t.FollowUps = t.FollowUps[i+1:]
			return
		}
	}
}

// followed returns w's round as a record, and whether its arguments are still known.
func (r *Record) followed(w FollowUp) (Record, bool) {
	if w.Key == r.IdempotencyKey {
		return *r, !r.Erased
	}
	var was Record
	known := w.Was != nil && wire.Unmarshal(w.Was, &was) == nil
	was.ID, was.Round, was.IdempotencyKey, was.State = r.ID, w.Round, w.Key, w.State
	return was, known
}

// notePastEnding notes how an earlier round ended, if it is followed.
func (t *transition) notePastEnding(from *Record, state ledger.State) {
	// A success that was taken back is not revived by word that it once happened.
	if w, ok := t.followUp(from.IdempotencyKey); ok && w.Key != t.IdempotencyKey && w.State != ledger.Undone {
		w.State = state
		t.setFollowUp(w)
	}
}

// lateSuccess takes the news that a followed round had its effect.
func (t *transition) lateSuccess(w FollowUp, res Result, event ledger.Event) {
	from, known := t.followed(w)
	if known || w.Key == t.IdempotencyKey {
		t.succeed(&from, res, event)
	}
	if w.Key != t.IdempotencyKey {
		// Another round stands, or this one's arguments are gone. A person must look.
		t.contradict()
		if !known {
			t.notePastEnding(&from, ledger.Succeeded)
			t.log(event)
		}
	}
}

// eraseFollowUps drops the arguments that earlier rounds kept, and with them any recheck.
func (t *transition) eraseFollowUps() {
	for _, w := range t.FollowUps {
		w.Was, w.Next = nil, time.Time{}
		t.setFollowUp(w)
	}
}

// RoundWith returns the round that owns a remote id, or zero.
func (r *Record) RoundWith(remoteID string) int {
	if remoteID == r.RemoteID {
		return r.Round
	}
	for _, w := range slices.Backward(r.FollowUps) {
		if w.RemoteID == remoteID && w.Key == r.IdempotencyKey {
			return r.Round
		} else if w.RemoteID == remoteID {
			return w.Round
		}
	}
	if slices.Contains(r.RemoteIDs, remoteID) {
		return r.Doubled
	}
	return 0
}

// AwaitedIDs returns the remote ids that a webhook is likely to ask for.
func (r *Record) AwaitedIDs() []string {
	ids := slices.Clone(r.RemoteIDs)
	for _, w := range r.FollowUps {
		if w.Accepted {
			ids = append(ids, w.RemoteID)
			if w.Key == r.IdempotencyKey {
				ids = append(ids, r.RemoteID) // the finished effect may have another id than its job
			}
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" })
}
