package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

//go:embed templates assets
var files embed.FS

type asset struct {
	kind string
	body []byte
}

func loadAssets() (map[string]asset, error) {
	assets := map[string]asset{}
	for name, kind := range map[string]string{
		"console.css": "text/css; charset=utf-8",
		"console.js":  "text/javascript; charset=utf-8",
		"icon.svg":    "image/svg+xml",
	} {
		body, err := files.ReadFile("assets/" + name)
		if err != nil {
			return nil, err
		}
		assets[name] = asset{kind, body}
	}
	return assets, nil
}

// serve lets a browser keep a for good, since its address holds its digest.
func (a asset) serve(w http.ResponseWriter) {
	w.Header().Set("Content-Type", a.kind)
	w.Header().Set("Cache-Control", "private, max-age=31536000, immutable")
	_, _ = w.Write(a.body)
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:16])
}

// parsePages returns the templates. Whatever they take from a record goes
// through package display, here as "line" and "text" or before it reaches them.
func parsePages(assets map[string]asset) (*template.Template, error) {
	addresses := map[string]string{}
	for name, a := range assets {
		addresses[name] = "?asset=" + name + "&v=" + digest(string(a.body))
	}
	// A pattern with a group for each of indent, name and value in a line of indented JSON.
	member := regexp.MustCompile(`^( *)("(?:[^"\\]|\\.)*": )?(.*)$`)
	return template.New("").Funcs(template.FuncMap{
		"asset":  func(name string) string { return addresses[name] },
		"line":   display.Line,
		"text":   display.Text,
		"short":  display.ShortID,
		"number": number,
		"stamp":  display.Stamp,
		"code":   func(doc string) []codeLine { return codeLines(member, doc) },
	}).ParseFS(files, "templates/*.html")
}

// number spells a count with its thousands apart.
func number(n int) string {
	s := strconv.Itoa(n)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// codeLine is a line of indented JSON, in the parts that are coloured.
type codeLine struct{ Indent, Name, Value string }

func codeLines(member *regexp.Regexp, doc string) []codeLine {
	const worthColouring = 64 << 10
	if len(doc) > worthColouring {
		return []codeLine{{Value: doc}}
	}
	var lines []codeLine
	for line := range strings.SplitSeq(doc, "\n") {
		parts := member.FindStringSubmatch(line)
		lines = append(lines, codeLine{parts[1], parts[2], parts[3]})
	}
	return lines
}

// frame is what surrounds every page.
type frame struct {
	Title, Name string
	View        string // the current link of the navigation
	Query       string // in the search box
	Actor       execlayer.Actor
	Pauses      []ledger.Pause
	Now         time.Time
}

func (h *handler) frame(r *http.Request, view, title string) (frame, error) {
	pauses, err := h.layer.Pauses(r.Context())
	return frame{Title: title, Name: h.name, View: view, Actor: execlayer.ActorFrom(r.Context()), Pauses: pauses, Now: h.now()}, err
}

// render writes nothing unless the whole page can be made.
func (h *handler) render(w http.ResponseWriter, status int, name string, page any) error {
	var b bytes.Buffer
	if err := h.pages.ExecuteTemplate(&b, name+".html", page); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = b.WriteTo(w)
	return nil
}

// problem is an error that is fit to show.
type problem struct {
	Status        int
	Title, Detail string
}

func (p problem) Error() string { return p.Title }

// explain puts err into words. An unforeseen error may name a host or a file, so it goes only to the log.
func (h *handler) explain(r *http.Request, err error) problem {
	if p, ok := errors.AsType[problem](err); ok {
		return p
	}
	switch {
	case errors.Is(err, execlayer.ErrNotFound):
		return problem{http.StatusNotFound, "There is no such intent", "Check the ID, or search for something in its arguments."}
	case errors.Is(err, execlayer.ErrForbidden):
		return problem{http.StatusForbidden, "You may not do this", reason(err, execlayer.ErrForbidden)}
	case errors.Is(err, execlayer.ErrRunning):
		return problem{http.StatusConflict, "It is too early to tell", reason(err, execlayer.ErrRunning)}
	case execlayer.StatusOf(err) == execlayer.Invalid:
		return problem{http.StatusUnprocessableEntity, "That is not valid", invalid(err)}
	case errors.Is(err, execlayer.ErrClosed):
		return problem{http.StatusServiceUnavailable, "The application is shutting down", "Try again once it is back."}
	}
	if r.Context().Err() == nil {
		h.log.ErrorContext(r.Context(), "execlayer console: a request failed", "method", r.Method, "error", err)
	}
	return problem{http.StatusServiceUnavailable, "The ledger could not be used",
		"The application's log has the cause. If you made a change, it may have been stored: look before you try again."}
}

// invalid words a refusal of what a person typed. A decoder's own error speaks of Go types that they never see.
func invalid(err error) string {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return display.Line(err.Error())
	}
	want := "an object, in braces"
	switch zero := reflect.Zero(mismatch.Type); {
	case zero.CanInt(), zero.CanUint():
		want = "a whole number"
	case zero.CanFloat():
		want = "a number"
	case zero.Kind() == reflect.String:
		want = "text, in double quotes"
	case zero.Kind() == reflect.Bool:
		want = "true or false"
	case zero.Kind() == reflect.Slice, zero.Kind() == reflect.Array:
		want = "a list, in brackets"
	}
	what := "it"
	if mismatch.Field != "" {
		what = strconv.Quote(mismatch.Field)
	}
	return display.Line(strings.Replace(err.Error(), mismatch.Error(), what+" must be "+want, 1))
}

// reason returns what err adds to the error that it wraps, as a sentence.
func reason(err, wrapped error) string {
	s := display.Line(strings.TrimPrefix(err.Error(), wrapped.Error()+": "))
	return capital(strings.TrimSuffix(s, ".")) + "."
}

func capital(s string) string {
	if s != "" && 'a' <= s[0] && s[0] <= 'z' {
		return strings.ToUpper(s[:1]) + s[1:]
	}
	return s
}

type problemPage struct {
	frame
	Problem problem
	Typed   typed
	Posted  bool   // it answers a form, which a reload must not send again
	Back    string // the intent that the form was for
	Erasing bool   // that form was on its erase page
}

func (h *handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	p := h.explain(r, err)
	page := problemPage{frame: frame{Title: p.Title, Actor: execlayer.ActorFrom(r.Context())}, Problem: p}
	if page.Actor.ID != "" {
		page.Name, page.Typed = h.name, h.kept.get(r).typed
	}
	if page.Posted = r.Method == http.MethodPost; page.Posted {
		page.Typed, page.Erasing = typedIn(r), display.Action(r.PostForm.Get("action")) == erase
		page.Back, _, _ = machine.ParseRef(ledger.Ref(r.PostForm.Get("ref")))
	}
	if h.render(w, p.Status, "problem", page) != nil {
		http.Error(w, p.Title, p.Status)
	}
}
