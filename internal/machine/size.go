package machine

// PayloadSize returns the bytes of r's arguments and outputs, which are the only
// parts of a record that can be large.
func (r *Record) PayloadSize() int {
	return len(r.Args) + len(r.SealedArgs) + len(r.Output) + len(r.SealedOutput) + len(r.Reverses.Shown) + len(r.Reverses.Sealed)
}
