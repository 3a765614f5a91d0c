package records

import "example.com/execlayer/internal/machine"

// batchBytes is how much a long read aims to hold at a time.
const batchBytes = 8 << 20

// pace sizes the batches of a long read by their bytes. A record may be megabytes,
// and nothing says so until it is read. So the first batch is one record, and each
// later one goes by the largest in the batch before.
type pace struct{ size, most int }

func newPace(most int) pace { return pace{size: 1, most: most} }

func (p *pace) saw(rs []machine.Record) {
	largest := 1
	for i := range rs {
		largest = max(largest, rs[i].PayloadSize())
	}
	p.size = max(1, min(4*p.size, p.most, batchBytes/largest))
}
