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
	Doubled   int
	Lapsed    int // attempts whose owner went silent
	Unknown   int // intents left for a person, all of tools that give no proof of absence
	Overtaken int // PUTs flagged because an earlier round ended after a later one began
	Replies   map[execlayer.Status]int
}

// atRest reports whether r is as finished as its tool allows.
func atRest(r ledger.Record) bool {
	if r.State == ledger.Unknown {
		return r.Flag == ledger.FlagUnknown && (r.Tool == bare || r.Tool == findable)
	}
	// A slow attempt of a PUT's earlier round may have overwritten a later one, and a person is told.
	overtaken := r.Flag == ledger.FlagContradicted && r.Tool == idempotent && r.Round > 1
	return r.State.Settled() && (r.Flag == "" || overtaken)
}

// judge compares the effects with every reply and with the final records.
func (s *Service) judge(records []ledger.Record) (Figures, error) {
	f := Figures{Intents: len(records), Sends: s.sends, Replies: map[execlayer.Status]int{}}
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
		if n := len(s.effects[in.Order]); n > 1 && r.Tool != idempotent { // each round of a PUT is asked for afresh
			f.Doubled++
			blame(in.Order, "doubled: %+v", r.History)
		}
		e, applied := s.underKey(in.Order, r.IdempotencyKey)
		succeeded := r.State == ledger.Succeeded
		if !atRest(r) || r.State.Settled() && succeeded != applied || succeeded && !e.gave(r.Output) {
			blame(in.Order, "it ended %s, with flag %q and output %s: %+v", r.State, r.Flag, r.Output, r.History)
		}
	}
	for order, effects := range s.effects {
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

func (f *Figures) count(r ledger.Record) {
	if r.State == ledger.Unknown {
		f.Unknown++
	} else if r.Flag != "" {
		f.Overtaken++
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
		return !caused && (put || !some(func(e effect) bool { return e.Sent.Before(r.Job.Issued) }))
	case execlayer.Unavailable:
		return !caused
	default:
		return r.Reply.Status == execlayer.Unknown || r.Reply.Status == execlayer.Pending
	}
}
