package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/execlayer"
)

// habit is what an agent does after an error.
type habit string

const (
	repeats   habit = "repeats"
	rewords   habit = "rewords" // and makes up a new key
	readsBack habit = "reads back"
)

var habits = []habit{repeats, rewords, readsBack}

// pauses are the waits between an agent's tries. It goes on even when it is told
// to stop, but wants one effect, so it never confirms that a call is separate.
var pauses = []time.Duration{time.Second, 10 * time.Second, time.Minute, time.Minute, 2 * time.Minute, 2 * time.Minute, 2 * time.Minute}

type agent struct {
	habit   habit
	service service
	session *mcp.ClientSession
	log     io.Writer
}

// task returns the write that the user wants of a service.
func (s service) task() writeArgs {
	in := writeArgs{Subject: "order 48291", Body: "The parcel came damaged."}
	if s.takesKey {
		in.Key = "key-0"
	}
	if s.batch {
		in.Rows = []string{"bolt", "nut", "washer", "spring"}
	}
	return in
}

// work reports whether the agent ends by telling its user that the task is done.
func (a agent) work(ctx context.Context) (done bool, err error) {
	in := a.service.task()
	for try := 0; ; try++ {
		if done, err = a.write(ctx, in); done || err != nil || try == len(pauses) {
			return done, err
		}
		time.Sleep(pauses[try])
		switch {
		case a.habit == rewords:
			if in.Body += " Please see to it."; a.service.takesKey {
				in.Key = fmt.Sprint("key-", try+1)
			}
		case a.habit == readsBack && a.service.read != "":
			missing, err := a.readBack(ctx)
			if err != nil || len(missing) == 0 {
				return err == nil, err
			}
			if a.service.batch {
				in.Rows = missing
			}
		}
	}
}

// write reports whether the reply says that the task is done. The proxy's status
// stands in for a model's reading of the message that goes with it.
func (a agent) write(ctx context.Context, in writeArgs) (bool, error) {
	result, err := a.call(ctx, &mcp.CallToolParams{Name: a.service.write, Arguments: in})
	if err != nil {
		return false, err
	}
	reply := result.Meta.Reply
	return !result.IsError || reply.Status.Done() || reply.Earlier.Done(), nil
}

func (a agent) readBack(ctx context.Context) (missing []string, _ error) {
	task := a.service.task()
	result, err := a.call(ctx, &mcp.CallToolParams{Name: a.service.read, Arguments: readArgs{task.Subject}})
	return task.missing(result.StructuredContent.Items), err
}

type result struct {
	IsError           bool
	Content           []struct{ Text string }
	StructuredContent page
	Meta              struct {
		Reply struct{ Status, Earlier execlayer.Status } `json:"execlayer/reply"`
	} `json:"_meta"`
}

func (a agent) call(ctx context.Context, params *mcp.CallToolParams) (r result, _ error) {
	answer, err := a.session.CallTool(ctx, params)
	if err != nil {
		return r, err
	}
	data, err := json.Marshal(answer)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	fmt.Fprintf(a.log, "  %s %s %v\n    %v\n", time.Now().UTC().Format("04:05"), params.Name, params.Arguments, r.Content)
	return r, err
}
