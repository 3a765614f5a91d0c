//go:build linux

package services_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/smtp"
	"net/url"
	"testing"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

// mailpit is a mail server that delivers every message it is given.
type mailpit struct{ smtp, api string }

type mailArgs struct {
	To   string `json:"to" jsonschema:"format=email"`
	Body string `json:"body"`
}

func startMailpit(t *testing.T) mailpit {
	h, m := newHome(t), mailpit{smtp: freeAddr(t), api: freeAddr(t)}
	h.serve([]string{m.api, m.smtp}, "mailpit", "--listen", m.api, "--smtp", m.smtp, "--database", "mail.db",
		"--disable-version-check", "--smtp-disable-rdns")
	return m
}

// tool declares nothing, as for any mail server that cannot be searched.
func (m mailpit) tool() execlayer.Tool[mailArgs, struct{}] {
	return execlayer.Tool[mailArgs, struct{}]{Name: "send_email", Version: "1", RunWithKey: m.send, ConfirmRepeats: 10 * time.Minute}
}

// searchingTool also looks for the message by its id.
func (m mailpit) searchingTool() execlayer.Tool[mailArgs, struct{}] {
	tool := m.tool()
	tool.LookupLag = 30 * time.Second
	tool.Lookup = func(ctx context.Context, _ mailArgs) (struct{}, bool, error) {
		var found struct{ Messages []struct{} }
		query := url.QueryEscape("message-id:" + execlayer.AttemptFrom(ctx).IdempotencyKey)
		err := callJSON(ctx, http.MethodGet, "http://"+m.api+"/api/v1/search?query="+query, nil, nil, &found)
		return struct{}{}, len(found.Messages) > 0, err
	}
	return tool
}

func (m mailpit) send(ctx context.Context, in mailArgs, key string) (none struct{}, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.smtp)
	if err != nil {
		return none, retry.NotApplied(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	c, err := smtp.NewClient(conn, "localhost")
	if err == nil {
		err = c.Mail("agent@example.com")
	}
	if err == nil {
		err = c.Rcpt(in.To)
	}
	if err != nil {
		return none, retry.NotApplied(err) // the server has no message yet
	}
	w, err := c.Data()
	if err != nil {
		return none, retry.NotApplied(err)
	}
	const message = "From: agent@example.com\r\nTo: %s\r\nSubject: Your order\r\nMessage-ID: <%s@example.com>\r\n\r\n%s\r\n"
	if _, err := fmt.Fprintf(w, message, in.To, key, in.Body); err != nil {
		return none, err
	}
	return none, w.Close()
}

func (m mailpit) count(ctx context.Context) (int, error) {
	var inbox struct{ Total int }
	err := callJSON(ctx, http.MethodGet, "http://"+m.api+"/api/v1/messages", nil, nil, &inbox)
	return inbox.Total, err
}

func sampleMail(n int) mailArgs {
	return mailArgs{To: fmt.Sprintf("customer-%d@example.com", n), Body: "Your order has shipped."}
}
