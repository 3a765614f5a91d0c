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
	Form   url.Values // as typed
	States []option
	Tools  []string // to suggest
	Oldest bool     // the oldest come first

	Rows      []row
	Parts     []row  // those that match only inside longer words
	MoreParts string // the address of a search that lists all of those
	Reach     reach
	Further   string // the address of the search that goes on from Reach
	PastRange bool   // it stopped after the last day asked for

	// Why a search may have found nothing.
	Erased  int // records read that retention has emptied
	Refused refusedCalls
}

// option is one of a page's choices.
type option struct {
	Value, Label string
	Chosen       bool
}

// search is what the search page was asked.
type search struct {
	display.Filter
	words, tool string
	parts       bool   // a match inside a longer word is as good as any
	from        cursor // zero on the first page
}

func parseSearch(form url.Values) (s search, err error) {
	s = search{words: strings.TrimSpace(form.Get("q")), tool: strings.TrimSpace(form.Get("tool")), parts: form.Has("parts")}
	if len(s.words) > maxQuery {
		return s, problem{http.StatusBadRequest, "That search is too long", "Use at most " + number(maxQuery) + " bytes: an order number or an ID is enough."}
	}
	if state := ledger.State(form.Get("state")); slices.Contains(display.States(), state) {
		s.States = []ledger.State{state}
	} else if state != "" {
		return s, problem{http.StatusBadRequest, "There is no such state", "Choose one from the list on the search page."}
	}
	moment := func(name, layout string) (t time.Time) {
		if text := form.Get(name); text != "" && err == nil {
			t, err = time.Parse(layout, text)
		}
		return t
	}
	s.From, s.To = moment("from", time.DateOnly), moment("until", time.DateOnly)
	if s.from.ID = form.Get("id"); s.From.IsZero() {
		s.from.Updated = moment("before", time.RFC3339Nano)
	} else {
		s.from.Updated = moment("after", time.RFC3339Nano)
	}
	switch {
	case err != nil:
		return s, problem{http.StatusBadRequest, "That is not a date", "Write it as 2026-01-31."}
	case s.To.IsZero():
	case s.To.Before(s.From):
		return s, problem{http.StatusBadRequest, "Those days are the wrong way round", "“From” is after “To”. Go back, and swap them."}
	default:
		s.To = s.To.AddDate(0, 0, 1)
	}
	return s, nil
}

func (h *handler) showSearch(w http.ResponseWriter, r *http.Request) error {
	f, err := h.frame(r, "search", "Search")
	if err != nil {
		return err
	}
	s, err := parseSearch(r.URL.Query())
	if err != nil {
		return err
	}
	f.Query = s.words
	// From a given day it reads forwards, which reaches that day's records first.
	page := searchPage{frame: f, Form: r.URL.Query(), Oldest: !s.From.IsZero()}
	for _, state := range display.States() {
		page.States = append(page.States, option{string(state), capital(display.Words(state)), slices.Contains(s.States, state)})
	}
	if err := h.find(r.Context(), &page, s); err != nil {
		return err
	}
	if got := page.Reach; got.Short && got.Read > 0 {
		next, side := r.URL.Query(), "before"
		if page.Oldest {
			side = "after"
		}
		next.Set(side, got.Last.Updated.UTC().Format(time.RFC3339Nano))
		next.Set("id", got.Last.ID)
		page.Further, page.PastRange = "?"+next.Encode(), page.Oldest && !s.To.IsZero() && got.Last.Updated.After(s.To)
	}
	if len(page.Rows) == 0 && s.words != "" && s.States == nil && s.from.Updated.IsZero() {
		if page.Refused, err = h.refusedCalls(r.Context(), s); err != nil {
			return err
		}
	}
	return h.render(w, http.StatusOK, "search", page)
}

// find fills in page's results. The first page also asks the indexes, which
// find an ID, a key or a record that needs a person however far back it is.
func (h *handler) find(ctx context.Context, page *searchPage, s search) (err error) {
	q := s.Query()
	q.NewestFirst = !page.Oldest
	listed := map[string]bool{}
	collect := func(q ledger.Query, from cursor) (reach, error) {
		found := 0
		// The rest is matched here, so that the records that lack it count against the budget.
		return h.walk(ctx, q, from, h.search, func(r ledger.Record) bool {
			fit := display.RecordFit(r, s.words)
			if q.IdempotencyKey != "" || s.parts && fit == display.PartFit {
				fit = display.WholeFit
			}
			if listed[r.ID] || !page.consider(r, s) || fit == display.NoFit {
				return false
			}
			listed[r.ID] = true
			for _, round := range s.Rounds(r) {
				switch {
				case fit == display.WholeFit:
					page.Rows, found = append(page.Rows, h.dated(ctx, round)), found+1
				case len(page.Parts) < pageRows:
					page.Parts = append(page.Parts, h.dated(ctx, round))
				case page.MoreParts == "":
					page.MoreParts = "?" + page.Form.Encode() + "&parts"
				}
			}
			return found >= pageRows
		})
	}
	if page.Reach, err = collect(q, s.from); err != nil {
		return err
	}
	if s.from.Updated.IsZero() {
		for _, q := range s.indexed(q, page.Reach.Short) {
			if _, err := collect(q, cursor{}); err != nil {
				return err
			}
		}
	}
	slices.Sort(page.Tools)
	for _, rows := range [][]row{page.Rows, page.Parts} {
		slices.SortStableFunc(rows, func(a, b row) int {
			if page.Oldest {
				return a.When.Compare(b.When)
			}
			return b.When.Compare(a.When)
		})
	}
	return nil
}

// consider reports whether r is of the tool asked for, and notes what the page says of all that was read.
func (page *searchPage) consider(r ledger.Record, s search) bool {
	if len(page.Tools) < pageRows && !strings.HasPrefix(r.Tool, "@") && !slices.Contains(page.Tools, r.Tool) {
		page.Tools = append(page.Tools, r.Tool)
	}
	if s.tool != "" && !strings.EqualFold(s.tool, r.Tool) {
		return false
	}
	if r.Erased {
		page.Erased++
	}
	return true
}

// indexed returns the narrower forms of q that an index answers. One for a remote
// ID reads everything if the index lacks it, so it is added only for a search that stopped short.
func (s search) indexed(q ledger.Query, short bool) []ledger.Query {
	terms := display.Terms(s.words)
	if len(terms) == 0 {
		return nil
	}
	open, byKey, byID, byRemoteID := q, q, q, q
	open.NeedsPerson, byKey.IdempotencyKey, byID.IDPrefix = true, terms[0], terms[0]
	queries := []ledger.Query{open}
	if len(terms) == 1 && len(terms[0]) >= 8 { // as display.RecordFit has it
		queries = append(queries, byKey, byID)
	}
	if byRemoteID.RemoteID = s.words; len(terms) == 1 && short {
		queries = append(queries, byRemoteID)
	}
	return queries
}
