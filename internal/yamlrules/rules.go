// Package yamlrules turns the list of rules in a YAML file into a policy, for
// package policyfile and for any file that holds such a list among other things.
package yamlrules

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"sort"
	"time"

	"example.com/execlayer/internal/yamlfile"
	"example.com/execlayer/policy"
)

const maxApprovals = 100

// meaning is a rule without its layout: what the version digests. Every field is
// omitted when zero, so that adding one changes no file's version.
type meaning struct {
	Name              string         `json:"name,omitzero"`
	Actors            []string       `json:"actors,omitzero"`
	Roles             []string       `json:"roles,omitzero"`
	Tenants           []string       `json:"tenants,omitzero"`
	Tools             []string       `json:"tools,omitzero"`
	Effects           []string       `json:"effects,omitzero"`
	When              string         `json:"when,omitzero"`
	Level             policy.Level   `json:"level,omitzero"`
	Reason            string         `json:"reason,omitzero"`
	Approvers         []string       `json:"approvers,omitzero"`
	Approvals         int            `json:"approvals,omitzero"`
	AllowIrreversible bool           `json:"allow_irreversible,omitzero"`
	Limits            []limitMeaning `json:"limits,omitzero"`
}

type limitMeaning struct {
	Name   string        `json:"name,omitzero"`
	By     string        `json:"by,omitzero"`
	Amount string        `json:"amount,omitzero"`
	Max    int64         `json:"max,omitzero"`
	Per    time.Duration `json:"per,omitzero"`
}

// Compile returns the policy in list, the value of a "rules" field, or the first
// error in its file. A list that is empty or left out denies everything.
func Compile(list yamlfile.Node) (policy.Policy, error) {
	return CompileAs(list, func(tool string) string { return tool })
}

// CompileAs is [Compile] for a file that has more than one name for a tool. Each
// name in a rule's "tools" stands for the one that rename returns.
func CompileAs(list yamlfile.Node, rename func(tool string) string) (policy.Policy, error) {
	c, err := newCompiler()
	if err != nil {
		return nil, err
	}
	items := list.List()
	rules, meanings := make([]policy.Rule, len(items)), make([]meaning, len(items))
	for i, item := range items {
		rules[i], meanings[i] = c.rule(item)
		for j, tool := range rules[i].Tools {
			rules[i].Tools[j] = rename(tool)
		}
	}
	if err := list.Err(); err != nil {
		return nil, err
	}
	canonical, err := json.Marshal(meanings)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(canonical)
	p, err := policy.New(hex.EncodeToString(digest[:16]), rules...)
	if err != nil {
		culprit := sort.Search(len(rules), func(i int) bool {
			_, err := policy.New("", rules[:i+1]...)
			return err != nil
		})
		items[culprit].Failf("%v", err)
		return nil, list.Err()
	}
	return policy.Func(func(ctx context.Context, call policy.Call) (policy.Decision, error) {
		return p.Decide(withScope(ctx, call), call)
	}), nil
}

func (c *compiler) rule(n yamlfile.Node) (policy.Rule, meaning) {
	f := n.Fields("name", "actors", "roles", "tenants", "tools", "effects", "when",
		"level", "reason", "approvers", "approvals", "allow_irreversible", "limits")
	n.Require(f, "name", "level")
	r := policy.Rule{
		Name: f["name"].Text(), Actors: f["actors"].Texts(), Roles: f["roles"].Texts(), Tenants: f["tenants"].Texts(),
		Tools: f["tools"].Texts(), Effects: f["effects"].Texts(), When: c.condition(f["when"]),
		Reason: f["reason"].Text(), Approvers: f["approvers"].Texts(), AllowIrreversible: f["allow_irreversible"].Bool(),
	}
	if err := r.Level.UnmarshalText([]byte(f["level"].Text())); err != nil {
		f["level"].Failf("%v", err)
	}
	if approvals := f["approvals"].Int(); 1 <= approvals && approvals <= maxApprovals {
		r.Approvals = int(approvals)
	} else {
		f["approvals"].Failf(`"approvals" must be from 1 to %d`, maxApprovals)
	}
	m := meaning{
		Name: r.Name, Actors: r.Actors, Roles: r.Roles, Tenants: r.Tenants, Tools: r.Tools, Effects: r.Effects,
		When: f["when"].Text(), Level: r.Level, Reason: r.Reason,
		Approvers: r.Approvers, Approvals: r.Approvals, AllowIrreversible: r.AllowIrreversible,
	}
	for _, item := range f["limits"].List() {
		limit, says := c.limit(item)
		r.Limits, m.Limits = append(r.Limits, limit), append(m.Limits, says)
	}
	return r, m
}

func (c *compiler) limit(n yamlfile.Node) (policy.Cap, limitMeaning) {
	f := n.Fields("name", "by", "amount", "max", "per")
	n.Require(f, "name", "max")
	m := limitMeaning{Name: f["name"].Text(), By: f["by"].Text(), Amount: f["amount"].Text(), Max: f["max"].Int(), Per: f["per"].Duration()}
	return policy.Cap{Name: m.Name, By: c.key(f["by"]), Amount: c.amount(f["amount"]), Max: m.Max, Per: m.Per}, m
}
