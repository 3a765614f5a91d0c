package console

import (
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// verdict is what a page says of the action that led to it. It is worked out
// afresh from the history at each refresh, so no link can make it claim what did
// not happen, and it goes once it is no longer about the request on the page.
type verdict struct {
	Done     string   // what the person did
	Checking bool     // that was a submission, which the application may yet turn back
	Problem  *problem // or why it was not done
	Typed    typed    // what they wrote, if it has not been stored
}

func verdictOn(r ledger.Record, actor string, q url.Values, s slip) verdict {
	if at, err := strconv.Atoi(q.Get("refused")); err == nil && s.owner != "" {
		return verdict{Problem: refusalOf(r, at, s.problem), Typed: s.typed}
	}
	var v verdict
	at, err := strconv.Atoi(q.Get("done"))
	if err != nil {
		return v
	}
	var own ledger.Event
	for i, e := range display.Since(r, at) {
		switch {
		case i == at && e.Actor == actor && display.ByPerson(e):
			own, v = e, verdict{Done: display.Headline(e) + ".", Checking: e.Kind == ledger.EventSubmitted}
		case e.Kind == ledger.EventRequested:
			return verdict{Typed: v.Typed}
		case own.Kind == "", e.Kind == ledger.EventApprovalRequested && !v.Checking, v.Problem != nil && e.Kind == ledger.EventSubmitted:
			return verdict{}
		case v.Checking && e.Kind == ledger.EventReturned:
			why := capital(strings.TrimSuffix(display.Detail(e), ".")) + "."
			if r.State == ledger.Draft {
				why += " Correct it, and submit it again."
			}
			v = verdict{Typed: s.typed, Problem: &problem{http.StatusOK, "The draft was not submitted", why}}
		case e.State != ledger.Due:
			v.Checking = false
		}
	}
	return v
}

// refusalOf returns p, which refused an action when r was at a position, unless it has become untrue.
func refusalOf(r ledger.Record, at int, p problem) *problem {
	if p.Status == 0 {
		p = problem{http.StatusConflict, "Your action met a problem", "The console no longer has the reason. Read the timeline before you try again."}
	}
	var then ledger.State
	for i, e := range display.Since(r, at-1) {
		if i < at {
			then = e.State
		} else if e.Kind == ledger.EventRequested {
			return nil
		}
	}
	// "Too early" or "not allowed" spoke of a state that has passed. That it was not done stays true.
	if then != "" && then != r.State && p.Title != changedTitle && p.Status < http.StatusInternalServerError {
		return &problem{http.StatusConflict, changedTitle, "Your action was not taken, and it has moved on since. Here it is as it stands now."}
	}
	return &p
}

// stored returns the position after actor's latest action on r that stands. The
// page's script forgets what was typed in any form that was made before it.
func stored(r ledger.Record, actor string) (after int) {
	if r.Erased { // it has no history left to ask, and nothing to type for
		return math.MaxInt32
	}
	previous := 0
	for i, e := range display.Since(r, 0) {
		switch {
		case e.Actor == actor && display.ByPerson(e):
			previous, after = after, i+1
		case e.Kind == ledger.EventReturned:
			after = previous
		}
	}
	return after
}
