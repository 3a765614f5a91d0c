package main

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const envWebhookSecret = "EXECLAYER_WEBHOOK_SECRET"

// webhook posts messages as Standard Webhooks (standardwebhooks.com) lays down.
// Its URL may itself be a secret, so no error quotes it.
type webhook struct {
	url     string
	secrets [][]byte // each signs, so that one can be replaced without a gap
	client  *http.Client
}

func newWebhook(target, secrets string) (*webhook, error) {
	if u, err := url.Parse(target); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("--webhook takes a URL that starts with https:// or http://")
	}
	w := &webhook{url: target, client: &http.Client{
		Timeout:       15 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	const remedy = `make one with: echo "whsec_$(openssl rand -base64 32)"`
	for i, field := range strings.Fields(secrets) {
		secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(field, "whsec_"))
		if err != nil || len(secret) < 24 || len(secret) > 64 {
			return nil, fmt.Errorf("secret %d in %s is not whsec_ and then 24 to 64 bytes in base64; %s", i+1, envWebhookSecret, remedy)
		}
		w.secrets = append(w.secrets, secret)
	}
	if len(w.secrets) == 0 {
		return nil, fmt.Errorf("set %s to the secret that the receiver checks; %s", envWebhookSecret, remedy)
	}
	return w, nil
}

func (w *webhook) sign(id, timestamp string, body []byte) string {
	var signatures []string
	for _, secret := range w.secrets {
		mac := hmac.New(sha256.New, secret)
		fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return strings.Join(signatures, " ")
}

// undelivered is a failed post, with what the receiver asks of the next.
type undelivered struct {
	error
	gone     bool          // it wants no more
	overload bool          // it is down or busy, for every message
	wait     time.Duration // its Retry-After
}

// post tries once to deliver a message, and returns nil if it did.
func (w *webhook) post(ctx context.Context, id string, body []byte) *undelivered {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return &undelivered{error: errors.Unwrap(err), gone: true}
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "execlayer")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", timestamp)
	req.Header.Set("Webhook-Signature", w.sign(id, timestamp, body))
	resp, err := w.client.Do(req)
	if err != nil {
		return &undelivered{error: errors.Unwrap(err), overload: true}
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 4<<10) // so that the connection can be used again

	code := resp.StatusCode
	switch code / 100 {
	case 2:
		return nil
	case 3:
		return &undelivered{error: fmt.Errorf("the receiver answered %d, and redirects are not followed; give --webhook the final URL", code)}
	}
	wait := retryAfter(resp.Header.Get("Retry-After"))
	return &undelivered{
		error:    fmt.Errorf("the receiver answered %d %s", code, http.StatusText(code)),
		gone:     code == http.StatusGone,
		overload: wait > 0 || code == http.StatusTooManyRequests || code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout,
		wait:     wait,
	}
}

// retryAfter reads that header, up to an hour.
func retryAfter(header string) (wait time.Duration) {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(header); err == nil {
		wait = time.Until(at)
	}
	return min(max(wait, 0), time.Hour)
}
