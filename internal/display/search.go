package display

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"example.com/execlayer/ledger"
)

// Match reports whether every word of query is somewhere in r, in any case: in
// its arguments, output, names, notes or errors. An ID or a key matches only by
// its first eight characters or more, since a short number is in many by chance.
func Match(r ledger.Record, query string) bool {
	words := strings.Fields(strings.ToLower(query))
	if len(words) == 0 {
		return true
	}
	ids := []string{r.ID, r.IdempotencyKey, r.Transaction, r.Undoes}
	texts := []string{r.Tool, r.Actor.ID, r.Actor.Tenant, r.RequestID, r.Conversation, r.RequestText,
		r.RemoteID, r.Rule, r.Reason, searchable(r.Args), searchable(r.Output)}
	for _, e := range r.History {
		ids = append(ids, e.IdempotencyKey)
		texts = append(texts, e.Actor, searchable(e.Args))
		if e.Kind != ledger.EventApprovalRequested { // whose detail is an ID
			texts = append(texts, e.Detail)
		}
	}
	text := strings.ToLower(strings.Join(texts, "\n"))
	for _, word := range words {
		starts := func(id string) bool { return len(word) >= shortID && strings.HasPrefix(id, word) }
		if !strings.Contains(text, word) && !slices.ContainsFunc(ids, starts) {
			return false
		}
	}
	return true
}

// searchable returns JSON in which "R\u0026D" reads "R&D".
func searchable(raw json.RawMessage) string {
	if bytes.Contains(raw, []byte(`\u`)) {
		raw, _ = plain(raw)
	}
	return string(raw)
}
