// Package console is a web console for the person on call: an inbox of the
// intents that need a person, a page that tells each one's story and lets them
// settle it, search, and a chart of outcomes.
//
// An application mounts it under any path, behind its own authentication:
//
//	h, err := console.New(layer, console.Config{Identify: operatorOf})
//	mux.Handle("/ops/", h)
//
// Its pages differ only in their query and link to each other by it, so it need
// not be told its path, and works behind a proxy that rewrites that.
package console

import (
	"cmp"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"time"

	"example.com/execlayer"
)

// Config holds a console's settings. Only Identify is required.
type Config struct {
	// Identify returns the person who made a request. An error, or an actor with
	// no ID, refuses the request; the error is not shown.
	//
	// Whoever it names is an operator, who can read every argument and settle
	// any intent of their tenant or, with no Tenant, of every tenant.
	Identify func(*http.Request) (execlayer.Actor, error)

	// Name is shown on every page, to tell one ledger's console from another's.
	Name string

	// Clock is the layer's clock. Nil means real time.
	Clock execlayer.Clock

	// Logger is told of errors that a page reports only in outline. Nil means [slog.Default].
	Logger *slog.Logger
}

// New returns a console for l, which it borrows. It starts no goroutine.
func New(l *execlayer.Layer, cfg Config) (http.Handler, error) {
	switch {
	case l == nil:
		return nil, errors.New("console: the layer is nil; pass the one that execlayer.Open or execlayer.New returned")
	case cfg.Identify == nil:
		return nil, errors.New("console: Config.Identify is nil, so nobody could be held to an approval; set it to return the signed-in person")
	}
	assets, err := loadAssets()
	if err != nil {
		return nil, err
	}
	pages, err := parsePages(assets)
	if err != nil {
		return nil, err
	}
	h := &handler{
		layer: l, identify: cfg.Identify, name: cfg.Name, now: time.Now, log: cmp.Or(cfg.Logger, slog.Default()),
		pages: pages, assets: assets, origins: http.NewCrossOriginProtection(),
		kept:   slips{byToken: map[string]slip{}},
		search: budget{records: 100_000, time: 2 * time.Second},
		aside:  budget{records: 2_000, time: 200 * time.Millisecond},
	}
	if cfg.Clock != nil {
		h.now = cfg.Clock.Now
	}
	return h, nil
}

type handler struct {
	layer    *execlayer.Layer
	identify func(*http.Request) (execlayer.Actor, error)
	name     string
	now      func() time.Time
	log      *slog.Logger

	pages   *template.Template
	assets  map[string]asset
	origins *http.CrossOriginProtection
	kept    slips

	search budget // for what the person asked to see
	aside  budget // for what a page shows beside that
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	// With no-referrer a browser posts "Origin: null", which the origin check refuses over plain HTTP.
	header.Set("Referrer-Policy", "same-origin")

	if r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost {
		header.Set("Allow", "GET, HEAD, POST")
		h.fail(w, r, problem{http.StatusMethodNotAllowed, "That method is not allowed", "Read with GET, and change with POST."})
		return
	}
	if a, ok := h.assets[r.URL.Query().Get("asset")]; ok && r.Method != http.MethodPost {
		a.serve(w)
		return
	}
	if h.origins.Check(r) != nil {
		h.fail(w, r, problem{http.StatusForbidden, "This came from another site", "Nothing was changed. Use the console's own forms."})
		return
	}
	actor, err := h.identify(r)
	if err != nil || actor.ID == "" {
		p := problem{http.StatusForbidden, "You are not signed in", "Sign in to the application as an operator, and come back."}
		if r.Method == http.MethodPost && readForm(w, r) == nil { // so that the page can give back what was typed
			p.Detail = "Your action was not taken. " + p.Detail
		}
		h.fail(w, r, p)
		return
	}
	r = r.WithContext(execlayer.WithActor(r.Context(), actor))
	if err := h.route(w, r); err != nil {
		h.fail(w, r, err)
	}
}

func (h *handler) route(w http.ResponseWriter, r *http.Request) error {
	q := r.URL.Query()
	switch view := q.Get("view"); {
	case r.Method == http.MethodPost:
		return h.act(w, r)
	case q.Has("erase"):
		return h.showErase(w, r)
	case q.Has("intent"):
		return h.showIntent(w, r)
	case view == "search":
		return h.showSearch(w, r)
	case view == "outcomes":
		return h.showOutcomes(w, r)
	case view == "" || view == "inbox":
		return h.showInbox(w, r)
	}
	return problem{http.StatusNotFound, "There is no such page", "Check the address, or start from the inbox."}
}
