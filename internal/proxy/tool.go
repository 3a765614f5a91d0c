package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/retry"
)

const (
	// patience is a write's Timeout and Expiry where the file gives none. They are
	// equal so that a slow call's hold has run out before it could hold anything.
	// The proxy itself waits past it for as long as the client does.
	patience = 5 * time.Minute
	// personExpiry is the Expiry of a write that may wait for a person.
	personExpiry = 24 * time.Hour
	// readTimeout stands for none: a read's client does the timing out.
	readTimeout = 365 * 24 * time.Hour
	// maxAttempts is how often a write is sent where a resend can be made safe.
	maxAttempts = 3
	// maxUnlisted bounds the names that a client can have wrapped by making them up.
	maxUnlisted = 10_000
)

// wrapping is one tool in one of the two layers.
type wrapping struct {
	name string
	read bool
}

// isRead reports whether a tool's calls need no deduplication.
func (p *Proxy) isRead(name string, l listing) bool {
	d := p.declared(name)
	return d.ReadOnly || l.readOnly && !d.write
}

// declared returns what the file says of a tool, which may be nothing, and what the guard adds to that.
func (p *Proxy) declared(name string) declaration {
	d, ok := p.cfg.File.tools[name]
	if !ok {
		d.spec = p.anyArgs
	}
	if p.cfg.Guard && !d.ownRepeats && !d.Idempotent {
		d.ConfirmRepeats = max(confirmRepeats, d.RepeatAfter)
	}
	d.slow = cmp.Or(d.slow, p.cfg.File.slow, slowCall)
	return d
}

// fullName returns what the ledger calls a tool.
func (p *Proxy) fullName(name string) string { return p.cfg.Name + "/" + name }

func (p *Proxy) expiry(d declaration) time.Duration {
	if p.cfg.File.waits || d.Irreversible {
		return cmp.Or(d.Expiry, personExpiry)
	}
	if d.LookupLag > 0 {
		// It must outlast the proof that an attempt is absent, or the resend would come too late.
		return cmp.Or(d.Expiry, patience+cmp.Or(d.Timeout, patience)+maxAttempts*d.LookupLag)
	}
	return cmp.Or(d.Expiry, patience)
}

// wrap adds a tool to its layer, unless it is there already.
func (p *Proxy) wrap(name string, read, listed bool) error {
	p.wrapping.Lock()
	defer p.wrapping.Unlock()
	if p.wrapped[wrapping{name, read}] {
		return nil
	}
	if !listed && len(p.wrapped) >= maxUnlisted {
		return errors.New("the server does not list this tool")
	}
	d := p.declared(name)
	t, layer := d.Tool, p.writes
	// The server is the judge of its arguments.
	t.Name, t.Schema, t.Retry = p.fullName(name), json.RawMessage(`{"type":"object"}`), retry.Policy{Attempts: 1}
	if read {
		t.ReadOnly, t.ConfirmRepeats, t.Timeout, layer = true, 0, cmp.Or(t.Timeout, readTimeout), p.reads
		t.Run = func(ctx context.Context, args json.RawMessage) (json.RawMessage, error) {
			return p.runRead(ctx, name, args)
		}
	} else {
		t.Timeout, t.Expiry = cmp.Or(t.Timeout, patience), p.expiry(d)
		t.RunWithKey = func(ctx context.Context, args json.RawMessage, key string) (json.RawMessage, error) {
			return p.runWrite(ctx, name, args, key)
		}
		if d.remoteID != nil {
			t.RemoteID = func(output json.RawMessage) string { return rpc.Value(output).Get("_meta", metaRemoteID).Text() }
		}
		if d.lookup != nil {
			t.LookupAll = func(ctx context.Context, args json.RawMessage) ([]json.RawMessage, error) {
				return p.newSearch(ctx, name, args).effects(ctx)
			}
		}
		if d.lookup != nil || p.cfg.Guard && (d.Idempotent || d.ServiceDedupes > 0) {
			t.Retry.Attempts = maxAttempts
		}
	}
	if _, err := execlayer.Wrap(layer, t); err != nil {
		return err
	}
	p.wrapped[wrapping{name, read}] = true
	return nil
}
