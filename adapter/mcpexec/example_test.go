package mcpexec_test

import (
	"context"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/execlayer"
	"example.com/execlayer/adapter/mcpexec"
	"example.com/execlayer/ledger/memledger"
)

func ExampleAddTools() {
	ctx := context.Background()
	layer, err := execlayer.New(memledger.New(), execlayer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer layer.Close()

	type RefundArgs struct {
		OrderID int64 `json:"order_id"`
	}
	refunds := 0
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", KeyFields: []string{"order_id"},
		Run: func(context.Context, RefundArgs) (string, error) {
			refunds++
			return "re_1", nil
		},
	})

	server := mcp.NewServer(&mcp.Implementation{Name: "billing", Version: "1.0.0"}, nil)
	if err := mcpexec.AddTools(server, layer, mcpexec.Options{}); err != nil {
		log.Fatal(err)
	}

	// A real server would now call server.Run(ctx, &mcp.StdioTransport{}).
	near, far := mcp.NewInMemoryTransports()
	if _, err := server.Connect(ctx, far, nil); err != nil {
		log.Fatal(err)
	}
	host, err := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil).Connect(ctx, near, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer host.Close()
	for range 2 {
		res, err := host.CallTool(ctx, &mcp.CallToolParams{Name: "create_refund", Arguments: RefundArgs{OrderID: 48291}})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(res.Content[0].(*mcp.TextContent).Text, "refunds:", refunds)
	}
	// Output:
	// "re_1" refunds: 1
	// "re_1" refunds: 1
}
