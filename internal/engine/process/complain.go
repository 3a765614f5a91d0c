package process

import (
	"fmt"
	"slices"
	"time"
)

const (
	// quietGap is how long trouble must stay away for its return to be news.
	quietGap = time.Minute
	// remindEvery is how often trouble that goes on is logged again.
	remindEvery = 15 * time.Minute
	// maxCauses bounds the lines for one kind of trouble between reminders.
	// Errors often name an intent or a port, so no two need be alike.
	maxCauses = 3
)

// complaint is what has been said of one kind of trouble.
type complaint struct {
	began, last time.Time
	causes      []string
}

// Complain logs trouble that tends to repeat. An outage writes a few lines, not
// one for every call, and the next outage writes them again. what is a constant.
func (p *Process) Complain(what string, err error) {
	text, now := fmt.Sprint(err), p.Now()
	p.mu.Lock()
	c := p.complaints[what]
	if now.Sub(c.last).Abs() >= quietGap || now.Sub(c.began) >= remindEvery {
		c = complaint{began: now}
	}
	news := len(c.causes) < maxCauses && !slices.Contains(c.causes, text)
	if c.last = now; news {
		c.causes = append(c.causes, text)
	}
	p.complaints[what] = c
	p.mu.Unlock()
	if news {
		p.Log.Error(what, "error", text)
	}
}
