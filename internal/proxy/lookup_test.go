package proxy_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

const ticketFile = `
guard: true
tools:
  create:
    mark: body
    remote_id: result.id
    lookup:
      tool: list
      args: '{"subject": args.subject, "limit": 50}'
      find: result.items.filter(t, t.body.contains(key))
      lag: 2m
      recheck: 1h
  insert:
    mark: body
    each: rows
    remote_id: result.id
    lookup:
      tool: list
      find: result.items.filter(r, r.body.contains(key) && r.item == item.sku)
      lag: 30s
      recheck: 1h
`

const (
	ticket   = `{"subject":"Mug","body":"It broke."}`
	lostText = "Request failed with status code 502"
)

// fault is what becomes of one write: each row lands copies times, or only the first rows do.
type fault struct {
	copies, rows int
	says         string // an error, if set
}

// tracker is a server that keeps rows, and plays one fault for each write until it has none left.
type tracker struct {
	*rig
	*client
	faults    []fault
	rows      []rpc.Value
	listError string
}

func newTracker(t *testing.T, list string, faults ...fault) *tracker {
	d := &tracker{rig: newRig(t, ticketFile), faults: faults}
	d.list = list
	d.client = d.start()
	go d.serve(d.server)
	return d
}

func (d *tracker) serve(server *peer) {
	for m := range server.inbox {
		server.reply(m, d.answer(m.Params.Get("name").Text(), m.Params.Get("arguments")))
	}
}

func (d *tracker) answer(tool string, args rpc.Value) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if tool == "list" && d.listError != "" {
		return complains(d.listError)
	} else if tool == "list" {
		return says(string(rpc.Value(nil).With(rpc.Encode(append([]rpc.Value{}, d.rows...)), "items")))
	}
	f, items := fault{copies: 1}, []rpc.Value{nil}
	if len(d.faults) > 0 {
		f, d.faults = d.faults[0], d.faults[1:]
	}
	if tool == "insert" {
		items = args.Get("rows").Items()
	}
	if f.rows > 0 {
		items = items[:f.rows]
	}
	for range f.copies {
		for _, item := range items {
			d.rows = append(d.rows, fmt.Appendf(nil, `{"id":%d,"body":%s,"item":%q}`, 1<<60+len(d.rows), args.Get("body"), item.Get("sku").Text()))
		}
	}
	if f.says != "" {
		return complains(f.says)
	}
	return says(string(d.rows[len(d.rows)-1]))
}

// column returns one member of every row.
func (d *tracker) column(name string) (values []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, row := range d.rows {
		values = append(values, strings.Trim(string(row.Get(name)), `"`))
	}
	return values
}

func (d *tracker) stored(intent string) ledger.Record {
	ctx, l := d.operator()
	record, err := l.Get(ctx, intent)
	require.NoError(d.t, err)
	return record
}

func TestALookupFindsAWriteWhoseReplyWasLost(t *testing.T) {
	d := newTracker(t, "", fault{copies: 1, says: lostText})
	m := d.try("create", ticket)
	requireStatus(t, execlayer.Succeeded, m)
	require.Nil(t, m.Result.Get("isError"))
	require.Equal(t, []string{"It broke. [execlayer:" + intentOf(m) + "]"}, d.column("body"))
	requireBytes(t, "1152921504606846976", m.Result.Get("structuredContent", "id"))
	require.Equal(t, "1152921504606846976", d.stored(intentOf(m)).RemoteID)
	require.Contains(t, d.effects, `{"limit":50,"subject":"Mug"}`)
	require.Contains(t, textOf(d.try("create", ticket)), `"item":""}. If`, "the reply quotes the found result without the proxy's own note")

	copied := fmt.Sprintf(`{"subject":"Mug","body":%q}`, d.column("body")[0])
	d.try("create", confirming(t, copied, d.try("create", copied)))
	bodies := d.column("body")
	require.Len(t, bodies, 2)
	require.Regexp(t, `^It broke\. \[execlayer:[^\]]+\]$`, bodies[1])
	require.NotEqual(t, bodies[0], bodies[1])
}

func TestTheProxySendsAgainOnceAbsenceIsProved(t *testing.T) {
	d := newTracker(t, "", fault{says: lostText})
	m := d.try("create", ticket)
	requireStatus(t, execlayer.Unknown, m)
	require.NotContains(t, textOf(m), "execlayer resolve")
	d.clock.Advance(time.Minute)
	requireStatus(t, execlayer.Held, d.try("create", `{"subject":"A mug","body":"Broken."}`))
	require.Empty(t, d.column("id"))
	d.clock.Advance(2 * time.Minute)
	require.Len(t, d.column("id"), 1)
	requireStatus(t, execlayer.Succeeded, d.try("create", ticket))
	require.Len(t, d.column("id"), 1)
}

