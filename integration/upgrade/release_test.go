package upgrade_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/testkit/pgtest"
)

// onBothLedgers runs f with a function that gives the address of a new ledger.
func onBothLedgers(t *testing.T, f func(t *testing.T, newLedger func(*testing.T) string)) {
	t.Run("bbolt", func(t *testing.T) {
		f(t, func(t *testing.T) string { return filepath.Join(t.TempDir(), "agent.db") })
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		server := pgtest.New(t)
		f(t, func(t *testing.T) string { return server.Database(t) })
	})
}

// The release refuses a stored value with a field that it does not know. So each
// path is begun by one program and finished by the other, both ways round, and
// both read everything after it. A new way to write the ledger needs a path here.
func TestTheReleaseAndThisTreeShareALedger(t *testing.T) {
	released, current := build(t)
	onBothLedgers(t, func(t *testing.T, newLedger func(*testing.T) string) {
		for name, binaries := range map[string][2]string{"the release first": {released, current}, "this tree first": {current, released}} {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t, newLedger(t))
				a, b := w.start(binaries[0]), w.start(binaries[1])
				for _, path := range []func(a, b *shop){
					repeats, failures, doubts, approvals, drafts, limitsAndPauses, nesting, transactions, kills, races, oldAge,
				} {
					path(a, b)
					requireSound(a, b)
				}
			})
		}
		t.Run("the release's twins bind", func(t *testing.T) { twinsBind(newWorld(t, newLedger(t)), released, current) })
	})
}

var identities = []string{"keyed", "per_request", "keyless"}

func repeats(a, b *shop) {
	for _, tool := range append(identities, "secret", "repeatable") {
		r := a.refund(tool, 10_00)
		require.Equal(a.t, a.expect(execlayer.Succeeded, r.command), b.expect(execlayer.Succeeded, r.command))
		if tool != "keyless" {
			b.expect(execlayer.Conflict, r.of(20_00).command)
		}
		a.requirePaid(r, 10_00)
	}
	named := a.refund("keyed", 10_00)
	named.Named = "invoice 7"
	b.as("agent", "unhear", a.expect(execlayer.Succeeded, named.command))
	b.expect(execlayer.Succeeded, named.newChat().command)
	a.requirePaid(named, 10_00)

	set, again := a.refund("idempotent", 1), a.refund("repeatable", 1)
	for i, s := range []*shop{a, b, a} {
		set, again = set.nextMessage().of(i+1), again.nextMessage()
		s.expect(execlayer.Succeeded, set.command)
		s.expect(execlayer.Succeeded, again.command)
		s.work(2 * time.Hour)
	}
	a.requirePaid(set, 1, 2, 3)
	a.requirePaid(again, 1, 1, 1)
}

func failures(a, b *shop) {
	for _, tool := range identities {
		r := a.refund(tool, 10_00)
		a.next(refuse)
		a.expect(execlayer.Failed, r.command)
		b.expect(execlayer.Failed, r.command)
		b.next(busy, busy, busy)
		b.expect(execlayer.Failed, r.nextMessage().command)
		a.next(busy)
		a.expect(execlayer.Succeeded, r.nextMessage().command)
		a.expect(execlayer.Denied, r.of(900_00).command)
		a.requirePaid(r, 10_00)
	}
}

func doubts(a, b *shop) {
	for _, tool := range identities {
		happened, lost := a.refund(tool, 10_00), a.refund(tool, 10_00)
		a.next(loseReply, dropped)
		first, second := a.expect(execlayer.Unknown, happened.command), a.expect(execlayer.Unknown, lost.command)
		b.expect(execlayer.Unknown, happened.command)
		b.do(happened.nextMessage().command)
		a.work(time.Hour)
		requireSound(a, b)
		b.as("ann", "it happened", first)
		b.as("ann", "it did not happen", second)
		b.work(0)
		a.expect(execlayer.Succeeded, happened.command)
		a.expect(execlayer.Failed, command{Op: "outcome", Actor: "agent", ID: second})
		b.expect(execlayer.Succeeded, lost.nextMessage().command)
		a.requirePaid(happened, 10_00)
		a.requirePaid(lost, 10_00)
	}
	for _, tool := range []string{"deduped", "searched"} {
		for _, f := range []fault{loseReply, dropped} {
			r := a.refund(tool, 10_00)
			a.next(f, f, f)
			a.do(r.command)
			a.next()
			requireSound(a, b)
			b.work(5 * time.Minute)
			b.work(time.Minute)
			b.requirePaid(r, 10_00)
			a.expect(execlayer.Succeeded, r.command)
		}
	}
}

