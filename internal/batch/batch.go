// Package batch groups concurrent writes into one commit, with no timer: a lone
// caller commits at once, and those who arrive meanwhile share the next commit.
package batch

import (
	"context"
	"slices"
	"sync"
)

// Queue hands items to a commit function, one batch at a time and in order of
// arrival. It has no goroutine: a batch runs on that of its first caller.
type Queue[T any] struct {
	limit  int
	size   func(T) int
	commit func([]T)

	mu      sync.Mutex
	waiting []*waiter[T]
	busy    bool
}

type waiter[T any] struct {
	item T
	// wake receives the batch that this waiter must commit, or nil once another has committed its item.
	wake chan []*waiter[T]
}

// New returns a queue whose batches have sizes that total at most limit, or hold
// a single item. The commit function leaves each item's outcome in that item.
func New[T any](limit int, size func(T) int, commit func([]T)) *Queue[T] {
	return &Queue[T]{limit: limit, size: size, commit: commit}
}

// Do returns nil once commit has been called with item and has returned. If ctx
// ends before the item joins a batch, Do returns the context's error and commit
// never sees the item.
func (q *Queue[T]) Do(ctx context.Context, item T) error {
	q.mu.Lock()
	if !q.busy {
		q.busy = true
		q.mu.Unlock()
		q.run([]*waiter[T]{{item: item}})
		return nil
	}
	w := &waiter[T]{item: item, wake: make(chan []*waiter[T], 1)}
	q.waiting = append(q.waiting, w)
	q.mu.Unlock()

	var batch []*waiter[T]
	select {
	case batch = <-w.wake:
	case <-ctx.Done():
		if q.withdraw(w) {
			return ctx.Err()
		}
		batch = <-w.wake
	}
	if batch != nil {
		q.run(batch)
	}
	return nil
}

func (q *Queue[T]) withdraw(w *waiter[T]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, w)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}

// run commits a batch, releases its other callers and starts the next.
func (q *Queue[T]) run(batch []*waiter[T]) {
	items := make([]T, len(batch))
	for i, w := range batch {
		items[i] = w.item
	}
	q.commit(items)
	for _, w := range batch[1:] {
		w.wake <- nil
	}
	if next := q.take(); next != nil {
		next[0].wake <- next
	}
}

// take removes the next batch from the queue, or marks the queue idle.
func (q *Queue[T]) take() []*waiter[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.busy = false
		return nil
	}
	n := 1
	for total := q.size(q.waiting[0].item); n < len(q.waiting); n++ {
		if total += q.size(q.waiting[n].item); total > q.limit {
			break
		}
	}
	next := slices.Clone(q.waiting[:n])
	q.waiting = slices.Delete(q.waiting, 0, n)
	return next
}
