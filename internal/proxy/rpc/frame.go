package rpc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"
)

// frame collects one message in bounded memory. Past the limit it keeps only an
// outline, so that the error can still reach whoever waits for the message.
type frame struct {
	limit int
	data  []byte
	over  *outliner
}

func (f *frame) Write(p []byte) (int, error) {
	if f.over == nil && len(f.data)+len(p) > f.limit {
		f.over = &outliner{}
		f.over.write(f.data)
		f.data = nil
	}
	if f.over != nil {
		f.over.write(p)
	} else {
		f.data = append(f.data, p...)
	}
	return len(p), nil
}

func (f *frame) blank() bool { return f.over == nil && len(bytes.TrimSpace(f.data)) == 0 }

func (f *frame) message() (*Message, error) {
	if f.over != nil {
		return nil, fault(CodeInvalidRequest, fmt.Sprintf("the message is over the limit of %d MiB", f.limit>>20), f.over.outline())
	}
	m, bad := Parse(f.data)
	if bad != nil {
		return nil, bad
	}
	return m, nil
}

// outliner keeps the top level of a message, with all that is nested left out.
type outliner struct {
	kept            []byte
	depth           int
	quoted, escaped bool
}

const maxOutline = 4 << 10

func (o *outliner) write(p []byte) {
	for _, c := range p {
		before := o.depth
		switch {
		case o.escaped:
			o.escaped = false
		case o.quoted:
			o.escaped, o.quoted = c == '\\', c != '"'
		case c == '"':
			o.quoted = true
		case c == '{' || c == '[':
			o.depth++
		case c == '}' || c == ']':
			o.depth--
		}
		if min(before, o.depth) <= 1 && len(o.kept) < maxOutline {
			o.kept = append(o.kept, c)
		}
	}
}

func (o *outliner) outline() Value {
	if !json.Valid(o.kept) {
		return nil
	}
	return bytes.TrimSpace(o.kept)
}

// ReadAll reads the one message in an HTTP body. A bad message is a *Fault.
func ReadAll(r io.Reader) (*Message, error) {
	f := frame{limit: MaxMessage}
	if _, err := io.Copy(&f, r); err != nil {
		return nil, err
	}
	return f.message()
}

// Reader reads a stream of messages. A *Fault stands for one bad message, and
// reading can go on; any other error ends the stream.
type Reader struct {
	in    *bufio.Reader
	limit int

	// Of an event stream: where to resume it, and how soon.
	LastEventID string
	Retry       time.Duration
}

// NewReader returns a Reader of r.
func NewReader(r io.Reader) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, 16<<10), limit: MaxMessage}
}

// copyLine copies the rest of a line, with its end.
func (r *Reader) copyLine(f *frame) error {
	for {
		part, err := r.in.ReadSlice('\n')
		_, _ = f.Write(part)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// Line returns the next message of the stdio transport.
func (r *Reader) Line() (*Message, error) {
	for {
		f := frame{limit: r.limit}
		if err := r.copyLine(&f); !f.blank() {
			return f.message()
		} else if err != nil {
			return nil, err
		}
	}
}

// Event returns the next message in a stream of server-sent events. An event
// that the stream cuts short is dropped.
func (r *Reader) Event() (*Message, error) {
	data, id, foreign := frame{limit: r.limit}, r.LastEventID, false
	for {
		line := &frame{limit: maxOutline}
		if r.skip("data:") {
			line = &data
		}
		if err := r.copyLine(line); err != nil {
			return nil, err
		}
		if line == &data {
			continue
		}
		if line.blank() {
			if r.LastEventID = id; !data.blank() && !foreign {
				return data.message()
			}
			data, foreign = frame{limit: r.limit}, false
		}
		name, value, _ := bytes.Cut(line.data, []byte(":"))
		switch text := string(bytes.TrimSpace(value)); string(name) {
		case "id":
			id = text
		case "event":
			foreign = text != "" && text != "message"
		case "retry":
			if ms, err := strconv.ParseUint(text, 10, 31); err == nil {
				r.Retry = time.Duration(ms) * time.Millisecond
			}
		}
	}
}

// skip consumes prefix if it comes next. It waits for no byte beyond the line.
func (r *Reader) skip(prefix string) bool {
	for n := 1; n <= len(prefix); n++ {
		if next, _ := r.in.Peek(n); string(next) != prefix[:n] {
			return false
		}
	}
	_, _ = r.in.Discard(len(prefix))
	return true
}
