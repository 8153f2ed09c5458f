package main

import (
	"reflect"
	"testing"

	"semel"
	"semel/semeltest"
)

func TestSavedOrderIsWrittenUnlessItIsStale(t *testing.T) {
	writes, err := semeltest.Handle(semeltest.Event{
		Kind:    "OrderSaved",
		Payload: `{"id": "order-1", "version": 2, "total": 59.90}`,
	})
	if err != nil {
		t.Fatal(err)
	}
	want := []semeltest.Write{{
		Action: "upsert",
		Table:  "orders",
		Key:    semel.Row{"id": "order-1"},
		Values: semel.Row{"total": "59.90", "version": 2},
		Conditions: []semeltest.Condition{
			{Column: "version", Comparison: "less-than", Value: 2, Otherwise: semel.SkipEvent},
		},
	}}
	if !reflect.DeepEqual(writes, want) {
		t.Errorf("\n got %#v\nwant %#v", writes, want)
	}
}
