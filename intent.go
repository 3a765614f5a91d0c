package execlayer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
)

// Limits on what the application puts in a context.
const (
	maxName        = 1 << 10 // an actor, tenant, request, conversation or transaction id
	maxRequestText = 16 << 10
)

// intentID derives the identity of a write from the first source that it has.
func (c *call) intentID() (string, error) {
	var parts []string
	keyed, needsRequest := len(c.tool.identity.Key) > 0, false
	switch {
	case c.intent != nil:
		if i := slices.Index(c.intent, ""); i >= 0 {
			return "", fmt.Errorf("part %d of its intent is empty; the application must give WithIntent a value for each", i+1)
		}
		parts = append([]string{"named"}, c.intent...)
	case keyed && !c.tool.identity.PerRequest:
		parts = []string{"key", string(c.args.Key[:])}
	case keyed:
		parts, needsRequest = []string{"request key", c.actor.ID, c.request.ID, string(c.args.Key[:])}, true
	default:
		parts, needsRequest = []string{"request", c.actor.ID, c.request.ID, string(c.args.Digest[:])}, true
	}
	switch {
	case needsRequest && c.request.ID == "" && keyed:
		return "", errors.New("its key fields count per request, and there is no request; the application must use WithRequest or WithIntent")
	case needsRequest && c.request.ID == "":
		return "", errors.New("nothing tells a repeat of it from a new call; the application must declare KeyFields, or use WithRequest or WithIntent")
	}
	return machine.IntentID(c.l.cfg.Namespace, c.actor.Tenant, c.tool.name, parts...), nil
}

// checkNames refuses ids too long to store with every record and event.
func checkNames(a Actor, r Request) error {
	if max(len(a.ID), len(a.Tenant), len(r.ID), len(r.Conversation)) > maxName {
		return fmt.Errorf("the application set an actor, tenant, request or conversation id longer than %d bytes", maxName)
	}
	return nil
}

// pinIdentity stores a tool's identity settings, and refuses a change that was
// not acknowledged: it would give calls already made new identities, and a
// repeat of one would be a second effect.
func (l *Layer) pinIdentity(ctx context.Context, name string, want records.Identity) error {
	return l.db.EditIdentity(ctx, name, func(stored *records.Identity) (records.Identity, error) {
		switch {
		case stored == nil, want.Version > stored.Version:
			return want, nil
		case describeIdentity(want) == describeIdentity(*stored):
			return *stored, nil
		}
		return want, fmt.Errorf("the ledger knows it with %s, but it now has %s. A repeat of an earlier call would not be recognized. "+
			"Restore the old settings, or settle its open intents and set IdentityVersion to %d to accept that",
			describeIdentity(*stored), describeIdentity(want), stored.Version+1)
	})
}

func describeIdentity(id records.Identity) string {
	return fmt.Sprintf("Namespace %q, KeyFields %q, IgnoreFields %q and PerRequest %t", id.Namespace, id.Key, id.Ignore, id.PerRequest)
}
