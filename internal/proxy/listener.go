package proxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

const minToken = 16

// ListenAddress returns the address to listen on for what a person typed. A port
// alone is on loopback. Any other interface needs a token, or users.
func ListenAddress(typed, token string, users ...User) (string, error) {
	if !strings.Contains(typed, ":") {
		typed = ":" + typed
	}
	host, port, err := net.SplitHostPort(typed)
	switch {
	case err != nil || port == "" || strings.Trim(port, "0123456789") != "":
		return "", errors.New("an address to listen on is PORT or HOST:PORT")
	case token != "" && len(token) < minToken:
		return "", fmt.Errorf("the token must have at least %d characters", minToken)
	case host == "" || host == "localhost":
		host = "127.0.0.1"
	case !isLoopback(host) && token == "" && len(users) == 0:
		return "", fmt.Errorf("anyone who can reach %s could call the server's tools, so it needs a token", host)
	}
	return net.JoinHostPort(host, port), nil
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || ip.IsLoopback()
}

// listener serves the streamable HTTP transport.
type listener struct {
	// byToken holds the users by their tokens' digests. Timing a search for a
	// digest tells nobody how near their guess at a token was.
	byToken  map[[sha256.Size]byte]*user
	anyone   *user // if no token is needed
	sessions *sessions
}

// Serve answers HTTP clients at /mcp until ctx ends, and returns once the writes
// under way have their replies. A client sends its user's token as a bearer token or,
// if the proxy has no users, token if that is set.
func (p *Proxy) Serve(ctx context.Context, ln net.Listener, token string) error {
	p.warnUnguarded()
	l := &listener{byToken: map[[sha256.Size]byte]*user{}, sessions: &sessions{p: p, byID: map[sessionKey]*httpSession{}}}
	for _, u := range p.users {
		switch {
		case len(p.cfg.Users) > 0:
			l.byToken[u.token] = u
		case token != "":
			l.byToken[sha256.Sum256([]byte(token))] = u
		default:
			l.anyone = u
		}
	}
	server := &http.Server{
		Handler: l, ReadHeaderTimeout: clientWait, IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(p.cfg.Logger.Handler(), slog.LevelWarn),
	}
	defer l.sessions.close()
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(ln); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (l *listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u := l.userOf(r)
	if status, why := l.admit(r, u); status != 0 {
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		refuse(w, status, why)
		return
	}
	var s *httpSession
	if id := r.Header.Get(rpc.HeaderSession); id != "" {
		if s = l.sessions.get(u, id); s == nil {
			refuse(w, http.StatusNotFound, "the session has ended; initialize a new one")
			return
		}
		defer l.sessions.release(s)
	}
	switch {
	case r.Method == http.MethodPost:
		l.post(w, r, u, s)
	case r.Method == http.MethodGet && s != nil && r.Header.Get("Last-Event-ID") == "":
		s.listen(w, r)
	case r.Method == http.MethodDelete && s != nil:
		s.stop()
		w.WriteHeader(http.StatusNoContent)
	default:
		w.Header().Set("Allow", "POST")
		refuse(w, http.StatusMethodNotAllowed, "send messages with POST")
	}
}

// userOf returns who sent a request, or nil if its token is nobody's.
func (l *listener) userOf(r *http.Request) *user {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); l.anyone == nil && strings.EqualFold(scheme, "Bearer") {
		return l.byToken[sha256.Sum256([]byte(token))]
	}
	return l.anyone
}

// admit keeps out web pages and strangers. It returns zero, or a status and its reason.
func (l *listener) admit(r *http.Request, u *user) (int, string) {
	origin, err := url.Parse(r.Header.Get("Origin"))
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case r.Header.Get("Origin") != "" && (err != nil || !isLoopback(origin.Hostname())):
		return http.StatusForbidden, "a web page from elsewhere may not call it"
	case l.anyone != nil && !isLoopback((&url.URL{Host: r.Host}).Hostname()):
		return http.StatusForbidden, "without a token it answers only to localhost"
	case r.URL.Path != "/mcp" && r.URL.Path != "/":
		return http.StatusNotFound, "the endpoint is /mcp"
	case u == nil:
		return http.StatusUnauthorized, "send a token that it knows as a bearer token"
	case r.Method == http.MethodPost && kind != "application/json":
		return http.StatusUnsupportedMediaType, "the Content-Type must be application/json"
	}
	return 0, ""
}

func (l *listener) post(w http.ResponseWriter, r *http.Request, u *user, s *httpSession) {
	m, err := rpc.ReadAll(http.MaxBytesReader(w, r.Body, 2*rpc.MaxMessage))
	if bad, ok := errors.AsType[*rpc.Fault](err); ok && s != nil {
		s.fault(w, r, bad)
		return
	} else if ok {
		writeJSON(w, http.StatusBadRequest, bad.Response())
		return
	} else if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	if why := mismatch(r.Header, m); why != "" {
		writeJSON(w, http.StatusBadRequest, rpc.Failure(m.ID, rpc.CodeHeaderMismatch, why))
		return
	}
	opening := s == nil && m.Method == rpc.Initialize && m.IsRequest()
	if s == nil {
		if s, err = l.sessions.open(u, !opening); err != nil {
			writeJSON(w, http.StatusServiceUnavailable, rpc.Failure(m.ID, rpc.CodeInternal, err.Error()))
			return
		}
		defer l.sessions.release(s)
	}
	if !m.IsRequest() {
		accept(w, s.notify(r.Context(), m))
		return
	}
	m.Header = http.Header{}
	for name, values := range r.Header {
		if strings.HasPrefix(name, rpc.HeaderParam) {
			m.Header[name] = values
		}
	}
	if opening {
		w.Header().Set(rpc.HeaderSession, s.id)
	}
	if succeeded := s.exchange(w, r, m); opening && !succeeded {
		s.stop()
	}
}

// accept answers the POST of a notification or a response.
func accept(w http.ResponseWriter, err error) {
	switch bad, ok := errors.AsType[*rpc.Fault](err); {
	case ok:
		writeJSON(w, http.StatusBadRequest, bad.Response())
	case httpStatus(err) != 0:
		refuse(w, httpStatus(err), err.Error())
	case err != nil:
		refuse(w, http.StatusBadGateway, err.Error())
	default:
		w.WriteHeader(http.StatusAccepted)
	}
}

// mismatch says how the headers that 2026-07-28 requires differ from the request, or returns "".
func mismatch(h http.Header, m *rpc.Message) string {
	if !m.IsRequest() || m.Version() == "" {
		return ""
	}
	for _, pair := range [][2]string{{rpc.HeaderVersion, m.Version()}, {rpc.HeaderMethod, m.Method}, {rpc.HeaderName, m.Subject()}} {
		if pair[1] != "" && !rpc.Mirrors(h.Get(pair[0]), pair[1]) {
			return "the " + pair[0] + " header is missing, or differs from the body"
		}
	}
	return ""
}

func refuse(w http.ResponseWriter, status int, why string) {
	writeJSON(w, status, rpc.Failure(nil, rpc.CodeInvalidRequest, why))
}

func writeJSON(w http.ResponseWriter, status int, m *rpc.Message) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(m.Raw)
}
