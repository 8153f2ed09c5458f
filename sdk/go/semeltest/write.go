package semeltest

import (
	"bytes"
	"time"

	"semel"
	db "semel/internal/semel_handler_db"
)

// Write is one write of a handler. A part that is empty is nil.
//
// Its values are as the host receives them: nil, or a bool, int, float64, string, []byte, [JSON] or
// time.Time in UTC. A decimal is a string. In Values, each may be wrapped in a [semel.Rule].
type Write struct {
	// Action is "upsert", "insert" or "update".
	Action               string
	Table                string
	Key, Values, Initial semel.Row
	Conditions           []Condition
	// Fallback applies if an insert finds the row, or an update finds none. An upsert has none.
	Fallback semel.Fallback
}

// Condition is a test of the stored row. [semel.Newer] gives one with "less-than".
type Condition struct {
	Column string
	// Comparison is "equals", "not-equals", "less-than", "at-most", "greater-than" or "at-least", or
	// else "one-of" or "none-of", whose Value is a []any.
	Comparison string
	Value      any
	Otherwise  semel.Fallback
}

// JSON is the text of a JSON value. In a write it has no spaces, and the keys of a map are sorted.
type JSON string

var rules = map[db.Rule]func(any) semel.Rule{
	db.RuleGreatest: semel.Greatest,
	db.RuleLeast:    semel.Least,
	db.RuleFirst:    semel.First,
	db.RuleMerge:    semel.Merge,
	db.RuleUnion:    semel.Union,
}

func plainFields(fields []db.Field) semel.Row {
	if len(fields) == 0 {
		return nil
	}
	row := semel.Row{}
	for _, field := range fields {
		put(row, field.Column, plain(field.Value))
	}
	return row
}

func plainAssignments(assignments []db.Assignment) semel.Row {
	if len(assignments) == 0 {
		return nil
	}
	row := semel.Row{}
	for _, assignment := range assignments {
		value := plain(assignment.Value)
		if rule := rules[assignment.Rule]; rule != nil {
			value = rule(value)
		}
		put(row, assignment.Column, value)
	}
	return row
}

// put fails the event at a column that is named twice, as the host does. A map would hide it.
func put(row semel.Row, column string, value any) {
	if _, isTaken := row[column]; isTaken {
		panic("column " + column + " is named twice in one write")
	}
	row[column] = value
}

func plainConditions(conditions []db.Condition) (plains []Condition) {
	for _, condition := range conditions {
		name, value := plainComparison(condition.Comparison)
		plains = append(plains, Condition{condition.Column, name, value, semel.Fallback(condition.Otherwise)})
	}
	return plains
}

func plainComparison(comparison db.Comparison) (name string, value any) {
	switch comparison.Tag() {
	case db.ComparisonEquals:
		return "equals", plain(comparison.Equals())
	case db.ComparisonNotEquals:
		return "not-equals", plain(comparison.NotEquals())
	case db.ComparisonLessThan:
		return "less-than", plain(comparison.LessThan())
	case db.ComparisonAtMost:
		return "at-most", plain(comparison.AtMost())
	case db.ComparisonGreaterThan:
		return "greater-than", plain(comparison.GreaterThan())
	case db.ComparisonAtLeast:
		return "at-least", plain(comparison.AtLeast())
	case db.ComparisonOneOf:
		return "one-of", plainEach(comparison.OneOf())
	}
	return "none-of", plainEach(comparison.NoneOf())
}

func plainEach(values []db.Value) []any {
	plains := make([]any, len(values))
	for index, value := range values {
		plains[index] = plain(value)
	}
	return plains
}

func plain(value db.Value) any {
	switch value.Tag() {
	case db.ValueBoolean:
		return value.Boolean()
	case db.ValueInteger:
		// An int equals a literal in a test. Only a 32-bit machine needs more.
		if integer := value.Integer(); int64(int(integer)) == integer {
			return int(integer)
		}
		return value.Integer()
	case db.ValueFloat:
		return value.Float()
	case db.ValueText:
		return value.Text()
	case db.ValueBytes:
		return bytes.Clone(value.Bytes())
	case db.ValueJson:
		return JSON(value.Json())
	case db.ValueTime:
		return time.UnixMicro(value.Time()).UTC()
	}
	return nil
}
