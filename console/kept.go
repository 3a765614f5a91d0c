package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
)

// slip is what a post hands to the page that it redirects to. It cannot go in
// the address, where it would be logged, and where a link could forge it.
type slip struct {
	owner   string
	typed   typed
	problem problem // zero if the action was taken
}

// ownerOf names one person's dealings with one intent.
func ownerOf(ctx context.Context, id string) string {
	a := execlayer.ActorFrom(ctx)
	return digest(fmt.Sprintf("%q %q %q", a.Tenant, a.ID, id))
}

// The oldest slips are dropped to stay within these bounds.
const (
	maxSlips     = 1024
	maxSlipBytes = 4 * maxForm
)

// slips holds the latest slips, each under a token that is its owner and a random text.
// So any process can tell a person's own address from one that a colleague pasted.
type slips struct {
	mu      sync.Mutex
	byToken map[string]slip
	order   []string
	bytes   int
}

func (s *slips) put(v slip) (token string) {
	token = v.owner + rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byToken[token], s.order, s.bytes = v, append(s.order, token), s.bytes+v.typed.size()
	for ; len(s.order) > maxSlips || s.bytes > maxSlipBytes; s.order = s.order[1:] {
		s.bytes -= s.byToken[s.order[0]].typed.size()
		delete(s.byToken, s.order[0])
	}
	return token
}

// get returns the slip that r's address names. It is zero unless that is this person's for that intent.
func (s *slips) get(r *http.Request) slip {
	q := r.URL.Query()
	token, owner := q.Get("kept"), ownerOf(r.Context(), cmp.Or(q.Get("erase"), q.Get("intent")))
	if !strings.HasPrefix(token, owner) {
		return slip{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if v, ok := s.byToken[token]; ok {
		return v
	}
	return slip{owner: owner, problem: problemInCookie(r, token)}
}

// Behind a load balancer, the redirect may reach another process than the post
// did. A cookie then carries the reason, and the page's script what was typed.
const refusalCookie = "execlayer-refusal"

func (p problem) setCookie(w http.ResponseWriter, token string) {
	const room = 300 // characters, of which a cookie's 4 kB holds any
	value := url.Values{"kept": {token}, "status": {strconv.Itoa(p.Status)}, "title": {p.Title}, "detail": {display.Clip(p.Detail, room)}}
	// With no Path, a browser sends it only under the console's own.
	http.SetCookie(w, &http.Cookie{Name: refusalCookie, Value: value.Encode(), MaxAge: 600, HttpOnly: true, SameSite: http.SameSiteStrictMode})
}

func problemInCookie(r *http.Request, token string) problem {
	c, err := r.Cookie(refusalCookie)
	if err != nil {
		return problem{}
	}
	v, _ := url.ParseQuery(c.Value)
	status, _ := strconv.Atoi(v.Get("status"))
	if v.Get("kept") != token || status < http.StatusBadRequest || status > http.StatusServiceUnavailable {
		return problem{}
	}
	return problem{status, display.Line(v.Get("title")), display.Line(v.Get("detail"))}
}
