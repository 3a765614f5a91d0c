package execlayertest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

var errCrashed = fmt.Errorf("%w: the process has crashed", ledger.ErrUnavailable)

// life is one layer from its start to its crash. It is the layer's store and
// clock, and so can cut it off from the world.
type life struct {
	layer *execlayer.Layer
	store ledger.Store
	clock execlayer.Clock

	alive   context.Context
	end     context.CancelFunc
	gone    chan struct{} // closed once it has crashed and its layer has closed
	writing sync.RWMutex  // read-locked by each write under way

	mu     sync.Mutex
	timers map[*alarm]struct{}
}

type alarm struct {
	f    func()
	stop func() bool
}

func newLife(store ledger.Store, cfg execlayer.Config) (*life, error) {
	l := &life{store: store, clock: cfg.Clock, gone: make(chan struct{}), timers: map[*alarm]struct{}{}}
	l.alive, l.end = context.WithCancel(context.Background())
	cfg.Clock = l
	cfg.Middleware = append([]execlayer.Middleware{l.answer}, cfg.Middleware...)
	cfg.Logger = slog.New(mortalLog{cmp.Or(cfg.Logger, slog.Default()).Handler(), l})
	if onEvent := cfg.OnEvent; onEvent != nil {
		cfg.OnEvent = func(e ledger.Event) {
			if !l.dead() {
				onEvent(e)
			}
		}
	}
	var err error
	l.layer, err = execlayer.New(l, cfg)
	return l, err
}

func (l *life) dead() bool { return l.alive.Err() != nil }

// kill reports whether l was alive. It fires every timer, which ends the
// contexts of running tools; whatever else they do needs the store.
func (l *life) kill() bool {
	l.mu.Lock()
	wasAlive, timers := !l.dead(), l.timers
	l.end()
	l.timers = nil
	l.mu.Unlock()
	for a := range timers {
		if a.stop() {
			a.f()
		}
	}
	return wasAlive
}

// drain waits for the writes that began before the crash.
func (l *life) drain() {
	l.writing.Lock()
	defer l.writing.Unlock()
}

// answer keeps from a caller whatever a dead layer makes of its call.
func (l *life) answer(next execlayer.Handler) execlayer.Handler {
	return func(ctx context.Context, call execlayer.Call) (reply execlayer.Reply) {
		if !l.dead() {
			reply = next(ctx, call)
		}
		if l.dead() {
			return execlayer.Reply{Status: execlayer.Unknown, IntentID: reply.IntentID, Message: "The process crashed before it could reply."}
		}
		return reply
	}
}

func (l *life) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	if l.dead() {
		return nil, errCrashed
	}
	return l.store.Get(ctx, keys...)
}

func (l *life) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	if l.dead() {
		return nil, errCrashed
	}
	return l.store.Scan(ctx, r)
}

func (l *life) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	l.writing.RLock()
	defer l.writing.RUnlock()
	if l.dead() {
		return 0, errCrashed
	}
	return l.store.Swap(ctx, changes...)
}

// Now is far ahead once dead, so that a claim just stored has run out and its tool is not run.
func (l *life) Now() time.Time {
	if l.dead() {
		return l.clock.Now().AddDate(100, 0, 0)
	}
	return l.clock.Now()
}

func (l *life) Sleep(ctx context.Context, d time.Duration) error {
	if l.dead() {
		return context.Canceled
	}
	return l.clock.Sleep(ctx, d)
}

func (l *life) AfterFunc(d time.Duration, f func()) func() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dead() {
		// Nobody moves the clock for a dead layer, and its deadlines must still come.
		return time.AfterFunc(time.Millisecond, f).Stop
	}
	a := &alarm{f: f}
	forget := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.timers, a)
	}
	l.timers[a] = struct{}{}
	a.stop = l.clock.AfterFunc(d, func() {
		forget()
		f()
	})
	return func() bool {
		forget()
		return a.stop()
	}
}

// mortalLog falls silent at the crash.
type mortalLog struct {
	slog.Handler
	life *life
}

func (h mortalLog) Enabled(ctx context.Context, level slog.Level) bool {
	return !h.life.dead() && h.Handler.Enabled(ctx, level)
}
