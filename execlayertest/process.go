package execlayertest

import (
	"context"
	"errors"
	"sync"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// Process is an application with a layer, which a test can crash and restart.
// Several may share a store and a clock.
type Process struct {
	store ledger.Store
	cfg   execlayer.Config
	wrap  func(*execlayer.Layer)

	mu   sync.Mutex
	life *life
	past []<-chan struct{} // of earlier lives, closed when their goroutines have ended
}

// Start starts a process on store, which it borrows. cfg.Clock is required.
// wrap wraps the application's tools; it is called again at each restart.
func Start(store ledger.Store, cfg execlayer.Config, wrap func(*execlayer.Layer)) (*Process, error) {
	if store == nil || cfg.Clock == nil || wrap == nil {
		return nil, errors.New("execlayertest: Start needs a store such as memledger.New(), a Config.Clock from NewClock, and a function that wraps the tools")
	}
	p := &Process{store: store, cfg: cfg, wrap: wrap}
	if err := p.boot(); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) boot() error {
	l, err := newLife(p.store, p.cfg)
	if err != nil {
		return err
	}
	p.mu.Lock()
	if p.life != nil {
		p.past = append(p.past, p.life.gone)
	}
	p.life = l
	p.mu.Unlock()
	p.wrap(l.layer)
	return nil
}

func (p *Process) current() *life {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.life
}

// Layer returns the layer made by the latest start.
func (p *Process) Layer() *execlayer.Layer { return p.current().layer }

// Crash is kill -9. From then on the layer reads, writes, sends and logs
// nothing, and the contexts of its running tools have ended. A ledger write
// under way may still land. Its callers would be dead too; here they get
// Unknown.
//
// Crash does not wait, so a tool, a hook or a [Fault] may call it to choose
// the moment.
func (p *Process) Crash() {
	if l := p.current(); l.kill() {
		go func() {
			defer close(l.gone)
			_ = l.layer.Close() // its error is that it could not write, which is the point
		}()
	}
}

// Restart crashes the process, unless it has crashed, and starts it again on
// the same store. No time passes: advance the clock for the dead layer's leases
// to lapse.
func (p *Process) Restart() error {
	p.Crash()
	p.current().drain()
	return p.boot()
}

// Close closes the layer, and waits for the goroutines of all that have crashed.
func (p *Process) Close() error {
	p.mu.Lock()
	l, past := p.life, p.past
	p.mu.Unlock()
	err := l.layer.Close()
	for _, gone := range past {
		<-gone
	}
	if l.dead() {
		<-l.gone
		return nil
	}
	return err
}

// CrashAfterReply returns a context in which the process crashes as soon as a
// call has been answered. That is a turn which dies after its tool has replied:
// the ledger says that the reply was heard, and the user never saw it.
func (p *Process) CrashAfterReply(ctx context.Context) context.Context {
	return execlayer.OnReply(ctx, func(execlayer.Reply) { p.Crash() })
}
