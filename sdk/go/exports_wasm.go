package semel

import (
	"slices"
	"strings"
	"time"

	exports "semel/internal/export_wit_world"
	"semel/internal/memory"
	"semel/internal/seed"
	events "semel/internal/semel_handler_events"
	_ "semel/internal/wit_exports"

	types "go.bytecodealliance.org/pkg/wit/types"
)

func init() {
	exports.Subscribe = subscribed
	exports.Handle = handle
}

func handle(raw events.Event) types.Result[types.Unit, string] {
	seed.Ensure()
	memory.Refill()
	if err := dispatchAndSettle(lift(raw)); err != nil {
		return types.Err[types.Unit](strings.ToValidUTF8(err.Error(), "?"))
	}
	return types.Ok[types.Unit, string](types.Unit{})
}

func lift(raw events.Event) Event {
	event := Event{
		ID:         raw.Id,
		Kind:       raw.Kind.SomeOr(""),
		Topic:      raw.Topic,
		Key:        nilIfNone(raw.Key),
		Payload:    nilIfNone(raw.Payload),
		Attributes: make(map[string]string, len(raw.Attributes)),
		Time:       time.UnixMicro(raw.OccurredAt).UTC(),
	}
	event.Headers = slices.Grow(event.Headers, len(raw.Headers))
	for _, header := range raw.Headers {
		event.Headers = append(event.Headers, Header{header.Name, nilIfNone(header.Value)})
	}
	for _, attribute := range raw.Attributes {
		event.Attributes[attribute.F0] = attribute.F1
	}
	return event
}

// nilIfNone keeps absent and empty apart: the bindings give nil for an empty list.
func nilIfNone(option types.Option[[]byte]) []byte {
	if option.IsSome() && len(option.Some()) == 0 {
		return []byte{}
	}
	return option.SomeOr(nil)
}
