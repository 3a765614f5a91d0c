package httpexec

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	"example.com/execlayer"
)

// problem is an answer of the middleware's own, as RFC 9457 has it.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`

	Outcome        execlayer.Status `json:"outcome,omitempty"`
	IntentID       string           `json:"intent_id,omitempty"`
	OriginalStatus int              `json:"original_status,omitempty"`
}

// refuse answers a request that never reached the layer.
func (p *protected) refuse(w http.ResponseWriter, status int, detail string) {
	p.report(w, problem{Status: status, Detail: detail})
}

// explain answers a request for which there is no response from the handler.
func (p *protected) explain(w http.ResponseWriter, reply execlayer.Reply, originalStatus int) {
	e := problem{Detail: reply.Message, Outcome: reply.Status, IntentID: reply.IntentID}
	wait := reply.RetryAfterSeconds
	switch reply.Status {
	case execlayer.Succeeded, execlayer.AlreadyDone:
		e.Status, e.Outcome, e.OriginalStatus = http.StatusGone, execlayer.AlreadyDone, originalStatus
		e.Detail = "A request with this Idempotency-Key has been processed, and its response is not available. It was not processed again."
	case execlayer.Conflict:
		e.Status = http.StatusUnprocessableEntity
		e.Detail = "This Idempotency-Key has been used for a different request. Repeat that request exactly, or give a new operation a new key."
	case execlayer.Pending:
		e.Status, wait = http.StatusConflict, max(wait, 1)
		e.Detail = "A request with this Idempotency-Key is under way. Repeat this request, with the same key, to get its response."
	case execlayer.AwaitingApproval, execlayer.Drafted:
		e.Status = http.StatusConflict
		e.Detail = "This request is waiting for a person. Repeat it later, with the same key: it runs then if they have agreed."
	case execlayer.Failed:
		e.Status, wait = http.StatusServiceUnavailable, max(wait, 1)
		e.Detail = "The request with this Idempotency-Key had no effect. Repeat it, with the same key, to try again."
	case execlayer.Undone:
		// Not a 5xx, which clients repeat by themselves: someone must choose to do it again.
		e.Status = http.StatusGone
		e.Detail = "The request with this Idempotency-Key took effect, and was then reversed. Sending it again is a new attempt."
	case execlayer.Unavailable:
		e.Status = http.StatusServiceUnavailable
	case execlayer.Limited:
		e.Status = http.StatusTooManyRequests
	case execlayer.Denied, execlayer.Suggested:
		e.Status = http.StatusForbidden
	case execlayer.Invalid:
		e.Status = http.StatusBadRequest
	default:
		e.Status = http.StatusInternalServerError
		e.Detail = "The request with this Idempotency-Key may have taken effect; its outcome is unknown. " +
			"Do not send it under a new key. Repeat it later, with the same key, to learn the outcome."
	}
	if wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(wait))
	}
	p.report(w, e)
}

func (p *protected) report(w http.ResponseWriter, e problem) {
	e.Type, e.Title = cmp.Or(p.route.Docs, "about:blank"), http.StatusText(e.Status)
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(e.Status)
	_ = json.NewEncoder(w).Encode(e) // it fails only if the client has gone
}
