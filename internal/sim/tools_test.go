package sim

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// kind is one way to declare a tool, and to use it.
type kind struct {
	name                        string
	dedupes, lookup             bool
	irreversible, idempotent    bool
	unkeyed, capped, transacted bool

	perRequest bool
	confirms   bool // it has ConfirmRepeats, and a user who may want several
	insisted   bool // its user repeats the same call from new conversations
	accepts    bool // its service answers with a job, which ends later
	batch      bool // its service can stop halfway
	rechecks   bool
	nests      bool // it calls hotel first
}

var kinds = []kind{
	{name: "plain"},
	{name: "dedupes", dedupes: true, capped: true},
	{name: "lookup", lookup: true, capped: true},
	{name: "both", dedupes: true, lookup: true},
	{name: "irreversible", lookup: true, irreversible: true},
	{name: "put", idempotent: true},
	{name: "mail", unkeyed: true},
	{name: "searchable_mail", unkeyed: true, lookup: true},
	{name: "booking", dedupes: true, lookup: true, transacted: true},

	{name: "refund", unkeyed: true, confirms: true},
	{name: "ticket", perRequest: true, confirms: true, lookup: true, dedupes: true},
	{name: "export", unkeyed: true, confirms: true, accepts: true, lookup: true, rechecks: true},
	{name: "note", unkeyed: true, insisted: true},
	{name: "print", perRequest: true, insisted: true, accepts: true},
	{name: "payout", accepts: true, lookup: true, capped: true},
	{name: "transfer", accepts: true, dedupes: true, capped: true},
	{name: "rows", batch: true, lookup: true},
	{name: "keyed_rows", batch: true, lookup: true, dedupes: true},
	{name: "issue", lookup: true, rechecks: true},
	{name: "comment", unkeyed: true, confirms: true, lookup: true, rechecks: true},
	{name: "trip", lookup: true, nests: true},
}

var hotel = kind{name: "hotel", unkeyed: true, confirms: true, lookup: true}

func hotelOf(op string) string { return op + " hotel" }

// hasTwins reports whether the same call in another request is another intent.
func (k kind) hasTwins() bool { return k.unkeyed || k.perRequest }

// wild reports whether the network may break what the tool declares.
func (k kind) wild() bool { return k.rechecks && !k.accepts }

// tools returns the kinds that a host wraps.
func (w *world) tools() []kind {
	if slices.ContainsFunc(w.kinds, func(k kind) bool { return k.nests }) {
		return append(slices.Clone(w.kinds), hotel)
	}
	return w.kinds
}

func (w *world) kindOf(tool string) kind {
	tools := w.tools()
	if i := slices.IndexFunc(tools, func(k kind) bool { return k.name == tool }); i >= 0 {
		return tools[i]
	}
	return kind{}
}

func (k kind) tool(p *process) execlayer.Tool[order, receipt] {
	t := execlayer.Tool[order, receipt]{
		Name: k.name, IgnoreFields: []string{"nonce", "review"}, Irreversible: k.irreversible, Idempotent: k.idempotent,
		PerRequest: k.perRequest, Timeout: timeout, Expiry: expiry, Retention: retention,
		Retry:    retry.Policy{Initial: 100 * time.Millisecond, Max: time.Second},
		RemoteID: func(r receipt) string { return r.ID },
		RunWithKey: func(ctx context.Context, o order, _ string) (receipt, error) {
			ran := p.w.now()
			if k.nests {
				if err := p.bookHotel(ctx, o); err != nil {
					return receipt{}, err
				}
			}
			return p.send(ctx, k, o, false, ran)
		},
	}
	if !k.unkeyed {
		t.KeyFields = []string{"op"}
	}
	if k.dedupes {
		t.ServiceDedupes = keyWindow
	}
	if k.lookup {
		t.Lookup, t.LookupLag = p.search, lookupLag
	}
	if k.rechecks {
		t.Lookup, t.LookupAll, t.Recheck = nil, p.searchAll, recheck
	}
	if k.confirms {
		t.ConfirmRepeats = confirmRepeats
	}
	if k.capped {
		t.Effects = []string{"spending"}
	}
	if k.transacted {
		t.Undo = func(ctx context.Context, o order, _ receipt) error {
			_, err := p.send(ctx, k, o, true, p.w.now())
			return err
		}
	}
	if p.w.faults.redeclare {
		k.redeclare(&t, p)
	}
	return t
}

// redeclare changes a declaration as a deploy might. All that it says stays true of the service.
func (k kind) redeclare(t *execlayer.Tool[order, receipt], p *process) {
	d := p.w.dice(p.name, k.name, "declaration")
	t.Retry.Attempts, t.Retention = 1+d.IntN(4), retention+d.upTo(retention)
	switch change := d.IntN(8); {
	case change == 0 && k.lookup:
		t.LookupLag += d.upTo(lookupLag / 2)
	case change == 1 && k.lookup && !k.transacted:
		t.LookupLag = 0
	case change == 2 && k.dedupes && !k.transacted && !k.batch:
		t.ServiceDedupes = 0
	case change == 3 && k.lookup:
		t.Lookup, t.LookupAll, t.Recheck = nil, p.searchAll, recheck+d.upTo(recheck)
	case change == 4 && (k.confirms || !k.hasTwins() && !k.idempotent):
		t.ConfirmRepeats = 2 * confirmRepeats
	}
}

// bookHotel is a wrapped write inside another.
func (p *process) bookHotel(ctx context.Context, o order) error {
	args, _ := json.Marshal(order{Op: hotelOf(o.Op), Amount: 100, Nonce: o.Nonce})
	reply := p.layer.Call(ctx, hotel.name, args)
	p.w.note("nested call", o.Nonce, reply.Status)
	if !reply.Status.Done() {
		return retry.NotApplied(errors.New(reply.Message)) // true of the trip's own service only
	}
	return nil
}

var rules = policy.Func(func(_ context.Context, c policy.Call) (policy.Decision, error) {
	var o order
	err := json.Unmarshal(c.Args, &o)
	d := policy.Decision{Level: policy.Execute}
	if o.Amount > approvalOver || o.Review {
		d.Level = policy.RequireApproval
	}
	if len(c.Effects) > 0 {
		d.Limits = []policy.Limit{{Name: "spending", Amount: o.Amount, Max: spendingCap}}
	}
	return d, err
})
