package boltledger

// LogLimit makes checkpoints frequent, so that small tests reach the tree.
func LogLimit(n uint64) Option { return func(o *options) { o.logLimit = n } }
