// Package memory allocates what the host and the handler pass to each other.
//
// The generated bindings pin each string and list with a [runtime.Pinner], which takes a fifth of a
// usual event's time. Go never moves an object on the heap, so it is enough to keep it alive.
package memory

import "unsafe"

// Pinner stands in for [runtime.Pinner] in the bindings of the writes.
type Pinner struct{ alive []unsafe.Pointer }

// Pin keeps an object on the heap and alive until [Pinner.Unpin].
func (pinner *Pinner) Pin(pointer unsafe.Pointer) {
	if pinner.alive == nil {
		pinner.alive = make([]unsafe.Pointer, 0, 32)
	}
	pinner.alive = append(pinner.alive, pointer)
}

// Unpin lets go of the pinned objects.
func (pinner *Pinner) Unpin() { pinner.alive = nil }

// Allocate returns pinned memory that suits any alignment.
func Allocate(pinner *Pinner, size, _ uintptr) unsafe.Pointer {
	pointer := unsafe.Pointer(unsafe.SliceData(make([]uint64, (size+7)/8)))
	pinner.Pin(pointer)
	return pointer
}

// spare is the unused end of a block for the parts of events. No part of it is used twice, as a
// handler may keep an event's strings.
var spare []uint64

const blockWords = 4 << 10

func init() { Refill() }

// Refill starts a new block if little is left. Call it only when the event has been read, as its
// parts are not alive before that.
func Refill() {
	if len(spare) < blockWords/8 {
		spare = make([]uint64, blockWords)
	}
}

//go:linkname usualRealloc go.bytecodealliance.org/pkg/wit/runtime.cabiRealloc
func usualRealloc(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer

// eventRealloc is what the host calls for each part of an event, in preference to `cabi_realloc`.
//
//go:wasmexport cabi_export_realloc
func eventRealloc(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer {
	words := (size + 7) / 8
	// One word always stays, so that `spare` still points into the block.
	if old != nil || size == 0 || words >= uintptr(len(spare)) {
		return usualRealloc(old, oldSize, align, size)
	}
	pointer := unsafe.Pointer(&spare[0])
	spare = spare[words:]
	return pointer
}
