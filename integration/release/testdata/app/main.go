// The smallest useful program: it imports only the root package, and refunds one order.
package main

import (
	"context"
	"fmt"
	"log"

	"example.com/execlayer"
)

type order struct {
	ID int `json:"id"`
}

func main() {
	layer, err := execlayer.Open("agent.db", execlayer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[order, string]{
		Name: "create_refund", KeyFields: []string{"id"},
		Run: func(context.Context, order) (string, error) {
			fmt.Println("sent")
			return "re_1", nil
		},
	})
	fmt.Println(refund(context.Background(), order{48291}))
}
