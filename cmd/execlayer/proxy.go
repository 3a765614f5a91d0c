package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/upstream"
)

// The tokens come from the environment, since anyone can read a command line.
const (
	envProxyToken  = "EXECLAYER_PROXY_TOKEN"
	envServerToken = "EXECLAYER_SERVER_TOKEN"
)

// draftWait leaves time for a server that npx or uvx must first download.
const draftWait = 2 * time.Minute

// proxyRun is one run of the proxy command.
type proxyRun struct {
	*app
	config, name, listen, url string
	users, askAs, try, args   string
	headers, askRoles         []string
	trustedKeys               []string
	draft, ask, guard         bool
}

func proxyCommand(a *app) *cobra.Command {
	r := &proxyRun{app: a}
	cmd := &cobra.Command{
		Use:   "proxy [flags] (-- COMMAND... | --url URL)",
		Short: "Protect an MCP server from repeated calls",
		Long: `Stand between MCP clients and an unmodified MCP server, so that a call which is repeated after a timeout, a
cancellation or a crash takes effect once. All other traffic passes through as it is.

Give --guard. Without it, a retry takes effect twice if its client timed out without cancelling, or if the server
reported a lost reply as an error.

Calls are made as --as (default "agent"), with --role and --tenant. The ledger is created if need be.
With --listen, clients must send $` + envProxyToken + ` as a bearer token if it is set, as it must be beyond loopback.
With --url, the proxy sends $` + envServerToken + ` as a bearer token if it is set.
With --users, each client sends its user's token, and calls are made as that user, with their credentials.
With --ask, an approval or an unknown is put to the person at the client, if the client can show a form.`,
		Example: `  execlayer proxy --guard --ledger mcp.db -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  execlayer proxy --draft -- python billing.py > billing.yaml
  execlayer proxy --config billing.yaml --try create_ticket --args '{"subject": "A test"}' -- python billing.py
  execlayer proxy --guard --ledger mcp.db --config billing.yaml --listen 8931 -- python billing.py`,
		RunE: func(cmd *cobra.Command, args []string) error { return r.run(cmd.Context(), args) },
	}
	f := cmd.Flags()
	f.SetInterspersed(false) // the command's flags are its own, with or without --
	f.BoolVar(&r.guard, "guard", false, "hold a repeated write until the agent confirms it, and take a server's timeouts and 5xx errors for doubts")
	f.StringVar(&r.config, "config", "", "read tools' declarations and the rules from this YAML `FILE`")
	f.StringVar(&r.name, "name", "", "the server's `NAME` in the ledger (default: the file's, or made from the command or URL)")
	f.StringVar(&r.listen, "listen", "", "serve streamable HTTP at `[HOST:]PORT`, instead of stdio")
	f.StringVar(&r.url, "url", "", "reach the server by streamable HTTP at this `URL`, instead of running it")
	f.StringArrayVar(&r.headers, "header", nil, "send this `'NAME: VALUE'` to --url; may be repeated")
	f.BoolVar(&r.draft, "draft", false, "print a file for --config, drafted from the server's tool list, and exit")
	f.StringVar(&r.try, "try", "", "make one real call of `TOOL`, check that its lookup in --config finds that call and no other, and exit")
	f.StringVar(&r.args, "args", "", "the arguments for --try, as a `JSON` object")
	f.StringVar(&r.users, "users", "", "with --listen, read each user's token, roles and credentials from this YAML `FILE`")
	f.BoolVar(&r.ask, "ask", false, "over stdio, ask the person at the client to approve a call or settle an unknown")
	f.StringVar(&r.askAs, "ask-as", "", "that person's `NAME` in the ledger (default: person@ and the value of --as)")
	f.StringSliceVar(&r.askRoles, "ask-role", nil, "that person has this `ROLE`; may be repeated")
	f.StringArrayVar(&r.trustedKeys, "trusted-key", nil, "count only approvals signed by the public key in `FILE`; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("draft", "config")
	cmd.MarkFlagsMutuallyExclusive("draft", "listen")
	cmd.MarkFlagsMutuallyExclusive("try", "listen")
	return cmd
}

func (r *proxyRun) run(ctx context.Context, command []string) error {
	cfg, err := r.configure(command)
	if err != nil {
		return usageError(err)
	}
	if r.draft {
		ctx, cancel := context.WithTimeout(ctx, draftWait)
		defer cancel()
		file, err := proxy.Draft(ctx, cfg.Server, r.name, cfg.Logger)
		if err == nil {
			_, err = fmt.Fprint(r.stdout, file)
		}
		return err
	}
	if r.try != "" {
		return proxy.Try(ctx, cfg, r.try, r.args, r.stdout)
	}
	s, err := r.openStore(ctx, mayCreate)
	if err != nil {
		return err
	}
	p, err := proxy.New(s, cfg)
	if _, ok := errors.AsType[*proxy.DeclarationError](err); ok {
		err = usageError(err)
	}
	if err == nil {
		err = errors.Join(r.serve(ctx, p), p.Close())
	}
	return errors.Join(err, s.Close())
}

// configure checks all that was typed, before anything is opened or started.
func (r *proxyRun) configure(command []string) (cfg proxy.Config, err error) {
	if err := r.expandPaths(); err != nil {
		return cfg, err
	}
	cfg.Name, cfg.Logger = r.name, slog.New(slog.NewTextHandler(r.stderr, nil))
	cfg.Guard = r.guard
	cfg.Actor = execlayer.Actor{ID: strings.TrimSpace(r.as), Tenant: r.tenant, Roles: r.roles}
	if cfg.Server, err = r.server(command); err != nil {
		return cfg, err
	}
	if r.name != "" {
		if err := proxy.CheckName(r.name); err != nil {
			return cfg, err
		}
	}
	if cfg.Users, err = r.readUsers(cfg.Server); err != nil {
		return cfg, err
	}
	if cfg.Person, err = r.person(); err != nil {
		return cfg, err
	}
	if r.listen != "" {
		if r.listen, err = proxy.ListenAddress(r.listen, os.Getenv(envProxyToken), cfg.Users...); err != nil {
			return cfg, fmt.Errorf("--listen: %w (the token is $%s)", err, envProxyToken)
		}
	}
	if r.config != "" {
		if cfg.File, err = proxy.ReadFile(r.config); err != nil {
			return cfg, err
		}
	}
	if err := r.checkTrial(cfg.File); err != nil {
		return cfg, err
	}
	if cfg.TrustedKeys, _, err = publicKeys("trusted-key", r.trustedKeys); err != nil {
		return cfg, err
	}
	cfg.SealKeys, err = r.sealKeys()
	return cfg, err
}

func (r *proxyRun) checkTrial(file proxy.File) error {
	switch r.args = strings.TrimSpace(r.args); {
	case r.try == "" && r.args == "":
		return nil
	case r.try == "":
		return errors.New("--args goes with --try")
	case r.config == "":
		return errors.New("--try needs --config, the file with the tool's lookup")
	}
	return file.CheckTrial(r.try, r.args)
}

// expandPaths does a shell's work for ~/, since a client starts the proxy from its settings with none.
func (r *proxyRun) expandPaths() error {
	r.ledger = cmp.Or(r.ledger, os.Getenv(envLedger))
	paths := []*string{&r.ledger, &r.config, &r.users, &r.keysFile}
	for i := range r.trustedKeys {
		paths = append(paths, &r.trustedKeys[i])
	}
	for _, path := range paths {
		if rest, ok := strings.CutPrefix(filepath.ToSlash(*path), "~/"); ok {
			home, err := os.UserHomeDir()
			if err != nil {
				return fmt.Errorf("cannot tell where ~ is (%w); give the whole path", err)
			}
			*path = filepath.Join(home, rest)
		}
	}
	return nil
}

func (r *proxyRun) readUsers(server upstream.Server) ([]proxy.User, error) {
	switch {
	case r.users == "":
		return nil, nil
	case r.listen == "":
		return nil, errors.New("--users goes with --listen")
	case r.as != "" || r.tenant != "" || len(r.roles) > 0:
		return nil, errors.New("with --users, the file says who each call is made for; remove --as, --role and --tenant")
	case os.Getenv(envProxyToken) != "":
		return nil, fmt.Errorf("with --users, only the file's tokens are taken; unset $%s", envProxyToken)
	}
	return proxy.ReadUsers(r.users, server)
}

// person returns who --ask puts its questions to. They never have the agent's name or roles.
func (r *proxyRun) person() (person execlayer.Actor, _ error) {
	agent := cmp.Or(strings.TrimSpace(r.as), "agent")
	switch name := strings.TrimSpace(r.askAs); {
	case !r.ask && (name != "" || len(r.askRoles) > 0):
		return person, errors.New("--ask-as and --ask-role go with --ask")
	case !r.ask:
		return person, nil
	case r.listen != "":
		return person, errors.New("--ask is for stdio: a listener cannot tell that a person, and not a program, gives the answers")
	case name == agent:
		return person, errors.New("--ask-as must differ from --as, since a requester cannot approve")
	default:
		person = execlayer.Actor{ID: cmp.Or(name, "person@"+agent), Tenant: r.tenant}
	}
	for _, role := range r.askRoles {
		person.Roles = append(person.Roles, strings.TrimSpace(role))
	}
	return person, nil
}

func (r *proxyRun) server(command []string) (upstream.Server, error) {
	switch {
	case (len(command) > 0) == (r.url != ""):
		return nil, errors.New("name one server: its command after --, or --url")
	case r.url == "" && len(r.headers) > 0:
		return nil, errors.New("--header goes with --url")
	case r.url == "":
		if _, err := exec.LookPath(command[0]); err != nil {
			return nil, fmt.Errorf("cannot run the server: %w", err)
		}
		// The server has no business with the ledger, its keys or the tokens.
		env := slices.DeleteFunc(os.Environ(), func(v string) bool {
			name, _, _ := strings.Cut(v, "=")
			return slices.Contains([]string{envLedger, envSealKeys, envProxyToken, envServerToken}, name)
		})
		return upstream.Command{Args: command, Stderr: r.stderr, Env: env}, nil
	}
	header := http.Header{}
	if token := strings.TrimSpace(os.Getenv(envServerToken)); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	for i, line := range r.headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok || name == "" || strings.ContainsAny(name, " \t") || strings.ContainsAny(line, "\r\n") {
			return nil, fmt.Errorf("--header number %d is not of the form 'NAME: VALUE'", i+1)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	return upstream.NewEndpoint(r.url, header)
}

func (r *proxyRun) serve(ctx context.Context, p *proxy.Proxy) error {
	// A client that dies must not take the proxy with it while a write awaits its reply.
	orphaned := make(chan os.Signal, 1)
	signal.Notify(orphaned, syscall.SIGPIPE)
	defer signal.Stop(orphaned)
	if r.listen == "" {
		return p.ServeStdio(ctx, r.stdin, r.stdout)
	}
	ln, err := net.Listen("tcp", r.listen)
	if err != nil {
		return err
	}
	fmt.Fprintf(r.stderr, "execlayer: serving MCP at http://%s/mcp\n", ln.Addr())
	return p.Serve(ctx, ln, os.Getenv(envProxyToken))
}
