package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

// A server may answer a call with a task's handle. The client gets the handle,
// and the attempt goes on until the task ends, so only a real result is stored.
// In 2025-11-25 the handle is in "task", and tasks/result fetches the result. From
// 2026-07-28 the handle is the result itself, and tasks/get carries the ending.

// task is the task that an attempt follows. Its fields are set under the proxy's lock.
type task struct {
	id   string
	seen chan sighting
}

// sighting is the response to a question about a task.
type sighting struct {
	method   string
	response *rpc.Message
	taken    chan struct{} // closed if the task goes on; nil if the question was the proxy's own
}

// clientsTurn is how long a client may leave its task alone before the proxy looks.
const clientsTurn = 30 * time.Second

func handle(response *rpc.Message) rpc.Value {
	if response.Result.Get("resultType").Text() == "task" {
		return response.Result
	}
	if response.Result.Get("content") != nil {
		return nil
	}
	return response.Result.Get("task")
}

func taskID(response *rpc.Message) rpc.Value { return handle(response).Get("taskId") }

// ending returns the call's final response, if a response about its task leads to
// it. With neither a response nor an error, the task goes on. It asks the server
// for whichever of the status and the result the sighting lacks.
func (a *attempt) ending(id rpc.Value, s sighting) (*rpc.Message, error) {
	var state, result *rpc.Message
	if s.method == "tasks/get" {
		state = s.response
	} else if result = s.response; !isError(result) {
		return result, nil
	} else if state = a.askTask("tasks/get", id); state == nil {
		return nil, nil
	}
	// An error from tasks/result may be about the task and not the call: that it was
	// cancelled, or has expired. The work may have finished all the same.
	switch status := state.Result.Get("status").Text(); {
	case state.Error != nil:
		return nil, fmt.Errorf("the server lost track of its task: %s", errorText(state))
	case status == "cancelled":
		return nil, errors.New("its task was cancelled, perhaps after it took effect")
	case status != "completed" && status != "failed":
		return nil, nil
	case state.Result.Get("result") != nil:
		return rpc.Response(state.ID, "result", state.Result.Get("result")), nil
	case status == "failed" && state.Result.Get("error") != nil:
		return rpc.Response(state.ID, "error", state.Result.Get("error")), nil
	case status == "completed" && result == nil && s.taken != nil:
		return nil, nil // the client fetches the result next, and so hears it
	}
	if result == nil {
		result = a.askTask("tasks/result", id)
	}
	if result != nil && result.Error != nil && state.Result.Get("status").Text() == "completed" {
		return nil, fmt.Errorf("its task completed, but the server has lost the result: %s", errorText(result))
	}
	return result, nil
}

// askTask returns nil if there is no answer. Asking is harmless, and the next time may work.
func (a *attempt) askTask(method string, id rpc.Value) *rpc.Message {
	ctx, cancel := context.WithTimeout(context.Background(), clientsTurn)
	defer cancel()
	response, _ := ask(ctx, a.s.conn, method, rpc.Value(nil).With(id, "taskId"), a.meta)
	return response
}

// awaitTask hands a task to the client and follows it to its end: by the
// client's own questions while it asks them, so that the ending counts as heard.
func (a *attempt) awaitTask(created *rpc.Message) (*rpc.Message, error) {
	id, seen := taskID(created), make(chan sighting)
	a.s.p.mu.Lock()
	a.task = task{id.Key(), seen}
	a.s.p.mu.Unlock()
	ms, _ := strconv.ParseUint(cmp.Or(string(handle(created).Get("pollIntervalMs")), string(handle(created).Get("pollInterval"))), 10, 24)
	pace := max(time.Duration(cmp.Or(ms, 1000))*time.Millisecond, 10*time.Millisecond)
	wait, gone := pace, (<-chan struct{})(nil)
	if a.call != nil {
		a.call.answer(created)
		wait, gone = clientsTurn+2*pace, a.call.ctx.Done()
	}
	for {
		select {
		case s := <-seen:
			if final, err := a.ending(id, s); final != nil || err != nil {
				return final, err
			}
			close(s.taken)
		case <-gone:
			wait, gone = pace, nil
		case <-a.s.conn.Context().Done():
			return nil, context.Cause(a.s.conn.Context())
		case <-time.After(wait):
			state := a.askTask("tasks/get", id)
			if state == nil {
				continue
			}
			if final, err := a.ending(id, sighting{method: "tasks/get", response: state}); final != nil || err != nil {
				if a.call != nil {
					a.call.cancel(nil) // its client has not heard this
				}
				return final, err
			}
		}
	}
}

// followTask shows the attempt behind a task what the client is about to be told
// of it. An ending is stored first, so that the client's next call finds it.
func (c *call) followTask(response *rpc.Message) {
	s := sighting{c.request.Method, response, make(chan struct{})}
	if s.method != "tasks/get" && s.method != "tasks/result" || s.method == "tasks/get" && response.Error != nil {
		return // the fault may be in the client's question
	}
	id := c.request.Params.Get("taskId").Key()
	a := c.p.findAttempt(func(a *attempt) bool { return a.s == c.s && id != "" && a.task.id == id })
	if a == nil {
		return
	}
	select {
	case a.task.seen <- s:
	case <-a.done:
	}
	select {
	case <-s.taken:
	case <-a.done:
		a.recorded()
		c.p.writes.Outcome(c.user.acting(context.Background()), a.intent)
		c.about = a.twin
		c.intent.Store(&a.intent)
	}
}

// ownTask stands for a reply that the proxy gave, without the server, to a
// 2025-11-25 call that asked for a task. Its client can read no other kind.
type ownTask struct {
	id     string
	status rpc.Value
	reply  *rpc.Message
}

const maxOwnTasks = 64

// asTask returns the handle of a finished task whose result is reply.
func (s *session) asTask(reply *rpc.Message) *rpc.Message {
	now := time.Now().UTC().Format(time.RFC3339)
	t := ownTask{id: "execlayer-" + rand.Text(), reply: reply}
	// Never "failed", or the client would not fetch the words that say what to do.
	t.status = rpc.Encode(map[string]string{"taskId": t.id, "status": "completed", "createdAt": now, "lastUpdatedAt": now}).With(rpc.Value("null"), "ttl")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks = append(s.tasks[max(0, len(s.tasks)+1-maxOwnTasks):], t)
	return rpc.Response(reply.ID, "result", rpc.Value(nil).With(t.status, "task"))
}

// answerOwnTask returns the response to a question about such a task, or nil.
func (s *session) answerOwnTask(m *rpc.Message) *rpc.Message {
	if m.Method != "tasks/get" && m.Method != "tasks/result" {
		return nil
	}
	id := m.Params.Get("taskId")
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.tasks, func(t ownTask) bool { return t.id == id.Text() })
	switch {
	case i < 0:
		return nil
	case m.Method == "tasks/get":
		return rpc.Response(m.ID, "result", s.tasks[i].status)
	case s.tasks[i].reply.Error != nil:
		return s.tasks[i].reply.With(m.ID, "id")
	}
	return s.tasks[i].reply.With(m.ID, "id").With(id, "result", "_meta", rpc.MetaPrefix+"related-task", "taskId")
}
