package semeltest

import (
	"crypto/sha1"
	"fmt"
	"sync"

	"semel"
	db "semel/internal/semel_handler_db"
)

// recorder takes the host's place for one event.
type recorder struct {
	eventID string
	// lock guards writes, as a handler's goroutines run on several threads here.
	lock   sync.Mutex
	writes []Write
}

func (r *recorder) Upsert(
	table string, key []db.Field, values []db.Assignment, initial []db.Field, on db.OnConflict,
) {
	write := Write{Action: "upsert", Table: table, Initial: plainFields(initial)}
	switch on.Tag() {
	case db.OnConflictOverwriteIf:
		write.Conditions = plainConditions(on.OverwriteIf())
	case db.OnConflictKeep:
		write.Action, write.Fallback = "insert", semel.Fallback(on.Keep())
	}
	r.add(write, key, values)
}

func (r *recorder) UpdateIf(
	table string, key []db.Field, when []db.Condition, values []db.Assignment, on db.Fallback,
) {
	write := Write{Action: "update", Table: table, Fallback: semel.Fallback(on)}
	write.Conditions = plainConditions(when)
	r.add(write, key, values)
}

func (r *recorder) add(write Write, key []db.Field, values []db.Assignment) {
	write.Key, write.Values = plainFields(key), plainAssignments(values)
	r.lock.Lock()
	defer r.lock.Unlock()
	r.writes = append(r.writes, write)
}

// namespace is the UUID from which the host derives all others.
const namespace = "\x6f\x0c\x2b\x1e\x5d\x3a\x4c\x87\x9b\x41\x73\x65\x6d\x65\x6c\x00"

func (r *recorder) DeriveID(name string) string {
	id := uuid5(uuid5(namespace, r.eventID), name)
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// uuid5 returns the 16 bytes of a name-based UUID.
func uuid5(namespace, name string) string {
	hash := sha1.Sum([]byte(namespace + name))
	hash[6] = hash[6]&0x0f | 0x50
	hash[8] = hash[8]&0x3f | 0x80
	return string(hash[:16])
}
