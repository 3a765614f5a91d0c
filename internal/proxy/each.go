package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/yamlrules"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

// batch is what a search has found of a write whose items land one by one.
type batch struct {
	landed, missing []rpc.Value // the call's items
	effects, extra  []element   // one for each item that has landed, and those found beyond that
}

// element is one thing that a lookup found.
type element struct {
	value rpc.Value
	id    string
	item  int // that it counts for, or unclaimed
}

const unclaimed = -1

// survey looks for each item of the batch.
func (s *search) survey(ctx context.Context) error {
	items := s.args.Get(s.lookup.each...).Items()
	if items == nil {
		return fmt.Errorf("its argument %q is not a list", strings.Join(s.lookup.each, "."))
	}
	var elements []element
	known, matches, shared := map[string]int{}, make([][]int, len(items)), s.values()
	for i, item := range items {
		shared["item"] = yamlrules.JSON(item, "")
		found, err := s.find(ctx, shared)
		if err != nil {
			return err
		}
		// With no id, two equal elements in one list are two effects, and the same two in the next.
		alike := map[string]int{}
		for _, value := range found {
			id := s.idOfElement(value)
			alike[string(value)]++
			name := cmp.Or(id, fmt.Sprintf("%d %s", alike[string(value)], value))
			if _, seen := known[name]; !seen {
				known[name], elements = len(elements), append(elements, element{value, id, unclaimed})
			}
			matches[i] = append(matches[i], known[name])
		}
	}
	for i, item := range items {
		if claim(i, matches, elements, map[int]bool{}) {
			s.batch.landed = append(s.batch.landed, item)
		} else {
			s.batch.missing = append(s.batch.missing, item)
		}
	}
	for _, e := range elements {
		if e.item == unclaimed {
			s.batch.extra = append(s.batch.extra, e)
		} else {
			s.batch.effects = append(s.batch.effects, e)
		}
	}
	return nil
}

// claim gives an item one of the elements that match it. If they are all taken,
// it tries to move an earlier item to another, so that an item which has landed is
// never taken for missing, and sent twice, because a looser match came first.
func claim(item int, matches [][]int, elements []element, tried map[int]bool) bool {
	if i := slices.IndexFunc(matches[item], func(e int) bool { return elements[e].item == unclaimed }); i >= 0 {
		elements[matches[item][i]].item = item
		return true
	}
	for _, e := range matches[item] {
		if !tried[e] {
			if tried[e] = true; claim(elements[e].item, matches, elements, tried) {
				elements[e].item = item
				return true
			}
		}
	}
	return false
}

// batchEffects returns the batch as one effect, and each element too many as another.
func (s *search) batchEffects(ctx context.Context) ([]json.RawMessage, error) {
	if err := s.survey(ctx); err != nil || len(s.batch.landed) == 0 {
		return nil, err
	}
	if len(s.batch.missing) > 0 {
		return nil, s.batch.partial()
	}
	outputs := []json.RawMessage{s.batchResult()}
	for _, e := range s.batch.extra {
		outputs = append(outputs, s.foundResult(e.value, e.id))
	}
	return outputs, nil
}

func (b batch) partial() error {
	return retry.Partial(fmt.Errorf("%d of its %d items have landed: %s", len(b.landed), len(b.landed)+len(b.missing), rpc.Encode(b.landed)))
}

// batchResult returns the result of a batch that has all landed.
func (s *search) batchResult() json.RawMessage {
	var values []rpc.Value
	var ids []string
	for _, e := range s.batch.effects {
		if values = append(values, e.value); e.id != "" {
			ids = append(ids, e.id)
		}
	}
	return s.foundResult(rpc.Value(nil).With(rpc.Encode(values), "landed"), strings.Join(ids, " "))
}

var errAllLanded = errors.New("every item has landed")

// restOfBatch returns a resend's arguments, with only the items that are missing now.
func (s *search) restOfBatch(ctx context.Context) (rpc.Value, error) {
	switch err := s.survey(ctx); {
	case err != nil:
		return nil, retry.NotApplied(fmt.Errorf("cannot tell which items are missing: %w", err))
	case len(s.batch.landed) == 0 && s.wasPartial():
		return nil, retry.NotApplied(errors.New("the lookup no longer shows the items that had landed"))
	case len(s.batch.landed) == 0:
		return s.args, nil
	case len(s.batch.missing) == 0:
		return nil, errAllLanded
	case s.s.p.now().Before(s.round.FirstSent.Add(s.ServiceDedupes)):
		return nil, s.batch.partial() // the server would take the rest for a repeat, and drop it
	}
	return s.args.With(rpc.Encode(s.batch.missing), s.lookup.each...), nil
}

// wasPartial reports whether an earlier lookup saw some of the batch, or may have.
func (s *search) wasPartial() bool {
	r, err := s.s.p.writes.Get(s.s.user.acting(context.Background()), s.round.IntentID)
	return err != nil || latest(r, ledger.EventPartial).Kind != ""
}

// withEarlier adds to the result of a batch's rest the items that had landed before.
func (s *search) withEarlier(r *rpc.Message) *rpc.Message {
	if len(s.batch.landed) == 0 || isError(r) || r.Result == nil || needsInput(r) {
		return r
	}
	note := fmt.Sprintf("All %d items have landed. An attempt stopped halfway, so the result above is only for the rest. These had landed already: %s",
		len(s.batch.landed)+len(s.batch.missing), rpc.Encode(s.batch.landed))
	return r.With(rpc.Encode(append(r.Result.Get("content").Items(), text(note))), "result", "content")
}
