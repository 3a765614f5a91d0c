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
}

func (h *handler) showErase(w http.ResponseWriter, r *http.Request) error {
	rec, err := h.layer.Get(r.Context(), r.URL.Query().Get("erase"))
	if err != nil {
		return err
	}
	f, err := h.frame(r, "", "Erase "+display.ShortID(rec.ID))
	if err != nil {
		return err
	}
	return h.render(w, http.StatusOK, "erase", &erasePage{f, rec, display.JSON(rec.Args), display.JSON(rec.Output)})
}

func (h *handler) erase(w http.ResponseWriter, r *http.Request, o order) error {
	if machine.Brief(o.Note) != o.Note {
		return problem{http.StatusUnprocessableEntity, "That note cannot be stored whole", "Nothing was erased. Shorten it to 1,024 bytes of text."}
	}
	// A long trail takes a while, and closing the tab must not leave it half blanked.
	switch err := h.layer.Erase(context.WithoutCancel(r.Context()), o.seen, o.Note); {
	case errors.Is(err, execlayer.ErrStale):
		return problem{http.StatusConflict, "Nothing was erased", capital(display.Line(strings.TrimPrefix(err.Error(), "execlayer: "))) + "."}
	case err != nil:
		return err
	}
	w.Header().Set("Location", "?"+url.Values{"intent": {o.id}}.Encode())
	w.WriteHeader(http.StatusSeeOther)
	return nil
}
