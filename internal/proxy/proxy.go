// Package proxy puts a layer between MCP clients and an unmodified MCP server.
// It relays messages as they were written, and takes only tools/call through
// [execlayer.Layer.Call]. Every decision about a call is the layer's; the proxy's
// part is to tell it truly what was sent, what came back and what was heard.
package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Config holds a proxy's settings. Only Server is required.
type Config struct {
	Server upstream.Server
	// Name keeps the server's tools apart from others' in the ledger. Empty means
	// the file's or, failing that, one derived from Server.
	Name string
	File File
	// Guard turns on what "guard: true" in the file does.
	Guard bool
	// Actor is who every call is made for. An empty ID means "agent".
	Actor execlayer.Actor
	// Users replace Actor and Server for a listener, and only they may call it.
	Users []User
	// Person, if it has an ID, is who sits at a stdio client. Approvals and unknowns are put to them.
	Person   execlayer.Actor
	SealKeys [][]byte
	Logger   *slog.Logger
	Clock    execlayer.Clock // nil: real time
	// TrustedKeys, if any, must have signed an approval for it to count.
	TrustedKeys []string
}

// Proxy protects one server. It is safe for concurrent use.
type Proxy struct {
	cfg Config
	// A server can change its mind about readOnlyHint, and a layer wraps a name
	// once, so reads have a layer of their own on the same ledger.
	reads, writes *execlayer.Layer
	users         map[string]*user // by their actors' IDs
	anyArgs       *params.Spec     // of a tool that the file does not declare
	ruled         ruledTools
	recall        recall

	wrapping sync.Mutex
	wrapped  map[wrapping]bool

	mu       sync.Mutex
	calls    map[*call]bool     // writes that have reached the layer and are not over
	attempts map[*attempt]bool  // writes that the server has yet to answer
	routes   map[*session]route // for work that no client waits for
}

// New returns a proxy that keeps its records in store, which it borrows.
func New(store ledger.Store, cfg Config) (*Proxy, error) {
	cfg.Actor.ID, cfg.Logger = cmp.Or(cfg.Actor.ID, "agent"), cmp.Or(cfg.Logger, slog.Default())
	if cfg.Name == "" && cfg.File.server == "" && len(cfg.File.tools) > 0 {
		cfg.Logger.Warn(`the file has no "server" name, so a change of command, directory or URL will start these tools' records afresh`)
	}
	cfg.Name = strings.ToLower(cmp.Or(cfg.Name, cfg.File.server, cfg.Server.Name()))
	if err := CheckName(cfg.Name); err != nil {
		return nil, err
	}
	var err error
	if cfg.File, err = cfg.File.named(cfg.Name); err != nil {
		return nil, err
	}
	cfg.Guard = cfg.Guard || cfg.File.guard
	if err := cfg.File.checkEffects(); err != nil && cfg.Guard {
		return nil, err
	} else if err != nil {
		cfg.Logger.Warn(err.Error()) // it may be a rule that is shared with other servers' files
	}
	p := &Proxy{
		cfg: cfg, users: map[string]*user{}, wrapped: map[wrapping]bool{},
		calls: map[*call]bool{}, attempts: map[*attempt]bool{}, routes: map[*session]route{},
	}
	for _, u := range cfg.Users {
		p.users[u.Actor.ID] = &user{User: u}
	}
	if len(p.users) == 0 {
		p.users[cfg.Actor.ID] = &user{User: User{Actor: cfg.Actor, Server: cfg.Server}}
	}
	if p.anyArgs, err = params.New[json.RawMessage](nil, params.Fields{}); err != nil {
		return nil, err
	}
	p.ruled.expect(cfg.File)
	settings := execlayer.Config{Resume: p.resume, SealKeys: cfg.SealKeys, TrustedKeys: cfg.TrustedKeys, Logger: cfg.Logger, Clock: cfg.Clock}
	if cfg.File.rules != nil {
		settings.Policy = policy.Func(p.decide)
	}
	if p.writes, err = execlayer.New(store, settings); err != nil {
		return nil, err
	}
	settings.NoWorker = true
	if p.reads, err = execlayer.New(store, settings); err != nil {
		return nil, errors.Join(err, p.writes.Close())
	}
	// Wrapping now refuses a bad declaration at start, and lets the worker finish what an earlier run left.
	for _, name := range slices.Sorted(maps.Keys(cfg.File.tools)) {
		d := cfg.File.tools[name]
		if err := p.wrap(name, d.ReadOnly, true); err != nil {
			return nil, errors.Join(&DeclarationError{d.pos, err}, p.Close())
		}
	}
	return p, nil
}

// A name has no slash, so that no two pairs of server and tool join up alike.
var namePattern = regexp.MustCompile(`^[\w.:-]{0,63}\w$`)

// CheckName reports whether name can stand for a server in a ledger.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("the server's name %q must be 1 to 64 letters, digits, dots, colons, hyphens and underscores, and end in a letter or digit", name)
	}
	return nil
}

// Close waits for the layer's work. Call it once serving has returned.
func (p *Proxy) Close() error { return errors.Join(p.writes.Close(), p.reads.Close()) }

func (p *Proxy) now() time.Time {
	if p.cfg.Clock != nil {
		return p.cfg.Clock.Now()
	}
	return time.Now()
}
