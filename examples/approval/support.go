package main

import (
	"time"

	"example.com/execlayer"
	"example.com/execlayer/policy"
)

type refundArgs struct {
	OrderID int64 `json:"order_id"`
	Cents   int64 `json:"cents"`
}

// rules say how far each agent may go. The first that matches decides, and an
// actor whom none matches is denied.
func rules() (policy.Policy, error) {
	large := policy.Where("cents", func(cents int64) bool { return cents > 100_00 })
	daily := []policy.Cap{{
		Name: "refunds", By: policy.ActorID, Amount: policy.Arg[int64]("cents"),
		Max: 2000_00, Per: 24 * time.Hour,
	}}
	return policy.New("v1",
		policy.Rule{Name: "analyst", Actors: []string{"analyst"}, Level: policy.Read},
		policy.Rule{Name: "trainee", Actors: []string{"trainee"}, Level: policy.Suggest},
		policy.Rule{Name: "junior", Actors: []string{"junior"}, Level: policy.Draft},
		policy.Rule{Name: "large-refund", Actors: []string{"senior"}, When: large,
			Level: policy.RequireApproval, Approvers: []string{"manager"}, Limits: daily},
		policy.Rule{Name: "small-refund", Actors: []string{"senior"}, Level: policy.Execute, Limits: daily},
		// Whoever submits a draft becomes its requester, and needs the right to make that call.
		policy.Rule{Name: "manager", Roles: []string{"manager"}, Level: policy.Execute, Limits: daily},
	)
}

// open starts the application on the ledger at path.
func open(path string, b *bank) (*execlayer.Layer, error) {
	rules, err := rules()
	if err != nil {
		return nil, err
	}
	layer, err := execlayer.Open(path, execlayer.Config{Policy: rules})
	if err != nil {
		return nil, err
	}
	execlayer.MustWrap(layer, execlayer.Tool[refundArgs, struct{}]{
		Name:      "create_refund",
		Run:       b.refund,
		KeyFields: []string{"order_id"},
	})
	return layer, nil
}
