// Package engine puts a layer's parts together. Each part is a package below
// this one, and is given only the parts that it uses:
//
//	stages     a caller's call, from its arguments to its claim
//	worker     what is due and has no caller
//	operator   what people do
//	txn        transactions and their rollbacks
//	driver     one intent's attempts and lookups, for any of the above
//	authority  the policy, and the tool's own checks
//	journal    step the machine, store the result, announce it
//	tool       declarations, with their types erased
//	scope      what a context carries
//	reply      what a caller is told
//	process    the clock, the log and Close
//
// A part imports only those listed below it. The tests in this directory use the
// whole engine through the public API.
package engine

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/driver"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/operator"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/stages"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/engine/txn"
	"example.com/execlayer/internal/engine/worker"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Config is the root package's Config, checked and with its defaults filled in.
type Config struct {
	Namespace      string
	Versions       map[string]string
	Policy         policy.Policy
	SealKeys       [][]byte
	SigningKey     string
	TrustedKeys    []string
	Clock          process.Clock
	Logger         *slog.Logger
	Lease          time.Duration
	NoWorker       bool
	AuditRetention time.Duration
	Resume         func(context.Context, ledger.Record) (context.Context, error)
	Notify         func(context.Context, ledger.Record) error
	OnEvent        func(ledger.Event)
}

// Engine is the parts that the root package calls.
type Engine struct {
	Settings tool.Settings
	Tools    *tool.Registry
	Calls    *stages.Runner
	Txns     *txn.Coordinator
	Desk     *operator.Desk
	Worker   *worker.Worker

	process *process.Process
	journal *journal.Journal
}

// New checks the store's format and starts an engine on it.
func New(store ledger.Store, chain stages.Chain, cfg Config) (*Engine, error) {
	keys, err := secret.NewKeys(cfg.SealKeys)
	if err != nil {
		return nil, err
	}
	approvals, err := evidence.NewApprovalKeys(cfg.SigningKey, cfg.TrustedKeys)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), process.Timeout)
	defer cancel()
	db, err := records.Open(ctx, store)
	if err == nil && cfg.AuditRetention > 0 {
		err = db.KeepEvents(ctx, cfg.AuditRetention)
	}
	if err != nil {
		return nil, fmt.Errorf("execlayer: %w", err)
	}

	p := process.New(cfg.Clock, cfg.Logger)
	j := journal.New(p, db, cfg.Lease, cfg.OnEvent)
	tools := &tool.Registry{}
	settings := tool.Settings{Namespace: cfg.Namespace, Versions: cfg.Versions, HasKeys: len(keys) > 0, Notify: cfg.Notify != nil}
	auth := &authority.Authority{Policy: cfg.Policy, Keys: keys, DB: db, Log: cfg.Logger, Wary: approvals.Required()}
	drv := &driver.Driver{Process: p, Journal: j, Authority: auth, Keys: keys, Approvals: approvals, Resume: cfg.Resume}
	txns := &txn.Coordinator{Process: p, Journal: j, Tools: tools, Driver: drv, Keys: keys, Settings: settings}
	e := &Engine{
		Settings: settings, Tools: tools, Txns: txns, process: p, journal: j,
		Calls:  &stages.Runner{Chain: chain, Process: p, Journal: j, Tools: tools, Authority: auth, Driver: drv, Keys: keys},
		Desk:   &operator.Desk{Process: p, Journal: j, Tools: tools, Authority: auth, Txns: txns, Keys: keys, Approvals: approvals},
		Worker: &worker.Worker{Process: p, Journal: j, Tools: tools, Driver: drv, Txns: txns, Notify: cfg.Notify, Manual: cfg.NoWorker},
	}
	j.OnDue = e.Worker.WakeAt
	e.Worker.Start()
	return e, nil
}

// Register makes t callable, unless the ledger knows it with another identity.
func (e *Engine) Register(t *tool.Tool) error {
	if !e.process.Enter(false) {
		return process.ErrClosed
	}
	defer e.process.Leave()
	if err := e.Tools.Taken(t); err != nil {
		return err // before a second declaration can be pinned
	}
	if !t.Info.ReadOnly {
		ctx, cancel := context.WithTimeout(context.Background(), process.Timeout)
		defer cancel()
		if err := t.PinIdentity(ctx, e.journal.DB); err != nil {
			return err
		}
		if err := t.IndexTwins(ctx, e.journal.DB); err != nil {
			return err
		}
	}
	if err := e.Tools.Add(t); err != nil {
		return err
	}
	if k := t.Terms; k.Dedupes > 0 && k.Dedupes <= k.Timeout+max(k.LookupLag, k.Timeout) {
		e.process.Log.Warn("execlayer: ServiceDedupes is too short ever to allow a resend; shorten Timeout or LookupLag", "tool", t.Name)
	}
	e.Worker.ToolAdded()
	return nil
}

// Close waits for the work under way, and then stores what is still in memory.
func (e *Engine) Close() error {
	e.process.Close()
	e.Worker.Halt()
	return e.journal.Close()
}
