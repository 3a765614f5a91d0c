package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

const maxQuery = 512 // bytes

type searchPage struct {
	frame
	States []option
	Until  string // as typed
	Rows   []row
	Reach  reach
	Older  string // the address of the search that goes on from Reach
}

// option is one of a page's choices.
type option struct {
	Value, Label string
	Chosen       bool
}

func (h *handler) showSearch(w http.ResponseWriter, r *http.Request) error {
	f, err := h.frame(r, "search", "Search")
	if err != nil {
		return err
	}
	form := r.URL.Query()
	f.Query = strings.TrimSpace(form.Get("q"))
	page := searchPage{frame: f, Until: form.Get("until")}
	if len(f.Query) > maxQuery {
		return problem{http.StatusBadRequest, "That search is too long", "Use at most " + number(maxQuery) + " bytes: an order number or an ID is enough."}
	}
	q := ledger.Query{NewestFirst: true}
	if q.UpdatedBefore, err = searchEnd(form); err != nil {
		return problem{http.StatusBadRequest, "That is not a date", "Write it as 2026-01-31."}
	}
	for _, s := range []ledger.State{ledger.Succeeded, ledger.Failed, ledger.Unknown, ledger.AwaitingApproval,
		ledger.Draft, ledger.Due, ledger.Running, ledger.Rejected, ledger.Undone} {
		chosen := form.Get("state") == string(s)
		page.States = append(page.States, option{string(s), capital(display.Words(s)), chosen})
		if chosen {
			q.States = []ledger.State{s}
		}
	}
	if form.Get("state") != "" && q.States == nil {
		return problem{http.StatusBadRequest, "There is no such state", "Choose one from the list on the search page."}
	}
	if err := h.find(r.Context(), &page, q, !form.Has("before")); err != nil {
		return err
	}
	if page.Reach.Short && page.Reach.Read > 0 {
		form.Set("before", page.Reach.Last.UTC().Format(time.RFC3339Nano))
		page.Older = "?" + form.Encode()
	}
	return h.render(w, http.StatusOK, "search", page)
}

// searchEnd returns the time that a search goes back from, or zero for now.
func searchEnd(form url.Values) (time.Time, error) {
	switch {
	case form.Has("before"):
		return time.Parse(time.RFC3339Nano, form.Get("before"))
	case form.Get("until") != "":
		day, err := time.Parse(time.DateOnly, form.Get("until"))
		return day.AddDate(0, 0, 1), err
	}
	return time.Time{}, nil
}

// find fills in page's results. The first page also asks the indexes, which
// find an ID, a key or a record that needs a person however far back it is.
func (h *handler) find(ctx context.Context, page *searchPage, q ledger.Query, first bool) (err error) {
	var indexed []ledger.Query
	if first && page.Query != "" {
		open, byKey, byID := q, q, q
		open.NeedsPerson, byKey.IdempotencyKey, byID.IDPrefix = true, strings.ToLower(page.Query), page.Query
		indexed = []ledger.Query{open}
		if len(page.Query) >= 8 { // as display.Match has it
			indexed = append(indexed, byKey, byID)
		}
	}
	listed := map[string]bool{}
	collect := func(q ledger.Query) (reach, error) {
		// The state is matched here, so that the records that lack it count against the budget.
		states, found := q.States, 0
		if slices.ContainsFunc(states, ledger.State.Settled) {
			q.States = nil
		}
		return h.walk(ctx, q, h.search, func(r ledger.Record) bool {
			if (states == nil || r.State == states[0]) && (q.IdempotencyKey != "" || display.Match(r, page.Query)) {
				if found++; !listed[r.ID] {
					listed[r.ID] = true
					page.Rows = append(page.Rows, h.row(ctx, r))
				}
			}
			return found >= pageRows
		})
	}
	if page.Reach, err = collect(q); err != nil {
		return err
	}
	for _, q := range indexed {
		if _, err := collect(q); err != nil {
			return err
		}
	}
	slices.SortStableFunc(page.Rows, func(a, b row) int { return b.Updated.Compare(a.Updated) })
	return nil
}
