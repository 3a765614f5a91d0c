package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"example.com/execlayer/internal/proxy/rpc"
)

// exchange posts a request. It either calls respond, once, or returns an error.
//
// A server that has restarted turns away its old sessions: with 404, as MCP says,
// or with 400, as servers copied from the SDKs' examples do. The request was not
// taken, so it is safe to post it again in a new session.
func (c *httpConn) exchange(ctx context.Context, m *rpc.Message, related, respond Sink) error {
	c.renewing.Lock()
	session := c.sessionID()
	c.renewing.Unlock()
	err := c.try(ctx, m, related, respond)
	if status := turnedAway(err); status != 0 && session != "" && c.ctx.Err() == nil {
		renewed, failure := c.renew(session, status == http.StatusNotFound)
		if failure != nil {
			// Not wrapped: what became of the handshake says nothing of this request.
			return fmt.Errorf("%w: its session has ended, and a new one cannot be begun: %s", ErrNotSent, failure.Error())
		}
		if renewed {
			err = c.try(ctx, m, related, respond)
		}
	}
	if e, ok := errors.AsType[*StatusError](err); ok && e.said != nil {
		e.said.Status, e.said.Unread = e.Code, true
		respond(e.said.With(m.ID, "id"))
		return nil
	}
	return err
}

// turnedAway returns err's status if that can mean a lost session, or zero.
func turnedAway(err error) int {
	if e, ok := errors.AsType[*StatusError](err); ok && (e.Code == http.StatusNotFound || e.Code == http.StatusBadRequest) {
		return e.Code
	}
	return 0
}

func (c *httpConn) sessionID() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session
}

// renew replaces a lost session by repeating the client's handshake, and reports
// whether there is a new one. Unless the loss is certain a ping decides, since a
// 400 may be the request's own fault, and a session may hold the server's state.
func (c *httpConn) renew(lost string, certain bool) (bool, error) {
	c.renewing.Lock()
	defer c.renewing.Unlock()
	if c.sessionID() != lost {
		return true, nil
	}
	if !certain {
		if _, err := c.ask(rpc.Request(rpc.NewID(), "ping", rpc.Value("{}"))); turnedAway(err) == 0 {
			return false, nil
		}
	}
	c.mu.Lock()
	opening, version := c.opening.With(rpc.NewID(), "id"), c.version
	if c.stopListening != nil {
		c.stopListening()
		c.stopListening = nil
	}
	c.mu.Unlock()
	opening.Header = http.Header{rpc.HeaderSession: nil, rpc.HeaderVersion: nil}
	response, err := c.ask(opening)
	switch {
	case err != nil:
		return false, err
	case response.Error != nil:
		return false, fmt.Errorf("the server answered %q", response.Error.Get("message").Text())
	case response.Result.Get("protocolVersion").Text() != version:
		err := errors.New("the server has changed to another revision of MCP than its client agreed on")
		c.end(err)
		return false, err
	}
	if c.Renewed != nil {
		c.Renewed()
	}
	c.Logger.Info("the server ended the session, so a new one was begun")
	return true, c.Send(c.ctx, rpc.Request(nil, rpc.Initialized, rpc.Value("{}")))
}

// ask makes a request of the connection's own.
func (c *httpConn) ask(m *rpc.Message) (response *rpc.Message, _ error) {
	ctx, cancel := context.WithTimeout(c.ctx, sendTimeout)
	defer cancel()
	err := c.try(ctx, m, c.Other, func(got *rpc.Message) {
		response = got
		cancel()
	})
	return response, err
}
