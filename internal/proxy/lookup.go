package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/yamlfile"
	"example.com/execlayer/internal/yamlrules"
	"example.com/execlayer/retry"
)

// lookup is how the file says to read a write back.
type lookup struct {
	tool       string
	named      yamlfile.Node
	args, find *yamlrules.Query
	each       []string // the path of a batch's list
}

// variables returns what all of a tool's expressions see, and those of item, result and text that are named.
func variables(f map[string]yamlfile.Node, more ...string) []yamlrules.Variable {
	all := []yamlrules.Variable{yamlrules.JSONVar("args"), yamlrules.TextVar("key"), yamlrules.TimeVar("first_sent")}
	for _, name := range more {
		if name == "text" {
			all = append(all, yamlrules.TextVar(name))
		} else if name != "item" || f["each"].Present() {
			all = append(all, yamlrules.JSONVar(name))
		}
	}
	return all
}

// readLookup reads the lookup among a tool's fields.
func (d *declaration) readLookup(of map[string]yamlfile.Node) {
	if !of["lookup"].Present() {
		of["each"].Failf(`"each" needs "lookup", which finds the items that have landed`)
		return
	}
	f := of["lookup"].Fields("tool", "args", "find", "lag", "recheck")
	of["lookup"].Require(f, "tool", "find")
	l := &lookup{
		tool: f["tool"].Text(), named: f["tool"],
		args: yamlrules.CompileQuery(f["args"], yamlrules.Object, variables(of, "item")...),
		find: yamlrules.CompileQuery(f["find"], yamlrules.List, variables(of, "item", "result", "text")...),
	}
	d.lookup, d.LookupLag, d.Recheck = l, f["lag"].Duration(), f["recheck"].Duration()
	if (l.find.Uses("key") || l.args.Uses("key")) && d.mark == nil && d.keyField == nil {
		of["lookup"].Failf(`this lookup looks for the key, which the server is never sent: add "mark" or "idempotency_key"`)
	}
	if of["each"].Present() {
		if l.each = strings.Split(of["each"].Text(), "."); !l.find.Uses("item") && !l.args.Uses("item") {
			f["find"].Failf(`under "each", the lookup must use item, or it cannot tell which items have landed`)
		}
	}
}

// checkLookups refuses a lookup that would call a write. It is sent many times, and past the rules.
func (f File) checkLookups() {
	for _, d := range f.tools {
		if d.lookup != nil && f.tools[f.short(d.lookup.tool)].write {
			d.lookup.named.Failf("a lookup must call a read, and this file declares %q as a write", d.lookup.tool)
		}
	}
}

// search is one look for a round's effects.
type search struct {
	route
	declaration
	tool  string
	args  rpc.Value // as the server reads them
	round execlayer.Attempt

	pages map[string]map[string]yamlrules.Value // what each read gave, by its arguments
	batch batch
}

// newSearch returns a search for the round whose attempt or lookup has ctx.
func (p *Proxy) newSearch(ctx context.Context, name string, args json.RawMessage) *search {
	s := &search{declaration: p.declared(name), tool: name, round: execlayer.AttemptFrom(ctx)}
	s.route, _ = ctx.Value(routeKey{}).(route)
	if s.mark != nil || s.lookup != nil || s.remoteID != nil {
		l, _ := s.s.user.catalog.get(name)
		s.args = rpc.Value(l.read(args))
	}
	return s
}

// values returns the round's variables, and more.
func (s *search) values(more ...map[string]yamlrules.Value) map[string]yamlrules.Value {
	all := map[string]yamlrules.Value{
		"args": yamlrules.ExactJSON(s.args), "key": yamlrules.Text(s.round.IdempotencyKey), "first_sent": yamlrules.Time(s.round.FirstSent),
	}
	for _, m := range more {
		maps.Copy(all, m)
	}
	return all
}

// valuesOf returns the variables that stand for a tool's result.
func valuesOf(result rpc.Value) map[string]yamlrules.Value {
	words := errorText(&rpc.Message{Result: result})
	structured := result.Get("structuredContent")
	if !structured.Given() {
		structured = rpc.Value(words)
	}
	return map[string]yamlrules.Value{
		"text": yamlrules.Text(words), "result": yamlrules.JSON(structured, "the result has no structured content, and its text is not JSON; use text"),
	}
}

// effects is a write's LookupAll. Any error means that it cannot tell.
func (s *search) effects(ctx context.Context) (outputs []json.RawMessage, _ error) {
	if s.lookup.each != nil {
		return s.batchEffects(ctx)
	}
	found, err := s.find(ctx, s.values())
	for _, element := range found {
		outputs = append(outputs, s.foundResult(element, s.idOfElement(element)))
	}
	return outputs, err
}

