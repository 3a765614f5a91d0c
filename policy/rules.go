package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Rule decides the calls that it matches: those that pass each of its lists, and
// then When. A nil list passes every call; any other needs one exact match.
type Rule struct {
	Name string // required and unique; kept as evidence

	Actors  []string    // the actor's ID
	Roles   []string    // any of the actor's roles
	Tenants []string    // the actor's tenant
	Tools   []string    // the tool's name
	Effects []string    // any of the tool's effects
	When    Value[bool] // nil: always; see [Where]

	// These become the [Decision]'s fields of the same names.
	Level             Level
	Reason            string
	Approvers         []string
	Approvals         int
	AllowIrreversible bool
	Limits            []Cap
}

// Cap gives each call that its rule decides a [Limit]. Caps of one Name, in any
// rules, charge the same counters.
type Cap struct {
	Name   string        // required; without a slash
	By     Value[string] // one counter, "Name/value", for each value; nil: one for the tenant
	Amount Value[int64]  // what a call costs; nil: 1, which makes this a rate limit
	Max    int64         // above zero
	Per    time.Duration // zero: for ever
}

// maxKey bounds what a model's argument can put in a counter's name.
const maxKey = 256

// New returns the policy in which the first rule that matches decides, and a
// call that none matches is denied. Each Decision carries version.
//
// If a rule's When, By or Amount fails, no later rule is tried: Decide returns
// the error, with a denial that names the rule.
func New(version string, rules ...Rule) (Policy, error) {
	list := &ruleList{version: version}
	names, caps := map[string]bool{}, map[string]Cap{}
	for i, r := range rules {
		if r.Name == "" {
			return nil, fmt.Errorf("rule %d has no name", i+1)
		}
		if names[r.Name] {
			return nil, fmt.Errorf("two rules are named %q: rename one", r.Name)
		}
		names[r.Name] = true
		if err := errors.Join(r.check(), checkCaps(r.Limits, caps)); err != nil {
			return nil, fmt.Errorf("rule %q: %w", r.Name, err)
		}
		for _, s := range []*[]string{&r.Actors, &r.Roles, &r.Tenants, &r.Tools, &r.Effects, &r.Approvers} {
			*s = slices.Clone(*s)
		}
		r.Limits = slices.Clone(r.Limits)
		list.rules = append(list.rules, r)
	}
	return list, nil
}

func (r *Rule) check() error {
	if !r.Level.known() {
		return fmt.Errorf("unknown level %d", int(r.Level))
	}
	if r.Approvals < 0 {
		return errors.New("approvals is negative")
	}
	for _, names := range [][]string{r.Actors, r.Roles, r.Tenants, r.Tools, r.Effects, r.Approvers} {
		if names != nil && len(names) == 0 {
			return errors.New("an empty list could mean all or none: name something, or leave it out for all")
		}
		for _, name := range names {
			if strings.Contains(name, "*") {
				return fmt.Errorf("%q is not a pattern, as names match exactly: list them, use a condition, or leave the list out for all", name)
			}
		}
	}
	return nil
}

// checkCaps checks one rule's caps, and adds them to those of earlier rules.
func checkCaps(caps []Cap, earlier map[string]Cap) error {
	for i, c := range caps {
		twin, shared := earlier[c.Name]
		switch {
		case c.Name == "" || strings.Contains(c.Name, "/"):
			return fmt.Errorf("limit %q needs a name, without a slash", c.Name)
		case c.Max <= 0:
			return fmt.Errorf("limit %q needs a max above zero", c.Name)
		case c.Per < 0:
			return fmt.Errorf("limit %q has a negative period", c.Name)
		case slices.ContainsFunc(caps[:i], func(o Cap) bool { return o.Name == c.Name }):
			return fmt.Errorf("limit %q is listed twice: rename one", c.Name)
		case shared && (twin.Per != c.Per || (twin.By == nil) != (c.By == nil)):
			return fmt.Errorf("limit %q has another per or by in an earlier rule: make them agree, or rename one", c.Name)
		}
		earlier[c.Name] = c
	}
	return nil
}

type ruleList struct {
	version string
	rules   []Rule
}

func (l *ruleList) Decide(ctx context.Context, c Call) (Decision, error) {
	for i := range l.rules {
		r := &l.rules[i]
		d, matched, err := r.decide(ctx, c)
		if err != nil {
			d = Decision{Rule: r.Name, Reason: "the policy could not be evaluated for this call", Version: l.version}
			return d, fmt.Errorf("rule %q: %w", r.Name, err)
		}
		if matched {
			d.Version = l.version
			return d, nil
		}
	}
	return Decision{Reason: "no rule allows this call", Version: l.version}, nil
}

func (r *Rule) decide(ctx context.Context, c Call) (d Decision, matched bool, err error) {
	matched = passes(r.Tools, c.Tool) && passes(r.Effects, c.Effects...) &&
		passes(r.Actors, c.Actor.ID) && passes(r.Roles, c.Actor.Roles...) && passes(r.Tenants, c.Actor.Tenant)
	if matched && r.When != nil {
		matched, err = r.When(ctx, c)
	}
	if !matched || err != nil {
		return Decision{}, false, err
	}
	d = Decision{
		Level: r.Level, Rule: r.Name, Reason: r.Reason,
		Approvers: slices.Clone(r.Approvers), Approvals: r.Approvals, AllowIrreversible: r.AllowIrreversible,
	}
	for _, rule := range r.Limits {
		limit, err := rule.limit(ctx, c)
		if err != nil {
			return Decision{}, false, fmt.Errorf("limit %q: %w", rule.Name, err)
		}
		d.Limits = append(d.Limits, limit)
	}
	return d, true, nil
}

func passes(list []string, values ...string) bool {
	return list == nil || slices.ContainsFunc(values, func(v string) bool { return slices.Contains(list, v) })
}

func (c Cap) limit(ctx context.Context, call Call) (Limit, error) {
	limit := Limit{Name: c.Name, Amount: 1, Max: c.Max, Per: c.Per}
	if c.By != nil {
		key, err := c.By(ctx, call)
		if err != nil {
			return Limit{}, err
		}
		if key == "" || len(key) > maxKey {
			return Limit{}, fmt.Errorf("what it counts by is empty or over %d bytes", maxKey)
		}
		limit.Name += "/" + key
	}
	if c.Amount != nil {
		var err error
		if limit.Amount, err = c.Amount(ctx, call); err != nil {
			return Limit{}, err
		}
		if limit.Amount < 0 {
			return Limit{}, errors.New("the amount is negative")
		}
	}
	return limit, nil
}
