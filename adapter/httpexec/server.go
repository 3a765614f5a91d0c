package httpexec

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

// Route declares an endpoint to [Protect]. Only Name is required.
type Route struct {
	// Name is the route's tool in the ledger and to the policy, such as
	// "POST /refunds". Keys count within it, so a renamed route forgets them.
	Name string
	// Effects name what it touches, for policies.
	Effects []string
	// KeyOptional lets a request with no key through, unprotected and unrecorded.
	KeyOptional bool
	// NotApplied lists the statuses that the handler sends only when it has done
	// nothing. They are not stored, so a repeat runs the handler again.
	NotApplied []int
	// SecretResponse stores responses encrypted. It needs [execlayer.Config.SealKeys].
	SecretResponse bool
	// Docs is the URL of your page on idempotency. It is the type of every problem.
	Docs string

	// Retention is how long a response is kept. Zero means 30 days. The key is
	// never forgotten: a later repeat gets 410.
	Retention time.Duration
	// Timeout bounds the handler. Zero means 30s.
	Timeout time.Duration
	// Wait is how long a repeat waits for a request that is still running before
	// it gets 409. Zero means 1s.
	Wait time.Duration
	// MaxRequest is the most bytes in a request's body, which is held in memory.
	// A larger one gets 413. Zero means 8 MiB.
	MaxRequest int64
	// MaxResponse is the most bytes of a response's body that are stored. A
	// larger one is delivered, but its repeats get 410. Zero means 1 MiB.
	MaxResponse int64
}

// Protect returns a handler that runs next at most once for each caller and
// Idempotency-Key, and answers a repeat with the original response, whatever its
// status. If next panics or its process dies, repeats get a 500 that says that
// the outcome is unknown, until a person settles the record.
//
// Put it behind authentication that names the caller with [execlayer.WithActor].
// A request with no actor gets 403. GET, HEAD, OPTIONS and TRACE pass through.
//
// The context that next gets does not end when the client leaves. Its response
// is held back until it has been stored, unless it flushes. It cannot hijack the
// connection or send trailers.
func Protect(l *execlayer.Layer, route Route, next http.Handler) (http.Handler, error) {
	if next == nil {
		return nil, fmt.Errorf("httpexec: route %q has no handler", route.Name)
	}
	if route.Wait < 0 || route.MaxRequest < 0 || route.MaxResponse < 0 {
		return nil, fmt.Errorf("httpexec: route %q has a negative Wait, MaxRequest or MaxResponse; zero means the default", route.Name)
	}
	route.Wait = cmp.Or(route.Wait, time.Second)
	route.MaxRequest = cmp.Or(route.MaxRequest, 8<<20)
	route.MaxResponse = cmp.Or(route.MaxResponse, 1<<20)
	route.NotApplied = slices.Clone(route.NotApplied)

	p := &protected{route: route, next: next, layer: l}
	tool := execlayer.Tool[fingerprint, response]{
		Name: route.Name, Description: "An HTTP route. It runs only for its own requests.", Effects: route.Effects,
		Schema: json.RawMessage(summarySchema), Run: p.run, Authorize: p.authorize, Validate: p.validate,
		Retry: retry.Policy{Attempts: 1}, Timeout: route.Timeout, Retention: route.Retention,
	}
	if route.SecretResponse {
		tool.SecretOutput = []string{"header", "body", "body_base64"}
	}
	if _, err := execlayer.Wrap(l, tool); err != nil {
		return nil, err
	}
	return p, nil
}

type protected struct {
	route Route
	next  http.Handler
	layer *execlayer.Layer
}

func (p *protected) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	keys := r.Header.Values(keyHeader)
	if isRead(r.Method) || len(keys) == 0 && p.route.KeyOptional {
		p.next.ServeHTTP(w, r)
		return
	}
	caller := execlayer.ActorFrom(r.Context()).ID
	if caller == "" {
		p.refuse(w, http.StatusForbidden, "The caller is not known. Authenticate; the server must then name the caller with execlayer.WithActor.")
		return
	}
	key, ok := parseKey(keys)
	if !ok {
		p.refuse(w, http.StatusBadRequest, "Send one Idempotency-Key header, of 1 to 255 printable ASCII characters, such as a UUID in double quotes.")
		return
	}
	body, err := p.readBody(w, r)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		p.refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is too large. This route takes at most %d bytes.", p.route.MaxRequest))
		return
	} else if err != nil {
		p.refuse(w, http.StatusBadRequest, "The body did not arrive whole. Repeat the request with the same key.")
		return
	}
	p.serve(execlayer.WithIntent(r.Context(), caller, key), &exchange{
		w: w, request: r, body: body, summary: summarize(r, body), limit: p.route.MaxResponse,
		outer: w.Header().Clone(), header: w.Header().Clone(),
	})
}

