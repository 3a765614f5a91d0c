package machine

import "time"

// MayOmit reports whether an event of time t could be among those that r's history leaves out.
func MayOmit(r *Record, t time.Time) bool {
	return r.Omitted > 0 && len(r.History) == historyHead+historyTail &&
		!t.Before(r.History[historyHead-1].Time) && !t.After(r.History[historyHead].Time)
}
