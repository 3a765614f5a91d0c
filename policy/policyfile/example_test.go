package policyfile_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"example.com/execlayer/policy"
	"example.com/execlayer/policy/policyfile"
)

func ExampleLoad() {
	p, err := policyfile.Load("testdata/refunds.yaml")
	if err != nil {
		log.Fatal(err)
	}
	d, err := p.Decide(context.Background(), policy.Call{
		Actor: policy.Actor{ID: "agent-7"},
		Tool:  "create_refund",
		Args:  json.RawMessage(`{"cents": 24900}`),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.Level, d.Rule, d.Approvers, d.Limits)
	// Output: require_approval large-refund [manager] [{refunds/agent-7 24900 200000 24h0m0s}]
}

func ExampleParse() {
	_, err := policyfile.Parse("policy.yaml", []byte("rules:\n  - name: all\n    level: exeucte\n"))
	fmt.Println(err)
	// Output: policy.yaml:3: unknown level "exeucte": use deny, read, suggest, draft, require_approval or execute
}
