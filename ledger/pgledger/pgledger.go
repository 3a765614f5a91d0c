// Package pgledger keeps a ledger in PostgreSQL 15 or later, where processes on
// many hosts can share it.
//
// A [Store] holds no session state, so it works through a transaction-mode
// pooler. Concurrent writes share a round trip and a commit, and concurrent
// reads share a round trip; the Store itself uses two connections at most.
package pgledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"example.com/execlayer/internal/batch"
	"example.com/execlayer/ledger"
)

// Store is a [ledger.Store] in one schema of a PostgreSQL database.
type Store struct {
	pool     *pgxpool.Pool
	ownsPool bool
	timeout  time.Duration
	schema   schema

	reads   *batch.Queue[*read]
	writes  *batch.Queue[*swap]
	txSlots chan struct{} // bounds the connections that InTx takes

	// unfenced is the version of a write whose outcome is unknown and which may
	// yet apply, or zero. No other write is sent, so there is one at most.
	unfenced atomic.Int64
	fencing  chan struct{} // held by the one that is settling it

	mu     sync.Mutex
	closed bool
	active sync.WaitGroup
}

var _ ledger.Store = (*Store)(nil)

// Option changes how a [Store] is opened.
type Option func(*options)

type options struct {
	schema    string
	mustExist bool
	timeout   time.Duration
}

// Schema names the schema that holds the ledger, exactly as written: case is
// kept and nothing needs quoting. Empty means "execlayer".
func Schema(name string) Option { return func(o *options) { o.schema = name } }

// MustExist refuses to create a ledger: where there is none, the error matches
// [io/fs.ErrNotExist].
func MustExist() Option { return func(o *options) { o.mustExist = true } }

// Timeout bounds each exchange with the server, the wait for a connection
// included. A write gets a second more for each megabyte. Zero means 10s.
func Timeout(d time.Duration) Option { return func(o *options) { o.timeout = d } }

// Open connects to the database at url and opens the ledger there, creating or
// migrating its tables if need be. Many processes may do so at once.
//
// The url is any connection string that [pgxpool.ParseConfig] accepts. A further
// parameter, schema, does what [Schema] does. No error quotes its password.
func Open(ctx context.Context, url string, opts ...Option) (*Store, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	o := gather(opts)
	params := config.ConnConfig.RuntimeParams
	if name := params["schema"]; name != "" {
		if o.schema != "" && o.schema != name {
			return nil, fmt.Errorf("pgledger: the URL names schema %q and the option %q: give one", name, o.schema)
		}
		o.schema = name
	}
	delete(params, "schema")
	// A connection attempt outlives the call that wanted it, and holds a place in the pool.
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, o.timeout)

	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("pgledger: %w", err)
	}
	s, err := open(ctx, pool, o)
	if err != nil {
		pool.Close()
		return nil, err
	}
	s.ownsPool = true
	return s, nil
}

// New is like [Open] but borrows the application's pool, which [Store.Close]
// leaves open. The pool must reach the primary, and have two connections to spare.
func New(ctx context.Context, pool *pgxpool.Pool, opts ...Option) (*Store, error) {
	if pool == nil {
		return nil, errors.New("pgledger: the pool is nil")
	}
	return open(ctx, pool, gather(opts))
}

func gather(opts []Option) options {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	o.timeout = cmp.Or(o.timeout, 10*time.Second)
	return o
}

func open(ctx context.Context, pool *pgxpool.Pool, o options) (*Store, error) {
	if o.timeout < 0 {
		return nil, fmt.Errorf("pgledger: the timeout is negative: %v", o.timeout)
	}
	sc, err := newSchema(cmp.Or(o.schema, "execlayer"))
	if err != nil {
		return nil, err
	}
	s := &Store{pool: pool, timeout: o.timeout, schema: sc, fencing: make(chan struct{}, 1)}
	s.reads = batch.New(maxReadBatch, (*read).size, s.readBatch)
	s.writes = batch.New(maxWriteBatch, (*swap).size, s.writeBatch)
	s.txSlots = make(chan struct{}, max(1, pool.Stat().MaxConns()-2))
	if err := s.prepare(ctx, o.mustExist); err != nil {
		return nil, err
	}
	s.revise(ctx)
	return s, nil
}

// parseURL never quotes url, even redacted: in a malformed one, any part may be
// a piece of the password.
func parseURL(url string) (*pgxpool.Config, error) {
	const form = "write postgres://user:password@host:port/database?name=value, and percent-encode any @ / ? % or space within a part"
	url = strings.TrimSpace(url)
	if url == "" {
		return nil, errors.New("pgledger: the URL is empty: " + form)
	}
	// With a bare @ or / in the password, its tail would pass for a host or a
	// database, and connection errors name those.
	if scheme, rest, _ := strings.Cut(url, "://"); scheme == "postgres" || scheme == "postgresql" {
		if at := strings.LastIndexByte(rest, '@'); at >= 0 && strings.ContainsAny(rest[:at], "@/") {
			return nil, errors.New("pgledger: the URL has a stray @ or /: " + form)
		}
	} else if rest != "" && !strings.Contains(scheme, "=") {
		return nil, errors.New("pgledger: the URL has another scheme: " + form)
	}
	config, err := pgxpool.ParseConfig(url)
	if file := (*fs.PathError)(nil); errors.As(err, &file) {
		return nil, fmt.Errorf("pgledger: a file that the URL names cannot be read: %v", file) //nolint:errorlint // ErrNotExist means no ledger
	} else if err != nil {
		return nil, errors.New("pgledger: the URL is malformed or a parameter has a bad value: " + form)
	}
	return config, nil
}

// Close waits for the operations under way. Later ones fail with
// [ledger.ErrUnavailable]. Closing twice is harmless.
func (s *Store) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.active.Wait()
	if s.ownsPool {
		s.pool.Close()
	}
	return nil
}

// enter admits an operation, which must call s.active.Done when it ends.
func (s *Store) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return unavailable(errors.New("the store is closed"))
	}
	s.active.Add(1)
	return nil
}
