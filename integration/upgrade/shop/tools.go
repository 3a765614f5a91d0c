package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

type order struct {
	Order int    `json:"order"`
	Cents int    `json:"cents"`
	Memo  string `json:"memo,omitempty"`
	Card  string `json:"card,omitempty"`
}

// bank is the address of the test's service.
type bank string

// post tells the bank of one request, and reports whether it answered 200.
func (b bank) post(ctx context.Context, path, tool string, in order) (bool, error) {
	body, _ := json.Marshal(map[string]any{"Tool": tool, "Key": execlayer.AttemptFrom(ctx).IdempotencyKey, "Order": in.Order, "Cents": in.Cents})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(b)+path, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	switch err := errors.New(resp.Status); resp.StatusCode {
	case http.StatusOK, http.StatusNotFound:
		return resp.StatusCode == http.StatusOK, nil
	case http.StatusUnprocessableEntity:
		return false, retry.Refused(err)
	case http.StatusTooManyRequests:
		return false, retry.NotApplied(err)
	default:
		return false, err
	}
}

type declaration = execlayer.Tool[order, string]

// wrap wraps one tool of each kind that the first release has.
func (b bank) wrap(l *execlayer.Layer) {
	byOrder := []string{"order"}
	add := func(t declaration) {
		t.Version, t.RemoteID = "1", func(id string) string { return id }
		t.Retry.Initial = time.Millisecond
		t.RunWithKey = func(ctx context.Context, in order, key string) (string, error) {
			_, err := b.post(ctx, "/apply", t.Name, in)
			return "re_" + key, err
		}
		execlayer.MustWrap(l, t)
	}
	add(declaration{Name: "keyed", KeyFields: byOrder, IgnoreFields: []string{"memo"},
		Undo: func(ctx context.Context, in order, _ string) error {
			_, err := b.post(ctx, "/apply", "undo", in)
			return err
		}})
	add(declaration{Name: "per_request", KeyFields: byOrder, PerRequest: true})
	add(declaration{Name: "keyless"})
	add(declaration{Name: "deduped", KeyFields: byOrder, ServiceDedupes: 24 * time.Hour})
	add(declaration{Name: "searched", KeyFields: byOrder, LookupLag: time.Minute,
		Lookup: func(ctx context.Context, in order) (string, bool, error) {
			found, err := b.post(ctx, "/find", "searched", in)
			return "re_" + execlayer.AttemptFrom(ctx).IdempotencyKey, found, err
		}})
	add(declaration{Name: "repeatable", KeyFields: byOrder, RepeatAfter: time.Hour})
	add(declaration{Name: "idempotent", KeyFields: byOrder, Idempotent: true})
	add(declaration{Name: "secret", KeyFields: byOrder, SecretFields: []string{"card"}})
	add(declaration{Name: "limited", KeyFields: byOrder})

	execlayer.MustWrap(l, declaration{Name: "nesting", KeyFields: byOrder, ServiceDedupes: 24 * time.Hour,
		RunWithKey: func(ctx context.Context, in order, _ string) (string, error) {
			args, _ := json.Marshal(in)
			if inner := l.Call(ctx, "keyless", args); !inner.Status.Done() {
				return "", errors.New(inner.Message)
			}
			_, err := b.post(ctx, "/apply", "nesting", in)
			return "nested", err
		}})
}

// decide lets the amount choose the level. One limit is shared by all orders.
func decide(_ context.Context, c policy.Call) (policy.Decision, error) {
	var in order
	err := json.Unmarshal(c.Args, &in)
	d := policy.Decision{Level: policy.Execute, Rule: "by amount", Version: "1"}
	switch {
	case in.Cents >= 900_00:
		d.Level = policy.Deny
	case in.Cents >= 500_00 && c.Actor.ID == "agent":
		d.Level = policy.Draft
	case in.Cents >= 500_00:
	case in.Cents >= 200_00:
		d.Level, d.Approvers, d.Approvals = policy.RequireApproval, []string{"finance"}, 2
	case in.Cents >= 100_00:
		d.Level = policy.RequireApproval
	}
	if c.Tool == "limited" {
		d.Limits = []policy.Limit{{Name: "refunds", Amount: 1, Max: 2, Per: time.Hour}}
	}
	return d, err
}
