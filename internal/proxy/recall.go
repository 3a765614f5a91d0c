package proxy

import (
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

// recall is what this process remembers beside the ledger, for a retry that comes
// soon. What is lost with it is listed among the limits in docs/mcp-proxy.md.
type recall struct {
	errors recents[*rpc.Message] // the server's own bytes; a failed record keeps only its words
	debts  recents[debt]
	writes recents[twin] // the last that was sent, by twin.series
}

// debt is a reply that its client missed.
type debt struct {
	intent string
	twin   twin
	since  time.Time
}

// maxKeptError is the size of the largest error that is replayed byte for byte.
const maxKeptError = 64 << 10

func (r *recall) keepError(intent string, response *rpc.Message) {
	if len(response.Raw) <= maxKeptError {
		r.errors.put(intent, response)
	}
}

// owed returns the debts that match and are no older than a hold lasts.
func (c *call) owed(match func(debt) bool) []debt {
	oldest := c.p.now().Add(-c.p.expiry(c.p.declared(c.name)))
	return c.p.recall.debts.all(func(d debt) bool { return d.since.After(oldest) && match(d) })
}

// recents holds a value for each of the latest intents. The zero value is empty.
type recents[V any] struct {
	mu    sync.Mutex
	items []recent[V] // oldest first
}

type recent[V any] struct {
	intent string
	value  V
}

const maxRecents = 512

func (r *recents[V]) put(intent string, v V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(intent)
	r.items = append(r.items[max(0, len(r.items)+1-maxRecents):], recent[V]{intent, v})
}

func (r *recents[V]) drop(intent string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(intent)
}

func (r *recents[V]) remove(intent string) {
	r.items = slices.DeleteFunc(r.items, func(item recent[V]) bool { return item.intent == intent })
}

func (r *recents[V]) get(intent string) (v V, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.items, func(item recent[V]) bool { return item.intent == intent })
	if i < 0 {
		return v, false
	}
	return r.items[i].value, true
}

func (r *recents[V]) all(match func(V) bool) (found []V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, item := range r.items {
		if match(item.value) {
			found = append(found, item.value)
		}
	}
	return found
}
