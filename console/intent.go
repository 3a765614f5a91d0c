package console

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

type intentPage struct {
	frame
	Record  ledger.Record
	Version string
	Row     row
	State   string // if a flag has taken its place in Row
	Advice  display.Advice
	Done    string   // what the person has just done
	Problem *problem // or why they could not
	Form    form

	Args, Output        string // indented JSON
	Evidence            []fact
	Timeline            timeline
	Steps, Conversation kin
}

// fact is a piece of evidence. One with no Value is shown as missing.
type fact struct {
	Name, Value string
	Code        bool
}

// kin is a list of records that bear on another.
type kin struct {
	ID, Title string
	Rows      []row
	Note      string
	More      string // a search for the rest
}

// version changes whenever r does.
func version(r ledger.Record) string {
	return digest(fmt.Sprint(r.Ref(), r.Flag, r.Updated.UnixNano(), len(r.History)+r.Omitted))
}

func (h *handler) showIntent(w http.ResponseWriter, r *http.Request) error {
	q := r.URL.Query()
	rec, err := h.layer.Get(r.Context(), q.Get("intent"))
	if err != nil {
		return err
	}
	if q.Get("seen") == version(rec) { // the page is asking for news
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	page, err := h.intentPage(r, rec, typed{})
	if err != nil {
		return err
	}
	// The words come from the history, so no link can make the page claim what did not happen.
	for _, e := range rec.History {
		if q.Has("done") && e.Actor == page.Actor.ID && e.Kind != ledger.EventTold {
			page.Done = display.Headline(e) + "."
		}
	}
	return h.render(w, http.StatusOK, "intent", page)
}

func (h *handler) intentPage(r *http.Request, rec ledger.Record, t typed) (*intentPage, error) {
	ctx := r.Context()
	f, err := h.frame(r, "", toolName(rec)+" "+display.ShortID(rec.ID))
	if err != nil {
		return nil, err
	}
	f.Pauses = slices.DeleteFunc(f.Pauses, func(p ledger.Pause) bool {
		return rec.State.Settled() || p.Tool != "" && p.Tool != strings.TrimPrefix(rec.Tool, machine.UndoPrefix) ||
			p.Tenant != "" && p.Tenant != rec.Actor.Tenant
	})
	page := &intentPage{
		frame: f, Record: rec, Version: version(rec), Row: h.row(ctx, rec), Advice: display.Advise(rec),
		Args: display.JSON(rec.Args), Output: display.JSON(rec.Output), Evidence: evidence(rec),
	}
	page.Form = newForm(rec, page.Args, t)
	if rec.Flag != "" && string(rec.Flag) != string(rec.State) && !display.IsTransaction(rec) {
		page.State = capital(display.Words(rec.State))
	}
	if page.Timeline, err = h.timeline(ctx, rec); err != nil {
		return nil, err
	}
	if page.Steps, err = h.transactionOf(ctx, rec); err != nil {
		return nil, err
	}
	page.Conversation, err = h.conversationOf(ctx, rec)
	return page, err
}

func evidence(r ledger.Record) []fact {
	var versions []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		versions = append(versions, name+" "+r.Versions[name])
	}
	facts := []fact{
		{"Intent", r.ID, true},
		{"Idempotency key", r.IdempotencyKey, true},
		{"Remote ID", r.RemoteID, true},
		{"Round", fmt.Sprint(r.Round), false},
		{"Attempts", fmt.Sprint(r.Attempts), false},
		{"Caller last told", display.Words(r.Told), false},
		{"Requester", r.Actor.ID, false},
		{"Roles", strings.Join(r.Actor.Roles, ", "), false},
		{"Tenant", r.Actor.Tenant, false},
		{"Request", r.RequestID, true},
		{"Conversation", r.Conversation, true},
		{"Rule", r.Rule, false},
	}
	if a := r.Approval; a != nil {
		by := []string{fmt.Sprintf("%d of %d", len(a.Approvers), a.Needed)}
		for _, v := range a.Approvers {
			by = append(by, v.Actor.ID)
		}
		facts = append(facts, fact{"Approvals", strings.Join(by, " · "), false}, fact{"Approval ID", a.ID, true})
		if !a.Expires.IsZero() && !r.State.Settled() {
			facts = append(facts, fact{"Approval ends", stamp(a.Expires), false})
		}
	}
	return append(facts,
		fact{"Model", r.Model, false},
		fact{"Policy version", r.PolicyVersion, false},
		fact{"Tool version", r.ToolVersion, false},
		fact{"Other versions", strings.Join(versions, ", "), false},
	)
}

// transactionOf lists the transaction that r is or belongs to: each step, and then its undo.
func (h *handler) transactionOf(ctx context.Context, r ledger.Record) (kin, error) {
	k, txn := kin{ID: "steps", Title: "Steps"}, r
	add := func(id string) (ledger.Record, error) {
		member, err := h.layer.Get(ctx, id)
		if errors.Is(err, execlayer.ErrNotFound) { // pruned, or an undo that was never needed
			return member, nil
		}
		if err == nil && id != r.ID {
			k.Rows = append(k.Rows, h.row(ctx, member))
		}
		return member, err
	}
	if !display.IsTransaction(r) && r.Transaction != "" {
		k.Title = "Its transaction"
		var err error
		if txn, err = add(r.Transaction); err != nil {
			return k, err
		}
	}
	for _, id := range txn.Steps {
		step, err := add(id)
		if err == nil && step.ID != "" {
			_, err = add(machine.UndoID(&machine.Record{Record: step}))
		} else {
			k.Note = "Some of its steps have been pruned."
		}
		if err != nil {
			return k, err
		}
	}
	return k, nil
}

// conversationOf lists r's neighbours in its conversation. No index holds
// those, so it reads outwards from r's beginning for as long as it may.
func (h *handler) conversationOf(ctx context.Context, r ledger.Record) (kin, error) {
	const eachWay = 10
	k := kin{ID: "conversation", Title: "In the same conversation"}
	if r.Conversation == "" {
		return k, nil
	}
	earlier, later := ledger.Query{UpdatedBefore: r.Created, NewestFirst: true}, ledger.Query{UpdatedAfter: r.Created.Add(-1)}
	for _, q := range []ledger.Query{earlier, later} {
		found := 0
		got, err := h.walk(ctx, q, h.aside, func(o ledger.Record) bool {
			if o.Conversation == r.Conversation && o.Actor.Tenant == r.Actor.Tenant && o.ID != r.ID && !oneTransaction(o, r) {
				k.Rows = append(k.Rows, h.row(ctx, o))
				found++
			}
			return found >= eachWay
		})
		if err != nil {
			return k, err
		}
		if got.Short {
			k.Note, k.More = "Only the intents nearest in time were read, so there may be more.", r.Conversation
		}
	}
	slices.SortStableFunc(k.Rows, func(a, b row) int { return a.Updated.Compare(b.Updated) })
	return k, nil
}

func oneTransaction(a, b ledger.Record) bool {
	return a.Transaction == b.ID || b.Transaction == a.ID || a.Transaction != "" && a.Transaction == b.Transaction
}
