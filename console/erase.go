package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// erase is the action of the page that asks before erasing. It is not among a
// record's other actions, since it leaves no history to say that it was taken.
const erase display.Action = "erase"

type erasePage struct {
	frame
	Record       ledger.Record
	Args, Output string
	Problem      *problem
	Note         string
	Spare        typed // what was typed for another round

	// For the page's script.
	Owner string
	At    int // 1 once it is erased, so that the note which did that is forgotten
}

func (h *handler) showErase(w http.ResponseWriter, r *http.Request) error {
	q := r.URL.Query()
	rec, err := h.layer.Get(r.Context(), q.Get("erase"))
	if err != nil {
		return err
	}
	f, err := h.frame(r, "", "Erase "+display.ShortID(rec.ID))
	if err != nil {
		return err
	}
	v := verdictOn(rec, f.Actor.ID, q, h.kept.get(r))
	page := erasePage{
		frame: f, Record: rec, Args: display.JSON(rec.Args), Output: display.JSON(rec.Output),
		Problem: v.Problem, Spare: v.Typed, Owner: "erase:" + ownerOf(r.Context(), rec.ID),
	}
	if v.Typed.round == rec.Round {
		page.Note, page.Spare = v.Typed.Note, typed{}
	}
	if rec.Erased {
		page.At = 1
	}
	status := http.StatusOK
	if v.Problem != nil {
		status = v.Problem.Status
	}
	return h.render(w, status, "erase", &page)
}

// erase redirects after a refusal too, or a reload would erase for good what could not be erased a minute ago.
func (h *handler) erase(w http.ResponseWriter, r *http.Request, o order) error {
	// A long trail takes a while, and closing the tab must not leave it half blanked.
	ctx := context.WithoutCancel(r.Context())
	rec, err := h.layer.Get(ctx, o.id)
	if errors.Is(err, execlayer.ErrNotFound) {
		return err
	} else if err == nil {
		err = h.sendErase(ctx, o)
	}
	to := url.Values{"intent": {o.id}}
	if err != nil {
		to = url.Values{"erase": {o.id}}
		h.refuse(w, to, display.Position(rec), slip{ownerOf(ctx, o.id), o.typed, h.explain(r, err)})
	}
	redirect(w, to)
	return nil
}

func (h *handler) sendErase(ctx context.Context, o order) error {
	if machine.Brief(o.Note) != o.Note {
		return problem{http.StatusUnprocessableEntity, "That note cannot be stored whole", "Nothing was erased. Shorten it to 1,024 bytes of text."}
	}
	err := h.layer.Erase(ctx, o.seen, o.Note)
	if errors.Is(err, execlayer.ErrStale) {
		return problem{http.StatusConflict, "Nothing was erased", capital(display.Line(strings.TrimPrefix(err.Error(), "execlayer: "))) + "."}
	}
	return err
}
