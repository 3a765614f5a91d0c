package console

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

type intentPage struct {
	frame
	verdict
	Record  ledger.Record
	Row     row
	State   string // if a flag has taken its place in Row
	Effects int    // of earlier rounds
	Advice  display.Advice
	Form    form
	related []ledger.Record

	// For the page's script.
	Address  string // of the page, with its verdict
	Version  string // changes whenever the page would
	Decision string // changes whenever its form would mean something else
	Owner    string // under which to keep what the person types
	Stored   int    // see [stored]

	Args, Output                      string // indented JSON
	Evidence                          []fact
	Timeline                          timeline
	Rounds, Steps, Twin, Conversation kin
}

// fact is a piece of evidence. One with no Value is shown as missing.
type fact struct {
	Name, Value string
	Code        bool
}

func (h *handler) showIntent(w http.ResponseWriter, r *http.Request) error {
	q := r.URL.Query()
	var keys []string
	rec, err := h.layer.Get(scope.WithKeyFields(r.Context(), &keys), q.Get("intent"))
	if err != nil {
		return err
	}
	page, err := h.standing(r, rec)
	if err != nil {
		return err
	}
	if q.Get("seen") == page.Version { // the page is asking for news
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	page.verdict = verdictOn(rec, page.Actor.ID, q, h.kept.get(r))
	if err := h.complete(r.Context(), page); err != nil {
		return err
	}
	page.Form.Keys = keys
	address := url.Values{}
	for _, name := range []string{"intent", "done", "refused", "kept"} {
		if q.Has(name) {
			address.Set(name, q.Get(name))
		}
	}
	page.Address = "?" + address.Encode()
	status := http.StatusOK
	if page.Problem != nil && !q.Has("seen") {
		status = page.Problem.Status
	}
	return h.render(w, status, "intent", page)
}

// standing returns as much of rec's page as it takes to tell whether that has changed.
func (h *handler) standing(r *http.Request, rec ledger.Record) (*intentPage, error) {
	ctx := r.Context()
	f, err := h.frame(r, "", display.ToolName(rec)+" "+display.ShortID(rec.ID))
	if err != nil {
		return nil, err
	}
	f.Pauses = slices.DeleteFunc(f.Pauses, func(p ledger.Pause) bool {
		return rec.State.Settled() || p.Tool != "" && p.Tool != strings.TrimPrefix(rec.Tool, machine.UndoPrefix) ||
			p.Tenant != "" && p.Tenant != rec.Actor.Tenant
	})
	page := &intentPage{frame: f, Record: rec, Row: h.row(ctx, rec)}
	if page.related, err = display.Related(ctx, h.layer, rec); err != nil {
		return nil, err
	}
	if page.Steps, err = h.transactionOf(ctx, rec, page.related); err != nil {
		return nil, err
	}
	// Repeats and neighbours change no record here and cost more to read, so they are looked for once a minute.
	page.Version = digest(fmt.Sprint(rec.Ref(), rec.Flag, display.Position(rec), page.Steps, f.Pauses, h.now().Truncate(time.Minute)))
	return page, nil
}

func (h *handler) complete(ctx context.Context, page *intentPage) (err error) {
	rec := page.Record
	timed, cancel := context.WithTimeout(ctx, h.search.time)
	defer cancel()
	whole, err := display.Restore(timed, h.layer, rec)
	if err != nil && !outOfTime(ctx, timed) {
		return err
	}
	page.Advice, page.Rounds, page.Effects = display.Advise(whole, page.related...), h.roundsOf(ctx, whole), len(display.Rounds(whole))-1
	page.Args, page.Output, page.Evidence = display.JSON(rec.Args), display.JSON(rec.Output), evidence(rec)
	if rec.Flag != "" && string(rec.Flag) != string(rec.State) && !display.IsTransaction(rec) {
		page.State = capital(display.State(rec))
	}
	page.Form = newForm(rec, page.Actor, page.Args, page.Typed)
	page.Form.Folded = page.Form.Folded || page.Done != ""
	page.Decision = digest(fmt.Sprint(rec.Ref(), rec.Flag, page.Form.Deciding()))
	page.Owner, page.Stored = ownerOf(ctx, rec.ID), stored(rec, page.Actor.ID)
	signed, err := h.signatures(ctx, rec)
	if err != nil {
		return err
	}
	page.Evidence = append(page.Evidence, signed...)
	if page.Timeline, err = h.timeline(ctx, rec); err != nil {
		return err
	}
	if page.Twin, err = h.twinOf(ctx, rec); err != nil {
		return err
	}
	page.Conversation, err = h.conversationOf(ctx, rec)
	return err
}

func evidence(r ledger.Record) []fact {
	var versions []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		versions = append(versions, name+" "+r.Versions[name])
	}
	facts := []fact{
		{"Intent", r.ID, true},
		{"Idempotency key", r.IdempotencyKey, true},
		{"Remote ID", display.RemoteIDs(r), len(r.RemoteIDs) == 0},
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
			facts = append(facts, fact{"Approval ends", display.Stamp(a.Expires), false})
		}
	}
	return append(facts,
		fact{"Model", r.Model, false},
		fact{"Policy version", r.PolicyVersion, false},
		fact{"Tool version", r.ToolVersion, false},
		fact{"Other versions", strings.Join(versions, ", "), false},
	)
}