func approvals(a, b *shop) {
	for _, tool := range append(identities, "secret") {
		r := a.refund(tool, 200_00)
		id := a.expect(execlayer.AwaitingApproval, r.command)
		b.as("ann", "approve", id)
		b.work(0)
		requireSound(a, b)
		a.requirePaid(r)
		a.as("bob", "approve", id)
		requireSound(a, b)
		b.work(0)
		a.requirePaid(r, 200_00)
		a.expect(execlayer.Succeeded, r.command)

		r = a.refund(tool, 100_00)
		b.as("ann", "reject", a.expect(execlayer.AwaitingApproval, r.command))
		a.expect(execlayer.Denied, r.command)
		a.requirePaid(r)
	}
	r := a.refund("keyed", 100_00)
	a.expect(execlayer.AwaitingApproval, r.command)
	a.as("ann", "reject", b.expect(execlayer.AwaitingApproval, r.of(150_00).command))
	a.as("ann", "approve", b.expect(execlayer.AwaitingApproval, r.nextMessage().of(10_00).command))
	a.work(0)
	a.requirePaid(r, 10_00)

	r = a.refund("keyless", 100_00)
	id := a.expect(execlayer.AwaitingApproval, r.command)
	b.work(25 * time.Hour)
	a.expect(execlayer.Failed, command{Op: "outcome", Actor: "agent", ID: id})
	a.requirePaid(r)
}

func drafts(a, b *shop) {
	for _, tool := range identities {
		r := a.refund(tool, 500_00)
		id := a.expect(execlayer.Drafted, r.command)
		b.do(command{Op: "submit", Actor: "ann", ID: id, Args: r.of(600_00).Args})
		requireSound(a, b)
		a.work(0)
		b.expect(execlayer.Succeeded, r.command)
		a.requirePaid(r, 600_00)
	}
}

func limitsAndPauses(a, b *shop) {
	a.expect(execlayer.Succeeded, a.refund("limited", 1).command)
	b.expect(execlayer.Succeeded, a.refund("limited", 1).command)
	r := a.refund("limited", 1)
	a.expect(execlayer.Limited, r.command)
	b.expect(execlayer.Limited, r.command)
	a.work(2 * time.Hour)

	waiting := a.refund("limited", 100_00)
	a.do(command{Op: "pause", Actor: "ann", Tool: "limited"})
	b.expect(execlayer.Unavailable, r.command)
	a.as("ann", "approve", b.expect(execlayer.AwaitingApproval, waiting.command))
	a.work(0)
	requireSound(a, b)
	a.requirePaid(waiting)
	b.do(command{Op: "unpause", Actor: "ann", Tool: "limited"})
	b.work(0)
	a.expect(execlayer.Succeeded, r.command)
	a.requirePaid(r, 1)
	a.requirePaid(waiting, 100_00)
}

func nesting(a, b *shop) {
	r := a.refund("nesting", 10_00)
	a.dieIn(r.command, 1)
	b.expect(execlayer.Succeeded, r.command)
	a.requirePaid(r, 10_00)
	require.Len(a.t, a.paid("keyless", r.order), 1)
}

