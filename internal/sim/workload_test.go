package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"example.com/execlayer"
)

// agents is how many callers pursue one operation at once. Parallel calls of an
// unkeyed tool are distinct by design, unless it has ConfirmRepeats.
func (k kind) agents(d dice) int {
	if k.hasTwins() && !k.confirms {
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
		reply, heard := w.try(d, k, o, execlayer.Request{ID: request, Conversation: op})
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
func (w *world) try(d dice, k kind, o order, request execlayer.Request) (reply execlayer.Reply, heard bool) {
	p := w.host(d)
	w.mu.Lock()
	known := w.known[o.Op] && !k.hasTwins() && !k.transacted
	w.mu.Unlock()
	if p == nil || !known && !p.holdClock() {
		return reply, false
	}
	if !known {
		defer p.births.Add(-1)
	}
	ctx := context.WithValue(context.Background(), callerKey{}, o.Nonce)
	ctx = execlayer.WithActor(ctx, execlayer.Actor{ID: "agent"})
	ctx = execlayer.WithRequest(ctx, request)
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
	w.note("call", p.name, o.Nonce, o.Amount, o.Words, o.Review, o.Receipt != "")
	w.mu.Lock()
	if _, again := w.asked[o.Nonce]; !again {
		w.asked[o.Nonce] = r.began
	}
	w.mu.Unlock()
	r.reply = p.layer.Call(ctx, k.name, args)
	return r.reply, w.hear(p, r)
}

func (w *world) hear(p *process, r *report) bool {
	if p.dead.Load() {
		return false
	}
	r.ended = w.now()
	w.note("told "+string(r.reply.Status), r.Nonce, r.reply.IntentID, r.reply.Earlier)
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
