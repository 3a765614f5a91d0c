// Package latch is a mutex that may be held across a ledger operation. Waiting
// for it, unlike a sync.Mutex, lets the time of a testing/synctest bubble pass.
package latch

// Latch is a mutual exclusion lock. Make one with New.
type Latch chan struct{}

// New returns an unlocked latch.
func New() Latch { return make(Latch, 1) }

// Lock waits until l is free, and takes it.
func (l Latch) Lock() { l <- struct{}{} }

// Unlock frees l.
func (l Latch) Unlock() { <-l }
