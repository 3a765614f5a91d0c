// Console serves the web console on a day in the life of a shop's support
// agents. What you approve there really runs, against the stand-in services of
// shop.go, and each effect is printed. The code to copy is in serve.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/console"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "console:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, w io.Writer) error {
	dir, err := os.MkdirTemp("", "execlayer-console-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path, shop := filepath.Join(dir, "agent.db"), newShop()
	if err := replayDay(ctx, path, shop); err != nil {
		return err
	}
	shop.report(w)
	layer, err := open(path, shop, nil)
	if err != nil {
		return err
	}
	defer layer.Close()

	ctx, stop := context.WithCancel(ctx)
	var agents sync.WaitGroup
	defer agents.Wait()
	defer stop()
	agents.Go(func() { keepAsking(ctx, layer) })
	return serve(ctx, w, layer)
}

func serve(ctx context.Context, w io.Writer, layer *execlayer.Layer) error {
	pages, err := console.New(layer, console.Config{
		Name: "Example shop",
		// A real application looks up its own session here, and refuses all but its operators.
		Identify: func(*http.Request) (execlayer.Actor, error) { return manager(), nil },
	})
	if err != nil {
		return err
	}
	// This example has no sign-in, so it listens on loopback, at a path that cannot be guessed.
	path := "/" + rand.Text() + "/"
	mux := http.NewServeMux()
	mux.Handle(path, pages)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "Open http://%s%s\nEach effect is printed here as it happens. Press Ctrl-C to stop.\n", listener.Addr(), path)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func manager() execlayer.Actor {
	return execlayer.Actor{ID: "duty-manager", Roles: []string{"manager"}}
}
