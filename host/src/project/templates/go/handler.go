package main

import "semel"

func init() {
	semel.Subscribe("{{name}}", semel.Topics{"orders"}, semel.Tables{"orders"})
	semel.On("OrderSaved", func(event semel.Event, order map[string]any) error {
		key, values := semel.Row{"id": order["id"]}, semel.Row{"total": order["total"]}
		semel.Upsert("orders", key, values, semel.Newer("version", order["version"]))
		return nil
	})
}

func main() {}
