package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

// pipes is a connection by the stdio transport.
type pipes struct {
	Options
	ctx     context.Context
	end     context.CancelCauseFunc
	queue   chan *rpc.Message
	close   func()
	workers sync.WaitGroup

	mu      sync.Mutex
	pending map[string]*request // by the id that the server knows
	count   int
}

// request is one that awaits its response.
type request struct {
	asked    *rpc.Message
	id       rpc.Value // as the server knows it
	token    string    // its progress token, likewise
	order    int
	related  Sink
	response *rpc.Message
	err      error
	done     chan struct{}
}

// Pipes returns a connection that reads a server's output and writes its input.
// Close closes the input, and then calls stop, which must end the output.
func Pipes(output io.Reader, input io.WriteCloser, opts Options, stop func()) Conn {
	p := &pipes{Options: opts, queue: make(chan *rpc.Message, 64), pending: map[string]*request{}}
	p.ctx, p.end = context.WithCancelCause(context.Background())
	written := make(chan struct{})
	p.workers.Go(func() { p.end(p.read(rpc.NewReader(output))) })
	p.workers.Go(func() {
		defer close(written)
		p.write(input)
	})
	p.close = sync.OnceFunc(func() {
		p.end(errClosed)
		select {
		case <-written:
		case <-time.After(exitGrace): // the server has stopped reading
		}
		input.Close()
		stop()
		p.workers.Wait()
	})
	return p
}

func (p *pipes) Context() context.Context { return p.ctx }
func (p *pipes) Close()                   { p.close() }

// write passes the queue on, to its end even if the connection is closing.
func (p *pipes) write(input io.Writer) {
	for p.ctx.Err() == nil || len(p.queue) > 0 {
		select {
		case m := <-p.queue:
			if _, err := input.Write(append(slices.Clip(m.Raw), '\n')); err != nil {
				// A server that has exited may have replies still unread, and a better cause.
				select {
				case <-p.ctx.Done():
				case <-time.After(exitGrace):
					p.end(fmt.Errorf("the server stopped reading: %w", err))
				}
				return
			}
		case <-p.ctx.Done():
		}
	}
}

func (p *pipes) Send(ctx context.Context, m *rpc.Message) error {
	if p.ctx.Err() == nil {
		select {
		case p.queue <- m:
			return nil
		case <-p.ctx.Done():
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrNotSent, ctx.Err())
		}
	}
	return fmt.Errorf("%w: %w", ErrNotSent, context.Cause(p.ctx))
}

func (p *pipes) Start(ctx context.Context, m *rpc.Message, related Sink) func() (*rpc.Message, error) {
	r, m := p.register(m, p.orOther(related))
	err := p.Send(ctx, m)
	return func() (*rpc.Message, error) {
		if err == nil {
			select {
			case <-r.done:
			case <-p.ctx.Done():
				err = context.Cause(p.ctx)
			case <-ctx.Done():
				if err = ctx.Err(); m.Method != rpc.Initialize {
					_ = p.Send(p.ctx, cancellation(ctx, r.id))
				}
			}
		}
		if p.take(r.id, r) != nil {
			return nil, err
		}
		<-r.done
		return r.response, r.err
	}
}

// register returns the request as the server will see it: with another id, and
// another progress token, only if its own could be mistaken.
func (p *pipes) register(m *rpc.Message, related Sink) (*request, *rpc.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count++
	r := &request{asked: m, order: p.count, related: related, done: make(chan struct{})}
	token := m.Params.Get("_meta", "progressToken")
	for theirs := p.Shared; theirs || p.pending[m.ID.Key()] != nil; theirs = false {
		if m = m.With(rpc.NewID(), "id"); token != nil {
			m, token = m.With(m.ID, "params", "_meta", "progressToken"), m.ID
		}
	}
	r.id, r.token = m.ID, token.Key()
	p.pending[r.id.Key()] = r
	return r, m
}

// take removes and returns the pending request with this id, if it is want or want is nil.
func (p *pipes) take(id rpc.Value, want *request) *request {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.pending[id.Key()]
	if want != nil && r != want {
		return nil
	}
	delete(p.pending, id.Key())
	return r
}

func (p *pipes) read(in *rpc.Reader) error {
	for {
		m, err := in.Line()
		bad, isFault := errors.AsType[*rpc.Fault](err)
		switch {
		case isFault && bad.IsResponse:
			p.finish(bad.ID, nil, fmt.Errorf("the server's reply cannot be read: %w", bad))
		case isFault:
			p.Logger.Warn("dropped a line of the server's output", "reason", bad.Reason)
		case errors.Is(err, io.EOF):
			return errors.New("the server closed its output")
		case err != nil:
			return err
		case m.IsResponse() && m.ID.Given():
			p.finish(m.ID, m, nil)
		default:
			sink, m := p.route(m)
			sink(m)
		}
	}
}

func (p *pipes) finish(id rpc.Value, response *rpc.Message, err error) {
	if r := p.take(id, nil); r != nil {
		if response != nil && id.Key() != r.asked.ID.Key() {
			if response = response.With(r.asked.ID, "id"); response.Result.Get("_meta", subscriptionID) != nil {
				response = response.With(r.asked.ID, "result", "_meta", subscriptionID)
			}
		}
		r.response, r.err = response, err
		close(r.done)
	}
}

const subscriptionID = rpc.MetaPrefix + "subscriptionId"

// route finds the request that a message belongs to, and puts its client's own
// id or token back. One that names none goes with the latest request, but among
// several clients only a log message can, and only if there is no choice.
func (p *pipes) route(m *rpc.Message) (Sink, *rpc.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r := p.pending[m.Params.Get("_meta", subscriptionID).Key()]; r != nil {
		return r.related, m.With(r.asked.ID, "params", "_meta", subscriptionID)
	}
	if r := p.pending[m.Params.Get("requestId").Key()]; r != nil && p.Shared && m.Method == rpc.Cancelled {
		return r.related, m.With(r.asked.ID, "params", "requestId")
	}
	var latest *request
	candidates, token := 0, m.Params.Get("progressToken").Key()
	for _, r := range p.pending {
		if token != "" && token == r.token {
			return r.related, m.With(r.asked.Params.Get("_meta", "progressToken"), "params", "progressToken")
		}
		if r.asked.Method != "subscriptions/listen" {
			if candidates++; latest == nil || r.order > latest.order {
				latest = r
			}
		}
	}
	if latest == nil || p.Shared && (candidates > 1 || m.Method != "notifications/message") {
		return p.Other, m
	}
	return latest.related, m
}
