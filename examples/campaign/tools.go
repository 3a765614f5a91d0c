package main

import (
	"context"
	"fmt"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/policy"
)

// Campaign is what the model asks for.
type Campaign struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Mail is one mail of a campaign.
type Mail struct {
	To   string `json:"to"`
	Text string `json:"text"`
}

// Report is a campaign's result.
type Report struct {
	Sent      int      `json:"sent"`
	Unsettled []string `json:"unsettled,omitempty"` // each has a record of its own, which the worker or a person settles
}

// rules asks for approval of any call, but for the mails of a campaign: the
// campaign's own approval covers those.
func rules(_ context.Context, c policy.Call) (policy.Decision, error) {
	if c.Tool == "send_mail" && c.Within == "send_campaign" {
		return policy.Decision{Level: policy.Execute}, nil
	}
	return policy.Decision{Level: policy.RequireApproval}, nil
}

func wrapTools(layer *execlayer.Layer, m *mailServer) {
	// With a key, a mail whose reply is lost holds only another to the same address.
	// Without one it would hold all the rest, since any of them could be its retry.
	sendMail := execlayer.MustWrap(layer, execlayer.Tool[Mail, struct{}]{
		Name: "send_mail", RunWithKey: m.send, Lookup: m.find,
		KeyFields: []string{"to"}, PerRequest: true, // a nested call's request is its campaign
	})
	// All that a campaign does is make wrapped calls, and those replay when it runs
	// again under the same key. So the layer itself is a service that drops repeats.
	execlayer.MustWrap(layer, execlayer.Tool[Campaign, Report]{
		Name: "send_campaign", KeyFields: []string{"name"}, ServiceDedupes: 30 * 24 * time.Hour, Timeout: time.Hour,
		RunWithKey: func(ctx context.Context, c Campaign, _ string) (r Report, _ error) {
			for i := range customers {
				to := fmt.Sprintf("customer%d@example.com", i+1)
				switch _, err := sendMail(ctx, Mail{To: to, Text: c.Text}); {
				case execlayer.StatusOf(err).Done():
					r.Sent++
				case execlayer.StatusOf(err) == execlayer.Unavailable:
					return r, err // the worker runs the campaign again
				default:
					r.Unsettled = append(r.Unsettled, to)
				}
			}
			return r, nil
		},
	})
}
