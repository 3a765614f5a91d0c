package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

// setup is what stands between the agent and the server.
type setup string

const (
	noProxy     setup = "no proxy"
	unguarded   setup = "proxy without the guard"
	guardAlone  setup = "guard alone"
	withLookups setup = "guard with lookups"
)

var setups = []setup{noProxy, unguarded, guardAlone, withLookups}

//go:embed lookups.yaml
var lookups []byte

// verdict is how an episode ended. Each has one.
type verdict string

const (
	once           verdict = "once"               // one effect, the agent knows it, and the ledger needs nobody
	waits          verdict = "waits for a person" // the agent gave up, or a record is still open or flagged
	doubledFlagged verdict = "doubled, flagged"
	doubledUnseen  verdict = "doubled, unseen"
	falselyDone    verdict = "falsely done" // the agent said "done" while some of the effect was not there
)

var verdicts = []verdict{once, waits, doubledFlagged, doubledUnseen, falselyDone}

// aftermath is how long an episode goes on once its agent has stopped: past every late commit and recheck.
const aftermath = 22 * time.Minute

// episode is one agent's try at one write, with a server, a proxy and a ledger of its own.
type episode struct {
	setup   setup
	service service
	fault   fault
	habit   habit
}

func (e episode) String() string {
	return fmt.Sprintf("%s/%s/%s/%s", e.setup, e.service.name, e.fault, e.habit)
}

func episodes() (all []episode) {
	for _, setup := range setups {
		for _, service := range services {
			for _, fault := range faults {
				for _, habit := range habits {
					if fault != halfABatch || service.batch {
						all = append(all, episode{setup, service, fault, habit})
					}
				}
			}
		}
	}
	return all
}

// play runs the episode, which must be on simulated time.
func (e episode) play(ctx context.Context, dir string, log io.Writer) (got verdict, err error) {
	fmt.Fprintln(log, e)
	b, store := &backend{service: e.service, next: e.fault}, memledger.New()
	serve := pipedServer{b.server()}.serve
	if e.setup != noProxy {
		p, err := e.proxy(store, pipedServer{b.server()}, dir)
		if err != nil {
			return "", err
		}
		defer p.Close()
		serve = func(conn net.Conn) error { return p.ServeStdio(ctx, conn, conn) }
	}
	conn, stop := dial(serve)
	defer stop()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1"}, nil).Connect(ctx, &mcp.IOTransport{Reader: conn, Writer: conn}, nil)
	if err != nil {
		return "", err
	}
	defer session.Close()

	done, err := agent{e.habit, e.service, session, log}.work(ctx)
	if err != nil {
		return "", err
	}
	task := e.service.task()
	missing := task.missing(b.committed())
	time.Sleep(aftermath)
	open, flagged, err := inspect(ctx, store, log)
	switch doubled := len(b.committed()) > len(task.parts())-len(task.missing(b.committed())); {
	case done && len(missing) > 0:
		got = falselyDone
	case doubled && flagged:
		got = doubledFlagged
	case doubled:
		got = doubledUnseen
	case open || !done:
		got = waits
	default:
		got = once
	}
	fmt.Fprintf(log, "  %d effects: %s\n", len(b.committed()), got)
	return got, err
}

func (e episode) proxy(store ledger.Store, server upstream.Server, dir string) (_ *proxy.Proxy, err error) {
	cfg := proxy.Config{Server: server, Guard: e.setup != unguarded, Logger: slog.New(slog.DiscardHandler)}
	if e.setup == withLookups {
		path := filepath.Join(dir, "lookups.yaml")
		if err := os.WriteFile(path, lookups, 0o600); err != nil {
			return nil, err
		}
		if cfg.File, err = proxy.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return proxy.New(store, cfg)
}

// inspect reports whether any record is unsettled or needs a person, and whether any is flagged as doubled.
func inspect(ctx context.Context, store ledger.Store, log io.Writer) (open, flagged bool, _ error) {
	layer, err := execlayer.New(store, execlayer.Config{NoWorker: true})
	if err != nil {
		return false, false, err
	}
	for r, err := range layer.List(execlayer.WithActor(ctx, execlayer.Actor{ID: "operator"}), ledger.Query{}) {
		if err != nil {
			return false, false, errors.Join(err, layer.Close())
		}
		fmt.Fprintf(log, "  the ledger has round %d %s after %d attempts, flag %q\n", r.Round, r.State, r.Attempts, r.Flag)
		open = open || r.NeedsPerson() || r.State != ledger.Succeeded && r.State != ledger.Failed
		flagged = flagged || r.Flag == ledger.FlagDoubled
	}
	return open, flagged, layer.Close()
}

// pipedServer is an MCP server that speaks the stdio transport in memory, since simulated time cannot wait on a process.
type pipedServer struct{ *mcp.Server }

func (s pipedServer) Name() string { return "faults" }

func (s pipedServer) serve(conn net.Conn) error {
	return s.Run(context.Background(), &mcp.IOTransport{Reader: conn, Writer: conn})
}

func (s pipedServer) Connect(opts upstream.Options) (upstream.Conn, error) {
	conn, stop := dial(s.serve)
	return upstream.Pipes(conn, conn, opts, stop), nil
}

// dial returns a connection to serve, and a function that closes it and waits.
func dial(serve func(net.Conn) error) (_ net.Conn, stop func()) {
	near, far := net.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer far.Close()
		_ = serve(far) // if it fails early, so does the agent's next call
	}()
	return near, func() {
		near.Close()
		<-ended
	}
}
