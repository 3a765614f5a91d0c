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
	case own != nil && (reply.Status != execlayer.Unknown || !isError(own)):
		return own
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
	} else if isError(m) {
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

// status returns a reply that is no result of the server's. It is an error with
// text alone, the one form that a client accepts whatever the tool's outputSchema.
func (c *call) status(reply execlayer.Reply) *rpc.Message {
	var earlier []rpc.Value
	switch settle := fmt.Sprintf(" To settle it, a person checks the server and runs `execlayer resolve %s` "+
		"on the proxy's ledger, with --happened or --did-not-happen.", reply.IntentID); {
	case c.withheld:
	case reply.Status == execlayer.Unknown:
		reply.Message += settle
	case reply.Status == execlayer.Held && reply.Output == nil:
		reply.Message += fmt.Sprintf("%s The hold ends by itself %v after the earlier call was last made.", settle, c.p.expiry(c.p.cfg.File.tools[c.name]))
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
