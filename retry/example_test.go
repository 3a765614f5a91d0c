package retry_test

import (
	"errors"
	"fmt"
	"time"

	"example.com/execlayer/retry"
)

// A service that throttles before it acts has done nothing, and says when to
// come back.
func ExampleNotApplied() {
	errThrottled := errors.New("429 too many requests")
	err := retry.After(retry.NotApplied(errThrottled), 2*time.Second)
	fmt.Println(err, errors.Is(err, errThrottled))
	// Output: 429 too many requests true
}
