package execlayer_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// newGoverned is newExample under rules, with create_refund wrapped.
func newGoverned(cfg execlayer.Config, rules ...policy.Rule) (*execlayer.Layer, *execlayertest.Service[RefundArgs, string]) {
	var err error
	if cfg.Policy, err = policy.New("v1", rules...); err != nil {
		log.Fatal(err)
	}
	layer, bank := newExample(cfg)
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}})
	return layer, bank
}

func actingAs(id string, roles ...string) context.Context {
	return execlayer.WithActor(context.Background(), execlayer.Actor{ID: id, Roles: roles})
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A policy says how far each actor may go.
func ExampleConfig_policy() {
	layer, bank := newGoverned(execlayer.Config{},
		policy.Rule{Name: "trainees", Roles: []string{"trainee"}, Level: policy.Suggest},
		policy.Rule{Name: "large", When: policy.Where("cents", func(cents int64) bool { return cents > 100_00 }), Level: policy.RequireApproval},
		policy.Rule{Name: "support", Roles: []string{"support"}, Level: policy.Execute},
	)
	defer layer.Close()
	small, large := []byte(`{"order_id": 1, "cents": 2000}`), []byte(`{"order_id": 2, "cents": 24900}`)

	fmt.Println(layer.Call(actingAs("agent-1"), "create_refund", small).Status)
	fmt.Println(layer.Call(actingAs("agent-2", "trainee"), "create_refund", small).Status)
	fmt.Println(layer.Call(actingAs("agent-3", "support"), "create_refund", large).Status)
	fmt.Println(layer.Call(actingAs("agent-3", "support"), "create_refund", small).Status)
	fmt.Println("refunds:", len(bank.Effects()))
	// Output:
	// denied
	// suggested
	// awaiting_approval
	// succeeded
	// refunds: 1
}

// A spending cap refuses the call that would pass it, and says when to come back.
func ExampleConfig_limits() {
	layer, bank := newGoverned(execlayer.Config{}, policy.Rule{Name: "refunds", Level: policy.Execute,
		Limits: []policy.Cap{{Name: "hourly", By: policy.ActorID, Amount: policy.Arg[int64]("cents"), Max: 300_00, Per: time.Hour}}})
	defer layer.Close()
	agent, second := actingAs("agent-7"), []byte(`{"order_id": 2, "cents": 24900}`)

	fmt.Println(layer.Call(agent, "create_refund", []byte(`{"order_id": 1, "cents": 24900}`)).Status)
	reply := layer.Call(agent, "create_refund", second)
	fmt.Println(reply.Message)

	bank.Clock.Advance(time.Duration(reply.RetryAfterSeconds) * time.Second)
	fmt.Println(layer.Call(agent, "create_refund", second).Status, "refunds:", len(bank.Effects()))
	// Output:
	// succeeded
	// This call of create_refund was refused: it would exceed the limit "hourly/agent-7". It sent nothing. Ask again in 1h0m1s.
	// succeeded refunds: 2
}

// Two people approve the stored arguments, which then run with no further call.
func ExampleLayer_Approve() {
	layer, bank := newGoverned(execlayer.Config{NoWorker: true},
		policy.Rule{Name: "refunds", Level: policy.RequireApproval, Approvers: []string{"finance"}, Approvals: 2})
	defer layer.Close()
	reply := layer.Call(actingAs("agent-7"), "create_refund", []byte(`{"order_id": 48291, "cents": 24900}`))

	for _, id := range []string{"finance-1", "finance-2"} {
		ctx := actingAs(id, "finance")
		record, err := layer.Get(ctx, reply.IntentID)
		must(err)
		must(layer.Approve(ctx, record.Ref(), "checked against the invoice"))
		must(layer.RunDue(ctx))
		fmt.Printf("%s approved %s; refunds: %d\n", id, record.Args, len(bank.Effects()))
	}
	// Output:
	// finance-1 approved {"order_id":48291,"cents":24900}; refunds: 0
	// finance-2 approved {"order_id":48291,"cents":24900}; refunds: 1
}

// After a rejection, asking for less does not get round the approver.
func ExampleLayer_Reject() {
	layer, bank := newGoverned(execlayer.Config{},
		policy.Rule{Name: "large", When: policy.Where("cents", func(cents int64) bool { return cents > 100_00 }), Level: policy.RequireApproval},
		policy.Rule{Name: "small", Level: policy.Execute})
	defer layer.Close()
	agent, manager, args := actingAs("agent-7"), actingAs("manager-1"), []byte(`{"order_id": 48291, "cents": 24900}`)

	record, err := layer.Get(manager, layer.Call(agent, "create_refund", args).IntentID)
	must(err)
	must(layer.Reject(manager, record.Ref(), "the item was used"))

	fmt.Println(layer.Call(agent, "create_refund", args).Message)
	fmt.Println(layer.Call(agent, "create_refund", []byte(`{"order_id": 48291, "cents": 9900}`)).Status, "refunds:", len(bank.Effects()))
	// Output:
	// create_refund was rejected by a person, and did not happen: the item was used. That was an earlier call, and this one sent nothing. Tell the user. A call after their next message is a new try, so make one only if they ask for that, and never to check on this one.
	// awaiting_approval refunds: 0
}

// An agent drafts a refund. A person changes the amount and submits it.
func ExampleLayer_Submit() {
	layer, bank := newGoverned(execlayer.Config{NoWorker: true},
		policy.Rule{Name: "people", Roles: []string{"staff"}, Level: policy.Execute},
		policy.Rule{Name: "agents", Level: policy.Draft})
	defer layer.Close()
	agent, clerk, args := actingAs("agent-7"), actingAs("clerk-1", "staff"), []byte(`{"order_id": 48291, "cents": 24900}`)

	draft, err := layer.Get(clerk, layer.Call(agent, "create_refund", args).IntentID)
	must(err)
	must(layer.Submit(clerk, draft.Ref(), []byte(`{"order_id": 48291, "cents": 20000}`)))
	must(layer.RunDue(clerk))

	fmt.Println("paid:", bank.Effects()[0].In.Cents)
	fmt.Println(layer.Call(agent, "create_refund", args).Message)
	// Output:
	// paid: 20000
	// create_refund, as a person edited it, succeeded.
}

// Resume gives work that no caller waits for the requester's roles as they are
// now. This agent has lost its role since it asked.
func ExampleConfig_resume() {
	roles := map[string][]string{"agent-7": nil}
	layer, bank := newGoverned(execlayer.Config{
		NoWorker: true,
		Resume: func(ctx context.Context, r ledger.Record) (context.Context, error) {
			r.Actor.Roles = roles[r.Actor.ID]
			return execlayer.WithActor(ctx, r.Actor), nil
		},
	}, policy.Rule{Name: "support", Roles: []string{"support"}, Level: policy.RequireApproval})
	defer layer.Close()
	manager := actingAs("manager-1")
	reply := layer.Call(actingAs("agent-7", "support"), "create_refund", []byte(`{"order_id": 48291, "cents": 24900}`))

	record, err := layer.Get(manager, reply.IntentID)
	must(err)
	must(layer.Approve(manager, record.Ref(), ""))
	must(layer.RunDue(manager))

	record, err = layer.Get(manager, reply.IntentID)
	must(err)
	fmt.Println(record.State, "refunds:", len(bank.Effects()))
	// Output: failed refunds: 0
}

// Notify is told when a person is needed, and when work ends with no caller waiting.
func ExampleConfig_notify() {
	layer, _ := newGoverned(execlayer.Config{
		NoWorker: true,
		Notify: func(_ context.Context, r ledger.Record) error {
			if r.NeedsPerson() {
				fmt.Println("page an operator:", r.Tool, r.State)
			} else {
				fmt.Println("tell", r.Actor.ID+":", r.Tool, r.State)
			}
			return nil
		},
	}, policy.Rule{Name: "refunds", Level: policy.RequireApproval})
	defer layer.Close()
	manager := actingAs("manager-1")
	reply := layer.Call(actingAs("agent-7"), "create_refund", []byte(`{"order_id": 48291, "cents": 24900}`))
	must(layer.RunDue(manager))

	record, err := layer.Get(manager, reply.IntentID)
	must(err)
	must(layer.Approve(manager, record.Ref(), ""))
	must(layer.RunDue(manager))
	// Output:
	// page an operator: create_refund awaiting_approval
	// tell agent-7: create_refund succeeded
}

// A pause stops a tool's writes in every process until it is lifted.
func ExampleLayer_Pause() {
	layer, bank := newGoverned(execlayer.Config{}, policy.Rule{Name: "refunds", Level: policy.Execute})
	defer layer.Close()
	agent, operator, args := actingAs("agent-7"), actingAs("operator-1"), []byte(`{"order_id": 48291, "cents": 24900}`)

	must(layer.Pause(operator, "create_refund", "the bank is paying twice"))
	fmt.Println(layer.Call(agent, "create_refund", args).Status, "refunds:", len(bank.Effects()))
	must(layer.Unpause(operator, "create_refund", "fixed"))
	fmt.Println(layer.Call(agent, "create_refund", args).Status, "refunds:", len(bank.Effects()))
	// Output:
	// unavailable refunds: 0
	// succeeded refunds: 1
}

// When the steps return an error, those that happened are undone, the last first.
func ExampleLayer_Transact() {
	layer, _ := newExample(execlayer.Config{})
	defer layer.Close()
	type Booking struct {
		What string `json:"what"`
	}
	book := execlayer.MustWrap(layer, execlayer.Tool[Booking, struct{}]{
		Name: "book",
		Run: func(_ context.Context, in Booking) (struct{}, error) {
			fmt.Println("booked", in.What)
			return struct{}{}, nil
		},
		Undo: func(_ context.Context, in Booking, _ struct{}) error {
			fmt.Println("cancelled", in.What)
			return nil
		},
	})

	errOverBudget := errors.New("over budget")
	err := layer.Transact(actingAs("agent-7"), "trip-1", func(ctx context.Context) error {
		for _, what := range []string{"flight", "hotel"} {
			if _, err := book(ctx, Booking{what}); err != nil {
				return err
			}
		}
		return errOverBudget
	})
	fmt.Println(execlayer.StatusOf(err), errors.Is(err, errOverBudget))
	// Output:
	// booked flight
	// booked hotel
	// cancelled hotel
	// cancelled flight
	// undone true
}

// One record says what was asked, by whom, under which rule, and what came of it.
func ExampleLayer_Get() {
	layer, _ := newGoverned(execlayer.Config{Versions: map[string]string{"app": "1.8"}}, policy.Rule{Name: "refunds", Level: policy.Execute})
	defer layer.Close()
	ctx := execlayer.WithRequest(actingAs("agent-7"), execlayer.Request{ID: "message-1", Text: "Refund my kettle"})
	reply := layer.Call(ctx, "create_refund", []byte(`{"order_id": 48291, "cents": 24900}`))

	r, err := layer.Get(actingAs("auditor-1"), reply.IntentID)
	must(err)
	fmt.Printf("%q in %s, by %s, under rule %s of %s, app %s\n", r.RequestText, r.RequestID, r.Actor.ID, r.Rule, r.PolicyVersion, r.Versions["app"])
	for _, e := range r.History {
		fmt.Println(e.Kind)
	}
	fmt.Println("told:", r.Told)
	// Output:
	// "Refund my kettle" in message-1, by agent-7, under rule refunds of v1, app 1.8
	// requested
	// sent
	// succeeded
	// told: succeeded
}

// The audit trail has every call, refused ones too.
func ExampleLayer_Audit() {
	layer, _ := newGoverned(execlayer.Config{}, policy.Rule{Name: "read-only", Level: policy.Read})
	defer layer.Close()
	layer.Call(actingAs("agent-7"), "create_refund", []byte(`{"order_id": 48291, "cents": 24900}`))

	for e, err := range layer.Audit(actingAs("auditor-1"), ledger.AuditQuery{Tool: "create_refund"}) {
		must(err)
		fmt.Printf("%s %s %s by rule %s: %s\n", e.Time.Format(time.TimeOnly), e.Actor, e.Status, e.Rule, e.Args)
	}
	// Output: 09:00:00 agent-7 denied by rule read-only: {"order_id":48291,"cents":24900}
}

// A secret field reaches the tool, and is masked in the record and in errors that quote it.
func ExampleTool_secretFields() {
	key := make([]byte, 32)
	rand.Read(key) // a real key comes from a secret store, and is the same at each start
	layer, _ := newExample(execlayer.Config{SealKeys: [][]byte{key}})
	defer layer.Close()
	type Charge struct {
		Order int    `json:"order"`
		Card  string `json:"card"`
	}
	execlayer.MustWrap(layer, execlayer.Tool[Charge, struct{}]{
		Name: "charge", KeyFields: []string{"order"}, SecretFields: []string{"card"},
		Run: func(_ context.Context, in Charge) (struct{}, error) {
			return struct{}{}, fmt.Errorf("no reply about card %s", in.Card)
		},
	})
	reply := layer.Call(actingAs("agent-7"), "charge", []byte(`{"order": 1, "card": "4242424242424242"}`))

	record, err := layer.Get(actingAs("auditor-1"), reply.IntentID)
	must(err)
	fmt.Printf("%s\n%s\n", record.Args, record.History[2].Detail)
	// Output:
	// {"order":1,"card":"[secret]"}
	// no reply about card [secret]
}
