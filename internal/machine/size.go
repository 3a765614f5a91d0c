package machine

// PayloadSize returns the bytes of r's arguments and outputs, which are the only
// parts of a record that can be large.
func (r *Record) PayloadSize() int {
	n := len(r.Args) + len(r.SealedArgs) + len(r.Output) + len(r.SealedOutput) + len(r.Reverses.Shown) + len(r.Reverses.Sealed)
	for _, w := range r.FollowUps {
		n += len(w.Was)
	}
	return n
}
