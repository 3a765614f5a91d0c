package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// wish is a user who wants one thing, and then perhaps another just like it.
type wish struct {
	asked   []time.Duration // when they asked for each
	settled []string        // the intent that they took for each but the last
}

func (u *wish) wantedBy(at time.Duration) int {
	if u == nil {
		return 1
	}
	n, _ := slices.BinarySearch(u.asked, at+1)
	return n
}

// customer is a chat with a tool that has ConfirmRepeats. Turns die after the
// reply, and the user says "try again" in any request or conversation. The model
// confirms only to get past an intent that the user took for an earlier wish.
// Several tabs of one user can be at it together.
func (w *world) customer(k kind, op string, tab int) {
	o, request := order{Op: op, Amount: 100}, execlayer.Request{ID: op, Conversation: op}
	w.mu.Lock()
	if w.wishes[op] == nil {
		w.wishes[op] = &wish{asked: []time.Duration{w.now()}}
	}
	u := w.wishes[op]
	w.mu.Unlock()
	passes := map[string]string{} // the success that each receipt was given for
	for n := 0; n < 8-2*tab && w.stormy(); n++ {
		o.Nonce = fmt.Sprintf("%s/%d/%d", op, tab, n)
		d := w.dice(o.Nonce)
		o.Review = d.IntN(6) == 0
		reply, heard := w.try(d, k, o, request)
		// A success that the ledger has yet to store is still in doubt there, and rightly holds.
		if heard && reply.Status == execlayer.Held && reply.Earlier.Done() && reply.IntentID == passes[o.Receipt] {
			w.violate("%s was held by the success that its receipt clears", o.Nonce)
		}
		// A job's success can be taken back, and its intent then begins another round.
		if reply.Receipt != "" && (reply.Status.Done() || reply.Earlier.Done()) && !k.accepts {
			passes[reply.Receipt] = reply.IntentID
		}
		pause := d.upTo([]time.Duration{10 * time.Millisecond, time.Second, 3 * time.Second}[d.IntN(3)])
		if heard && d.fault(250) {
			w.note("fault: turn died", o.Nonce)
		} else if heard && w.movesOn(u, d, reply) && reply.Receipt != "" && !tellsOfOthers(reply) {
			o.Receipt = reply.Receipt
		}
		switch d.IntN(8) {
		case 0, 1:
			request.ID = o.Nonce
		case 2:
			request = execlayer.Request{ID: o.Nonce, Conversation: o.Nonce}
			o.Receipt = ""
		case 3:
			o.Receipt = []string{"", "bcdfghjkmn", o.Receipt}[d.IntN(3)] // forgotten, or made up
		}
		time.Sleep(pause)
	}
}

// movesOn reports whether the intent in a reply belongs to an earlier wish than
// the user's latest. Hearing of it may be what makes them ask for the next, even
// if it has not ended.
func (w *world) movesOn(u *wish, d dice, reply execlayer.Reply) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(u.settled, reply.IntentID) {
		return true
	}
	done, open := reply.Status.Done() || reply.Earlier.Done(), reply.Status.Open() || reply.Earlier.Open()
	if reply.IntentID == "" || !done && !open || d.IntN(3) > 0 && !done || d.IntN(3) == 0 {
		return false
	}
	u.settled, u.asked = append(u.settled, reply.IntentID), append(u.asked, w.now())
	return true
}

// tellsOfOthers reports whether a reply quotes more intents than the one that it names.
// Its receipt clears them all, and one of them may be the user's latest wish.
func tellsOfOthers(reply execlayer.Reply) bool { return strings.Count(reply.Message, `"nonce"`) > 1 }

// insist repeats one call from ever new conversations, whatever it is told. Each
// is a wish of its own, and only a doubt, a job or a rejection must stop it.
func (w *world) insist(k kind, op string) {
	for n := 0; n < 5 && w.stormy(); n++ {
		o := order{Op: op, Amount: 100, Nonce: fmt.Sprintf("%s/%d", op, n)}
		d := w.dice(o.Nonce)
		o.Review = d.IntN(4) == 0
		w.try(d, k, o, execlayer.Request{ID: o.Nonce, Conversation: o.Nonce})
		time.Sleep(d.upTo([]time.Duration{time.Second, expiry + time.Second}[d.IntN(2)]))
	}
}

// doubt is the time in which nobody can have known how an intent ended: from when
// the layer said so until the service or a person first gave any word of it.
type doubt struct {
	since, answered time.Duration
	lapsed          int // the attempt whose lapse began it
}

func (w *world) doubtOf(intent string) *doubt {
	if w.doubts[intent] == nil {
		w.doubts[intent] = &doubt{}
	}
	return w.doubts[intent]
}

// watchDoubt notes when a doubt begins. An accepted job counts where no receipt can get past it.
func (w *world) watchDoubt(e ledger.Event) {
	if e.Kind == ledger.EventInDoubt || e.Kind == ledger.EventLapsed || e.Kind == ledger.EventAccepted && !w.kindOf(e.Tool).confirms {
		w.mu.Lock()
		defer w.mu.Unlock()
		if d := w.doubtOf(e.IntentID); d.since == 0 {
			if d.since = w.now(); e.Kind == ledger.EventLapsed {
				d.lapsed = e.Attempt
			}
		} else if e.Kind == ledger.EventInDoubt && e.Attempt == d.lapsed {
			// Its process was alive, and a renewal may have taken the lapse back.
			d.since, d.lapsed = w.now(), 0
		}
	}
}

// answer notes that there has been word of an intent, which could end its doubt.
func (w *world) answer(intent string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if d := w.doubtOf(intent); d.answered == 0 {
		d.answered = w.now()
	}
}

// rejection is a person's "no" to an order, until they approve one like it.
type rejection struct {
	order
	at, lifted time.Duration
}

func (w *world) liftRejections(o order) {
	for i := range w.rejections {
		if r := &w.rejections[i]; r.lifted == 0 && r.Op == o.Op {
			r.lifted = w.approved[o.Nonce]
		}
	}
}

// checkTwins checks that no call got round a twin in doubt or a rejection.
func (w *world) checkTwins() {
	within := func(from, until, asked, sent time.Duration) bool {
		return from > 0 && asked > from && (until == 0 || sent < until)
	}
	for _, c := range w.calls {
		if d := w.doubts[c.reply.IntentID]; d != nil && c.reply.Status == execlayer.Held && within(d.since, d.answered, c.began, c.ended) {
			w.note("checked: call after a doubt")
		}
	}
	for _, r := range w.service.requests {
		if r.undo || r.kind == hotel {
			continue
		}
		asked := w.asked[r.Nonce]
		for _, twin := range w.service.requests {
			d := w.doubts[twin.intent]
			if d != nil && twin.intent != r.intent && twin.Op == r.Op && twin.Words == r.Words && !twin.undo &&
				twin.began < d.since && within(d.since, d.answered, asked, r.began) {
				w.violate("%s was sent while its twin %s was in doubt", r.Nonce, twin.Nonce)
			}
		}
		for _, no := range w.rejections {
			if no.Op != r.Op || no.Words != r.Words || asked < no.at {
				continue
			}
			if w.note("checked: call after a rejection"); within(no.at, no.lifted, asked, r.began) {
				w.violate("%s was sent with no approval, after its twin %s was rejected", r.Nonce, no.Nonce)
			}
		}
	}
}
