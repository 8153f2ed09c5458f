// Package semel writes semel handlers in Go.
//
// In an init function, call [Subscribe] and register a function per kind of event with [On].
// Record writes with [Upsert], [Insert] and [Update]. The host commits them once the function
// returns nil. Package semel/semeltest calls a handler from a unit test.
package semel

import (
	"cmp"
	"strings"

	events "semel/internal/semel_handler_events"
)

// Topics are the Kafka topics that a plugin reads.
type Topics []string

// Tables are the only tables that a plugin may write.
type Tables []string

// route leads an event to a function of the project.
type route struct {
	call func(Event) error
	// function is what the project registered, and registration is where it did so.
	function     any
	registration stack
}

var (
	subscription *events.Subscription
	routes       = map[string]*route{}
	otherwise    *route
)

// Subscribe names the plugin's consumer group, topics and tables.
func Subscribe(group string, topics Topics, tables Tables) {
	subscription = &events.Subscription{Group: group, Topics: topics, Tables: tables}
}

func subscribed() events.Subscription {
	if subscription == nil {
		panic("call semel.Subscribe in an init function: main is never run")
	}
	return *subscription
}

// On registers a function for one kind of event. It receives the payload, decoded as JSON.
func On[T any](kind string, listener func(event Event, payload T) error) {
	if routes[kind] != nil {
		panic("two functions are registered for " + kind)
	}
	prepareDecoding[T]()
	registration := callers()
	call := func(event Event) error {
		var payload T
		if err := event.JSON(&payload); err != nil {
			return &locatedError{err, registration}
		}
		return listener(event, payload)
	}
	routes[kind] = &route{call, listener, registration}
}

// Otherwise registers a function for every other event. Without one, they are ignored.
func Otherwise(listener func(event Event) error) {
	if otherwise != nil {
		panic("two functions are registered for other events")
	}
	if listener != nil {
		otherwise = &route{listener, listener, callers()}
	}
}

// routeFor returns nil for an event that is ignored.
func routeFor(event Event) *route {
	return cmp.Or(routes[event.Kind], otherwise)
}

// dispatch calls the function for the event. Its error is the dead letter's reason.
func dispatch(event Event) (err error) {
	route := routeFor(event)
	if route == nil {
		return nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = route.explain(Errorf("panic: %v", cause))
		}
	}()
	if err := route.call(event); err != nil {
		return route.explain(err)
	}
	return nil
}

// DeriveID returns a UUID that depends only on the event's id and name.
func DeriveID(name string) string {
	return deriveID(name)
}

// Setting returns a setting that the operator gave this plugin.
func Setting(name string) (value string, ok bool) {
	return setting(name)
}

// Level is the severity of a line in the host's log.
type Level uint8

// The levels, from the least severe.
const (
	Debug Level = iota
	Info
	Warn
	Error
)

// Log writes a line to the host's log.
func Log(level Level, message string) {
	log(level, strings.ToValidUTF8(message, "?"))
}
