// Package semel writes semel handlers in Go.
//
// In an init function, call [Subscribe] and register a function per kind of event with [On].
// Record writes with [Upsert], [Insert] and [Update]. The host commits them once the function
// returns nil.
package semel

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	exports "semel/internal/export_wit_world"
	"semel/internal/memory"
	"semel/internal/seed"
	events "semel/internal/semel_handler_events"
	host "semel/internal/semel_handler_host"
	_ "semel/internal/wit_exports"

	types "go.bytecodealliance.org/pkg/wit/types"
)

// Topics are the Kafka topics that a plugin reads.
type Topics []string

// Tables are the only tables that a plugin may write.
type Tables []string

var (
	listeners = map[string]func(Event) error{}
	otherwise func(Event) error
)

func init() {
	exports.Handle = handle
	exports.Subscribe = func() events.Subscription {
		panic("call semel.Subscribe in an init function: main is never run")
	}
}

// Subscribe names the plugin's consumer group, topics and tables.
func Subscribe(group string, topics Topics, tables Tables) {
	exports.Subscribe = func() events.Subscription {
		return events.Subscription{Group: group, Topics: topics, Tables: tables}
	}
}

// On registers a function for one kind of event. It receives the payload, decoded as JSON.
func On[T any](kind string, listener func(event Event, payload T) error) {
	if listeners[kind] != nil {
		panic("two functions are registered for " + kind)
	}
	prepareDecoding[T]()
	listeners[kind] = func(event Event) error {
		var payload T
		if err := event.JSON(&payload); err != nil {
			return err
		}
		return listener(event, payload)
	}
}

// Otherwise registers a function for every other event. Without one, they are ignored.
func Otherwise(listener func(event Event) error) {
	if otherwise != nil {
		panic("two functions are registered for other events")
	}
	otherwise = listener
}

func handle(raw events.Event) types.Result[types.Unit, string] {
	seed.Ensure()
	memory.Refill()
	if err := dispatch(lift(raw)); err != nil {
		return types.Err[types.Unit](strings.ToValidUTF8(err.Error(), "?"))
	}
	return types.Ok[types.Unit, string](types.Unit{})
}

func dispatch(event Event) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v%s", cause, projectLine())
		}
	}()
	if listener := listeners[event.Kind]; listener != nil {
		return listener(event)
	}
	if otherwise != nil {
		return otherwise(event)
	}
	return nil
}

// projectLine is the innermost line of the project's own code on the stack.
func projectLine() string {
	build, ok := debug.ReadBuildInfo()
	for depth := 0; ok; depth++ {
		var path string
		var line int
		_, path, line, ok = runtime.Caller(depth)
		if file, own := strings.CutPrefix(path, build.Main.Path+"/"); own {
			return fmt.Sprintf(" (%s:%d)", file, line)
		}
	}
	return ""
}

// DeriveID returns a UUID that depends only on the event's id and name.
func DeriveID(name string) string {
	return host.DeriveId(name)
}

// Setting returns a setting that the operator gave this plugin.
func Setting(name string) (value string, ok bool) {
	setting := host.Setting(name)
	return setting.SomeOr(""), setting.IsSome()
}

// Level is the severity of a line in the host's log.
type Level uint8

// The levels, from the least severe.
const (
	Debug = Level(host.LevelDebug)
	Info  = Level(host.LevelInfo)
	Warn  = Level(host.LevelWarn)
	Error = Level(host.LevelError)
)

// Log writes a line to the host's log.
func Log(level Level, message string) {
	host.Log(uint8(level), strings.ToValidUTF8(message, "?"))
}