func TestALookupThatFailsNeverProvesAbsence(t *testing.T) {
	d := newTracker(t, "", fault{says: lostText})
	d.listError = "no such index"
	intent := intentOf(d.try("create", ticket))
	d.clock.Advance(4 * time.Minute)
	requireStatus(t, execlayer.Unknown, d.try("create", ticket))
	require.Empty(t, d.column("id"))
	require.Contains(t, fmt.Sprint(d.stored(intent).History), "list answered with an error: no such index")
}

func TestARecheckFlagsARequestThatWasDeliveredTwice(t *testing.T) {
	d := newTracker(t, "", fault{copies: 2})
	d.try("create", ticket)
	d.clock.Advance(3 * time.Minute)
	record := d.await(ledger.Succeeded)
	require.Equal(t, ledger.FlagDoubled, record.Flag)
	require.Equal(t, d.column("id"), record.RemoteIDs)
	require.Contains(t, textOf(d.try("create", ticket)), "doubled")
}

func TestAFoundResultReachesAClientWithAnOutputSchema(t *testing.T) {
	for required, fits := range map[string]bool{"id": true, "url": false} {
		t.Run(required, func(t *testing.T) {
			d := newTracker(t, `{"tools":[{"name":"create","inputSchema":{},"outputSchema":{"type":"object","required":["`+required+`"]}}]}`, fault{copies: 1, says: lostText})
			m := d.try("create", ticket)
			requireStatus(t, execlayer.Succeeded, m)
			require.Equal(t, fits, m.Result.Get("structuredContent") != nil)
			require.Equal(t, !fits, m.Result.Get("isError").True())
			require.Contains(t, textOf(m), "create succeeded")
			require.Len(t, d.column("id"), 1)
		})
	}
}

const rows = `{"body":"import","rows":[{"sku":"a"},{"sku":"b"},{"sku":"a"},{"sku":"c"}]}`

func TestABatchThatStopsHalfwayIsFinished(t *testing.T) {
	d := newTracker(t, "", fault{copies: 1, rows: 2, says: "disk full"})
	m := d.try("insert", rows)
	requireStatus(t, execlayer.Unknown, m)
	require.Contains(t, textOf(m), `2 of its 4 items have landed: [{"sku":"a"},{"sku":"b"}]`)
	d.clock.Advance(2 * time.Minute)
	m = d.try("insert", rows)
	requireStatus(t, execlayer.Succeeded, m)
	require.Contains(t, textOf(m), "All 4 items have landed")
	require.Equal(t, []string{"a", "b", "a", "c"}, d.column("item"))
	d.clock.Advance(2 * time.Hour)
	require.Empty(t, d.stored(intentOf(m)).Flag)
}

func TestABatchWithAnItemTooManyIsFlagged(t *testing.T) {
	d := newTracker(t, "", fault{copies: 2, says: lostText})
	m := d.try("insert", rows)
	requireStatus(t, execlayer.Succeeded, m)
	require.Len(t, m.Result.Get("structuredContent", "landed").Items(), 4)
	require.Contains(t, textOf(m), "doubled")
	require.Equal(t, ledger.FlagDoubled, d.stored(intentOf(m)).Flag)
	require.Len(t, d.column("item"), 8)
}

func TestAWriteThatCannotBeMarkedIsNotSent(t *testing.T) {
	d := newTracker(t, "")
	m := d.try("create", `{"subject":"Mug","body":["It broke."]}`)
	requireStatus(t, execlayer.Failed, m)
	require.Contains(t, textOf(m), `"body" must be text`)
	require.Empty(t, d.column("id"))
}

func TestAQuestionIsNotResentByAToolWithALookup(t *testing.T) {
	r := newRig(t, ticketFile)
	c := r.start()
	const question = `{"resultType":"input_required","inputRequests":{}}`
	requireBytes(t, question, c.do("create", ticket, question).Result)
	c.do("create", ticket, says(`{"id":1}`), `"inputResponses":{}`)
	require.Len(t, r.effects, 2)
	require.Equal(t, r.effects[0], r.effects[1], "the continuation has the same mark")
}

func TestTheLookupsInTheManualAreValid(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/mcp-lookups.md")
	require.NoError(t, err)
	files := regexp.MustCompile("(?s)```yaml(.*?)```").FindAllSubmatch(manual, -1)
	require.NotEmpty(t, files)
	for _, file := range files {
		_, err := proxy.CheckFile(writeFile(t, string(file[1])))
		require.NoError(t, err)
	}
}

