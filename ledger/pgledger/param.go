package pgledger

import (
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// param is an argument of a statement, in PostgreSQL's binary format. The
// driver's encoder reflects on each element of an array and grows its buffer as
// it goes, which is a large part of the cost of a batch.
type param struct {
	oid  uint32
	data []byte
}

func integer(v int32) param {
	return param{pgtype.Int4OID, binary.BigEndian.AppendUint32(nil, uint32(v))}
}

func bigint(v int64) param {
	return param{pgtype.Int8OID, binary.BigEndian.AppendUint64(nil, uint64(v))}
}

func integerArray(values []int32) param {
	b := arrayHeader(pgtype.Int4OID, len(values), 4*len(values))
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(appendLength(b, 4), uint32(v))
	}
	return param{pgtype.Int4ArrayOID, b}
}

func bigintArray(values []int64) param {
	b := arrayHeader(pgtype.Int8OID, len(values), 8*len(values))
	for _, v := range values {
		b = binary.BigEndian.AppendUint64(appendLength(b, 8), uint64(v))
	}
	return param{pgtype.Int8ArrayOID, b}
}

// byteaArray sends a nil slice as NULL.
func byteaArray[T string | []byte](values []T) param {
	size := 0
	for _, v := range values {
		size += len(v)
	}
	b := arrayHeader(pgtype.ByteaOID, len(values), size)
	for _, v := range values {
		if slice, ok := any(v).([]byte); ok && slice == nil {
			b = appendLength(b, -1)
		} else {
			b = append(appendLength(b, len(v)), v...)
		}
	}
	return param{pgtype.ByteaArrayOID, b}
}

// arrayHeader starts an array of n elements whose data totals size bytes.
func arrayHeader(element uint32, n, size int) []byte {
	b := make([]byte, 0, 20+4*n+size)
	const dimensions, mayHoldNulls, lowerBound = 1, 1, 1
	for _, field := range []uint32{dimensions, mayHoldNulls, element, uint32(n), lowerBound} {
		b = binary.BigEndian.AppendUint32(b, field)
	}
	return b
}

func appendLength(b []byte, n int) []byte { return binary.BigEndian.AppendUint32(b, uint32(n)) }

// bigints returns the elements of an array that holds no NULL. A NULL array has none.
func bigints(array []byte) (values []int64) {
	if array == nil {
		return nil
	}
	dimensions := int(binary.BigEndian.Uint32(array))
	for element := range slices.Chunk(array[12+8*dimensions:], 4+8) {
		values = append(values, int64(binary.BigEndian.Uint64(element[4:])))
	}
	return values
}
