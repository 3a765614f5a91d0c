package docs

type (
	TicketArgs  struct{}
	Ticket      struct{ ID string }
	Email       struct{}
	StatusArgs  struct{}
	StatusCheck struct{ IntentID string }
	ExportArgs  struct{}
	Export      struct{}
	Rows        struct{}
)

var (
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
