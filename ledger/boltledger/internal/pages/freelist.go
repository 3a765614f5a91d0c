package pages

import (
	"math"
	"slices"
)

// InspectFreelist checks the header of the list of free pages, which bbolt reads at every commit.
func (s *Snapshot) InspectFreelist() error {
	_, _, _, err := s.freelistHeader()
	return err
}

// freelistHeader returns the number of pages that the list takes up, and where its ids start and end.
func (s *Snapshot) freelistHeader() (pages uint64, start, end int, err error) {
	if s.freelist >= s.Pages {
		return 0, 0, 0, Damaged("the list of free pages is missing")
	}
	b, err := s.read(s.freelist, headerSize+8)
	if err != nil {
		return 0, 0, 0, err
	}
	p := page(b)
	pages, start = p.overflow()+1, headerSize
	count := uint64(p.count())
	if count == math.MaxUint16 {
		count, start = u64(p[headerSize:]), start+8
	}
	// bbolt sizes the list before it takes the list's own pages off it, so a few may be spare.
	needed := (uint64(start) + 8*count + Size - 1) / Size
	if p.id() != s.freelist || p.flags() != freelistFlag || count > s.Pages ||
		pages < needed || pages > needed+needed/256+1 || s.freelist+pages > s.Pages {
		return 0, 0, 0, Damaged("the list of free pages is corrupt")
	}
	return pages, start, start + 8*int(count), nil
}

// Freelist returns the stored bytes of the list of free pages.
func (s *Snapshot) Freelist() ([]byte, error) {
	_, _, end, err := s.freelistHeader()
	if err != nil {
		return nil, err
	}
	return s.read(s.freelist, end)
}

// Audit checks that every page is either in use, once, or listed as free. bbolt
// would write over a page in use that was listed as free. Audit reads little
// but the branch pages, about a hundredth of the file.
func (s *Snapshot) Audit() error {
	seen := make([]bool, s.Pages)
	claim := func(id uint64) error {
		if id >= s.Pages || seen[id] {
			return Damaged("page %d is out of range, used twice, or both used and listed as free", id)
		}
		seen[id] = true
		return nil
	}
	pages, start, end, err := s.freelistHeader()
	if err != nil {
		return err
	}
	list, err := s.read(s.freelist, end)
	if err != nil {
		return err
	}
	ids := []uint64{0, 1, s.root}
	for i := range pages {
		ids = append(ids, s.freelist+i)
	}
	for id := range slices.Chunk(list[start:], 8) {
		ids = append(ids, u64(id))
	}
	for _, id := range ids {
		if err := claim(id); err != nil {
			return err
		}
	}
	for _, b := range s.buckets {
		if err := b.eachPage(false, claim); err != nil {
			return err
		}
	}
	if id := slices.Index(seen, false); id >= 0 {
		return Damaged("page %d is neither used nor listed as free", id)
	}
	return nil
}