func transactions(a, b *shop) {
	steps := func(tools ...string) (txn command, rs []refund) {
		for _, tool := range tools {
			rs = append(rs, a.refund(tool, 10_00))
			txn.Steps = append(txn.Steps, rs[len(rs)-1].command)
		}
		txn.Op, txn.Actor, txn.Request = "transact", "agent", rs[0].Request
		return txn, rs
	}
	txn, rs := steps("keyed", "keyless", "deduped", "per_request")
	a.dieIn(txn, 2)
	requireSound(a, b)
	b.expect(execlayer.Succeeded, txn)
	a.expect(execlayer.Succeeded, txn)
	for _, r := range rs {
		a.requirePaid(r, 10_00)
	}

	txn, rs = steps("keyed", "keyless")
	a.next(serve, refuse)
	a.expect(execlayer.Undone, txn)
	b.expect(execlayer.Undone, txn)
	a.requirePaid(rs[0], 10_00)
	require.Len(a.t, a.paid("undo", rs[0].order), 1)

	txn, rs = steps("keyed", "keyless")
	a.next(serve, refuse, refuse)
	a.expect(execlayer.Unknown, txn)
	for _, r := range b.do(command{Op: "inspect", Actor: "ann"}).Records {
		if r.Flag != "" && r.Tool == "@transaction" {
			b.as("ann", "clear", r.ID)
		}
	}
	require.Empty(a.t, a.paid("undo", rs[0].order))
}

func kills(a, b *shop) {
	for tool, status := range map[string]execlayer.Status{
		"keyed": execlayer.Unknown, "per_request": execlayer.Unknown, "keyless": execlayer.Unknown,
		"deduped": execlayer.Succeeded, "searched": execlayer.Succeeded,
	} {
		r := a.refund(tool, 10_00)
		a.dieIn(r.command, 0)
		b.do(r.nextMessage().command)
		b.expect(status, r.command)
		a.expect(status, r.command)
		a.requirePaid(r, 10_00)
	}
}

func races(a, b *shop) {
	for i := range 30 {
		r := a.refund(identities[i%len(identities)], 10_00)
		a.send(r.command)
		b.send(r.command)
		require.Equal(a.t, a.receive().Reply.Output, b.receive().Reply.Output)
		a.requirePaid(r, 10_00)
	}
}

func oldAge(a, b *shop) {
	r := a.refund("keyed", 10_00)
	a.expect(execlayer.Succeeded, r.command)
	for _, s := range []*shop{a, b} {
		s.work(31 * 24 * time.Hour)
		b.expect(execlayer.AlreadyDone, r.command)
		a.expect(execlayer.AlreadyDone, r.command)
		requireSound(a, b)
	}
	a.requirePaid(r, 10_00)
	b.as("ann", "prune", "")
	a.expect(execlayer.Succeeded, a.refund("keyless", 10_00).command)
}

// twinsBind has this tree meet what the release left: the release itself would pay each of these again.
func twinsBind(w *world, released, current string) {
	old := w.start(released)
	var doubted []refund
	for _, tool := range []string{"per_request", "keyless"} {
		lost, killed := w.refund(tool, 10_00), w.refund(tool, 10_00)
		w.next(loseReply)
		old.expect(execlayer.Unknown, lost.command)
		old.dieIn(killed.command, 0)
		doubted = append(doubted, lost, killed)
	}
	rejected := w.refund("per_request", 200_00)
	old.as("ann", "reject", old.expect(execlayer.AwaitingApproval, rejected.command))
	old.work(25 * time.Hour)

	upgraded := w.start(current)
	for _, r := range doubted {
		upgraded.expect(execlayer.Held, r.newChat().command)
		w.requirePaid(r, 10_00)
	}
	id := upgraded.expect(execlayer.AwaitingApproval, rejected.newChat().of(99_00).command)
	old.as("ann", "approve", id)
	old.work(0)
	w.requirePaid(rejected) // it needs two approvers, as the rejected request did
	old.as("bob", "approve", id)
	upgraded.work(0)
	w.requirePaid(rejected, 99_00)
	requireSound(old, upgraded)
}