// lookupWait bounds one read of a lookup. A caller may be waiting behind it.
const lookupWait = 30 * time.Second

// find makes the lookup's read, unless this search has made it, and returns the elements that it picks.
func (s *search) find(ctx context.Context, values map[string]yamlrules.Value) ([]rpc.Value, error) {
	args := json.RawMessage("{}")
	var err error
	if s.lookup.args != nil {
		if args, err = s.lookup.args.Eval(values); err != nil {
			return nil, err
		}
	}
	page, read := s.pages[string(args)]
	if !read {
		if page, err = s.read(ctx, rpc.Value(args)); err != nil {
			return nil, err
		}
		if s.pages == nil {
			s.pages = map[string]map[string]yamlrules.Value{}
		}
		s.pages[string(args)] = page
	}
	maps.Copy(values, page)
	found, err := s.lookup.find.Eval(values)
	return rpc.Value(found).Items(), err
}

func (s *search) read(ctx context.Context, args rpc.Value) (map[string]yamlrules.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupWait)
	defer cancel()
	name := s.s.p.cfg.File.short(s.lookup.tool)
	if l, _ := s.s.user.catalog.get(name); l.writes && !s.s.p.declared(name).ReadOnly {
		return nil, fmt.Errorf(`the server says that %s is not read-only, so it was not called; if it is, declare "read_only" for it`, name)
	}
	request := ownCall(name, args, s.meta)
	r, err := s.s.conn.Start(ctx, s.s.user.catalog.mirror(request), nil)()
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s gave no answer: %w", name, err)
	case isError(r):
		return nil, fmt.Errorf("%s answered with an error: %s", name, s.s.p.declared(name).words(r))
	case needsInput(r) || taskID(r) != nil:
		return nil, errors.New(name + " answered with a question or a task, and a lookup needs a result")
	case r.Result == nil:
		return nil, errors.New(name + " answered with no result")
	}
	values := valuesOf(r.Result)
	if errorText(r) == "" && (r.Result.Get("structuredContent").Given() || slices.ContainsFunc(r.Result.Get("content").Items(), isNotText)) {
		values["text"] = yamlrules.JSON(nil, "the result has content, but no text") // searched as empty, it would prove an absence
	}
	return values, nil
}

func isNotText(block rpc.Value) bool { return block.Get("text") == nil }

// toSend returns the arguments of the round's next attempt, or nil if they are those given.
func (s *search) toSend(ctx context.Context, given func() rpc.Value) (args rpc.Value, err error) {
	if s.lookup != nil && s.lookup.each != nil && s.round.Number > 1 {
		if args, err = s.restOfBatch(ctx); err != nil {
			return nil, err
		}
	}
	if s.mark == nil {
		return args, nil
	}
	if args == nil {
		args = given()
	}
	args, err = s.mark.add(args, s.round.IdempotencyKey)
	return args, retry.Refused(err)
}

// idOf returns the service's id in a result, or "" if the file names none or it is not there.
func (s *search) idOf(result rpc.Value) string {
	if s.remoteID == nil {
		return ""
	}
	id, err := s.remoteID.Eval(s.values(valuesOf(result)))
	if err != nil {
		s.s.p.cfg.Logger.Warn("remote_id gave no id", "tool", s.tool, "error", machine.Brief(err.Error()))
	}
	return plainText(rpc.Value(id))
}

func (s *search) idOfElement(element rpc.Value) string {
	return s.idOf(rpc.Value(nil).With(rpc.Encode([]rpc.Value{text(plainText(element))}), "content").With(element, "structuredContent"))
}

// plainText returns a string's content, and any other value as JSON.
func plainText(v rpc.Value) string {
	if !v.Given() || v[0] == '"' {
		return v.Text()
	}
	return string(v)
}

// identified returns a write's result as it is stored. The layer asks for an
// output's remote id without the arguments, so the id goes with the output.
func (s *search) identified(result rpc.Value) json.RawMessage { return withID(result, s.idOf(result)) }

func withID(result rpc.Value, id string) json.RawMessage {
	if id != "" {
		result = result.With(rpc.Encode(id), "_meta", metaRemoteID)
	}
	return json.RawMessage(result)
}

// foundResult returns what a lookup found as a tool's result, in place of the one that was lost.
func (s *search) foundResult(found rpc.Value, id string) json.RawMessage {
	note := fmt.Sprintf("%s succeeded. Its own reply was lost, so this is what %s shows of it.", s.tool, s.lookup.tool)
	result := rpc.Value(nil).With(rpc.Encode([]rpc.Value{text(plainText(found)), text(note)}), "content")
	if found.IsObject() {
		result = result.With(found, "structuredContent")
	}
	return withID(result.With(rpc.Encode(true), "_meta", metaFound), id)
}
