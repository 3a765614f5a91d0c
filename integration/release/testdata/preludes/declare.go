package docs

type (
	TicketArgs struct{}
	Ticket     struct{ ID string }
	Email      struct{}
	StatusArgs struct{}
	ExportArgs struct{}
	Export     struct{ Job string }
	Rows       struct{}
)

var (
	message           struct{ Sent time.Time }
	savedIntentID     func(ExportArgs) string
	sendRefund        func(context.Context, RefundArgs, string) (Refund, error)
	createTicket      func(context.Context, TicketArgs, string) (Ticket, error)
	findTickets       func(context.Context, TicketArgs) ([]Ticket, error)
	sendEmail         func(context.Context, Email) (struct{}, error)
	setStatus         func(context.Context, StatusArgs) (struct{}, error)
	queueExport       func(context.Context, ExportArgs) (string, error)
	finishedExport    func(context.Context, string) (Export, bool, error)
	insertMissingRows func(context.Context, Rows, string) (struct{}, error)
	findRows          func(context.Context, Rows) (struct{}, bool, error)
)
