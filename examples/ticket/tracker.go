package main

import (
	"errors"
	"sync"
	"time"
)

// indexDelay is how long a new ticket stays out of search results.
const indexDelay = 500 * time.Millisecond

var errTimeout = errors.New("tracker: timed out")

type fault int

const (
	none fault = iota
	loseReply
	dropRequest
)

// tracker stands in for a ticket system. It creates a ticket for every request.
type tracker struct {
	mu      sync.Mutex
	next    fault
	tickets []stored
}

type stored struct {
	title, body string
	indexed     time.Time
}

func (t *tracker) failNext(f fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.next = f
}

func (t *tracker) create(title, body string) (Ticket, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.next
	t.next = none
	if f != dropRequest {
		t.tickets = append(t.tickets, stored{title, body, time.Now().Add(indexDelay)})
	}
	if f != none {
		return Ticket{}, errTimeout
	}
	return Ticket{Number: len(t.tickets)}, nil
}

func (t *tracker) search(body string) (Ticket, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, s := range t.tickets {
		if s.body == body && time.Now().After(s.indexed) {
			return Ticket{Number: i + 1}, true
		}
	}
	return Ticket{}, false
}

// count reads the tickets themselves, not the search index.
func (t *tracker) count(title string) (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.tickets {
		if s.title == title {
			n++
		}
	}
	return n
}
