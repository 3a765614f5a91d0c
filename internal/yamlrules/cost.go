package yamlrules

import (
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// sizeCost charges an operation for the size of its operands. CEL's own costs go
// by static type, which arguments lack: it would charge 1 to search a list, or
// join two strings, of any size that a model cares to send.
type sizeCost struct{}

func (sizeCost) CallCost(function, _ string, args []ref.Val, _ ref.Val) *uint64 {
	if function == overloads.Matches || function == overloads.Contains {
		return nil // CEL charges the product of the sizes
	}
	compares := function == operators.In || function == operators.Equals || function == operators.NotEquals
	var cost uint64
	for _, arg := range args {
		cost += weight(arg, compares)
	}
	if cost == 0 {
		return nil
	}
	return new(cost + 1)
}

// weight is one for ten bytes of text and, if deep, one for each element. It
// stops counting once past the limit.
func weight(v ref.Val, deep bool) (total uint64) {
	switch v := v.(type) {
	case types.String:
		return uint64(len(v) / 10)
	case types.Bytes:
		return uint64(len(v) / 10)
	case traits.Iterable:
		if !deep {
			return 0
		}
		for it := v.Iterator(); total <= maxCost && it.HasNext() == types.True; {
			item := it.Next()
			total += 1 + weight(item, deep)
			if m, ok := v.(traits.Mapper); ok {
				total += weight(m.Get(item), deep)
			}
		}
	}
	return total
}
