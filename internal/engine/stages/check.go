package stages

import (
	"fmt"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/policy"
)

// Parse makes the one value that is authorized, approved, hashed and run. If each
// of those read the model's text for itself, they could disagree about it.
func Parse(c *Call) Verdict {
	if v := c.left(); v != goOn {
		return v
	}
	if c.tool == nil {
		why := "there is no such tool"
		if nearest := c.run.Tools.Nearest(c.name); nearest != "" {
			why += fmt.Sprintf("; the nearest is %q", nearest)
		}
		return answer(reply.Refusal(reply.Invalid, fmt.Sprintf("%q", c.name), why, nil))
	}
	err := scope.CheckNames(c.scope.Actor, c.scope.Request)
	if err == nil && c.scope.Typed != nil && c.raw == nil {
		err = c.scope.Typed.Unencodable
	}
	if err == nil {
		c.args, err = c.tool.Spec.Parse(c.raw)
	}
	if err != nil {
		c.args = params.Args{}
		return answer(c.refuse(reply.Invalid, err))
	}
	c.secrets = secret.In(c.args.JSON, c.tool.Terms.SecretArgs)
	return goOn
}

// Authorize asks the policy and the tool. It comes before the record is read, so
// that repeating another person's call is no way to see its output.
func Authorize(c *Call) Verdict {
	need := policy.Suggest
	if c.tool.Info.ReadOnly {
		need = policy.Read
	}
	var no *authority.Denial
	q := authority.Question{Args: c.args.JSON, SeparateFrom: c.proposal.SeparateFrom, Within: c.scope.Within}
	if c.decision, no = c.run.Authority.Decide(c.ctx, c.tool, q, need); no != nil {
		return answer(reply.Refusal(reply.Denied, c.name, no.Reason, no.Cause))
	}
	return goOn
}

// Validate runs the tool's business rules. It comes after the record is read,
// since a replay would fail them: the order is by then "already refunded".
func Validate(c *Call) Verdict {
	if c.tool.Validate == nil {
		return goOn
	}
	no := c.run.Authority.Validate(c.ctx, c.tool, c.args.JSON)
	if !c.tool.Info.ReadOnly {
		// The rules may be slow, and meanwhile the intent may have begun or the tool been paused.
		if v := c.reread(); v != goOn {
			return v
		}
	}
	switch {
	case no == nil:
		return goOn
	case no.Undecided:
		return answer(reply.Refusal(reply.Unavailable, c.name, no.Reason, no.Cause))
	}
	return answer(reply.Refusal(reply.Invalid, c.name, no.Reason, no.Cause))
}
