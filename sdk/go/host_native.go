//go:build !wasm

package semel

import (
	"fmt"
	"os"

	"semel/internal/native"
	db "semel/internal/semel_handler_db"
)

// These are the calls to the host in a unit test. host_wasm.go has those of a plugin.

func init() {
	native.Subscription = subscribed
	native.Dispatch = func(event any) error { return dispatch(event.(Event)) }
}

func upsert(table string, key []db.Field, values []db.Assignment, initial []db.Field, on db.OnConflict) {
	native.Current().Upsert(table, key, values, initial, on)
}

func updateIf(table string, key []db.Field, when []db.Condition, values []db.Assignment, on db.Fallback) {
	native.Current().UpdateIf(table, key, when, values, on)
}

func deriveID(name string) string {
	return native.Current().DeriveID(name)
}

func setting(name string) (string, bool) {
	return native.Setting(name)
}

func log(level Level, message string) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", [...]string{"debug", "info", "warn", "error"}[level], message)
}
