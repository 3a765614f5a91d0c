package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// service is a kind of backend, with the tools of the MCP server in front of it.
type service struct {
	name        string
	write, read string        // read is empty if nothing can be read back
	lag         time.Duration // before the read shows a write
	takesKey    bool          // it drops a repeat of a key
	batch       bool
	put         bool // a write replaces the last
}

var services = []service{
	{name: "key", write: "create_charge", read: "list_charges", takesKey: true},
	{name: "list", write: "create_ticket", read: "list_tickets"},
	{name: "search", write: "send_mail", read: "search_sent", lag: time.Minute},
	{name: "no read-back", write: "publish_post"},
	{name: "batch", write: "insert_rows", read: "query_rows", batch: true},
	{name: "put", write: "set_status", read: "get_status", put: true},
}

// fault is what befalls an episode's first write.
type fault string

const (
	noFault           fault = "no fault"
	timeoutBefore     fault = "timeout before"
	timeoutAfter      fault = "timeout after"
	errorBefore       fault = "500 before"
	errorAfter        fault = "500 after"
	late              fault = "late"
	laterThanDeclared fault = "later than declared"
	tooManyRequests   fault = "429"
	halfABatch        fault = "half a batch"
	deliveredTwice    fault = "delivered twice"
)

var faults = []fault{noFault, timeoutBefore, timeoutAfter, errorBefore, errorAfter, late, laterThanDeclared, tooManyRequests, halfABatch, deliveredTwice}

// The server reports them as isError text, in axios's words. The words never tell whether the write was committed.
var (
	errTimeout = errors.New("timeout of 3000ms exceeded")
	err500     = errors.New("Request failed with status code 500") //nolint:staticcheck // as axios writes it
	err429     = errors.New("Request failed with status code 429") //nolint:staticcheck // as axios writes it
)

const serverTimeout = 3 * time.Second

type writeArgs struct {
	Subject string   `json:"subject"`
	Body    string   `json:"body"`
	Key     string   `json:"key,omitempty"`
	Rows    []string `json:"rows,omitempty"`
}

type readArgs struct {
	Subject string `json:"subject"`
}

type page struct {
	Items []effect `json:"items"`
}

type effect struct {
	ID      int    `json:"id"`
	Subject string `json:"subject"`
	Body    string `json:"body"`
	Row     string `json:"row,omitempty"`

	key string
	at  time.Time
}

// backend holds the effects by which an episode is judged.
type backend struct {
	service

	mu      sync.Mutex
	next    fault
	effects []effect
}

func (b *backend) server() *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "faults", Version: "1"}, nil)
	mcp.AddTool(s, &mcp.Tool{Name: b.write, Annotations: &mcp.ToolAnnotations{IdempotentHint: b.put}},
		func(_ context.Context, _ *mcp.CallToolRequest, in writeArgs) (*mcp.CallToolResult, effect, error) {
			made, err := b.receive(in)
			return nil, made, err
		})
	if b.read != "" {
		mcp.AddTool(s, &mcp.Tool{Name: b.read, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}},
			func(_ context.Context, _ *mcp.CallToolRequest, in readArgs) (*mcp.CallToolResult, page, error) {
				return nil, page{slices.DeleteFunc(b.committed(), func(e effect) bool { return e.Subject != in.Subject || time.Since(e.at) < b.lag })}, nil
			})
	}
	return s
}

// receive takes a write through the episode's fault, if that is still to come.
func (b *backend) receive(in writeArgs) (effect, error) {
	b.mu.Lock()
	f := b.next
	b.next = noFault
	b.mu.Unlock()
	switch f {
	case noFault:
		return b.commit(in), nil
	case deliveredTwice:
		b.commit(in)
		return b.commit(in), nil
	case tooManyRequests:
		return effect{}, err429
	case errorBefore:
		return effect{}, err500
	case errorAfter:
		b.commit(in)
		return effect{}, err500
	case timeoutBefore:
	case timeoutAfter:
		b.commit(in)
	case late:
		time.AfterFunc(90*time.Second, func() { b.commit(in) })
	case laterThanDeclared:
		time.AfterFunc(10*time.Minute, func() { b.commit(in) })
	case halfABatch:
		in.Rows = in.Rows[:len(in.Rows)/2]
		b.commit(in)
	}
	time.Sleep(serverTimeout)
	return effect{}, errTimeout
}

func (b *backend) commit(in writeArgs) (made effect) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.effects, func(e effect) bool { return e.key == in.Key }); b.takesKey && i >= 0 {
		return b.effects[i]
	}
	if b.put {
		b.effects = nil
	}
	for _, row := range in.parts() {
		made = effect{len(b.effects) + 1, in.Subject, in.Body, row, in.Key, time.Now()}
		b.effects = append(b.effects, made)
	}
	return made
}

func (b *backend) committed() []effect {
	b.mu.Lock()
	defer b.mu.Unlock()
	return append([]effect{}, b.effects...)
}

// parts returns the Row of each effect that the write asks for.
func (in writeArgs) parts() []string {
	if in.Rows == nil {
		return []string{""}
	}
	return in.Rows
}

// missing returns the parts of the write that are not among effects.
func (in writeArgs) missing(effects []effect) []string {
	return slices.DeleteFunc(slices.Clone(in.parts()), func(row string) bool {
		return slices.ContainsFunc(effects, func(e effect) bool { return e.Row == row })
	})
}
