package policy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"example.com/execlayer/policy"
)

// Refunds over 100.00 need a manager; an agent may refund 2,000.00 a day;
// anything with a billing effect is a draft.
func ExampleNew() {
	refund := []string{"create_refund"}
	large := policy.Where("cents", func(cents int64) bool { return cents > 100_00 })
	daily := []policy.Cap{{Name: "refunds", By: policy.ActorID, Amount: policy.Arg[int64]("cents"), Max: 2000_00, Per: 24 * time.Hour}}
	p, err := policy.New("v1",
		policy.Rule{Name: "billing", Effects: []string{"billing"}, Level: policy.Draft},
		policy.Rule{Name: "large-refund", Tools: refund, When: large, Level: policy.RequireApproval, Approvers: []string{"manager"}, Limits: daily},
		policy.Rule{Name: "refund", Tools: refund, Level: policy.Execute, Limits: daily},
	)
	if err != nil {
		log.Fatal(err)
	}

	agent := policy.Actor{ID: "agent-7"}
	for _, call := range []policy.Call{
		{Actor: agent, Tool: "create_refund", Args: json.RawMessage(`{"cents": 10000}`)},
		{Actor: agent, Tool: "create_refund", Args: json.RawMessage(`{"cents": 24900}`)},
		{Actor: agent, Tool: "update_customer", Effects: []string{"billing"}},
		{Actor: agent, Tool: "delete_account"},
	} {
		d, err := p.Decide(context.Background(), call)
		fmt.Printf("%s %q %v %v\n", d.Level, d.Rule, d.Limits, err)
	}
	// Output:
	// execute "refund" [{refunds/agent-7 10000 200000 24h0m0s}] <nil>
	// require_approval "large-refund" [{refunds/agent-7 24900 200000 24h0m0s}] <nil>
	// draft "billing" [] <nil>
	// deny "" [] <nil>
}

// The empty path reads all the arguments, as the tool's own input type.
func ExampleWhere() {
	type RefundArgs struct {
		Cents    int64  `json:"cents"`
		Currency string `json:"currency"`
	}
	small := policy.Where("", func(a RefundArgs) bool { return a.Currency == "usd" && a.Cents <= 100_00 })
	fmt.Println(small(context.Background(), policy.Call{Args: json.RawMessage(`{"cents": 900, "currency": "usd"}`)}))
	// Output: true <nil>
}
