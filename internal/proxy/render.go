package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
)

// render returns the response to a tools/call. A call that got its own answer
// from the server gets those very bytes.
func (c *call) render(reply execlayer.Reply) *rpc.Message {
	own, err := c.ownResponse()
	switch {
	case own != nil && (!isError(own) || c.stands(own, reply)):
		if own.ID.Key() != c.id { // it answers a resend
			own = own.With(c.request.ID, "id")
		}
		return own
	case reply.Status.Done(): // a lookup has found what the attempt lost
	case own != nil:
		reply.Message += " The server's answer, which does not prove that nothing happened: " + errorText(own)
	case err != nil:
		reply.Message += fmt.Sprintf(" Cause: %v.", err)
	}
	// The model knows a tool by the server's name for it.
	reply.Message = strings.ReplaceAll(reply.Message, c.p.fullName(c.name), c.name)
	m := c.replay(reply)
	if m == nil {
		m = c.status(reply)
	} else if isError(m) && m.Result.Get("_meta", metaFound) == nil {
		reply.Message = "The server answered the same call with this error, which does not prove that nothing happened. It was not sent again."
	}
	if reply.Output = nil; m.Error == nil {
		m = m.With(rpc.Encode(reply), "result", "_meta", metaReply)
	}
	switch modern := c.request.Version() != ""; {
	case modern && m.Error == nil && m.Result.Get("resultType") == nil:
		m = m.With(rpc.Encode("complete"), "result", "resultType")
	case !modern && c.request.Params.Get("task").Given():
		m = c.s.asTask(m)
	}
	if httpStatus(err) == http.StatusNotFound && c.s.conn.Context().Err() != nil {
		m.Status = http.StatusNotFound // so that the client starts a new session
	}
	return m
}

// stands reports whether the server's error is the call's answer. One that left a
// doubt is not, however that doubt has ended.
func (c *call) stands(failure *rpc.Message, reply execlayer.Reply) bool {
	a := c.own.Load()
	if a.search == nil {
		return true // a read's
	}
	return !a.doubts(c.p.declared(c.name), failure) && reply.Status != execlayer.Unknown && !reply.Status.Done()
}

// ownResponse returns how the call's own attempt ended, if it made one and that has.
func (c *call) ownResponse() (*rpc.Message, error) {
	if a := c.own.Load(); a != nil {
		select {
		case <-a.done:
			return a.response, a.err
		default:
		}
	}
	return nil, nil
}

// quoted is how many bytes of an output the layer's messages show.
const quoted = 300

// status returns a reply that is no result of the server's. It is an error with
// text alone, the one form that a client accepts whatever the tool's outputSchema.
func (c *call) status(reply execlayer.Reply) *rpc.Message {
	var earlier []rpc.Value
	switch settle := fmt.Sprintf(" To settle it, a person checks the server and runs `execlayer resolve %s` "+
		"on the proxy's ledger, with --happened or --did-not-happen.", reply.IntentID); {
	case c.withheld:
	case reply.Status == execlayer.Unknown:
		switch r := c.record(reply.IntentID); {
		case c.p.declared(c.name).lookup != nil && r.Flag == "":
			// The proxy is still looking, and needs nobody yet.
		case r.State.Settled():
			reply.Message += fmt.Sprintf(" `execlayer show %s` on the proxy's ledger tells that person what to do.", reply.IntentID)
		default:
			reply.Message += settle
		}
	case reply.Status == execlayer.Held && c.confirms:
		// The message quotes only the start of a result.
		if len(gist(reply.Output)) > quoted {
			earlier = stored(nil, rpc.Value(reply.Output)).Result.Get("content").Items()
			reply.Message += " The earlier call's reply follows."
		}
	case reply.Status == execlayer.Held && reply.Output == nil:
		reply.Message += fmt.Sprintf("%s The hold ends by itself %v after the earlier call was last made.", settle, c.p.expiry(c.p.declared(c.name)))
	case reply.Status == execlayer.Held:
		first := stored(nil, rpc.Value(reply.Output))
		if earlier = first.Result.Get("content").Items(); isError(first) {
			earlier = []rpc.Value{text(errorText(first))}
			reply.Message = fmt.Sprintf("This call sent nothing, because it may be a retry of an earlier call of %s that the server answered "+
				"with an error (intent %s). That does not prove that nothing happened.", c.name, reply.IntentID)
		}
		reply.Message += " If this call is meant as a further operation, make it again and it will be sent. The earlier call's reply follows."
	}
	content := append([]rpc.Value{text(reply.Message)}, earlier...)
	return rpc.Response(c.request.ID, "result", failedResult(content...))
}

func text(s string) rpc.Value { return rpc.Value(`{"type":"text"}`).With(rpc.Encode(s), "text") }

// undelivered returns the response to a relayed request that got none.
func undelivered(id rpc.Value, err error) *rpc.Message {
	m := rpc.Failure(id, rpc.CodeInternal, err.Error())
	m.Status = httpStatus(err)
	return m
}

// httpStatus returns the status that stands for err towards an HTTP client, or zero.
func httpStatus(err error) int {
	e, ok := errors.AsType[*upstream.StatusError](err)
	switch {
	case !ok:
		return 0
	case e.Code < 400, e.Code == http.StatusUnauthorized, e.Code == http.StatusForbidden:
		return http.StatusBadGateway // the proxy's credentials are not the client's to mend
	}
	return e.Code
}
