// The order read model: one row per order, and a ledger of payments.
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

type payment struct {
	change
	PaymentID string `json:"payment_id"`
	Amount    json.Number
}

func init() {
	semel.Subscribe("order-service", semel.Topics{"orders"}, semel.Tables{"orders", "payments"})
	semel.On("OrderPlaced", placed)
	semel.On("OrderPaid", paid)
	semel.On("OrderShipped", shipped)
	semel.On("OrderCancelled", cancelled)
}

func placed(event semel.Event, order placement) error {
	// What was ordered has its own version, so it is written even after a later change of status.
	key := semel.Row{"id": order.OrderID}
	semel.Upsert("orders", key,
		semel.Row{
			"customer":  order.Customer,
			"total":     order.Total,
			"currency":  order.Currency,
			"placed_at": event.Time,
		},
		semel.Newer("placed_version", order.Version))
	semel.Upsert("orders", key,
		semel.Row{"status": "placed", "updated_at": event.Time},
		semel.Newer("version", order.Version).Otherwise(semel.Ignore))
	return nil
}

func paid(event semel.Event, payment payment) error {
	// A late payment leaves the order alone, but still belongs in the ledger.
	semel.Update("orders", semel.Row{"id": payment.OrderID},
		semel.Row{"status": "paid", "updated_at": event.Time},
		semel.Newer("version", payment.Version).Otherwise(semel.Ignore))
	semel.Insert("payments", semel.Row{"id": payment.PaymentID},
		semel.Row{"order_id": payment.OrderID, "amount": payment.Amount, "paid_at": event.Time})
	return nil
}

func shipped(event semel.Event, order change) error {
	semel.Update("orders", semel.Row{"id": order.OrderID},
		semel.Row{"status": "shipped", "updated_at": event.Time},
		semel.Newer("version", order.Version),
		semel.Column("status").OneOf([]any{"paid", "shipped"}, semel.RetryEvent))
	return nil
}

func cancelled(event semel.Event, order change) error {
	semel.Update("orders", semel.Row{"id": order.OrderID},
		semel.Row{"status": "cancelled", "updated_at": event.Time},
		semel.Newer("version", order.Version),
		semel.Column("status").NotEquals("shipped", semel.RejectEvent))
	return nil
}

func main() {}
