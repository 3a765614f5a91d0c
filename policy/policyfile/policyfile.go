// Package policyfile reads a policy's rules from YAML, with conditions, amounts
// and counter keys in the Common Expression Language (CEL):
//
//	rules:
//	  - name: large-refund
//	    tools: [create_refund]
//	    when: args.cents > 10000
//	    level: require_approval
//	    approvers: [manager]
//	  - name: everything-else
//	    level: read
//
// The rules behave as those of [policy.New]: the first match decides, no match
// denies, and so does an expression that cannot be evaluated. The policy's
// version is a digest of what the rules say, whatever the file's comments,
// layout or encoding. docs/policy.md lists every field and variable.
package policyfile

import (
	"example.com/execlayer/internal/yamlfile"
	"example.com/execlayer/internal/yamlrules"
	"example.com/execlayer/policy"
)

// Load reads the policy in the file at path, once: later edits change nothing.
// A file with any mistake in it is refused whole, with the line and the cause.
func Load(path string) (policy.Policy, error) {
	root, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	return compile(root)
}

// Parse is [Load] for a file already in memory, which errors call name.
func Parse(name string, data []byte) (policy.Policy, error) {
	root, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	return compile(root)
}

func compile(root yamlfile.Node) (policy.Policy, error) {
	fields := root.Fields("rules")
	root.Require(fields, "rules")
	if err := root.Err(); err != nil {
		return nil, err
	}
	return yamlrules.Compile(fields["rules"])
}
