// Package native joins package semel to package semeltest, which takes the host's place in a unit test.
package native

import (
	"sync"
	"sync/atomic"

	db "semel/internal/semel_handler_db"
	events "semel/internal/semel_handler_events"
)

// Package semel fills these in, as it cannot be imported here.
var (
	Subscription func() events.Subscription
	Dispatch     func(event any) error
)

// Host answers a handler's calls during one event.
type Host interface {
	Upsert(table string, key []db.Field, values []db.Assignment, initial []db.Field, on db.OnConflict)
	UpdateIf(table string, key []db.Field, when []db.Condition, values []db.Assignment, on db.Fallback)
	DeriveID(name string) string
}

type call struct {
	host     Host
	settings map[string]string
}

var (
	// A write does not say which event it belongs to, so the events of parallel tests take turns.
	turn    sync.Mutex
	current atomic.Pointer[call]
)

// Run gives the handler a semel.Event, with this host and these settings.
func Run(event any, host Host, settings map[string]string) error {
	turn.Lock()
	defer turn.Unlock()
	checkAgainstStart(settings)
	current.Store(&call{host, settings})
	defer current.Store(nil)
	return Dispatch(event)
}

// Current returns the host of the event that is being handled.
func Current() Host {
	call := current.Load()
	if call == nil {
		panic("no event is being handled: call the handler through semeltest.Handle, and let it wait " +
			"for its goroutines")
	}
	return call.host
}
