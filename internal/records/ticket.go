package records

import (
	"context"
	"errors"
	"time"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Ticket says which process is looking an intent up, so that its replicas do not
// all ask the service the same question. It is only advice: a lookup cannot cause
// an effect, so nothing is lost if a ticket is ignored or outlived. It has a key of
// its own, which a release that knows nothing of tickets never reads.
type Ticket struct {
	Owner uint64    `wire:"1"`
	Until time.Time `wire:"2"` // when its owner is presumed dead

	version ledger.Version
}

func ticketKey(id string) string { return ticketPrefix + idBytes(id) }

// ticketIn returns the ticket that e holds. One that cannot be read counts as over.
func ticketIn(e ledger.Entry) Ticket {
	var t Ticket
	if wire.Unmarshal(e.Value, &t) != nil {
		t = Ticket{}
	}
	t.version = e.Version
	return t
}

// TakeTicket stores want, unless another owner's ticket stands at now. It returns the
// ticket in force. After [ledger.ErrConflict] another process has just taken it.
func (db *DB) TakeTicket(ctx context.Context, id string, want Ticket, now time.Time) (Ticket, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	got, err := db.store.Get(ctx, ticketKey(id))
	if err != nil {
		return Ticket{}, err
	}
	// A ticket much longer than this one was taken by a clock that is ahead.
	stored := ticketIn(got[0])
	if left := stored.Until.Sub(now); stored.Owner != want.Owner && left > 0 && left/2 <= want.Until.Sub(now) {
		return stored, nil
	}
	want.version, err = db.store.Swap(ctx, ledger.Change{Key: ticketKey(id), Value: wire.Marshal(&want), Expect: stored.version})
	return want, err
}

// EndTicket gives up a ticket from TakeTicket. If that fails, the ticket runs out by itself.
func (db *DB) EndTicket(ctx context.Context, id string, t Ticket) {
	ctx, cancel := detach(ctx)
	defer cancel()
	_, _ = db.store.Swap(ctx, ledger.Change{Key: ticketKey(id), Expect: t.version})
}

// TrimTickets deletes the tickets that dead processes have left behind.
func (db *DB) TrimTickets(ctx context.Context, now time.Time) error {
	for e, err := range db.scan(ctx, prefixed(ticketPrefix)) {
		if err == nil && ticketIn(e).Until.Before(now) {
			_, err = db.store.Swap(ctx, ledger.Change{Key: e.Key, Expect: e.Version})
		}
		if err != nil && !errors.Is(err, ledger.ErrConflict) {
			return err
		}
	}
	return nil
}
