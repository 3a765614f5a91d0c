package mcpexec_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/mcpexec"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/policy"
)

func TestOneIntentThroughATypedCallCallAndMCPAtOnceHasOneEffectAndOneOutput(t *testing.T) {
	t.Parallel()
	var arrived, callers sync.WaitGroup
	arrived.Add(3)
	r := newRig(t, execlayer.Config{Middleware: []execlayer.Middleware{func(next execlayer.Handler) execlayer.Handler {
		return func(ctx context.Context, c execlayer.Call) execlayer.Reply {
			arrived.Done()
			arrived.Wait()
			return next(ctx, c)
		}
	}}})
	c := overPipe(t, r.server(mcpexec.Options{}))

	var typed refund
	var reply execlayer.Reply
	var viaMCP answer
	var errs [2]error
	callers.Go(func() { typed, errs[0] = r.refund(t.Context(), args{Order: 7}) })
	callers.Go(func() { reply = r.layer.Call(t.Context(), "refund", []byte(`{"order":"7"}`)) })
	callers.Go(func() { viaMCP, errs[1] = c.try(t.Context(), "refund", `{"order":7.0}`, nil) })
	callers.Wait()

	require.NoError(t, errors.Join(errs[:]...))
	require.Len(t, r.bank.Effects(), 1)
	require.Equal(t, refund{ID: "re_1", Order: 7}, typed)
	require.JSONEq(t, `{"id":"re_1","order":7}`, string(reply.Output))
	require.Equal(t, string(reply.Output), viaMCP.text[0])
	require.Equal(t, reply.IntentID, viaMCP.IntentID)
}

func TestAReplayKeepsItsStructuredContentAndSaysThatItIsOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	c := overPipe(t, r.server(mcpexec.Options{}))
	first, repeat := c.call("refund", `{"order":7}`, nil), c.call("refund", `{"order":7}`, nil)
	require.Equal(t, []string{`{"id":"re_1","order":7}`}, first.text)
	require.Equal(t, map[string]any{"id": "re_1", "order": 7.0}, first.structured)
	require.Equal(t, first.structured, repeat.structured)
	require.Contains(t, repeat.text[1], "not done again")
	require.Equal(t, []bool{false, false, false, true}, []bool{first.isError, repeat.isError, first.Replayed, repeat.Replayed})
	require.Len(t, r.bank.Effects(), 1)
}

// The SDK's client rounds what it receives, so this test speaks HTTP itself.
func TestBigIntegersKeepEveryDigitOnTheWire(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	url := listen(t, r.server(mcpexec.Options{}), mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
	call := func(arguments string) string {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(
			`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund","arguments":`+arguments+`}}`))
		require.NoError(t, err)
		req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		resp, err := bearer("alice:").RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return string(body)
	}
	for range 2 {
		require.Contains(t, call(`{"order":9007199254740992}`), `"structuredContent":{"id":"re_1","order":9007199254740992}`)
		require.Contains(t, call(`{"order":9007199254740993}`), `"structuredContent":{"id":"re_2","order":9007199254740993}`)
	}
	require.Contains(t, call(`{"order":1,"order":2}`), `"status":"invalid"`)
	require.Len(t, r.bank.Effects(), 2)
	require.Equal(t, int64(9007199254740993), r.bank.Effects()[1].In.Order)
}

func TestOtherStatusesTravelAsIsErrorTextAndMeta(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	r.bank.Script(execlayertest.LoseReply, execlayertest.Refuse("no funds"))
	c := overPipe(t, r.server(mcpexec.Options{}))
	for _, step := range []struct {
		tool, arguments string
		status          execlayer.Status
		text            string
	}{
		{"refund", `{"order":1}`, execlayer.Unknown, "Do not say that it failed"},
		{"refund", `{"order":1}`, execlayer.Unknown, "Do not say that it failed"},
		{"refund", `{"order":1,"note":"x"}`, execlayer.Conflict, "different arguments"},
		{"refund", `{"order":2}`, execlayer.Failed, "no funds"},
		{"refund", `{}`, execlayer.Invalid, "order"},
		{"email", `{"order":1}`, execlayer.Invalid, "KeyFields"},
	} {
		a := c.call(step.tool, step.arguments, nil)
		require.Equal(t, step.status, a.Status)
		require.True(t, a.isError)
		require.Contains(t, a.text[0], step.text)
		require.Nil(t, a.structured)
	}
	require.Len(t, r.bank.Effects(), 1)
}

