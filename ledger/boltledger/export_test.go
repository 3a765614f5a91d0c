package boltledger

import "go.etcd.io/bbolt"

// LogLimit makes checkpoints frequent, so that small tests reach the tree.
func LogLimit(n uint64) Option { return func(o *options) { o.logLimit = n } }

// CommitWith puts commit in place of bbolt's.
func CommitWith(commit func(*bbolt.Tx) error) Option {
	return func(o *options) { o.commitTx = commit }
}

// AwaitIdle returns once s has let go of the file by itself.
func (s *Store) AwaitIdle() {
	s.mu.Lock()
	last := s.last
	s.mu.Unlock()
	if last != nil {
		<-last.done
	}
}
