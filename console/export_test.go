package console

import (
	"net/http"
	"time"
)

// SetBudgets replaces the bounds on a console's reading.
func SetBudgets(h http.Handler, records int, d time.Duration) {
	h.(*handler).search, h.(*handler).aside = budget{records, d}, budget{records, d}
}
