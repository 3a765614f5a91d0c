package pgledger

import (
	"bytes"
	"context"
	"encoding/binary"
	"strings"

	"example.com/execlayer/internal/storecheck"
	"example.com/execlayer/ledger"
)

const (
	maxScanRows  = 1000
	maxScanBytes = 4 << 20
	maxReadBatch = 16 * maxScanRows // in rows that the reads may return
)

// read is a Get, whose entries start as absent keys, or a Scan.
type read struct {
	ctx     context.Context
	scan    *ledger.Range
	entries []ledger.Entry
	err     error
}

func (r *read) size() int {
	if r.scan != nil {
		return min(r.scan.Limit, 100) // most ranges hold little
	}
	return len(r.entries)
}

// Get implements [ledger.Store].
func (s *Store) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	if err := storecheck.Get(ctx, keys); err != nil {
		return nil, err
	}
	r := &read{ctx: ctx, entries: make([]ledger.Entry, len(keys))}
	for i, key := range keys {
		r.entries[i].Key = key
	}
	return s.read(r)
}

// Scan implements [ledger.Store].
func (s *Store) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	if err := storecheck.Context(ctx); err != nil {
		return nil, err
	}
	if r.Limit <= 0 || r.Limit > maxScanRows {
		r.Limit = maxScanRows
	}
	if r.To == "" {
		r.To = strings.Repeat("\xff", ledger.MaxKeySize+1)
	}
	return s.read(&read{ctx: ctx, scan: &r})
}

func (s *Store) read(r *read) ([]ledger.Entry, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.active.Done()
	if err := s.reads.Do(r.ctx, r); err != nil {
		return nil, unavailable(err)
	}
	if r.err != nil {
		return nil, unavailable(r.err)
	}
	return r.entries, nil
}

// readBatch answers reads from one snapshot, taken after all of them were asked.
func (s *Store) readBatch(reads []*read) {
	ctx := context.Background()
	if len(reads) == 1 {
		ctx = reads[0].ctx // nobody else suffers if it ends
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := s.fence(ctx)
	if err == nil {
		err = s.repeat(ctx, func() error { return s.query(ctx, reads) })
	}
	for _, r := range reads {
		r.err = err
	}
}

func (s *Store) query(ctx context.Context, reads []*read) error {
	var (
		lookups           []*ledger.Entry
		scans             []*read
		keys, lows, highs []string
		limits            []int32
	)
	for _, r := range reads {
		if r.scan == nil {
			for i := range r.entries {
				e := &r.entries[i]
				e.Value, e.Version = nil, ledger.Absent // forget an interrupted try
				lookups, keys = append(lookups, e), append(keys, e.Key)
			}
			continue
		}
		r.entries = nil
		limit := int32(r.scan.Limit)
		if r.scan.Reverse {
			limit = -limit
		}
		scans, limits = append(scans, r), append(limits, limit)
		lows, highs = append(lows, r.scan.From), append(highs, r.scan.To)
	}
	return s.exchange(ctx, statement{sql: "SELECT * FROM " + s.schema.quoted + ".ledger_read($1, $2, $3, $4, $5)", params: []param{
		byteaArray(keys), byteaArray(lows), byteaArray(highs), integerArray(limits), integer(maxScanBytes),
	}, row: func(row [][]byte) {
		n := int32(binary.BigEndian.Uint32(row[0]))
		value, version := bytes.Clone(row[2]), ledger.Version(binary.BigEndian.Uint64(row[3]))
		if n < 0 {
			e := lookups[-n-1]
			e.Value, e.Version = value, version
		} else {
			r := scans[n-1]
			r.entries = append(r.entries, ledger.Entry{Key: string(row[1]), Value: value, Version: version})
		}
	}})
}
