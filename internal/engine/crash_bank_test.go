//go:build unix

package engine_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

// crashBank is the service that outlives every agent. It honours the keys of
// the tool "keyed" only, and its search lags.
type crashBank struct {
	url string

	mu        sync.Mutex
	random    *rand.Rand
	healed    bool
	effects   []crashEffect
	begun     int // orders that it has heard of
	countdown int
	moment    chan struct{}
}

type crashEffect struct {
	tool, key      string
	order, receipt int
	time           time.Time // by the agent's clock
}

func newCrashBank(t *testing.T, seed uint64) *crashBank {
	b := &crashBank{random: rand.New(rand.NewPCG(seed, 1))}
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	b.url = server.URL
	return b
}

func (b *crashBank) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	asked := crashEffect{tool: r.FormValue("tool"), key: r.FormValue("key")}
	asked.order, _ = strconv.Atoi(r.FormValue("order"))
	asked.time, _ = time.Parse(time.RFC3339Nano, r.FormValue("now"))
	status, receipt := b.answer(r.URL.Path, asked)
	if status == 0 {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
	fmt.Fprint(w, receipt)
}

// answer returns no status to close the connection instead.
func (b *crashBank) answer(path string, asked crashEffect) (status, receipt int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := slices.IndexFunc(b.effects, func(e crashEffect) bool { return e.key == asked.key })
	if path == "/search" {
		if first < 0 || asked.time.Sub(b.effects[first].time) < crashLag/2 {
			return http.StatusOK, 0
		}
		return http.StatusOK, b.effects[first].receipt
	}

	b.begun = max(b.begun, asked.order+1)
	if b.countdown--; b.countdown == 0 {
		close(b.moment)
	}
	fault := b.random.IntN(12)
	switch {
	case b.healed:
		fault = -1
	case fault == 0:
		return http.StatusTooManyRequests, 0
	case fault == 1:
		return http.StatusForbidden, 0
	case fault == 2:
		return 0, 0 // the request is lost
	}
	if first < 0 || asked.tool != "keyed" {
		first, asked.receipt = len(b.effects), len(b.effects)+1
		b.effects = append(b.effects, asked)
	}
	if fault == 3 {
		return 0, 0 // the reply is lost
	}
	return http.StatusOK, b.effects[first].receipt
}

// afterRequests returns a channel that is closed once n more refunds have been asked for.
func (b *crashBank) afterRequests(n int) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.countdown, b.moment = n, make(chan struct{}); n == 0 {
		close(b.moment)
	}
	return b.moment
}

func (b *crashBank) heal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.healed = true
}

func (b *crashBank) orders() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.begun
}

func (b *crashBank) effectsOf(tool string, order int) []crashEffect {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.effects), func(e crashEffect) bool { return e.tool != tool || e.order != order })
}