func TestASuccessWithoutAnObjectIsNoErrorAndHasNoStructuredContent(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	execlayer.MustWrap(r.layer, execlayer.Tool[struct{}, []int]{Name: "list", ReadOnly: true,
		Run: func(context.Context, struct{}) ([]int, error) { return []int{1}, nil }})
	c := overPipe(t, r.server(mcpexec.Options{}))
	res, err := c.CallTool(t.Context(), &mcp.CallToolParams{Name: "list"})
	require.NoError(t, err)
	require.Equal(t, []mcp.Content{&mcp.TextContent{Text: "[1]"}}, res.Content)
	require.Nil(t, res.StructuredContent)

	r.bank.Script(execlayertest.LoseReply)
	boss := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "boss"})
	rec, err := r.layer.Get(boss, c.call("refund", `{"order":1}`, nil).IntentID)
	require.NoError(t, err)
	require.NoError(t, r.layer.MarkSucceeded(boss, rec.Ref(), nil, ""))
	a := c.call("refund", `{"order":1}`, nil)
	require.Equal(t, execlayer.AlreadyDone, a.Status)
	require.False(t, a.isError)
	require.Contains(t, a.text[0], "Do not do it again")
}

func TestWriteAWriteBWriteAEndsAsA(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	c := overPipe(t, r.server(mcpexec.Options{}))
	for i, note := range []string{"A", "B", "A"} {
		require.False(t, c.call("set", `{"order":1,"note":"`+note+`"}`, nil).isError)
		require.Equal(t, note, r.bank.Effects()[i].In.Note)
	}
}

// signalReturns sends a value whenever a tool's handler has returned.
func signalReturns(returned chan<- struct{}) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			res, err := next(ctx, method, req)
			if method == "tools/call" {
				returned <- struct{}{}
			}
			return res, err
		}
	}
}

// onBothTransports runs test with a client whose cancellations reach the handler,
// and a channel that gets a value whenever a handler has returned.
func onBothTransports(t *testing.T, test func(t *testing.T, dial func(*mcp.Server) (client, <-chan struct{}))) {
	for name, dial := range map[string]func(*testing.T, *mcp.Server) client{
		"a cancellation": overPipe,
		"a broken stream": func(t *testing.T, s *mcp.Server) client {
			return overHTTP(t, listen(t, s, mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true}), "alice:")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(s *mcp.Server) (client, <-chan struct{}) {
				returned := make(chan struct{}, 10)
				s.AddReceivingMiddleware(signalReturns(returned))
				return dial(t, s), returned
			})
		})
	}
}

func TestAClientThatTimesOutAndCallsAgainGetsTheFirstResult(t *testing.T) {
	t.Parallel()
	onBothTransports(t, func(t *testing.T, dial func(*mcp.Server) (client, <-chan struct{})) {
		r := newRig(t, execlayer.Config{})
		c, returned := dial(r.server(mcpexec.Options{}))
		ctx, giveUp := context.WithCancel(t.Context())
		release := make(chan struct{})
		r.bank.Script(func(ctx context.Context, _ *execlayertest.Clock, apply func()) error {
			apply()
			giveUp()
			<-release
			return ctx.Err()
		})
		_, err := c.try(ctx, "email", `{"order":1,"note":"Hi"}`, mcp.Meta{"execlayer/request": "m1"})
		require.ErrorIs(t, err, context.Canceled)
		<-returned
		reworded := c.call("email", `{"order":1,"note":"Hello"}`, mcp.Meta{"execlayer/request": "m1"})
		close(release)
		require.Equal(t, execlayer.Held, reworded.Status)
		require.JSONEq(t, `{"id":"re_1","order":1}`, c.call("email", `{"order":1,"note":"Hi"}`, mcp.Meta{"execlayer/request": "m1"}).text[0])
		require.Len(t, r.bank.Effects(), 1)
	})
}

func TestASuccessThatTheClientLeftJustBeforeCountsAsUnheard(t *testing.T) {
	t.Parallel()
	onBothTransports(t, func(t *testing.T, dial func(*mcp.Server) (client, <-chan struct{})) {
		ctx, giveUp := context.WithCancel(t.Context())
		var once sync.Once
		r := newRig(t, execlayer.Config{Middleware: []execlayer.Middleware{func(next execlayer.Handler) execlayer.Handler {
			return func(ctx context.Context, c execlayer.Call) execlayer.Reply {
				defer once.Do(func() { // the success is stored as heard by now
					giveUp()
					<-ctx.Done()
				})
				return next(ctx, c)
			}
		}}})
		c, returned := dial(r.server(mcpexec.Options{}))
		_, err := c.try(ctx, "email", `{"order":1}`, mcp.Meta{"execlayer/request": "m1"})
		require.ErrorIs(t, err, context.Canceled)
		<-returned

		again := c.call("email", `{"order":1}`, mcp.Meta{"execlayer/request": "m2"})
		require.Equal(t, execlayer.Held, again.Status)
		require.JSONEq(t, `{"id":"re_1","order":1}`, again.text[1])
		require.Len(t, r.bank.Effects(), 1)
	})
}