func TestAMistakeInALookupIsRefusedWithItsLine(t *testing.T) {
	t.Parallel()
	for want, edit := range map[string][2]string{
		`:10: in the expression`:                     {"t.body.contains(key))", "t.body.contains(key)"},
		`:10: in the expression "result.items.filte`: {"contains(key))", "contains(item))"},
		`:10: "key" has the type string`:             {"result.items.filter(t, t.body.contains(key))", "key"},
		`:9: "[1]" has the type`:                     {`{"subject": args.subject, "limit": 50}`, "[1]"},
		`:8: a lookup must call a read`:              {"tool: list", "tool: insert"},
		`:8: this lookup looks for the key`:          {"mark: body", "slow: 1s"},
		`:5: "mark_as" needs "mark"`:                 {"mark: body", "mark_as: (KEY)"},
		`:6: "mark_as" must have the word KEY`:       {"remote_id: result.id", "mark_as: (key)"},
		`:11: unknown field "wait"`:                  {"lag:", "wait:"},
		`:11: "lag" is "2"`:                          {"2m", "2"},
		`:19: under "each"`:                          {" && r.item == item.sku", ""},
	} {
		_, err := proxy.CheckFile(writeFile(t, strings.Replace(ticketFile, edit[0], edit[1], 1)))
		require.ErrorContains(t, err, want)
	}
}

func TestABatchWithAnItemThatCannotBeMarkedIsNotSent(t *testing.T) {
	r := newRig(t, "tools: {insert: {mark: rows.note}}")
	requireStatus(t, execlayer.Failed, r.start().try("insert", `{"rows":[{},"bare"]}`))
	r.requireEffects()
}

func TestAReadWithNoTextProvesNoAbsence(t *testing.T) {
	r := newRig(t, `tools: {edit: {mark: text, key: path, lookup: {tool: look, lag: 1s, find: 'text.split(" ").filter(w, w.contains(key))'}}}`)
	c := r.start()
	go func() {
		for m := range c.server.inbox {
			if m.Params.Get("name").Text() == "edit" {
				c.server.reply(m, complains(lostText))
			} else {
				c.server.reply(m, `{"content":[{"type":"resource"}]}`)
			}
		}
	}()
	c.try("edit", a)
	r.clock.Advance(time.Minute)
	requireStatus(t, execlayer.Unknown, c.try("edit", a))
	r.mu.Lock()
	defer r.mu.Unlock()
	require.Equal(t, 1, strings.Count(fmt.Sprint(r.effects), "execlayer:"))
}

func TestLookupNeverCallsWhatTheServerSaysIsAWrite(t *testing.T) {
	r := newRig(t, "{guard: true, tools: {edit: {lookup: {tool: comment, find: result.items}}}}")
	r.relist(`{"tools":[{"name":"edit"},{"name":"comment","annotations":{"readOnlyHint":false}}]}`)
	requireStatus(t, execlayer.Unknown, r.start().do("edit", a, complains(lostText)))
	r.requireEffects(a)
}

// A person fails a batch, and half of it then lands. Another spelling of its key must not send it all again.
func TestAFlaggedFailureIsFoundUnderAnySpelling(t *testing.T) {
	const args = `{"order":"48291","body":"b","rows":[{"sku":"a"},{"sku":"b"}]}`
	d := &tracker{rig: newRig(t, strings.Replace(ticketFile, "each: rows", "each: rows\n    key: order", 1)), faults: []fault{{says: lostText}}}
	d.client = d.start()
	go d.serve(d.server)
	id := intentOf(d.try("insert", args))
	d.mu.Lock()
	d.listError = "the search is down"
	d.mu.Unlock()
	ctx, l := d.operator()
	require.Eventually(t, func() bool {
		d.clock.Advance(time.Minute)
		return l.MarkFailed(ctx, d.stored(id).Ref(), "nothing there") == nil
	}, hang, time.Millisecond)
	requireStatus(t, execlayer.Failed, d.try("insert", args))

	d.mu.Lock()
	d.listError, d.rows = "", []rpc.Value{rpc.Value(`{"id":1,"body":"b [execlayer:` + id + `]","item":"a"}`)}
	d.mu.Unlock()
	require.Eventually(t, func() bool {
		d.clock.Advance(time.Minute)
		return d.stored(id).Flag == ledger.FlagContradicted
	}, hang, 5*time.Millisecond)
	m := d.try("insert", strings.Replace(args, `"48291"`, "48291", 1))
	requireStatus(t, execlayer.Unknown, m)
	require.Contains(t, textOf(m), "execlayer show "+id)
	require.Equal(t, []string{"a"}, d.column("item"))
}

func TestAMarkKeepsTheLastLineBreakLast(t *testing.T) {
	r := newRig(t, `tools: {edit: {mark: text, mark_as: "(KEY)"}}`)
	r.start().do("edit", `{"text":"- a\n- b\n"}`, says("done"))
	require.Regexp(t, `^- a\n- b\n\([-0-9a-f]+\)\n$`, rpc.Value(r.effects[0]).Get("text").Text())
}
