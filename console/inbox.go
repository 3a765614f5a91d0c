package console

import (
	"net/http"
	"slices"
	"sort"

	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// queue is the records that need a person for one kind of reason.
type queue struct {
	ID, Title, Hint string
	Tone            display.Tone
	Count           int
	Rows            []row // the oldest
}

type inboxPage struct {
	frame
	Queues []*queue
	Reach  reach
}

// showInbox reads only open records, so its cost does not grow with the ledger.
func (h *handler) showInbox(w http.ResponseWriter, r *http.Request) error {
	f, err := h.frame(r, "inbox", "Inbox")
	if err != nil {
		return err
	}
	unknown := &queue{ID: "unknown", Title: "Unknown", Tone: display.Doubt, Hint: "These may have happened. Check the service, and record what you find."}
	flags := &queue{ID: "flags", Title: "Flagged", Tone: display.Doubt, Hint: "These are overdue, happened twice, or did not end cleanly."}
	approvals := &queue{ID: "approvals", Title: "Approvals", Tone: display.Waiting, Hint: "Nothing is sent until someone agrees."}
	drafts := &queue{ID: "drafts", Title: "Drafts", Tone: display.Waiting, Hint: "Nothing is sent until someone submits them."}
	page := inboxPage{frame: f, Queues: []*queue{unknown, flags, approvals, drafts}}

	page.Reach, err = h.walk(r.Context(), ledger.Query{NeedsPerson: true}, cursor{}, h.search, func(rec ledger.Record) bool {
		q := approvals
		switch {
		case rec.State == ledger.Unknown && !display.IsTransaction(rec):
			q = unknown
		case rec.Flag != "":
			q = flags
		case rec.State == ledger.Draft:
			q = drafts
		}
		// The ledger lists by last event, which is not how long each has waited.
		q.Count++
		since := display.NeedSince(rec)
		if at := sort.Search(len(q.Rows), func(i int) bool { return q.Rows[i].When.After(since) }); at < pageRows {
			q.Rows = slices.Insert(q.Rows[:min(len(q.Rows), pageRows-1)], at, h.row(r.Context(), rec))
		}
		return false
	})
	if err != nil {
		return err
	}
	if page.Reach.Read > 0 {
		page.Title = "(" + number(page.Reach.Read) + ") Inbox"
	}
	return h.render(w, http.StatusOK, "inbox", page)
}
