package semel

import (
	"fmt"

	db "semel/internal/semel_handler_db"
)

// Rule is a value, with the way in which it meets the stored one. [Greatest], [Least], [First],
// [Merge] and [Union] make one. It stands for a whole column among the values of a write, and fails
// the event anywhere else.
type Rule struct {
	Name  string
	Value any
}

// Greatest keeps the greater of value and the stored one. A null on either side gives the other.
func Greatest(value any) Rule { return Rule{"greatest", value} }

// Least keeps the lesser of value and the stored one. A null on either side gives the other.
func Least(value any) Rule { return Rule{"least", value} }

// First keeps the stored value, unless that is null.
func First(value any) Rule { return Rule{"first", value} }

// Merge applies a JSON merge patch (RFC 7396), such as a map or a json.RawMessage, to a JSON column.
func Merge(patch any) Rule { return Rule{"merge", patch} }

// Union adds those elements of a slice that an array column lacks.
func Union(elements any) Rule { return Rule{"union", elements} }

// MarshalJSON always fails, so that a rule inside a JSON value is not stored as data.
func (rule Rule) MarshalJSON() ([]byte, error) {
	return nil, rule.misplaced()
}

func (rule Rule) misplaced() error {
	return fmt.Errorf("the rule %s can only wrap a whole column among the values of a write: "+
		"pass a plain value here", rule.Name)
}

func (rule Rule) code() db.Rule {
	switch rule.Name {
	case "greatest":
		return db.RuleGreatest
	case "least":
		return db.RuleLeast
	case "first":
		return db.RuleFirst
	case "merge":
		return db.RuleMerge
	case "union":
		return db.RuleUnion
	}
	panic(fmt.Sprintf("there is no rule %q: call Greatest, Least, First, Merge or Union", rule.Name))
}
