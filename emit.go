package execlayer

import (
	"fmt"
	"slices"

	"example.com/execlayer/ledger"
)

// emit adds events to the audit trail and shows them to the application.
func (l *Layer) emit(events ...ledger.Event) {
	if len(events) == 0 {
		return
	}
	l.backlog.schedule(l.backlog.trail.Add(events...))
	if l.cfg.OnEvent == nil {
		return
	}
	for _, e := range events {
		e.Args = slices.Clone(e.Args)
		if err := guard(func() error { l.cfg.OnEvent(e); return nil }); err != nil {
			l.complain("execlayer: OnEvent failed", err)
		}
	}
}

// emitNow is emit for what a person does, which is stored before they are
// answered. The change itself is durable already, so a failure only delays the trail.
func (l *Layer) emitNow(events ...ledger.Event) {
	l.emit(events...)
	_ = l.backlog.flushTrail()
}

// complain logs trouble that tends to repeat, once for as long as it stays the same.
func (l *Layer) complain(what string, err error) {
	text := fmt.Sprint(err)
	l.backlog.mu.Lock()
	repeated := l.backlog.complaint == text
	l.backlog.complaint = text
	l.backlog.mu.Unlock()
	if !repeated {
		l.cfg.Logger.Error(what, "error", text)
	}
}
