package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/console"
)

func consoleCommand(a *app) *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the web console on this machine",
		Long: `Serve the web console on 127.0.0.1, until interrupted, and print its address.

The address holds a token that lasts for this run. Whoever has it acts as you,
so do not share it. To reach the console from another machine, forward the port
with ssh -L; to serve a team, mount package console in the application.`,
		Example: `  execlayer console --ledger agent.db
  execlayer console --as maya --role manager --port 7070`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) error {
				return a.serveConsole(ctx, l, port)
			})
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on `PORT` (default: any that is free)")
	return a.signsApprovals(cmd)
}

func (a *app) serveConsole(ctx context.Context, l *execlayer.Layer, port uint16) error {
	where, err := a.location()
	if err != nil {
		return err
	}
	name := filepath.Base(where)
	if strings.Contains(where, "://") {
		name = "PostgreSQL" // the URL may hold a password
	}
	actor := execlayer.ActorFrom(ctx)
	pages, err := console.New(l, console.Config{
		Identify: func(*http.Request) (execlayer.Actor, error) { return actor, nil },
		Name:     name,
		Logger:   slog.New(slog.NewTextHandler(a.stderr, nil)),
	})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return fmt.Errorf("%w; give another --port, or none", err)
	}
	defer listener.Close()
	token := rand.Text()
	if err := a.announceConsole("http://"+listener.Addr().String()+"/"+token+"/", actor); err != nil {
		return err
	}

	server := &http.Server{Handler: behindToken(token, pages), ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	// A browser keeps spare connections open, which Shutdown would wait for.
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if err = server.Shutdown(grace); errors.Is(err, context.DeadlineExceeded) {
		err = server.Close()
	}
	<-served
	return err
}

// announceConsole writes only the address to standard output, for a script to read.
func (a *app) announceConsole(address string, actor execlayer.Actor) error {
	if a.json {
		return json.NewEncoder(a.stdout).Encode(map[string]string{"url": address})
	}
	fmt.Fprintf(a.stderr, "Open this address to act as %q. Keep it to yourself, and press Ctrl-C to stop.\n", actor.ID)
	_, err := fmt.Fprintln(a.stdout, address)
	return err
}

// behindToken passes on only requests for /token/ that name this machine.
//
// The token is in the path because a cookie would be sent to every port of the
// host, and so to any other local server. The check of the name stops a page
// whose own name has been made to resolve to 127.0.0.1.
func behindToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		addr, _ := netip.ParseAddr(host)
		switch {
		case !addr.IsLoopback() && !strings.EqualFold(host, "localhost"):
			http.Error(w, "This console answers only to localhost and 127.0.0.1.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(strings.Trim(r.URL.Path, "/")), []byte(token)) != 1:
			http.Error(w, "The token is missing or out of date. Open the whole address that `execlayer console` printed.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
