package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// order is a form as it was posted.
type order struct {
	typed
	action display.Action
	actor  string
	id     string
	seen   ledger.Ref
	flag   ledger.Flag
	at     int // the record's display.Position when the form was made; negative if it does not say
}

// review is the action of a person who only wants to see what has changed, and keep what they typed.
const review display.Action = "review"

func readForm(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	err := r.ParseForm()
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return problem{http.StatusRequestEntityTooLarge, "That form is too large",
			"Your action was not taken. A form holds 8 MiB: go back and shorten it, or use the execlayer command."}
	} else if err != nil {
		return problem{http.StatusBadRequest, "That form could not be read", "Your action was not taken. Go back, and send it again."}
	}
	return nil
}

// act carries out a form, and redirects to a page that says how that went. It
// redirects after a refusal too: a reload would otherwise post the form again,
// and an action that was too early a minute ago would be carried out unasked.
func (h *handler) act(w http.ResponseWriter, r *http.Request) (err error) {
	if err := readForm(w, r); err != nil {
		return err
	}
	ctx := r.Context()
	o := order{
		typed: typedIn(r), action: display.Action(r.PostForm.Get("action")), actor: execlayer.ActorFrom(ctx).ID,
		seen: ledger.Ref(r.PostForm.Get("ref")), flag: ledger.Flag(r.PostForm.Get("flag")),
	}
	if o.id, _, err = machine.ParseRef(o.seen); err != nil {
		return problem{http.StatusBadRequest, "That form names no intent", "Your action was not taken. Use the form on the intent's page."}
	}
	if o.action == erase {
		return h.erase(w, r, o)
	}
	if o.at, err = strconv.Atoi(r.PostForm.Get("at")); err != nil {
		o.at = -1
	}
	to := url.Values{"intent": {o.id}}
	switch at, err := h.carryOut(ctx, o); {
	case errors.Is(err, execlayer.ErrNotFound):
		return err
	case err != nil:
		h.refuse(w, to, at, h.withReturned(r, o, slip{ownerOf(ctx, o.id), o.typed, h.explain(r, err)}))
	default:
		to.Set("done", strconv.Itoa(at))
		if o.action == display.Submit && o.Any() { // the application may yet turn it back
			to.Set("kept", h.kept.put(slip{owner: ownerOf(ctx, o.id), typed: o.typed}))
		}
	}
	redirect(w, to)
	return nil
}

// redirect is not http.Redirect, which would resolve the query against a path that may have been stripped.
func redirect(w http.ResponseWriter, to url.Values) {
	w.Header().Set("Location", "?"+to.Encode())
	w.WriteHeader(http.StatusSeeOther)
}

// refuse keeps s, and adds to an address what its page needs to find it.
func (h *handler) refuse(w http.ResponseWriter, to url.Values, at int, s slip) {
	to.Set("refused", strconv.Itoa(at))
	to.Set("kept", h.kept.put(s))
	s.problem.setCookie(w, to.Get("kept"))
}

// withReturned adds to s an edit that was turned back while its page still said
// "Not checked yet". That page's form has no field for it, so only its address leads to it.
func (h *handler) withReturned(r *http.Request, o order, s slip) slip {
	q := r.URL.Query()
	if !q.Has("done") || q.Get("intent") != o.id || r.PostForm.Has("args") {
		return s
	}
	rec, err := h.layer.Get(r.Context(), o.id)
	if err != nil {
		return s
	}
	v := verdictOn(rec, o.actor, q, h.kept.get(r))
	if v.Typed.Any() {
		s.typed = s.typed.after(v.Typed)
	}
	if v.Problem != nil && o.action == review {
		s.problem.Title, s.problem.Detail = v.Problem.Title, v.Problem.Detail
	}
	return s
}

