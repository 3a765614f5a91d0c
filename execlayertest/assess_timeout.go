package execlayertest

import (
	"context"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer/internal/mark"
)

// maxExchanges bounds the HTTP requests that a tool may make before its write.
const maxExchanges = 8

// timeout has the tool meet a timeout of its own after the commit. Every other
// check loses replies above the tool, and so cannot see how it marks one.
func (t *trial[In, Out]) timeout() {
	if t.accepts.Load() && t.LoseReply == nil {
		t.giveUp("The service finishes its work later, so a count cannot show which HTTP request was the write. Set Assessment.LoseReply.")
	}
	var met atomic.Pointer[error] // the tool's error, if its effect happened
	t.inject(func(ctx context.Context, send func(context.Context) (Out, error)) (out Out, err error) {
		for n := range int32(maxExchanges) {
			cut := true
			if t.LoseReply != nil {
				out, err = t.loseAtService(ctx, send)
			} else {
				out, cut, err = loseOnWire(ctx, n+1, send)
			}
			if err != nil && !accepted(err) && cut && t.committed() {
				met.Store(&err)
			}
			if err == nil || !cut || met.Load() != nil || t.LoseReply != nil {
				break
			}
			// That exchange came before the write, which has not happened. Try the next.
		}
		return out, err
	})
	reply := t.settle(t.request(1), t.sample())

	err := met.Load()
	if err == nil {
		t.judge(reply, 1, false)
		if t.LoseReply != nil {
			t.giveUp("The tool met no error after the commit. LoseReply must make the service apply the next write and give no reply.")
		}
		t.giveUp("No timeout could be caused through net/http and the attempt's context. Set Assessment.LoseReply.")
	}
	if kind, _ := mark.Of(*err); kind != mark.None {
		f := wrongMark(t.quote(*err))
		if kind != mark.NotApplied {
			f.Transition = "running → failed (refused)"
		}
		t.fail(f)
	}
	t.judgeLoss(reply)
}

// committed reports, on any goroutine, whether the service is known to have an effect.
func (t *trial[In, Out]) committed() bool {
	n, err := t.Count(t.ctx)
	return err == nil && n > t.baseline
}

// loseAtService has the service withhold its reply, and brings the deadline
// forward to when the effect can be counted.
func (t *trial[In, Out]) loseAtService(ctx context.Context, send func(context.Context) (Out, error)) (Out, error) {
	d := newDeadline(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer d.pass()
	t.LoseReply()
	watching.Go(func() {
		for (realTime{}).Sleep(d, 50*time.Millisecond) == nil && !t.committed() {
			continue
		}
		d.pass()
	})
	return send(d)
}

// loseOnWire brings the deadline forward to when the tool's nth HTTP response
// begins to arrive, and reports whether there was one.
func loseOnWire[Out any](ctx context.Context, nth int32, send func(context.Context) (Out, error)) (out Out, cut bool, err error) {
	d := newDeadline(ctx)
	defer d.pass()
	running, returned := context.WithCancel(context.Background())
	defer returned()
	var responses atomic.Int32
	out, err = send(httptrace.WithClientTrace(d, &httptrace.ClientTrace{GotFirstResponseByte: func() {
		if responses.Add(1) == nth {
			d.pass()
			_ = realTime{}.Sleep(running, time.Second) // or the response would race the deadline
		}
	}}))
	return out, responses.Load() >= nth, err
}
