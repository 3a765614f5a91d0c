package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// Figures is what a soak did.
type Figures struct {
	Kills     int
	Intents   int
	Sends     int // attempts that reached the service
	Effects   int // a PUT has one in each round
	Doubled   int // orders with more effects than were wanted, strays aside
	Confirmed int // intents that a caller confirmed to be a second wish
	Jobs      int // requests that the service accepted
	Strays    int // effects of requests that the network delivered twice
	Noticed   int // intents flagged for those
	Lapsed    int // attempts whose owner went silent
	Unknown   int // intents left for a person, all of tools that give no proof of absence
	Overtaken int // PUTs flagged because an earlier round ended after a later one began
	Replies   map[execlayer.Status]int
}

// atRest reports whether r is as finished as its tool allows.
func (s *Service) atRest(r ledger.Record) bool {
	if r.State == ledger.Unknown && r.Tool == findable {
		// With no lag declared, lookups go on for minutes before a person is called.
		var in arguments
		_ = json.Unmarshal(r.Args, &in) // the judge reports it
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.effects[in.Order]) == 0
	}
	if r.State == ledger.Unknown {
		return r.Flag == ledger.FlagUnknown && r.Tool == bare
	}
	// A slow attempt of a PUT's earlier round may have overwritten a later one, and a person is told.
	overtaken := r.Flag == ledger.FlagContradicted && r.Tool == idempotent && r.Round > 1
	return r.State.Settled() && (r.Flag == "" || overtaken || r.Flag == ledger.FlagDoubled && r.Tool == rechecked)
}

// judge compares the effects with every reply and with the final records.
func (s *Service) judge(records []ledger.Record) (Figures, error) {
	f := Figures{Intents: len(records), Sends: s.sends, Jobs: len(s.jobs), Replies: map[execlayer.Status]int{}}
	var broken []error
	blame := func(order int, format string, args ...any) {
		if len(broken) < 10 {
			broken = append(broken, fmt.Errorf("order %d, %s: %s; effects: %+v", order, toolOf(order), fmt.Sprintf(format, args...), s.effects[order]))
		}
	}
	recorded := map[int]bool{}
	for _, r := range records {
		var in arguments
		if err := json.Unmarshal(r.Args, &in); err != nil {
			return f, err
		}
		recorded[in.Order] = true
		f.count(r)
		if s.tooMany(in.Order) {
			f.Doubled++
			blame(in.Order, "doubled: %+v", r.History)
		}
		e, applied := s.underKey(in.Order, r.IdempotencyKey)
		succeeded := r.State == ledger.Succeeded
		if !s.atRest(r) || r.State.Settled() && succeeded != applied || succeeded && !s.gave(e, r.Output) {
			blame(in.Order, "it ended %s, with flag %q and output %s: %+v", r.State, r.Flag, r.Output, r.History)
		}
		if effects := s.effects[in.Order]; r.Flag == ledger.FlagDoubled && len(effects) < 2 {
			blame(in.Order, "it was flagged for one effect: %+v", r.History)
		}
	}
	for _, e := range s.unlisted(records) {
		blame(e.Order, "the second effect %d was not flagged", e.receipt)
	}
	for order, effects := range s.effects {
		f.Strays += len(effects) - len(intended(effects))
		if f.Effects += len(effects); !recorded[order] {
			blame(order, "it has no record")
		}
	}
	for _, r := range s.reports {
		if f.Replies[r.Reply.Status]++; !r.holds(s.effects[r.Job.Order]) {
			blame(r.Job.Order, "call %+v was falsely told %s (%s)", r.Job, r.Reply.Status, r.Reply.Message)
		}
	}
	return f, errors.Join(broken...)
}

// intended returns the effects that the layer's own requests had.
func intended(effects []effect) []effect {
	return slices.DeleteFunc(slices.Clone(effects), func(e effect) bool { return e.stray })
}

// tooMany reports whether an order had more effects than its user wanted.
func (s *Service) tooMany(order int) bool {
	wanted := 1
	if _, second := s.wishes[order]; second {
		wanted++
	}
	return len(intended(s.effects[order])) > wanted && toolOf(order) != idempotent // each round of a PUT is asked for afresh
}

// unlisted returns the stray effects that no record lists as doubled.
func (s *Service) unlisted(records []ledger.Record) (strays []effect) {
	listed := map[string]bool{}
	for _, r := range records {
		for _, id := range r.RemoteIDs {
			listed[r.ID+id] = r.Flag == ledger.FlagDoubled
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, effects := range s.effects {
		for _, e := range effects {
			if e.stray && !listed[e.Intent+strconv.Itoa(e.receipt)] {
				strays = append(strays, e)
			}
		}
	}
	return strays
}

// gave reports whether output is the receipt of first, or of a copy of it that a lookup may have found sooner.
func (s *Service) gave(first effect, output json.RawMessage) bool {
	return slices.ContainsFunc(s.effects[first.Order], func(e effect) bool { return e.Key == first.Key && e.gave(output) })
}

func (f *Figures) count(r ledger.Record) {
	switch {
	case r.State == ledger.Unknown:
		f.Unknown++
	case r.Flag == ledger.FlagDoubled:
		f.Noticed++
	case r.Flag != "":
		f.Overtaken++
	}
	if r.SeparateFrom != "" {
		f.Confirmed++
	}
	for _, e := range r.History {
		if e.Kind == ledger.EventLapsed {
			f.Lapsed++
		}
	}
}

func (e effect) gave(output json.RawMessage) bool { return string(output) == strconv.Itoa(e.receipt) }

// holds reports whether a reply is true, given all the effects that its order ever had.
func (r report) holds(effects []effect) bool {
	some := func(f func(effect) bool) bool { return slices.ContainsFunc(effects, f) }
	caused := some(func(e effect) bool { return e.Call == r.Job.Call })
	put := toolOf(r.Job.Order) == idempotent
	switch r.Reply.Status {
	case execlayer.Succeeded:
		return some(func(e effect) bool { return e.gave(r.Reply.Output) && !e.applied.After(r.at) })
	case execlayer.AlreadyDone: // a PUT's next round has replaced the output
		return put && some(func(e effect) bool { return !e.applied.After(r.at) })
	case execlayer.Failed: // only another caller's later round may have an effect
		return !caused && (put || !some(func(e effect) bool { return e.Intent == r.Reply.IntentID && e.Sent.Before(r.Job.Issued) }))
	case execlayer.Held:
		earlier := some(func(e effect) bool { return e.Intent == r.Reply.IntentID && !e.applied.After(r.at) })
		return toolOf(r.Job.Order) == confirmed && !caused && (earlier || !r.Reply.Earlier.Done())
	case execlayer.Unavailable:
		return !caused
	default:
		return r.Reply.Status == execlayer.Unknown || r.Reply.Status == execlayer.Pending
	}
}
