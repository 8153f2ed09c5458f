// Package export_wit_world is what the generated bindings call. Package semel fills it in, as the
// bindings cannot import a package that imports them.
package export_wit_world

import (
	events "semel/internal/semel_handler_events"

	types "go.bytecodealliance.org/pkg/wit/types"
)

var (
	Subscribe func() events.Subscription
	Handle    func(events.Event) types.Result[types.Unit, string]
)