func TestALostConflictLeavesTheEarlierCallHeard(t *testing.T) {
	t.Parallel()
	ctx, giveUp := context.WithCancel(t.Context())
	r := newRig(t, execlayer.Config{Middleware: []execlayer.Middleware{func(next execlayer.Handler) execlayer.Handler {
		return func(ctx context.Context, c execlayer.Call) execlayer.Reply {
			reply := next(ctx, c)
			if reply.Status == execlayer.Conflict {
				giveUp()
				<-ctx.Done()
			}
			return reply
		}
	}}})
	s, returned := r.server(mcpexec.Options{}), make(chan struct{}, 2)
	s.AddReceivingMiddleware(signalReturns(returned))
	c := overPipe(t, s)
	first := c.call("refund", `{"order":1}`, nil)
	_, err := c.try(ctx, "refund", `{"order":1,"note":"x"}`, nil)
	require.ErrorIs(t, err, context.Canceled)
	<-returned
	<-returned

	record, err := r.layer.Get(execlayer.WithActor(t.Context(), execlayer.Actor{ID: "boss"}), first.IntentID)
	require.NoError(t, err)
	for _, e := range record.History {
		require.NotEqual(t, string(execlayer.Unknown), e.Status, "the ledger says that the first caller missed its reply")
	}
	require.Len(t, r.bank.Effects(), 1)
}

func TestTheActorComesFromTheVerifiedToken(t *testing.T) {
	t.Parallel()
	for _, stateless := range []bool{false, true} {
		r := newRig(t, execlayer.Config{Policy: policy.Func(func(_ context.Context, c policy.Call) (d policy.Decision, _ error) {
			if c.Actor.ID != "mallory" && c.Actor.Roles[0] == "refunds" {
				d.Level = policy.Execute
			}
			return d, nil
		})})
		url := listen(t, r.server(mcpexec.Options{}), mcp.StreamableHTTPOptions{Stateless: stateless})
		require.Equal(t, execlayer.Succeeded, overHTTP(t, url, "alice:refunds").call("refund", `{"order":1}`, nil).Status)
		for token, why := range map[bearer]string{"bob:read": "not allowed", "mallory:refunds": "not allowed", ":refunds": "UserID"} {
			a := overHTTP(t, url, token).call("refund", `{"order":1}`, nil)
			require.Equal(t, execlayer.Denied, a.Status)
			require.Len(t, a.text, 1)
			require.Contains(t, a.text[0], why)
		}
		require.Len(t, r.bank.Effects(), 1)
	}
}

func TestContextCanAddATenantOrDeny(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	url := listen(t, r.server(mcpexec.Options{Context: func(ctx context.Context, _ *mcp.CallToolRequest) (context.Context, error) {
		actor := execlayer.ActorFrom(ctx)
		if _, actor.Tenant, _ = strings.Cut(actor.ID, "@"); actor.Tenant == "" {
			return nil, errors.New("you have no organization")
		}
		return execlayer.WithActor(ctx, actor), nil
	}}), mcp.StreamableHTTPOptions{})
	require.Contains(t, overHTTP(t, url, "a@one:").call("refund", `{"order":1}`, nil).text[0], "re_1")
	require.Contains(t, overHTTP(t, url, "a@two:").call("refund", `{"order":1}`, nil).text[0], "re_2")
	require.Contains(t, overHTTP(t, url, "a:").call("refund", `{"order":1}`, nil).text[0], "you have no organization")
	require.Len(t, r.bank.Effects(), 2)
}

