// Package retry lets a tool say what an error proves, and how to space its
// attempts. It never sleeps and never retries by itself.
//
// An unmarked error, a timeout or a panic from a write means that the outcome
// is unknown. Only [NotApplied], [Refused] and [RefusedUnderKey] say otherwise,
// so use them only on proof: a wrong mark can cause a second effect. [Accepted]
// and [Partial] say that the effect has begun and is not finished.
//
// A mark changes neither an error's text nor what [errors.Is] and [errors.As]
// find, and survives wrapping with %w. Of several marks on one chain, the
// outermost counts. An error made of several, by [errors.Join] or more than one
// %w, proves only what every one of them proves; mark the whole to say more.
package retry

import (
	"math/rand/v2"
	"time"

	"example.com/execlayer/internal/mark"
)

// NotApplied marks err as proof that this attempt did nothing, and that another
// may work. It says nothing of earlier attempts. It returns nil for nil.
func NotApplied(err error) error { return mark.With(err, mark.NotApplied, 0) }

// Refused marks err as proof that this attempt did nothing, and that another
// will not help. It says nothing of earlier attempts. It returns nil for nil.
func Refused(err error) error { return mark.With(err, mark.Refused, 0) }

// RefusedUnderKey marks err as a refusal that the service has stored under the
// idempotency key: no attempt with that key did or will apply. It returns nil
// for nil.
func RefusedUnderKey(err error) error { return mark.With(err, mark.RefusedUnderKey, 0) }

// Accepted returns the error with which Run or Lookup says that the service has
// taken the request, and will say later how it ended: a 202, a queued job, a
// pending payment. The caller hears Pending, and the request is never sent again.
// A lookup or a webhook settles it. The remoteID is the service's name for the
// job, and may be empty.
func Accepted(remoteID string) error {
	return mark.With(&mark.Job{RemoteID: remoteID}, mark.Accepted, 0)
}

// Partial marks err as a lookup's word that some of the effect is there and
// some is not, as with a batch that stopped halfway. Its text is shown to the
// caller. From then on only a person can fail the round. After LookupLag it may be
// sent again, and Run must then send only what is missing. It returns nil for nil.
func Partial(err error) error { return mark.With(err, mark.Partial, 0) }

// After asks for a wait of at least d before any further attempt. It proves
// nothing, and keeps any mark that err has. It returns nil for nil.
func After(err error, d time.Duration) error { return mark.With(err, mark.None, d) }

// Policy bounds and spaces attempts. The zero value is ready to use.
type Policy struct {
	Attempts int           // the most that one call makes; zero means 3
	Initial  time.Duration // the wait after the first, which then doubles; zero means 200ms
	Max      time.Duration // caps every wait, the first too; zero means 10s
}

// Backoff returns the wait after the given attempt, counted from 1. Jitter takes
// off up to half, and is a pure function of seed and attempt: give each
// operation its own seed, so that those that failed together return apart.
func (p Policy) Backoff(attempt int, seed uint64) time.Duration {
	if p.Initial <= 0 {
		p.Initial = 200 * time.Millisecond
	}
	if p.Max <= 0 {
		p.Max = 10 * time.Second
	}
	doublings := max(attempt, 1) - 1
	wait := p.Max
	if p.Initial <= p.Max>>doublings {
		wait = p.Initial << doublings
	}
	jitter := rand.NewPCG(seed, uint64(doublings)).Uint64() % uint64(wait/2+1)
	return wait - time.Duration(jitter)
}
