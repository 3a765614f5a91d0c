package upgrade_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
)

// request is what a shop sends its bank.
type request struct {
	Tool, Key    string
	Order, Cents int
}

// fault is what becomes of one request.
type fault struct {
	applies bool
	status  int
	hung    chan struct{} // if set, it is closed and no reply comes
}

var (
	loseReply = fault{applies: true, status: http.StatusBadGateway}
	dropped   = fault{status: http.StatusBadGateway}
	refuse    = fault{status: http.StatusUnprocessableEntity}
	busy      = fault{status: http.StatusTooManyRequests}
	serve     = fault{applies: true, status: http.StatusOK}
)

// bank is the service, and the authority on what happened.
type bank struct {
	mu      sync.Mutex
	script  []fault
	effects []request
}

// next sets the fates of the next requests.
func (b *bank) next(faults ...fault) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.script = faults
}

// paid returns the amounts that a tool has applied to an order.
func (b *bank) paid(tool string, order int) (cents []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.effects {
		if e.Tool == tool && e.Order == order {
			cents = append(cents, e.Cents)
		}
	}
	return cents
}

func (b *bank) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req request
	if err := json.NewDecoder(r.Body).Decode(&req); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	f := b.decide(r.URL.Path, req)
	if f.hung != nil {
		close(f.hung)
		<-r.Context().Done()
		return
	}
	w.WriteHeader(f.status)
}

func (b *bank) decide(path string, req request) fault {
	b.mu.Lock()
	defer b.mu.Unlock()
	f, known := serve, slices.Contains(b.effects, req)
	if path == "/find" {
		if !known {
			f.status = http.StatusNotFound
		}
		return f
	}
	if len(b.script) > 0 {
		f, b.script = b.script[0], b.script[1:]
	}
	if dedupes := req.Tool == "deduped" || req.Tool == "nesting"; f.applies && (!dedupes || !known) {
		b.effects = append(b.effects, req)
	}
	return f
}
