// Package process holds what all the parts of one layer share: its clock, its
// log, and the count of work that Close waits for.
package process

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"
)

// ErrClosed means that Close has been called. The root package exports it.
var ErrClosed = errors.New("execlayer: the layer is closed")

// Timeout bounds work that has no deadline of its own, such as a read of the
// ledger for a caller who has left. Without it a hung ledger would hang Close.
const Timeout = 30 * time.Second

// Process is one running layer, as its parts see it.
type Process struct {
	Clock Clock
	Log   *slog.Logger
	ID    uint64 // tells it from the others that share its ledger

	// Closing ends when Close is called.
	Closing context.Context
	stop    context.CancelFunc

	mu         sync.Mutex
	busy       int // calls and background work that Close waits for
	idle       sync.Cond
	complaints map[string]complaint
}

// New returns a running process.
func New(clock Clock, log *slog.Logger) *Process {
	p := &Process{Clock: clock, Log: log, ID: rand.Uint64(), complaints: map[string]complaint{}}
	p.idle.L = &p.mu
	p.Closing, p.stop = context.WithCancel(context.Background())
	return p
}

// Close refuses new work, and waits for the work under way.
func (p *Process) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop()
	for p.busy > 0 {
		p.idle.Wait()
	}
}

// Closed reports whether Close has been called.
func (p *Process) Closed() bool { return p.Closing.Err() != nil }

// Enter registers work that Close must wait for, to be ended by Leave. Once
// Close has been called it admits only work nested in other work: refusing that
// would leave a running tool half done.
func (p *Process) Enter(nested bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Closed() && (!nested || p.busy == 0) {
		return false
	}
	p.busy++
	return true
}

// Leave ends the work that Enter admitted.
func (p *Process) Leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.busy--; p.busy == 0 {
		p.idle.Broadcast()
	}
}

// Spawn runs f on a goroutine that Close waits for. Its caller has entered.
func (p *Process) Spawn(f func()) {
	p.Enter(true)
	go func() {
		defer p.Leave()
		f()
	}()
}

// PanicError stands for a panic in the application's code. It wraps nothing: a
// panic with an error marked "not applied" must not count as proof of that.
type PanicError struct{ Value, Stack string }

func (p *PanicError) Error() string { return "panic: " + p.Value }

// Guard runs the application's code, and turns a panic into an error, so that a
// fault in a tool or a hook cannot stop an outcome from being recorded.
func Guard(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &PanicError{fmt.Sprint(v), string(debug.Stack())}
		}
	}()
	return f()
}
