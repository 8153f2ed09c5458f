package semel

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"time"
)

// Event is one business event.
type Event struct {
	ID string
	// Kind is the event's type, or empty where the producer gave none.
	Kind  string
	Topic string
	Key   []byte
	// Payload is the body with its envelope removed, or nil for a tombstone.
	Payload []byte
	Headers []Header
	// Attributes are what else the envelope said, such as a CloudEvent's subject.
	Attributes map[string]string
	// Time is the time that the producer stated, or else the record's own, in UTC.
	Time time.Time
}

// Header is one header of a Kafka record.
type Header struct {
	Name  string
	Value []byte
}

// Header returns the value of the last header with this name, or nil.
func (event Event) Header(name string) []byte {
	for _, header := range slices.Backward(event.Headers) {
		if header.Name == name {
			return header.Value
		}
	}
	return nil
}

// JSON decodes the payload into target. A number that lands in an interface is a [json.Number].
func (event Event) JSON(target any) error {
	if event.Payload == nil {
		return Errorf("the event is a tombstone: it has no payload to decode")
	}
	decoder := json.NewDecoder(bytes.NewReader(event.Payload))
	decoder.UseNumber()
	if err := decoder.Decode(target); err != nil {
		return Errorf("cannot decode the payload: %w", err)
	}
	if _, err := decoder.Token(); err != io.EOF {
		return Errorf("cannot decode the payload: more follows its JSON value")
	}
	return nil
}
