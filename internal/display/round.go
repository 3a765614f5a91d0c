package display

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// Round is one round of an intent, in the shape of a record. A record describes
// only its latest round, so by itself it would say "it did not happen" of an
// order that was paid once and refused later.
type Round struct {
	ledger.Record
	// When is when its effect became known, or when it was last sent if that is not
	// known yet, or else its last event. So a webhook that adds an output does not move
	// an effect to another day, and nor do the lookups of one that may have happened.
	When time.Time
	// Effect means that it happened, whether or not it was reversed later.
	Effect bool
	// Earlier means that a later round has replaced it. Only what History kept of it is set.
	Earlier bool
}

// Rounds returns each earlier round of r that had an effect, oldest first, and
// then the latest round. It knows only what r's History holds: see [Restore].
func Rounds(r ledger.Record) []Round {
	happened, replaced := roundsIn(r.History)
	var rounds []Round
	for _, n := range pastEffects(happened, replaced, r.Round) {
		when, dated := happened[n]
		if !dated { // History has left that event out
			when = replaced[n].Time
		}
		rounds = append(rounds, Round{pastRound(r, n, replaced[n], when), when, true, true})
	}
	latest := Round{Record: r, When: r.Updated, Effect: hadEffect(outcomeOf(r)) && !IsTransaction(r)}
	if when, ok := happened[r.Round]; ok && hadEffect(r.State) {
		latest.When = when
	} else if e, ok := lastOf(r, ledger.EventSent); ok && e.Round == r.Round && (r.State == ledger.Unknown || r.State == ledger.Accepted) {
		latest.When = e.Time
	}
	// A record keeps the IDs of a doubled effect into later rounds, whose own they are not.
	if e, ok := lastOf(r, ledger.EventDoubled); ok {
		if i := slices.IndexFunc(rounds, func(past Round) bool { return past.Round == e.Round }); i >= 0 {
			rounds[i].RemoteIDs, latest.RemoteIDs = r.RemoteIDs, nil
		}
	}
	return append(rounds, latest)
}

// pastRound returns what r's History says of round n, which the event end replaced.
func pastRound(r ledger.Record, n int, end ledger.Event, when time.Time) ledger.Record {
	past := ledger.Record{
		ID: r.ID, Tool: r.Tool, State: ledger.Succeeded, Round: n, Created: r.Created, Updated: when, Actor: r.Actor,
		Args: end.Args, RemoteID: replacedID(end), IdempotencyKey: machine.RoundKey(r.ID, n), Undoes: r.Undoes,
	}
	for _, e := range r.History {
		if e.Round != n {
			continue
		}
		if past.History = append(past.History, e); e.Kind == ledger.EventRequested {
			past.Actor, past.RequestID, past.Rule = execlayer.Actor{ID: e.Actor, Tenant: r.Actor.Tenant}, e.RequestID, e.Rule
		}
		if e.Kind == ledger.EventMarkedUndone || end.State == ledger.Undone {
			past.State = ledger.Undone
		}
	}
	return past
}

// replacedID returns the remote ID of the round that e replaced, if that had one.
func replacedID(e ledger.Event) string {
	if e.Kind != ledger.EventSuperseded || e.State == ledger.Draft || e.State == ledger.AwaitingApproval {
		return ""
	}
	return e.Detail
}

func lastOf(r ledger.Record, kind ledger.EventKind) (ledger.Event, bool) {
	for _, e := range slices.Backward(r.History) {
		if e.Kind == kind {
			return e, true
		}
	}
	return ledger.Event{}, false
}

// doubledEarlier returns the round that was last found doubled, if a later one has replaced it.
func doubledEarlier(r ledger.Record) (Round, bool) {
	if e, ok := lastOf(r, ledger.EventDoubled); ok {
		for _, past := range Rounds(r) {
			if past.Earlier && past.Round == e.Round {
				return past, true
			}
		}
	}
	return Round{}, false
}

// Latest returns the round that r describes.
func Latest(r ledger.Record) Round {
	rounds := Rounds(r)
	return rounds[len(rounds)-1]
}

func hadEffect(s ledger.State) bool { return s == ledger.Succeeded || s == ledger.Undone }

func isSuccess(k ledger.EventKind) bool {
	return k == ledger.EventSucceeded || k == ledger.EventFound || k == ledger.EventMarkedSucceeded || k == ledger.EventCommitted
}

// roundsIn returns, by round, when each first succeeded and the event that replaced it.
func roundsIn(history []ledger.Event) (happened map[int]time.Time, replaced map[int]ledger.Event) {
	happened, replaced = map[int]time.Time{}, map[int]ledger.Event{}
	heir := map[int]int{}
	for i, e := range history {
		if e.Kind == ledger.EventSuperseded {
			replaced[e.Round] = e
		}
		if !isSuccess(e.Kind) {
			continue
		}
		// The late success of an old round takes the place of a newer round that has
		// none. That is one effect, which the record keeps under the newer number.
		if i > 0 && history[i-1].Kind == ledger.EventSuperseded {
			if heir[e.Round] = history[i-1].Round; history[i-1].State == ledger.Accepted {
				heir[e.Round]++ // an accepted round keeps its number, since news of it is to come
			}
		}
		if n := max(e.Round, heir[e.Round]); happened[n].IsZero() {
			happened[n] = e.Time
		}
	}
	return happened, replaced
}

