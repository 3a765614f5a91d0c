package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"example.com/execlayer"
)

// mailServer stands in for a service that delivers whatever it is sent, and has a
// log that can be searched. The log is a file, so it outlives the agent.
type mailServer struct{ log string }

// delivered returns a line for each mail: its address and its message id.
func (m *mailServer) delivered() ([]string, error) {
	data, err := os.ReadFile(m.log)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	return slices.Collect(strings.Lines(string(data))), err
}

func (m *mailServer) send(_ context.Context, mail Mail, key string) (none struct{}, _ error) {
	f, err := os.OpenFile(m.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return none, err
	}
	_, err = fmt.Fprintln(f, mail.To, key)
	if err := errors.Join(err, f.Close()); err != nil {
		return none, err
	}
	switch mail.To {
	case "customer3@example.com":
		return none, errors.New("smtp: timed out waiting for the reply to DATA")
	case "customer120@example.com":
		if self, err := os.FindProcess(os.Getpid()); err == nil && self.Kill() == nil {
			select {} // kill -9, with the mail delivered and not yet recorded
		}
	}
	return none, nil
}

func (m *mailServer) find(ctx context.Context, mail Mail) (none struct{}, found bool, _ error) {
	lines, err := m.delivered()
	return none, slices.Contains(lines, fmt.Sprintln(mail.To, execlayer.AttemptFrom(ctx).IdempotencyKey)), err
}
