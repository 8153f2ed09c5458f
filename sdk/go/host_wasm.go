package semel

import (
	db "semel/internal/semel_handler_db"
	host "semel/internal/semel_handler_host"
)

// These are the calls to the host in a plugin. host_native.go has those of a unit test.

func upsert(table string, key []db.Field, values []db.Assignment, initial []db.Field, on db.OnConflict) {
	noteLateWrite()
	db.Upsert(table, key, values, initial, on)
}

func updateIf(table string, key []db.Field, when []db.Condition, values []db.Assignment, on db.Fallback) {
	noteLateWrite()
	db.UpdateIf(table, key, when, values, on)
}

func deriveID(name string) string {
	return host.DeriveId(name)
}

func setting(name string) (string, bool) {
	value := host.Setting(name)
	return value.SomeOr(""), value.IsSome()
}

func log(level Level, message string) {
	host.Log(uint8(level), message)
}
