package semel

import (
	"slices"
	"strings"

	db "semel/internal/semel_handler_db"
)

// Row maps columns to values. A value is nil, a boolean, number, string or []byte, a [time.Time],
// a [json.Number], a [driver.Valuer] or an [encoding.TextMarshaler], or a pointer to one of
// these. Any other map, slice or struct is written as JSON. Among the values of a write, a value
// may be wrapped in a [Rule].
type Row = map[string]any

// Fallback is what happens when a write does not apply.
type Fallback uint8

const (
	// Ignore leaves out this write alone.
	Ignore = Fallback(db.FallbackIgnore)
	// SkipEvent writes nothing, and counts the event as processed.
	SkipEvent = Fallback(db.FallbackSkipEvent)
	// RetryEvent writes nothing, and tries the event again later.
	RetryEvent = Fallback(db.FallbackRetryEvent)
	// RejectEvent writes nothing, and makes the event a dead letter.
	RejectEvent = Fallback(db.FallbackRejectEvent)
)

// String returns the fallback's name in the contract, such as "skip-event".
func (fallback Fallback) String() string {
	return [...]string{"ignore", "skip-event", "retry-event", "reject-event"}[fallback]
}

// Upsert inserts the row, or sets values in the existing one where every condition holds.
func Upsert(table string, key, values Row, options ...UpsertOption) {
	write := write{values: assignments(values)}
	for _, option := range options {
		option.applyToUpsert(&write)
	}
	onConflict := db.MakeOnConflictOverwrite()
	if len(write.conditions) > 0 {
		onConflict = db.MakeOnConflictOverwriteIf(write.conditions)
	}
	upsert(table, fields(key), write.values, write.initial, onConflict)
}

// Insert inserts the row. An existing one is kept, and by default the event goes on.
func Insert(table string, key, values Row, options ...InsertOption) {
	write := write{fallback: Ignore}
	for _, option := range options {
		option.applyToInsert(&write)
	}
	upsert(table, fields(key), assignments(values), nil, db.MakeOnConflictKeep(uint8(write.fallback)))
}

// Update sets values in an existing row where every condition holds. By default the event waits
// until there is such a row.
func Update(table string, key, values Row, options ...UpdateOption) {
	write := write{values: assignments(values), fallback: RetryEvent}
	for _, option := range options {
		option.applyToUpdate(&write)
	}
	updateIf(table, fields(key), write.conditions, write.values, uint8(write.fallback))
}

type write struct {
	values     []db.Assignment
	initial    []db.Field
	conditions []db.Condition
	fallback   Fallback
}

// fields sorts the columns, so that writes of one shape look alike to the host.
func fields(row Row) []db.Field {
	lowered := make([]db.Field, 0, len(row))
	for column := range row {
		lowered = append(lowered, db.Field{Column: column})
	}
	slices.SortFunc(lowered, func(a, b db.Field) int { return strings.Compare(a.Column, b.Column) })
	for index, field := range lowered {
		lowered[index].Value = mustLower(field.Column, row[field.Column])
	}
	return lowered
}

// assignments is like fields, for the one place where a value may have a rule.
func assignments(row Row) []db.Assignment {
	lowered := make([]db.Assignment, 0, len(row))
	for column := range row {
		lowered = append(lowered, db.Assignment{Column: column})
	}
	slices.SortFunc(lowered, func(a, b db.Assignment) int { return strings.Compare(a.Column, b.Column) })
	for index := range lowered {
		target := &lowered[index]
		value := row[target.Column]
		if rule, ok := value.(Rule); ok {
			target.Rule, value = rule.code(), rule.Value
		}
		target.Value = mustLower(target.Column, value)
	}
	return lowered
}

// UpsertOption is a [Condition] or [Initial].
type UpsertOption interface{ applyToUpsert(*write) }

// InsertOption is [IfExists].
type InsertOption interface{ applyToInsert(*write) }

// UpdateOption is a [Condition] or [IfAbsent].
type UpdateOption interface{ applyToUpdate(*write) }

// Initial holds the columns that are set only when the row is inserted.
type Initial Row

// IfExists says what happens when [Insert] finds the row.
type IfExists Fallback

// IfAbsent says what happens when [Update] finds no row.
type IfAbsent Fallback

// Condition is a test of the stored row. The first to fail decides what happens.
type Condition struct {
	test db.Condition
	sets []db.Assignment
}

func (row Initial) applyToUpsert(w *write)       { w.initial = append(w.initial, fields(row)...) }
func (fallback IfExists) applyToInsert(w *write) { w.fallback = Fallback(fallback) }
func (fallback IfAbsent) applyToUpdate(w *write) { w.fallback = Fallback(fallback) }
func (c Condition) applyToUpsert(w *write)       { c.applyToUpdate(w) }

func (c Condition) applyToUpdate(w *write) {
	w.conditions = append(w.conditions, c.test)
	w.values = append(w.values, c.sets...)
}

// Newer sets a version or a time, and skips the event unless the stored one is less.
// [Condition.Otherwise] gives it another fallback.
func Newer(column string, value any) Condition {
	condition := Column(column).LessThan(value, SkipEvent)
	condition.sets = []db.Assignment{{Column: column, Value: mustLower(column, value)}}
	return condition
}

// Otherwise returns the condition with another fallback, as in Newer("version", 2).Otherwise(Ignore).
func (c Condition) Otherwise(fallback Fallback) Condition {
	c.test.Otherwise = uint8(fallback)
	return c
}

// Column makes tests of a stored column. Null equals null, and sorts before every other value.
type Column string

// Equals holds where the stored value is value.
func (c Column) Equals(value any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonEquals(c.lower(value)), otherwise)
}

// NotEquals holds where the stored value is not value.
func (c Column) NotEquals(value any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonNotEquals(c.lower(value)), otherwise)
}

// LessThan holds where the stored value is less than value.
func (c Column) LessThan(value any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonLessThan(c.lower(value)), otherwise)
}

// AtMost holds where the stored value is no greater than value.
func (c Column) AtMost(value any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonAtMost(c.lower(value)), otherwise)
}

// GreaterThan holds where the stored value is greater than value.
func (c Column) GreaterThan(value any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonGreaterThan(c.lower(value)), otherwise)
}

// AtLeast holds where the stored value is no less than value.
func (c Column) AtLeast(value any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonAtLeast(c.lower(value)), otherwise)
}

// OneOf holds where the stored value is among values.
func (c Column) OneOf(values []any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonOneOf(c.lowerEach(values)), otherwise)
}

// NoneOf holds where the stored value is not among values.
func (c Column) NoneOf(values []any, otherwise Fallback) Condition {
	return c.test(db.MakeComparisonNoneOf(c.lowerEach(values)), otherwise)
}

func (c Column) test(comparison db.Comparison, otherwise Fallback) Condition {
	return Condition{test: db.Condition{Column: string(c), Comparison: comparison, Otherwise: uint8(otherwise)}}
}

func (c Column) lower(value any) db.Value {
	return mustLower(string(c), value)
}

func (c Column) lowerEach(values []any) []db.Value {
	lowered := make([]db.Value, len(values))
	for index, value := range values {
		lowered[index] = c.lower(value)
	}
	return lowered
}
