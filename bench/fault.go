package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"example.com/execlayer"
)

// The environment of an agent, which is this program run again.
const (
	agentVar   = "BENCH_AGENT"
	placeVar   = "BENCH_PLACE"
	serviceVar = "BENCH_SERVICE"
)

var agents = []contender{onBolt, onPostgres, onDBOS}

// fault kills an agent after a service has committed its request and before the
// reply, starts it again, and counts the effects. The service honours no key and
// cannot be searched, and the tool declares nothing of it.
func fault(e *env) error {
	fmt.Println("kill -9 after the service commits, then the same call again")
	for _, c := range agents {
		if err := killAndRepeat(e, c); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return nil
}

func killAndRepeat(e *env, c contender) error {
	place, err := c.place(e)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	firstLife, kill := context.WithCancel(ctx)
	defer kill()
	var effects atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if effects.Add(1) == 1 {
			kill()
			<-r.Context().Done()
		}
	}))
	defer service.Close()
	agent := func(ctx context.Context) string {
		cmd := exec.CommandContext(ctx, self)
		cmd.Env = append(os.Environ(), agentVar+"="+c.name, placeVar+"="+place, serviceVar+"="+service.URL)
		said, _ := cmd.CombinedOutput() // an agent reports by failing
		return strings.TrimSpace(string(said))
	}
	if said := agent(firstLife); effects.Load() != 1 {
		return fmt.Errorf("the first agent never reached the service: %s", said)
	}
	said := agent(ctx)
	fmt.Printf("%-25s effects at the service: %d; the caller heard: %s\n", c.name, effects.Load(), said)
	return nil
}

// runAgent makes one call, and returns what it heard.
func runAgent(name string) string {
	c := agents[slices.IndexFunc(agents, func(c contender) bool { return c.name == name })]
	o, err := c.open(os.Getenv(placeVar), func(_ context.Context, m message) (message, error) {
		resp, err := http.Post(os.Getenv(serviceVar), "", nil)
		if err != nil {
			return m, err
		}
		return m, resp.Body.Close()
	})
	if err != nil {
		return err.Error()
	}
	if _, err = o.call(context.Background(), newMessage(1)); err != nil && o.layer == nil {
		return err.Error()
	}
	return string(execlayer.StatusOf(err))
}
