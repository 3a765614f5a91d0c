// Package execlayer sits between an AI agent's intent and the tools that change
// the world. It gives one intent one effect, and says "unknown" where nobody
// can tell whether the effect happened.
//
// [Open] a ledger, [Wrap] each tool, and call the wrapped function from Go or
// pass a model's arguments to [Layer.Call]. Every call is validated, authorized
// and recorded before anything is sent. A repeat gets the first call's result.
// After a timeout or a crash the layer sends again only on proof that this is
// safe, and the proofs that it can use are the ones that the [Tool] declares.
package execlayer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/policy"
)

// Errors of the operator's methods. Test for them with [errors.Is].
var (
	// ErrNotFound means that there is no such intent, or that it is another tenant's.
	ErrNotFound = errors.New("execlayer: no such intent")
	// ErrStale means that the record is no longer as it was seen, or is not in a state that allows the action.
	ErrStale = machine.ErrStale
	// ErrRunning means that an attempt may still take effect.
	ErrRunning = machine.ErrRunning
	// ErrForbidden means that the context has no actor, or one who may not do this.
	ErrForbidden = machine.ErrForbidden
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("execlayer: the layer is closed")
)

// Config holds a layer's settings. The zero value is safe.
type Config struct {
	// Namespace keeps these keys apart from another application's at a shared
	// service. It is part of every identity.
	Namespace string

	// Policy decides every call and every attempt. With none, calls execute,
	// except as [Tool.Irreversible] says.
	Policy policy.Policy

	// Middleware runs once around each caller's call, the first outermost.
	Middleware []Middleware

	// Clock is the source of time. Nil means real time.
	Clock Clock

	// Lease is how long a silent owner is trusted before its attempt counts as
	// unknown. Zero means 15s.
	Lease time.Duration

	// NoWorker turns background work off; call [Layer.RunDue] yourself.
	NoWorker bool

	// Resume builds the context for work that its requester is not waiting for:
	// credentials, fresh roles. It is given the stored actor and request, never
	// the approver's. An error sends nothing and is tried again later.
	Resume func(context.Context, ledger.Record) (context.Context, error)

	// Notify is called by the worker, at least once and across crashes, when a
	// record starts to need a person and when one settles with no caller
	// waiting. It gets the record as it is by then, and 30s. An error is tried
	// again later.
	Notify func(context.Context, ledger.Record) error

	// OnEvent sees each event of the audit trail, at best effort, in the process
	// that caused it. It is called concurrently, outside any lock, and delays
	// the call that it reports.
	OnEvent func(ledger.Event)

	// SealKeys are AES keys of 16, 24 or 32 bytes for tools' secret fields. The
	// first seals; all are tried for opening. To rotate, put a new key in front.
	SealKeys [][]byte

	// AuditRetention is how long the audit trail is kept. It is stored in the
	// ledger, for every process. Zero leaves it as it is: at first, 30 days.
	AuditRetention time.Duration

	// Versions names the application, the model and so on. It is stored with each intent as evidence.
	Versions map[string]string

	// Logger is told of trouble that no caller hears. Nil means [slog.Default].
	Logger *slog.Logger
}

const (
	defaultLease     = 15 * time.Second
	defaultTimeout   = 30 * time.Second
	defaultExpiry    = 24 * time.Hour
	defaultRetention = 30 * 24 * time.Hour
)

// Layer runs wrapped tools against one ledger. It is safe for concurrent use,
// and any number of layers, in any number of processes, may share a ledger.
type Layer struct {
	cfg     Config
	db      *records.DB
	sealer  sealer
	handler Handler
	release func() error // closes the store, if the layer owns it

	calls   sync.Pool // of *call, which is large
	tools   toolbox
	flights flights
	worker  worker
	backlog backlog

	closing context.Context // ends when Close is called
	stop    context.CancelFunc

	mu     sync.Mutex
	busy   int // calls and background work that Close waits for
	idle   sync.Cond
	closed func() error
}

// Open returns a layer on the bbolt ledger at path, which it creates if need
// be. [Layer.Close] closes the file.
func Open(path string, cfg Config) (*Layer, error) {
	store, err := boltledger.Open(path)
	if err != nil {
		return nil, err
	}
	l, err := New(store, cfg)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	l.release = store.Close
	return l, nil
}

// New returns a layer on any backend. It borrows store: close the layer first,
// and then the store.
func New(store ledger.Store, cfg Config) (*Layer, error) {
	if store == nil {
		return nil, errors.New("execlayer: the store is nil; open one with boltledger, pgledger or memledger")
	}
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	l := &Layer{cfg: cfg, release: func() error { return nil }}
	if l.sealer, err = newSealer(cfg.SealKeys); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), defaultTimeout)
	defer cancel()
	if l.db, err = records.Open(ctx, store); err == nil && cfg.AuditRetention > 0 {
		err = l.db.KeepEvents(ctx, cfg.AuditRetention)
	}
	if err != nil {
		return nil, fmt.Errorf("execlayer: %w", err)
	}
	l.calls.New = func() any { return new(call) }
	l.handler = l.serve
	for _, m := range slices.Backward(cfg.Middleware) {
		l.handler = m(l.handler)
	}
	l.idle.L = &l.mu
	l.closed = sync.OnceValue(l.shutDown)
	l.closing, l.stop = context.WithCancel(context.Background())
	l.backlog.init(l)
	l.worker.start(l)
	return l, nil
}

// complete checks c and fills in its defaults.
func (c Config) complete() (Config, error) {
	switch {
	case c.Lease < 0 || c.Lease > 0 && c.Lease < time.Millisecond:
		return c, fmt.Errorf("execlayer: Config.Lease is %v; give a duration such as 15*time.Second, or zero for that default", c.Lease)
	case c.AuditRetention < 0:
		return c, errors.New("execlayer: Config.AuditRetention is negative; give a duration, or zero to leave it as it is")
	case slices.ContainsFunc(c.Middleware, func(m Middleware) bool { return m == nil }):
		return c, errors.New("execlayer: Config.Middleware holds a nil; remove it")
	}
	if c.Clock == nil {
		c.Clock = realClock{}
	}
	if c.Logger == nil {
		c.Logger = slog.Default()
	}
	if c.Lease == 0 {
		c.Lease = defaultLease
	}
	c.Versions = maps.Clone(c.Versions)
	return c, nil
}

// Close refuses new calls, but not those nested in a call under way. It waits
// for attempts to finish within their Timeout and records them; retries that
// are still to come are left to the next worker. It must not be called from a
// tool or a hook. Calling it again returns the same result.
func (l *Layer) Close() error { return l.closed() }

func (l *Layer) shutDown() error {
	l.mu.Lock()
	l.stop()
	for l.busy > 0 {
		l.idle.Wait()
	}
	l.mu.Unlock()
	l.worker.halt()
	return errors.Join(l.backlog.close(), l.release())
}

// enter registers work that Close must wait for, to be ended by leave. Once
// Close has been called it admits only work that is part of other work.
func (l *Layer) enter(nested bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closing.Err() != nil && (!nested || l.busy == 0) {
		return false
	}
	l.busy++
	return true
}

func (l *Layer) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.busy--; l.busy == 0 {
		l.idle.Broadcast()
	}
}

// spawn runs f on a goroutine that Close waits for. Its caller has entered.
func (l *Layer) spawn(f func()) {
	l.enter(true)
	go func() {
		defer l.leave()
		f()
	}()
}

// now reads the clock as stored times are: by the wall, in UTC.
func (l *Layer) now() time.Time { return l.cfg.Clock.Now().UTC() }
