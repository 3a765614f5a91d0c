package httpexec

import (
	"encoding/json"
	"net/http"

	"example.com/execlayer/retry"
)

// Stripe describes Stripe's API v1, which keeps a key for 24 hours: declare that
// as the tool's ServiceDedupes. Stripe replays a stored 500, so only a Lookup or
// a person can settle one.
func Stripe() Service { return Service{KeyHeader: keyHeader, Classify: classifyStripe} }

func classifyStripe(e *StatusError) error {
	var body struct{ Error struct{ Type string } }
	_ = json.Unmarshal(e.Body, &body) // with no type, the answer is not known to be Stripe's
	switch code, kind := e.StatusCode, body.Error.Type; {
	case code == http.StatusTooManyRequests:
		return throttled(e)
	// Another request has the key, and may have applied.
	case code == http.StatusConflict, kind == "idempotency_error":
		return e
	case code > http.StatusNotFound, kind == "":
		return e
	// A 402 comes from the endpoint itself, whose every result is stored.
	case code == http.StatusPaymentRequired, e.replayed():
		return retry.RefusedUnderKey(e)
	case e.Header.Get("Stripe-Should-Retry") == "true":
		return retry.NotApplied(e)
	}
	return retry.Refused(e)
}

// IETF describes a service that follows the IETF's Idempotency-Key draft, as one
// behind [Protect] does. The draft leaves it to each service how long a key is
// kept: declare what yours publishes as the tool's ServiceDedupes.
//
// That declaration also says that the service stores a 5xx under its key. Some
// run the request again instead, as the Agentic Commerce Protocol requires.
func IETF() Service { return Service{KeyHeader: keyHeader, QuoteKey: true, Classify: classifyIETF} }

func classifyIETF(e *StatusError) error {
	switch e.StatusCode {
	case http.StatusTooManyRequests:
		return throttled(e)
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden,
		http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType:
		if e.replayed() {
			return retry.RefusedUnderKey(e)
		}
		return retry.Refused(e)
	case http.StatusConflict, http.StatusUnprocessableEntity:
		// Unless it is the stored answer, it means that another request has the key.
		if e.replayed() {
			return retry.RefusedUnderKey(e)
		}
	}
	return e
}

// throttled marks a 429. One that the service has stored would come back under
// this key for ever, so it ends the round, and the next has a new key.
func throttled(e *StatusError) error {
	if e.replayed() {
		return retry.RefusedUnderKey(e)
	}
	return retry.NotApplied(e)
}

func (e *StatusError) replayed() bool { return e.Header.Get(replayedHeader) == "true" }
