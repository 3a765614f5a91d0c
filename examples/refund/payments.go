package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// Refund is a refund as the payment service reports it.
type Refund struct {
	ID    string `json:"id"`
	Cents int64  `json:"cents"`
}

type refundRequest struct {
	RefundArgs
	Reference string `json:"reference"` // the caller's own; it need not be unique
}

// payments is a payment service that pays out every request it gets. It never
// answers the first.
type payments struct {
	committed chan Refund // gets the refund whose reply is lost

	mu         sync.Mutex
	refunds    []Refund
	references []string // of each refund
}

func (p *payments) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /refunds", p.create)
	mux.HandleFunc("GET /refunds", p.search)
	return mux
}

func (p *payments) create(w http.ResponseWriter, r *http.Request) {
	var req refundRequest
	if err := json.NewDecoder(r.Body).Decode(&req); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	p.mu.Lock()
	n := len(p.refunds) + 1
	refund := Refund{ID: fmt.Sprint("re_", n), Cents: req.Cents}
	p.refunds, p.references = append(p.refunds, refund), append(p.references, req.Reference)
	p.mu.Unlock()

	if n == 1 {
		p.committed <- refund
		_, _ = io.Copy(io.Discard, r.Body) // only then does net/http notice a caller's death
		<-r.Context().Done()
		return
	}
	_ = json.NewEncoder(w).Encode(refund)
}

func (p *payments) search(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	found := []Refund{}
	if i := slices.Index(p.references, r.FormValue("reference")); i >= 0 {
		found = append(found, p.refunds[i])
	}
	_ = json.NewEncoder(w).Encode(found)
}

func (p *payments) paid() []Refund {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.refunds)
}

// client is the application's own code for the service. It knows nothing of execlayer.
type client struct{ url string }

func (c client) createRefund(ctx context.Context, in RefundArgs, reference string) (refund Refund, err error) {
	body, err := json.Marshal(refundRequest{in, reference})
	if err == nil {
		err = c.do(ctx, http.MethodPost, "/refunds", body, &refund)
	}
	return refund, err
}

func (c client) findRefund(ctx context.Context, reference string) (Refund, bool, error) {
	var found []Refund
	if err := c.do(ctx, http.MethodGet, "/refunds?reference="+url.QueryEscape(reference), nil, &found); err != nil || len(found) == 0 {
		return Refund{}, false, err
	}
	return found[0], true, nil
}

func (c client) do(ctx context.Context, method, path string, body []byte, out any) error {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, path, resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(out)
}
