package proxy

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
)

// Draft returns a file for a server's tools, to be read and completed by a
// person. It calls no tool. As it stands, the file only turns on the guard.
func Draft(ctx context.Context, server upstream.Server, name string, logger *slog.Logger) (string, error) {
	conn, err := server.Connect(upstream.Options{Other: func(*rpc.Message) {}, Logger: logger})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_, tools, err := meet(ctx, conn)
	if err != nil {
		return "", err
	}
	var b strings.Builder
	fmt.Fprintf(&b, draftHead, scalar(cmp.Or(name, server.Name())))
	reads := slices.DeleteFunc(slices.Clone(tools), func(tool rpc.Value) bool { return !looksLikeRead(tool) })
	seen := map[string]bool{"": true}
	for _, tool := range tools {
		if name := tool.Get("name").Text(); !seen[strings.TrimSpace(name)] {
			if seen[strings.TrimSpace(name)] = true; len(seen) == 2 {
				b.WriteString("\ntools:")
			}
			draftTool(&b, name, tool, reads)
		}
	}
	b.WriteString(draftRules)
	return b.String(), nil
}

// meet greets a server, and lists its tools.
func meet(ctx context.Context, conn upstream.Conn) (meta rpc.Value, tools []rpc.Value, err error) {
	if meta, err = greet(ctx, conn); err != nil {
		return nil, nil, fmt.Errorf("cannot reach the server: %w", err)
	}
	tools, _, err = listTools(ctx, conn, meta)
	return meta, tools, err
}

// greet opens a session or, with a server that has none, returns the _meta that stands for one.
func greet(ctx context.Context, conn upstream.Conn) (rpc.Value, error) {
	const client = `{"name":"execlayer","version":"1"}`
	response, err := ask(ctx, conn, rpc.Initialize, rpc.Value(`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":`+client+`}`), nil)
	if httpStatus(err) != 0 || response != nil && response.Error != nil {
		return rpc.Value(nil).With(rpc.Encode("2026-07-28"), rpc.MetaPrefix+"protocolVersion").
			With(rpc.Value(client), rpc.MetaPrefix+"clientInfo").With(rpc.Value("{}"), rpc.MetaPrefix+"clientCapabilities"), nil
	}
	if err != nil {
		return nil, err
	}
	return nil, conn.Send(ctx, rpc.Request(nil, rpc.Initialized, rpc.Value("{}")))
}

const draftHead = `# Drafted from the server's tool list. All of it is the server's own word: check
# each read_only, and remove the # from the other lines that are true.

# The ledger knows these tools by this name. Keep it.
server: %s

# Holds a repeated write until the agent confirms it. A write whose reply is lost
# waits for a person, unless it has a lookup. Finish each one, and test it with
# execlayer proxy --config FILE --try TOOL --args '{...}' -- COMMAND
guard: true
`

const draftRules = `
# With rules, a call that none matches is denied.
# rules:
#   - name: reads
#     when: read_only
#     level: read
#   - name: writes
#     level: require_approval
`

func draftTool(b *strings.Builder, name string, tool rpc.Value, reads []rpc.Value) {
	hint := func(name string) rpc.Value { return tool.Get("annotations", name) }
	fmt.Fprintf(b, "\n  %s:\n", scalar(name))
	if about := strings.Join(strings.Fields(tool.Get("description").Text()), " "); about != "" {
		fmt.Fprintf(b, "    ## %.100q\n", about)
	}
	if hint("readOnlyHint").True() {
		b.WriteString("    read_only: true # as the server says; the rules will believe this line\n")
		return
	}
	if looksLikeRead(tool) {
		b.WriteString("    {} # its name suggests a read; if it is one, write read_only: true here\n")
		return
	}
	b.WriteString("    read_only: false\n")
	var arguments []string
	for _, argument := range tool.Get("inputSchema", "properties").Names() {
		arguments = append(arguments, scalar(argument))
	}
	if len(arguments) > 0 {
		fmt.Fprintf(b, "    ## Arguments: %s\n", strings.Join(arguments, ", "))
	}
	// It suggests no key. A key makes an operation happen once for ever, and no list
	// says which may: keyed by its number, an issue could be closed but never reopened.
	if i := slices.IndexFunc(arguments, func(a string) bool { return strings.Contains(strings.ToLower(a), "idempotency") }); i >= 0 {
		fmt.Fprintf(b, "    # idempotency_key: %s\n", arguments[i])
	}
	if read := likelyRead(tool, reads); read != nil {
		draftLookup(b, tool, read)
	}
	if hint("destructiveHint").True() {
		b.WriteString("    # irreversible: true # each call then needs approval\n")
	}
}

var plainScalar = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

// scalar returns text as YAML that can mean nothing else.
func scalar(text string) string {
	if plainScalar.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}