func (p *protected) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > p.route.MaxRequest {
		return nil, &http.MaxBytesError{Limit: p.route.MaxRequest}
	}
	return io.ReadAll(http.MaxBytesReader(w, cmp.Or[io.ReadCloser](r.Body, http.NoBody), p.route.MaxRequest))
}

// keyPattern matches a structured field's string, or a bare key as Stripe's clients send it.
var keyPattern = regexp.MustCompile(`^(?:"((?:[ !#-\[\]-~]|\\["\\]){1,255})"|([ !#-~][ -~]{0,254}))$`)

func parseKey(values []string) (key string, ok bool) {
	if len(values) != 1 {
		return "", false
	}
	m := keyPattern.FindStringSubmatch(values[0])
	if m == nil {
		return "", false
	}
	return strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(m[1]) + m[2], true
}

// serve takes an exchange through the layer and answers it.
func (p *protected) serve(ctx context.Context, x *exchange) {
	// Stay for the handler even if the client leaves: routers reuse what they put
	// in a request's context as soon as ServeHTTP returns.
	ctx = context.WithoutCancel(ctx)
	reply := p.call(ctx, x)
	if reply.Status == execlayer.Conflict {
		// Other bytes may yet be the same request: an upload with a new boundary, say.
		var earlier summary
		if r, err := p.layer.Get(ctx, reply.IntentID); err == nil && json.Unmarshal(r.Args, &earlier) == nil && x.summary.repeats(earlier) {
			x.summary = earlier
			reply = p.call(ctx, x)
		}
	}
	var stored response
	if reply.Status == execlayer.Succeeded && json.Unmarshal(reply.Output, &stored) != nil {
		stored = response{}
	}

	own, begun := x.detach()
	switch {
	case begun && own == nil:
		panic(http.ErrAbortHandler) // the client must not take half a response for a whole one
	case begun:
	case own != nil && !reply.Status.Open():
		x.sendOwn()
	case !stored.Omitted && stored.Status >= 200 && stored.Status <= 999:
		x.w.Header().Set(replayedHeader, "true")
		stored.send(x.w)
	default:
		p.explain(x.w, reply, stored.Status)
	}
}

// call makes the exchange's call, and waits for an earlier request no longer than the route allows.
func (p *protected) call(ctx context.Context, x *exchange) execlayer.Reply {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	x.patience = time.AfterFunc(time.Hour, leave)
	x.patience.Stop()
	defer x.patience.Stop()
	args, _ := json.Marshal(x.summary) // it holds only strings
	return p.layer.Call(context.WithValue(ctx, p, x), p.route.Name, args)
}

// exchangeIn returns the request that a call is being made for.
func (p *protected) exchangeIn(ctx context.Context) *exchange {
	x, _ := ctx.Value(p).(*exchange)
	return x
}

// The mark makes the worker leave an approved request for its client to repeat.
var errNoRequest = retry.NotApplied(errors.New("it runs only while its HTTP request is being made"))

// authorize runs just before the layer looks for the key, so the wait for an
// earlier request starts here.
func (p *protected) authorize(ctx context.Context, f fingerprint) error {
	x := p.exchangeIn(ctx)
	if x == nil || x.summary.fingerprint != f {
		return errNoRequest
	}
	x.patience.Reset(p.route.Wait)
	return nil
}

// validate runs only if there is no earlier request to wait for.
func (p *protected) validate(ctx context.Context, _ fingerprint) error {
	p.exchangeIn(ctx).patience.Stop()
	return nil
}

func (p *protected) run(ctx context.Context, _ fingerprint) (response, error) {
	x := p.exchangeIn(ctx)
	r := x.start(ctx)
	if r == nil {
		return response{}, errNoRequest
	}
	defer func() {
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll() // the server does this only for its own copy of the request
		}
	}()
	p.next.ServeHTTP(x, r)
	resp, err := x.finish()
	if err == nil && slices.Contains(p.route.NotApplied, resp.Status) {
		err = retry.NotApplied(fmt.Errorf("the handler answered %d", resp.Status))
	}
	return resp, err
}