// pastEffects returns, in order, the rounds before latest that had an effect.
func pastEffects(happened map[int]time.Time, replaced map[int]ledger.Event, latest int) (rounds []int) {
	for n := range happened {
		rounds = append(rounds, n)
	}
	for n, e := range replaced {
		if hadEffect(e.State) {
			rounds = append(rounds, n)
		}
	}
	slices.Sort(rounds)
	return slices.DeleteFunc(slices.Compact(rounds), func(n int) bool { return n >= latest })
}

// HistoryHead is how many events a History keeps before those that it omits.
const HistoryHead = 16

// Forgetful reports whether r may have had effects that [Rounds] cannot tell of.
func Forgetful(r ledger.Record) bool {
	if r.Omitted > 0 && len(r.History) > HistoryHead {
		return r.History[HistoryHead-1].Round != r.History[HistoryHead].Round
	}
	return r.Round > 1 && (len(r.History) == 0 || r.History[0].Round > 1) // erased, now or before this round
}

// Restore returns r with the events that its History omits, if the audit trail
// still has them all. Otherwise it returns r as it is.
func Restore(ctx context.Context, l *execlayer.Layer, r ledger.Record) (ledger.Record, error) {
	if r.Omitted == 0 || !Forgetful(r) {
		return r, nil
	}
	// Events share times, so the trail is read from the start and cut by count.
	var stored []ledger.Event
	q := ledger.AuditQuery{IntentID: r.ID, After: r.History[0].Time.Add(-1), Before: r.History[HistoryHead].Time.Add(1)}
	for e, err := range l.Audit(ctx, q) {
		if err != nil {
			return r, err
		}
		if e.Kind != ledger.EventCalled {
			stored = append(stored, e)
		}
	}
	if gapEnd := HistoryHead + r.Omitted; len(stored) > gapEnd && stored[gapEnd].Time.Equal(r.History[HistoryHead].Time) {
		r.History, r.Omitted = slices.Concat(r.History[:HistoryHead], stored[HistoryHead:gapEnd], r.History[HistoryHead:]), 0
	}
	return r, nil
}

// Effect is a round that had an effect, as JSON gives it.
type Effect struct {
	IntentID       string          `json:"intent_id"`
	Round          int             `json:"round"`
	Tool           string          `json:"tool"`
	State          ledger.State    `json:"state"` // succeeded or undone
	Time           time.Time       `json:"time"`
	Tenant         string          `json:"tenant,omitempty"`
	Actor          string          `json:"actor"`
	Args           json.RawMessage `json:"args"` // null if erased, or an earlier round's and over 4 KiB
	RemoteID       string          `json:"remote_id"`
	RemoteIDs      []string        `json:"remote_ids,omitempty"` // if it was found doubled
	IdempotencyKey string          `json:"idempotency_key"`
}

// Effects returns those of rounds that had an effect.
func Effects(rounds []Round) (effects []Effect) {
	for _, r := range rounds {
		if r.Effect {
			effects = append(effects, Effect{IntentID: r.ID, Round: r.Round, Tool: r.Tool, State: r.State, Time: r.When,
				Tenant: r.Actor.Tenant, Actor: r.Actor.ID, Args: r.Args, RemoteID: r.RemoteID, RemoteIDs: r.RemoteIDs, IdempotencyKey: r.IdempotencyKey})
		}
	}
	return effects
}

// Filter selects rounds by how they ended and when. Its zero value selects all.
type Filter struct {
	States   []ledger.State // any of these
	From, To time.Time      // From is included, and To is not
}

// Query returns a query for every record that could have such a round. A record's
// last event can be any time after its effect, so To cannot narrow it.
func (f Filter) Query() ledger.Query {
	var q ledger.Query
	if !f.From.IsZero() {
		q.UpdatedAfter = f.From.Add(-1)
	}
	if !slices.ContainsFunc(f.States, ledger.State.Settled) {
		q.States = f.States // only the latest round can be open, and open records have an index
	}
	return q
}

// Rounds returns those of r's [Rounds] that f selects.
func (f Filter) Rounds(r ledger.Record) []Round {
	return slices.DeleteFunc(Rounds(r), func(r Round) bool {
		return len(f.States) > 0 && !slices.Contains(f.States, outcomeOf(r.Record)) || r.When.Before(f.From) || !f.To.IsZero() && !r.When.Before(f.To)
	})
}

// States lists every state.
func States() []ledger.State {
	return []ledger.State{ledger.Draft, ledger.AwaitingApproval, ledger.Due, ledger.Running, ledger.Accepted,
		ledger.Succeeded, ledger.Failed, ledger.Unknown, ledger.Rejected, ledger.Undone}
}
