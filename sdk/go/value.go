package semel

import (
	"database/sql/driver"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"
	"unicode/utf8"

	db "semel/internal/semel_handler_db"
)

// mustLower is like lower, but panics. An ignored error would commit the event without this write.
func mustLower(column string, value any) db.Value {
	lowered, err := lower(value)
	if err != nil {
		panic(fmt.Errorf("column %s: %w", column, err))
	}
	return lowered
}

// lower turns a Go value into the contract's. Nothing is rounded.
func lower(value any) (db.Value, error) {
	if plain, ok := value.(string); ok {
		return text(plain)
	}
	reflected := reflect.ValueOf(value)
	switch reflected.Kind() {
	case reflect.Invalid:
		return db.MakeValueNull(), nil
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if reflected.IsNil() {
			return db.MakeValueNull(), nil
		}
	}
	switch value := value.(type) {
	case json.Number:
		if value == "" {
			return db.Value{}, errors.New("the number is empty: is it missing from the payload?")
		}
		if integer, err := value.Int64(); err == nil {
			return db.MakeValueInteger(integer), nil
		}
		return text(value.String())
	case Rule:
		return db.Value{}, value.misplaced()
	case json.RawMessage:
		return document(value)
	case *time.Time:
		return lower(*value)
	case time.Time:
		if value.Nanosecond()%1000 != 0 {
			return text(value.Format(time.RFC3339Nano))
		}
		return db.MakeValueTime(value.UnixMicro()), nil
	case driver.Valuer:
		plain, err := value.Value()
		if err != nil {
			return db.Value{}, err
		}
		return lower(plain)
	case encoding.TextMarshaler:
		spelling, err := value.MarshalText()
		if err != nil {
			return db.Value{}, err
		}
		return text(string(spelling))
	}
	return lowerByKind(reflected)
}

func lowerByKind(value reflect.Value) (db.Value, error) {
	switch kind := value.Kind(); {
	case kind == reflect.Pointer:
		return lower(value.Elem().Interface())
	case kind == reflect.Bool:
		return db.MakeValueBoolean(value.Bool()), nil
	case kind == reflect.String:
		return text(value.String())
	case value.CanInt():
		return db.MakeValueInteger(value.Int()), nil
	case value.CanUint():
		return lower(json.Number(strconv.FormatUint(value.Uint(), 10)))
	case value.CanFloat():
		return db.MakeValueFloat(value.Float()), nil
	case kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
		return db.MakeValueBytes(value.Bytes()), nil
	}
	// The value is taken by address, as a type such as big.Int has its methods on the pointer.
	addressed := reflect.New(value.Type())
	addressed.Elem().Set(value)
	if marshaler, ok := addressed.Interface().(encoding.TextMarshaler); ok {
		return lower(marshaler)
	}
	return document(addressed.Interface())
}

func text(value string) (db.Value, error) {
	if !utf8.ValidString(value) {
		return db.Value{}, errors.New("the string is not UTF-8: pass it as []byte")
	}
	return db.MakeValueText(value), nil
}

func document(value any) (db.Value, error) {
	encoded, err := json.Marshal(value)
	return db.MakeValueJson(string(encoded)), err
}
