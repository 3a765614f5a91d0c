package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// kind is one way to declare a tool, and to use it.
type kind struct {
	name                        string
	dedupes, lookup             bool
	irreversible, idempotent    bool
	unkeyed, capped, transacted bool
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
}

func (k kind) tool(p *process) execlayer.Tool[order, receipt] {
	t := execlayer.Tool[order, receipt]{
		Name: k.name, IgnoreFields: []string{"nonce"}, Irreversible: k.irreversible, Idempotent: k.idempotent,
		Timeout: timeout, Expiry: expiry, Retention: retention,
		Retry: retry.Policy{Initial: 100 * time.Millisecond, Max: time.Second},
		RunWithKey: func(ctx context.Context, o order, _ string) (receipt, error) {
			return p.send(ctx, k, o, false)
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
	if k.capped {
		t.Effects = []string{"spending"}
	}
	if k.transacted {
		t.Undo = func(ctx context.Context, o order, _ receipt) error {
			_, err := p.send(ctx, k, o, true)
			return err
		}
	}
	return t
}

var rules = policy.Func(func(_ context.Context, c policy.Call) (policy.Decision, error) {
	var o order
	err := json.Unmarshal(c.Args, &o)
	d := policy.Decision{Level: policy.Execute}
	if o.Amount > approvalOver {
		d.Level = policy.RequireApproval
	}
	if len(c.Effects) > 0 {
		d.Limits = []policy.Limit{{Name: "spending", Amount: o.Amount, Max: spendingCap}}
	}
	return d, err
})

// agents is how many callers pursue one operation at once. Parallel calls of an
// unkeyed tool are distinct by design, so it has one.
func (k kind) agents(d dice) int {
	if k.unkeyed {
		return 1
	}
	return 1 + d.IntN(3)
}

// report is one call and what its caller was told.
type report struct {
	order
	kind         kind
	began, ended time.Duration
	reply        execlayer.Reply
	transaction  bool
}

// agent asks for one operation again and again, as a model and its framework might.
func (w *world) agent(k kind, op string, twin int) {
	o, request, first := order{Op: op, Amount: 400 + int64(len(op)+int(w.seed))%3*100}, op, w.now()
	if k.unkeyed {
		o.Amount = approvalOver // an approval request holds no reworded call: the approver sees both
	}
	for n := 0; n < 6 && w.stormy(); n++ {
		o.Nonce = fmt.Sprintf("%s/%d/%d", op, twin, n)
		d := w.dice(o.Nonce)
		reply, heard := w.try(d, k, o, request)
		time.Sleep(d.upTo([]time.Duration{10 * time.Millisecond, time.Second, 5 * time.Second}[d.IntN(3)]))
		switch {
		case k.unkeyed && (w.now()-first > expiry/2 || heard && (reply.Status.Done() || reply.Status == execlayer.Held && reply.Output != nil)):
			return
		case k.unkeyed && heard && (reply.Status == execlayer.Unknown || reply.Status == execlayer.Pending):
			request, o.Words = o.Nonce, o.Nonce // the user says "try again", and the model rewords it
		case k.unkeyed, k.transacted:
		case d.IntN(3) == 0:
			request = o.Nonce
		case d.IntN(6) == 0:
			o.Amount = 100 * int64(1+d.IntN(9))
		}
	}
}

// try makes one call, or one run of a transaction. A dead process's answer is not heard.
func (w *world) try(d dice, k kind, o order, request string) (reply execlayer.Reply, heard bool) {
	p := w.host(d)
	w.mu.Lock()
	known := w.known[o.Op] && !k.unkeyed && !k.transacted
	w.mu.Unlock()
	if p == nil || !known && !p.holdClock() {
		return reply, false
	}
	if !known {
		defer p.births.Add(-1)
	}
	ctx := context.WithValue(context.Background(), callerKey{}, o.Nonce)
	ctx = execlayer.WithActor(ctx, execlayer.Actor{ID: "agent"})
	ctx = execlayer.WithRequest(ctx, execlayer.Request{ID: request, Conversation: o.Op})
	if d.fault(w.faults.leave) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.upTo([]time.Duration{10 * time.Millisecond, 2 * timeout}[d.IntN(2)]))
		defer cancel()
	}
	if k.transacted {
		return w.transact(ctx, p, k, o)
	}
	return w.call(ctx, p, k, o)
}

func (w *world) call(ctx context.Context, p *process, k kind, o order) (execlayer.Reply, bool) {
	args, _ := json.Marshal(o)
	r := &report{order: o, kind: k, began: w.now()}
	w.note("call", p.name, o)
	r.reply = p.layer.Call(ctx, k.name, args)
	return r.reply, w.hear(p, r)
}

func (w *world) hear(p *process, r *report) bool {
	if p.dead.Load() {
		return false
	}
	r.ended = w.now()
	w.note("told "+string(r.reply.Status), r.Nonce, r.reply.IntentID)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = append(w.calls, r)
	w.known[r.Op] = w.known[r.Op] || r.reply.Status.Done() || r.reply.Status == execlayer.Pending
	return true
}

const legs = 3

func leg(op string, i int) string { return fmt.Sprintf("%s leg %d", op, i) }

func (w *world) transact(ctx context.Context, p *process, k kind, o order) (execlayer.Reply, bool) {
	r := &report{order: o, kind: k, began: w.now(), transaction: true}
	err := p.layer.Transact(ctx, o.Op, func(ctx context.Context) error {
		for i := range legs {
			step := order{Op: leg(o.Op, i), Amount: 100, Nonce: leg(o.Nonce, i)}
			if reply, _ := w.call(ctx, p, k, step); !reply.Status.Done() {
				return errors.New(reply.Message)
			}
		}
		if o.Amount > approvalOver {
			return errors.New("too dear")
		}
		return nil
	})
	r.reply.Status = execlayer.StatusOf(err)
	return r.reply, w.hear(p, r)
}

// operate is a person who looks at the inbox now and then, and acts on what the
// service shows them at that moment.
func (w *world) operate(p *process) {
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: "operator"})
	q := ledger.Query{States: []ledger.State{ledger.AwaitingApproval, ledger.Due, ledger.Running, ledger.Unknown}}
	for w.stormy() {
		time.Sleep(w.dice("operator").upTo(2 * time.Second))
		for r, err := range p.layer.List(ctx, q) {
			var o order
			if err != nil || json.Unmarshal(r.Args, &o) != nil {
				continue
			}
			d := w.dice("operator", r.ID)
			time.Sleep(d.upTo(300 * time.Millisecond)) // the record may change under them
			happened := w.service.find(func(e request) bool { return e.key == r.IdempotencyKey })
			switch choice := d.IntN(6); {
			case r.State == ledger.AwaitingApproval && choice < 4:
				w.mu.Lock()
				w.approved[o.Nonce] = w.now()
				w.mu.Unlock()
				_ = p.layer.Approve(ctx, r.Ref(), "")
			case r.State == ledger.AwaitingApproval, r.State == ledger.Due && choice == 0:
				_ = p.layer.Reject(ctx, r.Ref(), "")
			case choice > 2, w.faults.unattended:
			case len(happened) > 0:
				output, _ := json.Marshal(receipt{o.Op, o.Amount})
				_ = p.layer.MarkSucceeded(ctx, r.Ref(), output, "")
			default:
				_ = p.layer.MarkFailed(ctx, r.Ref(), "")
			}
		}
	}
}
