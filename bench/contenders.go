package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.etcd.io/bbolt"

	"example.com/execlayer"
	"example.com/execlayer/internal/batch"
	"example.com/execlayer/policy"
)

// message is a tool's input and output: 200 bytes as JSON.
type message struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

func newMessage(n int64) message {
	id := strconv.FormatInt(n, 10)
	return message{id, strings.Repeat("x", 200-len(`{"id":"","text":""}`)-len(id))}
}

// toolFunc is the work that a contender protects.
type toolFunc func(context.Context, message) (message, error)

func noop(_ context.Context, m message) (message, error) { return m, nil }

// A contender makes a durable note before a tool runs, and another after.
type contender struct {
	name string
	open func(place string, tool toolFunc) (*opened, error)
	onPG bool // its place is a database's URL, not a path
}

type opened struct {
	call  toolFunc
	close func() error
	layer *execlayer.Layer // if it is one
}

func (c contender) place(e *env) (string, error) {
	if c.onPG {
		return e.pg.CreateDatabase()
	}
	dir, err := os.MkdirTemp(e.dir, "")
	return filepath.Join(dir, "ledger.db"), err
}

var (
	floor      = contender{"floor: two synced appends", openFloor, false}
	plainBolt  = contender{"plain bbolt", openPlainBolt, false}
	onBolt     = contender{"execlayer on bbolt", boltLayer(execlayer.Config{}), false}
	plainPGX   = contender{"hand-written pgx", openPGX, true}
	onPostgres = contender{"execlayer on PostgreSQL", openPGLayer, true}
	onDBOS     = contender{"DBOS on PostgreSQL", openDBOS, true}

	withLimit = contender{"execlayer on bbolt, one limit", boltLayer(execlayer.Config{
		Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
			return policy.Decision{Level: policy.Execute, Limits: []policy.Limit{{Name: "all", Amount: 1, Max: 1 << 60, Per: time.Hour}}}, nil
		}),
	}), false}
)

// around runs tool between two durable writes.
func around(tool toolFunc, write func(ctx context.Context, key, value []byte, first bool) error) toolFunc {
	return func(ctx context.Context, in message) (message, error) {
		key := sha256.Sum256([]byte(in.ID))
		args, _ := json.Marshal(in)
		if err := write(ctx, key[:16], args, true); err != nil {
			return message{}, err
		}
		out, err := tool(ctx, in)
		if err != nil {
			return out, err
		}
		output, _ := json.Marshal(out)
		return out, write(ctx, key[:16], output, false)
	}
}

// openFloor is the least that a durable note can cost: callers that arrive during
// a sync share the next write and sync, as they do in any real log.
func openFloor(path string, tool toolFunc) (*opened, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	type note struct {
		value []byte
		err   error
	}
	var buf []byte
	notes := batch.New(1<<20, func(n *note) int { return len(n.value) }, func(shared []*note) {
		buf = buf[:0]
		for _, n := range shared {
			buf = append(buf, n.value...)
		}
		_, err := f.Write(buf)
		err = errors.Join(err, f.Sync())
		for _, n := range shared {
			n.err = err
		}
	})
	return &opened{close: f.Close, call: around(tool, func(ctx context.Context, _, value []byte, _ bool) error {
		n := &note{value: value}
		if err := notes.Do(ctx, n); err != nil {
			return err
		}
		return n.err
	})}, nil
}

func openPlainBolt(path string, tool toolFunc) (*opened, error) {
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		return nil, err
	}
	return &opened{close: db.Close, call: around(tool, func(_ context.Context, key, value []byte, _ bool) error {
		return db.Update(func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucketIfNotExists([]byte("calls"))
			if err != nil {
				return err
			}
			return b.Put(key, append(append([]byte{}, b.Get(key)...), value...))
		})
	})}, nil
}

func openPGX(url string, tool toolFunc) (*opened, error) {
	// The default pool of four would hold it back.
	pool, err := pgxpool.New(context.Background(), url+"&pool_max_conns=32")
	if err != nil {
		return nil, err
	}
	if _, err := pool.Exec(context.Background(), `create table calls (key bytea primary key, args bytea, output bytea)`); err != nil {
		pool.Close()
		return nil, err
	}
	return &opened{
		close: func() error { pool.Close(); return nil },
		call: around(tool, func(ctx context.Context, key, value []byte, first bool) error {
			sql := `update calls set output = $2 where key = $1`
			if first {
				sql = `insert into calls (key, args) values ($1, $2) on conflict do nothing`
			}
			_, err := pool.Exec(ctx, sql, key, value)
			return err
		}),
	}, nil
}

func boltLayer(cfg execlayer.Config) func(string, toolFunc) (*opened, error) {
	return func(path string, tool toolFunc) (*opened, error) {
		layer, err := execlayer.Open(path, cfg)
		if err != nil {
			return nil, err
		}
		return wrap(layer, tool, layer.Close)
	}
}

func openPGLayer(url string, tool toolFunc) (*opened, error) {
	layer, closeAll, err := openLayer(url, true)
	if err != nil {
		return nil, err
	}
	return wrap(layer, tool, closeAll)
}

func wrap(layer *execlayer.Layer, tool toolFunc, closeAll func() error) (*opened, error) {
	call, err := execlayer.Wrap(layer, execlayer.Tool[message, message]{Name: "tool", Run: tool, KeyFields: []string{"id"}})
	if err != nil {
		return nil, errors.Join(err, closeAll())
	}
	return &opened{call: call, close: closeAll, layer: layer}, nil
}

// openDBOS runs the tool as the one step of a workflow whose ID is the message's.
func openDBOS(url string, tool toolFunc) (*opened, error) {
	ctx, err := dbos.NewContext(context.Background(), dbos.Config{AppName: "bench", DatabaseURL: url, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	workflow := func(ctx dbos.Context, in message) (message, error) {
		return dbos.RunAsStep(ctx, func(ctx context.Context) (message, error) { return tool(ctx, in) })
	}
	dbos.RegisterWorkflow(ctx, workflow)
	if err := dbos.Launch(ctx); err != nil {
		return nil, err
	}
	return &opened{
		close: func() error { return dbos.Shutdown(ctx, 5*time.Second) },
		call: func(_ context.Context, in message) (message, error) {
			handle, err := dbos.RunWorkflow(ctx, workflow, in, dbos.WithWorkflowID(in.ID))
			if err != nil {
				return message{}, err
			}
			return handle.GetResult()
		},
	}, nil
}