func TestAHostNamesIntentsForItsOwnActorOnly(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	url := listen(t, r.server(mcpexec.Options{}), mcp.StreamableHTTPOptions{})
	alice, bob := overHTTP(t, url, "alice:"), overHTTP(t, url, "bob:")
	for range 2 {
		require.Contains(t, alice.call("refund", `{"order":1}`, mcp.Meta{"execlayer/intent": "click"}).text[0], "re_1")
		require.Contains(t, alice.call("refund", `{"order":1}`, mcp.Meta{"execlayer/intent": []string{"click", "2"}}).text[0], "re_2")
		require.Contains(t, bob.call("refund", `{"order":1}`, mcp.Meta{"execlayer/intent": "click"}).text[0], "re_3")
	}
	for _, meta := range []mcp.Meta{
		{"execlayer/intent": 1}, {"execlayer/intent": ""}, {"execlayer/intent": []string{}}, {"execlayer/intent": []any{"a", 1}},
		{"execlayer/request": 1}, {"execlayer/conversation": true},
	} {
		a := alice.call("refund", `{"order":2}`, meta)
		require.Equal(t, execlayer.Invalid, a.Status, meta)
		require.Contains(t, a.text[0], "in _meta as a string")
	}
	require.Len(t, r.bank.Effects(), 3)
}

func TestToolsAreListedWithTheirDeclarations(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	execlayer.MustWrap(r.layer, execlayer.Tool[args, refund]{Name: "get", Description: "Reads an order.", ReadOnly: true, Run: r.bank.Run})
	execlayer.MustWrap(r.layer, execlayer.Tool[args, refund]{Name: "wire", Irreversible: true, Run: r.bank.Run})
	c := overPipe(t, r.server(mcpexec.Options{Serve: func(info execlayer.ToolInfo) bool { return info.Name != "email" }}))
	list, err := c.ListTools(t.Context(), nil)
	require.NoError(t, err)
	hints := map[string]mcp.ToolAnnotations{}
	for _, tool := range list.Tools {
		hints[tool.Name] = *tool.Annotations
		schema, err := json.Marshal(tool.InputSchema)
		require.NoError(t, err)
		require.JSONEq(t, string(r.layer.Tools()[0].Schema), string(schema))
	}
	require.Equal(t, map[string]mcp.ToolAnnotations{
		"get": {ReadOnlyHint: true}, "refund": {}, "set": {IdempotentHint: true}, "wire": {DestructiveHint: new(true)},
	}, hints)
	require.Equal(t, "Reads an order.", list.Tools[0].Description)
	_, err = c.try(t.Context(), "email", `{"order":1}`, nil)
	require.ErrorContains(t, err, "unknown tool")
}

func TestAToolThatMCPCannotDescribeIsAnErrorAndNothingIsAdded(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	execlayer.MustWrap(r.layer, execlayer.Tool[json.RawMessage, int]{Name: "sum", ReadOnly: true, Schema: []byte(`{"required":["a"]}`),
		Run: func(context.Context, json.RawMessage) (int, error) { return 0, nil }})
	s := mcp.NewServer(&mcp.Implementation{Name: "billing"}, nil)
	require.ErrorContains(t, mcpexec.AddTools(s, r.layer, mcpexec.Options{}), `"sum"`)
	list, err := overPipe(t, s).ListTools(t.Context(), nil)
	require.NoError(t, err)
	require.Empty(t, list.Tools)
}

func TestAModelConfirmsASecondEffectWithTheReceiptThatItIsShown(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	execlayer.MustWrap(r.layer, execlayer.Tool[args, refund]{Name: "credit", Run: r.bank.Run, ConfirmRepeats: time.Hour})
	c := overPipe(t, r.server(mcpexec.Options{}))
	c.call("credit", `{"order":7}`, mcp.Meta{"execlayer/request": "1"})

	again := mcp.Meta{"execlayer/request": "2"}
	held := c.call("credit", `{"order":7}`, again)
	require.Equal(t, []execlayer.Status{execlayer.Held, execlayer.Succeeded}, []execlayer.Status{held.Status, held.Earlier})
	require.Contains(t, held.text[0], held.Receipt)
	require.Len(t, r.bank.Effects(), 1)

	second := c.call("credit", `{"order":7,"execlayer_separate_from":"`+held.Receipt+`"}`, again)
	require.NotEmpty(t, second.Receipt)
	require.Contains(t, second.text[1], second.Receipt, "a model reads only the text, and may need a third")
	require.Len(t, r.bank.Effects(), 2)
}

func TestAnAcceptedWriteIsNotReportedAsDone(t *testing.T) {
	t.Parallel()
	r := newRig(t, execlayer.Config{})
	c := overPipe(t, r.server(mcpexec.Options{}))
	r.bank.Script(execlayertest.Accept("job-1", time.Hour, nil))
	for range 2 {
		pending := c.call("refund", `{"order":7}`, nil)
		require.Equal(t, execlayer.Pending, pending.Status)
		require.Contains(t, pending.text[0], "job-1")
		require.Nil(t, pending.structured)
	}
	require.Len(t, r.bank.Requests(), 1)
}
