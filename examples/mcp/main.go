// Command mcp shows an MCP server that loses its backend's reply. The agent tries
// again, which makes two tickets without the proxy, and one with it.
//
// Run it in the repository, since it builds the proxy with `go run`. The folder
// servers has files like its tickets.yaml, for real servers.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

//go:embed tickets.yaml
var proxyFile []byte

func main() {
	if err := run(context.Background(), os.Stdout, &tracker{}, &tracker{}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, bare, guarded *tracker) error {
	dir, err := os.MkdirTemp("", "execlayer-mcp")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config := filepath.Join(dir, "tickets.yaml")
	if err := os.WriteFile(config, proxyFile, 0o600); err != nil {
		return err
	}

	fmt.Fprintln(out, "Without the proxy:")
	err = scene(ctx, out, bare, func(url string) mcp.Transport { return &mcp.StreamableClientTransport{Endpoint: url} })
	if err != nil {
		return err
	}

	fmt.Fprintln(out, "\nWith `execlayer proxy --config tickets.yaml`, which is built first:")
	return scene(ctx, out, guarded, func(url string) mcp.Transport {
		proxy := exec.Command("go", "run", "example.com/execlayer/cmd/execlayer", "proxy",
			"--ledger", filepath.Join(dir, "mcp.db"), "--config", config, "--url", url)
		proxy.Stderr = os.Stderr
		return &mcp.CommandTransport{Command: proxy}
	})
}

// scene starts the tracker and its MCP server, and lets the agent reach that by the given way.
func scene(ctx context.Context, out io.Writer, t *tracker, way func(url string) mcp.Transport) error {
	backend := httptest.NewServer(t)
	defer backend.Close()
	server := httptest.NewServer(newServer(backend.URL))
	defer server.Close()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1"}, nil).Connect(ctx, way(server.URL), nil)
	if err != nil {
		return err
	}
	defer session.Close()
	if err := agent(ctx, out, session); err != nil {
		return err
	}
	fmt.Fprintf(out, "  tickets in the tracker: %d\n", len(t.all()))
	return nil
}

// agent asks for one ticket, and tries again after an error, as agents do.
func agent(ctx context.Context, out io.Writer, session *mcp.ClientSession) error {
	for range 10 {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{
			Name: "create_ticket", Arguments: request{Title: "Printer on fire", Body: "Third floor."},
		})
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "  the agent calls create_ticket, and hears:")
		for _, block := range result.Content {
			if text, ok := block.(*mcp.TextContent); ok {
				fmt.Fprintln(out, "   ", text.Text)
			}
		}
		if !result.IsError {
			return nil
		}
		time.Sleep(200 * time.Millisecond)
	}
	return errors.New("the agent gave up")
}
