package display

import (
	"context"
	"errors"
	"slices"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// Related returns the records that advice on r has to name, less any that have
// been pruned: a transaction's steps, each followed by its undo if it has one,
// or the step that an undo reverses.
func Related(ctx context.Context, l *execlayer.Layer, r ledger.Record) (found []ledger.Record, _ error) {
	add := func(id string) error {
		member, err := l.Get(ctx, id)
		if err == nil {
			found = append(found, member)
		}
		return err
	}
	ids := r.Steps
	if r.Undoes != "" {
		ids = []string{r.Undoes}
	}
	for _, id := range ids {
		err := add(id)
		if err == nil && IsTransaction(r) {
			err = add(machine.UndoID(&machine.Record{Record: found[len(found)-1]}))
		}
		if err != nil && !errors.Is(err, execlayer.ErrNotFound) {
			return nil, err
		}
	}
	return found, nil
}

// ToolName names what r is a record of: a tool, "Undo of" one, or "Transaction".
func ToolName(r ledger.Record) string {
	if IsTransaction(r) {
		return "Transaction"
	}
	if tool, ok := strings.CutPrefix(r.Tool, machine.UndoPrefix); ok {
		return "Undo of " + Line(tool)
	}
	return Line(r.Tool)
}

// RemoteIDs returns what the service calls the effect of r's latest round or, if that was doubled, each of them.
func RemoteIDs(r ledger.Record) string {
	ids := r.RemoteIDs
	if _, ok := doubledEarlier(r); ok {
		ids = nil
	}
	if r.RemoteID != "" && !slices.Contains(ids, r.RemoteID) {
		ids = slices.Concat([]string{r.RemoteID}, ids)
	}
	return Line(strings.Join(ids, ", "))
}

// named lists those of rs that pick chooses, so that a person can find each at its service.
func named(rs []ledger.Record, pick func(ledger.Record) bool) string {
	const most = 8
	var names []string
	for _, r := range rs {
		if !pick(r) {
			continue
		}
		if len(names) == most {
			return strings.Join(names, "; ") + "; and more, listed among its steps"
		}
		name := ToolName(r) + " " + ShortID(r.ID)
		if what := strings.TrimSpace(Clip(Line(r.RemoteID), 64) + " " + Brief(r.Args, 60)); what != "" {
			name += " (" + what + ")"
		}
		names = append(names, name)
	}
	return strings.Join(names, "; ")
}

// standingSteps names the steps of txn whose effects are still there.
func standingSteps(txn ledger.Record, related []ledger.Record) string {
	return named(related, func(r ledger.Record) bool {
		return r.Undoes == "" && r.Transaction == txn.ID && r.State == ledger.Succeeded
	})
}

// reversed reports whether the step that an undo was for is known to be undone.
func reversed(related []ledger.Record) bool {
	return len(related) == 1 && related[0].State == ledger.Undone
}

// Rivals returns a few other requests of r's tool and requester that wait for a person,
// newest first. A model that rewords a waiting call makes one, and both could be approved.
func Rivals(ctx context.Context, l *execlayer.Layer, r ledger.Record) (found []ledger.Record, _ error) {
	const most, mostRead = 5, 200
	read := 0
	for o, err := range l.List(ctx, ledger.Query{States: []ledger.State{ledger.Draft, ledger.AwaitingApproval}, Tool: r.Tool, NewestFirst: true}) {
		if err != nil {
			return nil, err
		}
		if o.ID != r.ID && o.Actor.ID == r.Actor.ID && o.Actor.Tenant == r.Actor.Tenant && o.Conversation == r.Conversation {
			found = append(found, o)
		}
		if read++; len(found) == most || read == mostRead {
			break
		}
	}
	return found, nil
}
