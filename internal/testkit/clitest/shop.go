package clitest

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/pgledger"
	"example.com/execlayer/policy/policyfile"
	"example.com/execlayer/retry"
)

const (
	// effectsFile is the world: each effect is a line in it.
	effectsFile = "effects.log"
	sealKey     = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"

	rules = `rules:
  - {name: stranger, actors: [stranger], level: deny}
  - {name: intern, actors: [intern], level: draft}
  - {name: huge, when: 'args.cents > 100000', level: require_approval, approvals: 2}
  - {name: large, when: 'args.cents > 10000', level: require_approval, approvers: [manager]}
  - {name: small, level: execute}`
)

// request is what a script asks of the shop.
type request struct {
	Actor   execlayer.Actor
	Request string
	Tool    string
	Args    json.RawMessage
	Abort   bool // make the call the one step of a transaction, and abort that
	Detach  bool // do not wait for the reply
}

type payment struct {
	Order int64  `json:"order"`
	Cents int64  `json:"cents"`
	Note  string `json:"note,omitempty"`
	Card  string `json:"card,omitempty"`
	// Fault is "lose" for a lost reply, "drop" for a lost request, "refuse", "hang",
	// "accept" for an outcome that comes later, "twice" for a request that is delivered twice, or "half".
	Fault string `json:"fault,omitempty"`
}

type receipt struct {
	ID    string `json:"id"`
	Token string `json:"token,omitempty"`
}

// Shop is the main function of an application on $EXECLAYER_LEDGER. It answers
// each request on standard input with a reply, until that ends.
func Shop() {
	if err := shop(context.Background(), os.Getenv("EXECLAYER_LEDGER")); err != nil {
		log.Fatal(err)
	}
}

func shop(ctx context.Context, where string) (err error) {
	var store interface {
		ledger.Store
		io.Closer
	}
	if strings.Contains(where, "://") {
		store, err = pgledger.Open(ctx, where)
	} else {
		store, err = boltledger.Open(where)
	}
	if err != nil {
		return err
	}
	defer store.Close()
	policy, err := policyfile.Parse("rules", []byte(rules))
	if err != nil {
		return err
	}
	key, _ := hex.DecodeString(sealKey)
	layer, err := execlayer.New(store, execlayer.Config{Policy: policy, SealKeys: [][]byte{key}, Lease: 2 * time.Second})
	if err != nil {
		return err
	}
	defer layer.Close()
	stock(layer)

	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for reply := (execlayer.Reply{Message: "ready"}); out.Encode(reply) == nil; {
		var r request
		if in.Decode(&r) != nil {
			break
		}
		reply = answer(execlayer.WithRequest(execlayer.WithActor(ctx, r.Actor), execlayer.Request{ID: r.Request}), layer, r)
	}
	return nil
}

func answer(ctx context.Context, layer *execlayer.Layer, r request) (reply execlayer.Reply) {
	switch {
	case r.Detach:
		go layer.Call(ctx, r.Tool, r.Args) // Close waits for it
	case r.Abort:
		err := layer.Transact(ctx, "checkout", func(ctx context.Context) error {
			layer.Call(ctx, r.Tool, r.Args)
			return errors.New("out of stock")
		})
		if e, ok := errors.AsType[*execlayer.Error](err); ok {
			reply = e.Reply
		}
	default:
		reply = layer.Call(ctx, r.Tool, r.Args)
	}
	return reply
}

// stock wraps the shop's tools.
func stock(layer *execlayer.Layer) {
	tool := func(name string, timeout time.Duration) execlayer.Tool[payment, receipt] {
		return execlayer.Tool[payment, receipt]{
			Name: name, KeyFields: []string{"order"}, Timeout: timeout,
			Run:      func(_ context.Context, p payment) (receipt, error) { return pay(name, p) },
			RemoteID: func(r receipt) string { return r.ID },
		}
	}
	execlayer.MustWrap(layer, tool("refund", time.Second))
	execlayer.MustWrap(layer, tool("wire", time.Hour))

	topup := tool("topup", time.Minute)
	topup.RepeatAfter = time.Nanosecond
	execlayer.MustWrap(layer, topup)

	charge := tool("charge", time.Minute)
	charge.SecretFields, charge.SecretOutput = []string{"card"}, []string{"token"}
	execlayer.MustWrap(layer, charge)

	credit := tool("credit", time.Minute)
	credit.Lookup = func(_ context.Context, p payment) (receipt, bool, error) {
		world, err := os.ReadFile(effectsFile)
		return receipt{ID: fmt.Sprint("re_", p.Order)}, strings.Contains(string(world), fmt.Sprintf("credit %d ", p.Order)), err
	}
	execlayer.MustWrap(layer, credit)

	payout := tool("payout", time.Minute)
	payout.Retry.Attempts, payout.LookupLag = 1, time.Millisecond
	payout.LookupAll = func(_ context.Context, p payment) ([]receipt, error) {
		if p.Fault == "half" {
			return nil, retry.Partial(errors.New("1 of 2 transfers is there"))
		}
		return []receipt{{ID: fmt.Sprint("re_", p.Order)}, {ID: fmt.Sprint("re_", p.Order, "b")}}, nil
	}
	execlayer.MustWrap(layer, payout)

	gift := tool("gift", time.Minute)
	gift.PerRequest, gift.ConfirmRepeats = true, time.Hour
	execlayer.MustWrap(layer, gift)
}

func pay(tool string, p payment) (receipt, error) {
	if p.Fault == "refuse" {
		return receipt{}, retry.Refused(errors.New("the card is closed"))
	}
	if p.Fault != "drop" {
		f, err := os.OpenFile(effectsFile, os.O_APPEND|os.O_WRONLY, 0)
		if err != nil {
			return receipt{}, err
		}
		_, err = fmt.Fprintln(f, strings.TrimSpace(fmt.Sprintf("%s %d %d %s", tool, p.Order, p.Cents, p.Card)))
		if err := errors.Join(err, f.Close()); err != nil {
			return receipt{}, err
		}
	}
	switch p.Fault {
	case "hang":
		time.Sleep(time.Hour)
	case "accept":
		return receipt{}, retry.Accepted(fmt.Sprint("Job.", p.Order))
	case "twice":
		_, err := pay(tool, payment{Order: p.Order, Cents: p.Cents, Fault: "lose"})
		return receipt{}, err
	case "lose", "drop", "half":
		return receipt{}, errors.New(strings.TrimSpace("connection reset " + p.Note))
	}
	return receipt{ID: fmt.Sprint("re_", p.Order)}, nil
}
