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
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/engine"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/policy"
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

	// SigningKey signs the approvals that are made through this layer. It is the
	// text of a NAME.key from "execlayer keygen". Keep it where no agent can read it.
	SigningKey string

	// TrustedKeys, each the text of a NAME.pub, make this layer count only the
	// approvals that one of them has signed. Any other is asked for again.
	TrustedKeys []string

	// AuditRetention is how long the audit trail is kept. It is stored in the
	// ledger, for every process. Zero leaves it as it is: at first, 30 days.
	AuditRetention time.Duration

	// Versions names the application, the model and so on. It is stored with each intent as evidence.
	Versions map[string]string

	// Logger is told of trouble that no caller hears. Nil means [slog.Default].
	Logger *slog.Logger
}

// Clock is a layer's source of time. Package execlayertest has a fake one.
// Watching for other processes and retrying the ledger run on real time;
// everything else runs on the Clock.
type Clock interface {
	Now() time.Time
	// Sleep returns nil after d, or the context's error if that ends first.
	Sleep(ctx context.Context, d time.Duration) error
	// AfterFunc calls f after d, unless stop is called first. f may block, and
	// may use the clock.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

// Layer runs wrapped tools against one ledger. It is safe for concurrent use,
// and any number of layers, in any number of processes, may share a ledger.
type Layer struct {
	engine  *engine.Engine
	handler Handler      // the chain, inside the application's middleware
	release func() error // closes the store, if the layer owns it
	closed  func() error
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
	if err := cfg.check(); err != nil {
		return nil, err
	}
	e, err := engine.New(store, chain(), cfg.forEngine())
	if err != nil {
		return nil, err
	}
	l := &Layer{engine: e, release: func() error { return nil }}
	l.handler = l.serve
	for _, m := range slices.Backward(cfg.Middleware) {
		l.handler = m(l.handler)
	}
	l.closed = sync.OnceValue(func() error { return errors.Join(e.Close(), l.release()) })
	return l, nil
}

func (c Config) check() error {
	switch {
	case c.Lease < 0 || c.Lease > 0 && c.Lease < time.Millisecond:
		return fmt.Errorf("execlayer: Config.Lease is %v; give a duration such as 15*time.Second, or zero for that default", c.Lease)
	case c.AuditRetention < 0:
		return errors.New("execlayer: Config.AuditRetention is negative; give a duration, or zero to leave it as it is")
	case slices.ContainsFunc(c.Middleware, func(m Middleware) bool { return m == nil }):
		return errors.New("execlayer: Config.Middleware holds a nil; remove it")
	}
	return nil
}

// forEngine returns c with its defaults filled in.
func (c Config) forEngine() engine.Config {
	if c.Clock == nil {
		c.Clock = process.RealClock{}
	}
	return engine.Config{
		Namespace: c.Namespace, Versions: maps.Clone(c.Versions), Policy: c.Policy, SealKeys: c.SealKeys,
		SigningKey: c.SigningKey, TrustedKeys: c.TrustedKeys,
		Clock: c.Clock, Logger: cmp.Or(c.Logger, slog.Default()), Lease: cmp.Or(c.Lease, 15*time.Second),
		NoWorker: c.NoWorker, AuditRetention: c.AuditRetention, Resume: c.Resume, Notify: c.Notify, OnEvent: c.OnEvent,
	}
}

// RunDue does now all that the background worker has due, and waits for it: it
// finishes accepted intents for the tools wrapped here, delivers notices and
// applies retention. It returns the ledger's errors; a tool's are in its record.
// It must not be called from a tool or a hook.
func (l *Layer) RunDue(ctx context.Context) error { return l.engine.Worker.RunDue(ctx) }

// Close refuses new calls, but not those nested in a call under way. It waits
// for attempts to finish within their Timeout and records them; retries that
// are still to come are left to the next worker. It must not be called from a
// tool or a hook. Calling it again returns the same result.
func (l *Layer) Close() error { return l.closed() }
