package proxy

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"example.com/execlayer/internal/yamlfile"
	"example.com/execlayer/internal/yamlrules"
	"example.com/execlayer/policy"
)

// decide asks the file's rules about a call, with its arguments as the server will read them.
func (p *Proxy) decide(ctx context.Context, c policy.Call) (policy.Decision, error) {
	if u := p.userOf(c.Actor.ID, c.Actor.Tenant); u != nil {
		l, _ := u.catalog.get(p.cfg.File.short(c.Tool))
		c.Args = l.read(c.Args)
	}
	if why := p.ruled.mistake(); why != "" && !p.cfg.File.tools[p.cfg.File.short(c.Tool)].ReadOnly {
		return policy.Decision{Level: policy.Deny, Reason: why}, nil
	}
	return p.cfg.File.Decide(ctx, c)
}

// Decide asks the rules about a tool by the server's own name for it. They never
// see readOnlyHint: only the file can vouch for a read. With no rules, calls execute.
func (f File) Decide(ctx context.Context, c policy.Call) (policy.Decision, error) {
	if f.rules == nil {
		return policy.Decision{Level: policy.Execute}, nil
	}
	c.Tool = f.short(c.Tool)
	hinted := c.ReadOnly && !f.tools[c.Tool].ReadOnly
	c.ReadOnly = c.ReadOnly && !hinted
	d, err := f.rules.Decide(ctx, c)
	if hinted && d.Level != policy.Deny && d.Level != policy.Execute {
		d.Level, d.Reason = policy.Deny, "only the server says that it is read-only; the proxy's file must declare read_only for it"
	}
	return d, err
}

// short returns the server's name for a tool, given that or the ledger's.
func (f File) short(tool string) string {
	if server, name, ok := strings.Cut(tool, "/"); ok && f.server != "" && strings.EqualFold(server, f.server) {
		return name
	}
	return tool
}

// named returns the file as it reads for a server of that name. People copy a
// tool's name from the ledger, as billing/create_refund, so that spelling counts too.
func (f File) named(server string) (File, error) {
	declared := f.tools
	f.server, f.tools = server, map[string]declaration{}
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if first, twice := f.tools[f.short(name)]; twice {
			return f, &DeclarationError{declared[name].pos, fmt.Errorf("this tool is declared at %s too: remove one", first.pos)}
		}
		f.tools[f.short(name)] = declared[name]
	}
	if f.rules == nil {
		return f, nil
	}
	compared := regexp.MustCompile(`(?i)\btool\s*(==|!=|in\s*\[[^\]]*)\s*["']` + regexp.QuoteMeta(server) + `/`)
	for _, rule := range f.ruleList.List() {
		if when := fieldOf(rule, "when"); compared.MatchString(when.Text()) {
			return f, &DeclarationError{when.Pos(), fmt.Errorf("in a condition, tool is the server's own name for it: leave out %q", server+"/")}
		}
	}
	var err error
	f.rules, err = yamlrules.CompileAs(f.ruleList, f.short)
	return f, err
}

// fieldOf returns one field of a mapping.
func fieldOf(n yamlfile.Node, name string) yamlfile.Node {
	for _, e := range n.Entries() {
		if e.Key.Text() == name {
			return e.Value
		}
	}
	return yamlfile.Node{}
}

func levelOf(rule yamlfile.Node) (level policy.Level) {
	_ = level.UnmarshalText([]byte(fieldOf(rule, "level").Text()))
	return level
}

// strictRules returns the rules that hold a call back. If a name in one is
// misspelt, the call slips past it to a later rule, which may well execute it.
func (f File) strictRules() []yamlfile.Node {
	return slices.DeleteFunc(f.ruleList.List(), func(rule yamlfile.Node) bool {
		level := levelOf(rule)
		return level == policy.Read || level == policy.Execute && !fieldOf(rule, "limits").Present()
	})
}

// checkEffects reports a strict rule about an effect that no tool has.
func (f File) checkEffects() error {
	var declared []string
	for _, d := range f.tools {
		declared = append(declared, d.Effects...)
	}
	for _, rule := range f.strictRules() {
		effects := fieldOf(rule, "effects")
		for _, effect := range effects.Texts() {
			if !slices.Contains(declared, effect) {
				return &DeclarationError{effects.Pos(), fmt.Errorf(`no tool has the effect %q, so this rule would never apply to it: correct it, or add it to a tool's "effects"`, effect)}
			}
		}
	}
	return nil
}

// ruledTools checks the tools that strict rules name against the server's list,
// which cannot be had before a client connects.
type ruledTools struct {
	mu     sync.Mutex
	unseen map[string]string // where each is named, until the file declares it or a list has it
	whole  bool              // a whole list has been seen
}

func (r *ruledTools) expect(f File) {
	r.unseen = map[string]string{}
	for _, rule := range f.strictRules() {
		tools := fieldOf(rule, "tools")
		for _, name := range tools.Texts() {
			if _, declared := f.tools[f.short(name)]; !declared {
				r.unseen[f.short(name)] = tools.Pos()
			}
		}
	}
}

func (r *ruledTools) see(names []string, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		delete(r.unseen, name)
	}
	r.whole = r.whole || whole
}

// unchecked reports whether a whole list is still needed.
func (r *ruledTools) unchecked() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.unseen) > 0 && !r.whole
}

// mistake says why the rules cannot be trusted, or returns "".
func (r *ruledTools) mistake() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.unseen) == 0 || !r.whole {
		return ""
	}
	name := slices.Min(slices.Collect(maps.Keys(r.unseen)))
	return fmt.Sprintf(`the rule at %s names the tool %q, which the server does not list; `+
		`a person must correct the name or, if it is right, declare it under "tools"`, r.unseen[name], name)
}
