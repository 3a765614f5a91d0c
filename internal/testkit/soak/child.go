package soak

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/rpc"
	"os"
	"strconv"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

const (
	addressVariable = "EXECLAYER_SOAK_LEDGER"
	callers         = 8 // in each process

	lease     = 200 * time.Millisecond
	timeout   = 300 * time.Millisecond
	lookupLag = 150 * time.Millisecond
	recheck   = time.Second
)

// The tools, one for each guarantee.
const (
	deduped    = "deduped"     // ServiceDedupes
	searchable = "searchable"  // Lookup and LookupLag
	findable   = "findable"    // Lookup alone: "not found" proves nothing
	idempotent = "idempotent"  // a PUT
	bare       = "unprotected" // none
	confirmed  = "confirmed"   // ConfirmRepeats and a lookup, with no key: each call is a request of its own
	queued     = "queued"      // its service accepts a job, and a lookup or a webhook tells how that ended
	rechecked  = "rechecked"   // LookupAll and Recheck, on a network that delivers some requests twice
)

// Child never returns in a process that [Run] started, and does nothing in any
// other. Call it first in TestMain.
func Child(open func(address string) (ledger.Store, error)) {
	address := os.Getenv(addressVariable)
	if address == "" {
		return
	}
	store, err := open(address)
	if err == nil {
		err = client{rpc.NewClient(pipes{os.Stdin, os.Stdout})}.work(store)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

type client struct{ rpc *rpc.Client }

type arguments struct {
	Order int `json:"order"`
}

// callKey carries a call's number to the attempts that it makes.
type callKey struct{}

// work makes calls until the parent is gone.
func (c client) work(store ledger.Store) error {
	layer, err := execlayer.New(store, execlayer.Config{Lease: lease, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	for _, t := range []execlayer.Tool[arguments, int]{
		{Name: deduped, ServiceDedupes: 24 * time.Hour},
		{Name: searchable, Lookup: c.lookUp, LookupLag: lookupLag},
		{Name: findable, Lookup: c.lookUp},
		{Name: idempotent, Idempotent: true},
		{Name: bare},
		{Name: confirmed, ConfirmRepeats: 24 * time.Hour, Lookup: c.lookUp, LookupLag: lookupLag},
		{Name: queued, Lookup: c.lookUp, LookupLag: lookupLag},
		{Name: rechecked, LookupAll: c.lookUpAll, LookupLag: lookupLag, Recheck: recheck, RemoteID: strconv.Itoa},
	} {
		if t.RunWithKey, t.Timeout = c.send, timeout; t.Name != confirmed {
			t.KeyFields = []string{"order"}
		}
		t.Retry = retry.Policy{Initial: 10 * time.Millisecond, Max: 100 * time.Millisecond}
		if _, err := execlayer.Wrap(layer, t); err != nil {
			return err
		}
	}
	failed := make(chan error)
	for i := range callers {
		go func() { failed <- c.call(layer, os.Getpid()*callers+i) }()
	}
	return <-failed
}

func (c client) call(layer *execlayer.Layer, caller int) error {
	for {
		var job Job
		if err := c.rpc.Call("Service.Next", caller, &job); err != nil {
			return err
		}
		if job.Call == 0 {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), callKey{}, job.Call), job.Patience)
		if toolOf(job.Order) == confirmed {
			ctx = execlayer.WithRequest(ctx, execlayer.Request{ID: strconv.Itoa(job.Call)})
		}
		reply := layer.Call(execlayer.WithReceipt(ctx, job.Receipt), toolOf(job.Order), fmt.Appendf(nil, `{"order":%d}`, job.Order))
		cancel()
		if err := c.rpc.Call("Service.Told", Report{job, reply}, new(int)); err != nil {
			return err
		}
	}
}

func (c client) send(ctx context.Context, in arguments, key string) (int, error) {
	call, _ := ctx.Value(callKey{}).(int)
	deadline, _ := ctx.Deadline()
	intent := execlayer.AttemptFrom(ctx).IntentID
	answer, err := c.ask(ctx, "Service.Apply", Request{Order: in.Order, Intent: intent, Key: key, Call: call, Sent: time.Now(), Deadline: deadline})
	switch {
	case err != nil:
		return 0, err
	case answer.Fault == busy:
		return 0, retry.NotApplied(errors.New("busy"))
	case answer.Fault == declined:
		return 0, retry.Refused(errors.New("declined"))
	case answer.Job != "":
		return 0, retry.Accepted(answer.Job)
	case len(answer.Receipts) == 0:
		return 0, errors.New("bad gateway")
	}
	return answer.Receipts[0], nil
}

func (c client) lookUp(ctx context.Context, in arguments) (int, bool, error) {
	receipts, err := c.lookUpAll(ctx, in)
	if len(receipts) == 0 {
		return 0, false, err
	}
	return receipts[0], true, nil
}

func (c client) lookUpAll(ctx context.Context, in arguments) ([]int, error) {
	answer, err := c.ask(ctx, "Service.Find", Request{Order: in.Order, Key: execlayer.AttemptFrom(ctx).IdempotencyKey})
	switch {
	case answer.Fault == declined:
		return nil, retry.RefusedUnderKey(errors.New("the job failed"))
	case answer.Job != "":
		return nil, retry.Accepted(answer.Job)
	}
	return answer.Receipts, err
}

func (c client) ask(ctx context.Context, method string, r Request) (Answer, error) {
	answer := new(Answer)
	select {
	case done := <-c.rpc.Go(method, r, answer, nil).Done:
		return *answer, done.Error
	case <-ctx.Done():
		return Answer{}, ctx.Err()
	}
}
