package semel

import (
	"encoding/json"
	"reflect"
	"runtime"
)

// Whatever start-up leaves undone, each event does again, since it starts from a snapshot. The
// functions here do such work beforehand. None of them runs the project's code.

// allocated keeps the compiler from leaving out an allocation.
var allocated any

func init() {
	// The allocator then has a span ready for each small size, with and without pointers.
	for words := 1; words <= 256; words += 1 + words/16 {
		allocated = make([]uintptr, words)
		allocated = make([]*byte, words)
	}
	allocated = nil
	growStack()

	// The runtime looks up once for each type whether it has an interface's methods.
	var sample struct{ Number json.Number }
	_ = Event{Payload: []byte(`{"Number": 1}`)}.JSON(&sample)
	assignments(Row{"a": sample.Number, "b": new(string), "c": 1, "d": int64(1), "e": 0.5, "f": true})
}

// growStack spares each event the copying of a stack that starts small.
//
//go:noinline
func growStack() {
	var frame [24 << 10]byte
	runtime.KeepAlive(&frame)
}

// prepareDecoding makes encoding/json study a payload's type, which it does once for each.
func prepareDecoding[T any]() {
	var payload T
	_, decodesItself := any(&payload).(json.Unmarshaler)
	if !decodesItself && reflect.TypeFor[T]().Kind() == reflect.Struct {
		// An empty object sets no field, and an error would come again with each event.
		_ = Event{Payload: []byte("{}")}.JSON(&payload)
	}
}
