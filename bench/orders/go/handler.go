// The benchmark's handler: one write for each order that is placed.
package main

import (
	"encoding/json"

	"semel"
)

// A json.Number keeps every digit. Unlike a zero, a missing one fails the event, as does a nil
// pointer in a column that is NOT NULL.
type change struct {
	OrderID string `json:"order_id"`
	Version json.Number
}

type placement struct {
	change
	Customer, Currency *string
	Total              json.Number
}

func init() {
	semel.Subscribe("order-service", semel.Topics{"orders"}, semel.Tables{"orders", "payments"})
	semel.On("OrderPlaced", placed)
}

func placed(event semel.Event, order placement) error {
	semel.Upsert("orders", semel.Row{"id": order.OrderID},
		semel.Row{
			"customer":   order.Customer,
			"total":      order.Total,
			"currency":   order.Currency,
			"status":     "placed",
			"updated_at": event.Time,
		},
		semel.Newer("version", order.Version),
		semel.Initial{"placed_at": event.Time})
	return nil
}

func main() {}
