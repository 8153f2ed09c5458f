// Package semeltest calls a handler from a unit test, with no WebAssembly and no database.
//
// Pass an [Event] to [Handle], and compare the writes that it returns with [reflect.DeepEqual].
package semeltest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"semel"
	"semel/internal/native"
)

// A plugin's local time is UTC, whatever the machine's is.
func init() { time.Local = time.UTC }

// Event describes an event for [Handle]. Every field may be left out.
type Event struct {
	Kind string
	// Payload is taken as it is if it is a string, [JSON] or []byte, and nil makes a tombstone. Any
	// other value is encoded as JSON.
	Payload any
	// ID is "event-1" by default.
	ID string
	// Topic is by default the first that the handler subscribes to.
	Topic string
	Key   []byte
	// Time is 2026-01-01T00:00:00Z by default.
	Time       time.Time
	Headers    []semel.Header
	Attributes map[string]string
	// Settings are what [semel.Setting] returns, besides those in testdata/settings.json.
	Settings map[string]string
}

// Handle calls the function that is registered for the event, and returns its writes in order. If it
// fails or panics, there are no writes, and the error reads as the dead letter's reason would.
// Parallel tests may call Handle.
func Handle(event Event) ([]Write, error) {
	given := event.withDefaults()
	host := &recorder{eventID: given.ID}
	if err := native.Run(given, host, event.Settings); err != nil {
		return nil, err
	}
	return host.writes, nil
}

func (event Event) withDefaults() semel.Event {
	if topics := native.Subscription().Topics; event.Topic == "" && len(topics) > 0 {
		event.Topic = topics[0]
	}
	if event.Time.IsZero() {
		event.Time = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	attributes := map[string]string{}
	maps.Copy(attributes, event.Attributes)
	return semel.Event{
		ID:         cmp.Or(event.ID, "event-1"),
		Kind:       event.Kind,
		Topic:      event.Topic,
		Key:        bytes.Clone(event.Key),
		Payload:    encode(event.Payload),
		Headers:    event.Headers,
		Attributes: attributes,
		Time:       time.UnixMicro(event.Time.UnixMicro()).UTC(),
	}
}

func encode(payload any) []byte {
	switch payload := payload.(type) {
	case nil:
		return nil
	case []byte:
		return bytes.Clone(payload)
	case string:
		return []byte(payload)
	case JSON:
		return []byte(payload)
	}
	encoded, err := json.Marshal(payload)
	if err != nil {
		// As an error, this could pass for the one that the test expects of the handler.
		panic(fmt.Sprintf("cannot encode the test's payload as JSON: %v", err))
	}
	return encoded
}
