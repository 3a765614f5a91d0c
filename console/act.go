package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// A browser can make each byte of a text three, and a line break six.
const (
	maxEditable = 1 << 20
	maxForm     = 8 << 20
)

// typed is what a person wrote in a form.
type typed struct {
	Note, Output string
	Args         string
	Edited       bool // Args is not what the form began with
}

// Any reports whether there is anything to lose.
func (t typed) Any() bool { return t.Note != "" || t.Output != "" || t.Edited }

func typedIn(r *http.Request) typed {
	field := func(name string) string {
		return strings.TrimSpace(strings.ReplaceAll(r.PostForm.Get(name), "\r\n", "\n"))
	}
	t := typed{Note: field("note"), Output: field("output")}
	if r.PostForm.Has("args") && digest(field("args")) != field("unedited") {
		t.Args, t.Edited = field("args"), true
	}
	return t
}

// form is the actions that a record offers.
type form struct {
	Ref     ledger.Ref
	Buttons []button
	Fields  typed // what goes in its fields
	Spare   typed // what was typed in fields that it no longer has

	Unedited  string // the digest of a draft's arguments, if they can be edited
	TooLarge  bool   // it is a draft, but they cannot
	HasOutput bool
}

type button struct {
	Action             display.Action
	Label, Consequence string
	Primary            bool
}

func newForm(r ledger.Record, args string, t typed) form {
	actions := display.Actions(r)
	f := form{Ref: r.Ref(), Spare: t, HasOutput: slices.Contains(actions, display.Happened) && !display.IsTransaction(r)}
	for _, a := range actions {
		// The page does not lean towards either answer to "did it happen?".
		f.Buttons = append(f.Buttons, button{a, a.Label(r), a.Consequence(r), a == display.Approve || a == display.Submit})
		f.Fields.Note, f.Spare.Note = t.Note, ""
	}
	if f.HasOutput {
		f.Fields.Output, f.Spare.Output = t.Output, ""
	}
	if slices.Contains(actions, display.Submit) {
		if f.TooLarge = len(args) > maxEditable; !f.TooLarge {
			f.Unedited, f.Fields.Args = digest(args), args
			if t.Edited {
				f.Fields.Args, f.Fields.Edited, f.Spare.Edited = t.Args, true, false
			}
		}
	}
	return f
}

func changed() problem {
	return problem{http.StatusConflict, "This has changed", "Your action was not taken. Here it is as it stands now: read it again before you act."}
}

// act carries out a form. If it cannot, it shows the record as it now is, with what was typed.
func (h *handler) act(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	if err := r.ParseForm(); err != nil {
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return problem{http.StatusRequestEntityTooLarge, "That form is too large",
				"Your action was not taken. A form holds 8 MiB: go back and shorten it, or use the execlayer command."}
		}
		return problem{http.StatusBadRequest, "That form could not be read", "Your action was not taken. Go back, and send it again."}
	}
	seen, t := ledger.Ref(r.PostForm.Get("ref")), typedIn(r)
	id, _, err := machine.ParseRef(seen)
	if err != nil {
		return problem{http.StatusBadRequest, "That form names no intent", "Your action was not taken. Use the form on the intent's page."}
	}
	refused := h.carryOut(r.Context(), id, seen, display.Action(r.PostForm.Get("action")), t)
	if refused == nil {
		// Not http.Redirect, which would resolve this against a path that may have been stripped.
		w.Header().Set("Location", "?intent="+id+"&done")
		w.WriteHeader(http.StatusSeeOther)
		return nil
	}
	rec, err := h.layer.Get(r.Context(), id)
	if err != nil {
		return err
	}
	page, err := h.intentPage(r, rec, t)
	if err != nil {
		return err
	}
	page.Problem = new(h.explain(r, refused))
	return h.render(w, page.Problem.Status, "intent", page)
}

// review is the action of a person who only wants to see what has changed, and keep what they typed.
const review display.Action = "review"

func (h *handler) carryOut(ctx context.Context, id string, seen ledger.Ref, action display.Action, t typed) error {
	// The layer checks the Ref too, but not for MarkSucceeded, which has to suit webhooks.
	switch rec, err := h.layer.Get(ctx, id); {
	case err != nil:
		return err
	case rec.Ref() != seen, action == review:
		return changed()
	case !slices.Contains(display.Actions(rec), action):
		return problem{http.StatusConflict, "That does not apply to it now", "Your action was not taken. Here it is as it stands."}
	case machine.Brief(t.Note) != t.Note:
		return problem{http.StatusUnprocessableEntity, "That note cannot be stored whole",
			"Your action was not taken. Shorten it to 1,024 bytes of text."}
	}
	switch action {
	case display.Approve:
		return h.layer.Approve(ctx, seen, t.Note)
	case display.Reject:
		return h.layer.Reject(ctx, seen, t.Note)
	case display.Submit:
		var edited json.RawMessage
		if t.Edited {
			edited = append(json.RawMessage{}, t.Args...) // not nil even if empty: nil means unedited
		}
		return h.layer.Submit(scope.WithNote(ctx, t.Note), seen, edited)
	case display.Happened:
		return h.layer.MarkSucceeded(ctx, seen, json.RawMessage(t.Output), t.Note)
	case display.DidNotHappen:
		return h.layer.MarkFailed(ctx, seen, t.Note)
	case display.Clear:
		return h.layer.ClearFlag(ctx, seen, t.Note)
	}
	return errors.ErrUnsupported
}
