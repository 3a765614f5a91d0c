package docs

type (
	BookingArgs struct{ Trip, What string }
	Booking     struct{}
)

var (
	createBooking func(context.Context, BookingArgs) (Booking, error)
	cancelBooking func(context.Context, BookingArgs, Booking) error
)
