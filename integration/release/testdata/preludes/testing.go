package docs

type Refund struct{ OrderID, Cents int64 }

var (
	clock      *execlayertest.Clock
	bank       *execlayertest.Service[Refund, string]
	wrapTools  func(*execlayer.Layer)
	args       json.RawMessage
	findRefund func(context.Context, json.RawMessage) (string, bool, error)
)