// carryOut returns the position of the event that records o or, with an error, the record's own.
func (h *handler) carryOut(ctx context.Context, o order) (int, error) {
	before, err := h.layer.Get(ctx, o.id)
	if err != nil {
		return max(o.at, 0), err
	}
	if o.at < 0 {
		o.at = display.Position(before)
	}
	if at, ok := o.repeats(before); ok {
		return at, nil
	}
	refused := o.check(before)
	if refused == nil {
		refused = h.send(ctx, o)
	}
	// Only the history shows whose word was stored: the layer also returns nil when
	// a colleague has just done the same, and refuses the second of a double click.
	now, err := h.layer.Get(context.WithoutCancel(ctx), o.id)
	if err != nil {
		return display.Position(before), err
	}
	if at, _, ok := o.action.Taken(now, o.actor, display.Position(before)); refused == nil && (ok || now.Erased) { // it may have been all that retention waited for
		return at, nil
	}
	if at, ok := o.repeats(now); ok {
		return at, nil
	}
	if refused == nil || errors.Is(refused, execlayer.ErrStale) {
		refused = o.changed(now)
	}
	return display.Position(now), refused
}

// repeats finds the event of an earlier post of this very form, with the same words in it.
func (o order) repeats(r ledger.Record) (at int, ok bool) {
	at, e, ok := o.action.Taken(r, o.actor, o.at)
	switch {
	case !ok || e.Round != o.round || e.Detail != o.Note:
		return 0, false
	case o.action == display.Submit && o.Edited:
		return at, display.SameJSON(r.Args, json.RawMessage(o.Args))
	case o.action == display.Submit:
		return at, e.Args == nil
	case o.action == display.Happened && o.Output != "":
		return at, display.SameJSON(r.Output, json.RawMessage(o.Output))
	}
	return at, true
}

func (o order) check(r ledger.Record) error {
	switch {
	case r.Ref() != o.seen, o.action == review:
		return execlayer.ErrStale
	case o.action == display.Clear && (r.Flag == "" || o.flag != "" && o.flag != r.Flag): // a Ref does not tell one flag from another
		return execlayer.ErrStale
	case o.missedPart(r):
		return execlayer.ErrStale
	case !slices.Contains(display.Actions(r), o.action):
		return problem{http.StatusConflict, "That does not apply to it now", "Your action was not taken. Here it is as it stands."}
	case machine.Brief(o.Note) != o.Note:
		return problem{http.StatusUnprocessableEntity, "That note cannot be stored whole",
			"Your action was not taken. Shorten it to 1,024 bytes of text."}
	}
	return nil
}

// missedPart reports whether more of the effect came to light after the form was made: a Ref
// shows only the first finding. "It did not happen" would then have that part sent a second time.
func (o order) missedPart(r ledger.Record) bool {
	for _, e := range display.Since(r, o.at) {
		if e.Kind == ledger.EventPartial && o.action == display.DidNotHappen {
			return true
		}
	}
	return false
}

const changedTitle = "This has changed"

// changed tells the person who got there first, if anyone did.
func (o order) changed(r ledger.Record) problem {
	detail := "Your action was not taken. "
	if o.action == review {
		detail = ""
	}
	for _, e := range display.Since(r, o.at) {
		if display.ByPerson(e) {
			detail += "Since you opened it, " + display.Headline(e) + ". "
			break
		}
	}
	if o.missedPart(r) {
		detail += "Part of its effect has been found at the service. "
	}
	return problem{http.StatusConflict, changedTitle, detail + "Here it is as it stands now: read it again before you act."}
}

func (h *handler) send(ctx context.Context, o order) error {
	ctx = scope.WithAsSeen(ctx) // a person is no webhook, whose word counts whatever has changed
	switch o.action {
	case display.Approve:
		return h.layer.Approve(ctx, o.seen, o.Note)
	case display.Reject:
		return h.layer.Reject(ctx, o.seen, o.Note)
	case display.Submit:
		var edited json.RawMessage
		if o.Edited {
			edited = append(json.RawMessage{}, o.Args...) // not nil even if empty: nil means unedited
		}
		return h.layer.Submit(scope.WithNote(ctx, o.Note), o.seen, edited)
	case display.Happened:
		return h.layer.MarkSucceeded(ctx, o.seen, json.RawMessage(o.Output), o.Note)
	case display.DidNotHappen:
		return h.layer.MarkFailed(ctx, o.seen, o.Note)
	case display.TakenBack:
		return h.layer.MarkUndone(ctx, o.seen, o.Note)
	case display.Clear:
		return h.layer.ClearFlag(ctx, o.seen, o.Note)
	}
	return errors.ErrUnsupported
}
