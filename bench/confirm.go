package main

import (
	"context"
	"errors"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger/pgledger"
)

// confirm measures what ConfirmRepeats costs a tool with no business key. Each call
// is a message of its own, in a conversation of its own.
func confirm(e *env) error {
	for _, onPG := range []bool{false, true} {
		plain, asking := perRequest(onPG, 0), perRequest(onPG, 10*time.Minute)
		if err := compare(e, "New calls a second", []contender{plain, asking}, []int{1, 64}, (*runner).newCalls, over(asking, plain)); err != nil {
			return err
		}
	}
	return nil
}

func perRequest(onPG bool, confirmRepeats time.Duration) contender {
	name := map[bool]string{false: "bbolt", true: "PostgreSQL"}[onPG] + ", PerRequest"
	if confirmRepeats > 0 {
		name += " and ConfirmRepeats"
	}
	return contender{name: name, onPG: onPG, open: func(place string, tool toolFunc) (*opened, error) {
		layer, closeAll, err := openLayer(place, onPG)
		if err != nil {
			return nil, err
		}
		call, err := execlayer.Wrap(layer, execlayer.Tool[message, message]{
			Name: "tool", Run: tool, KeyFields: []string{"id"}, PerRequest: true, ConfirmRepeats: confirmRepeats,
		})
		if err != nil {
			return nil, errors.Join(err, closeAll())
		}
		return &opened{close: closeAll, layer: layer, call: func(ctx context.Context, m message) (message, error) {
			return call(execlayer.WithRequest(ctx, execlayer.Request{ID: m.ID, Conversation: m.ID}), m)
		}}, nil
	}}
}

// openLayer opens a layer with the defaults, on a file or a database.
func openLayer(place string, onPG bool) (_ *execlayer.Layer, closeAll func() error, _ error) {
	if !onPG {
		layer, err := execlayer.Open(place, execlayer.Config{})
		return layer, func() error { return layer.Close() }, err
	}
	store, err := pgledger.Open(context.Background(), place)
	if err != nil {
		return nil, nil, err
	}
	layer, err := execlayer.New(store, execlayer.Config{})
	if err != nil {
		return nil, nil, errors.Join(err, store.Close())
	}
	return layer, func() error { return errors.Join(layer.Close(), store.Close()) }, nil
}
