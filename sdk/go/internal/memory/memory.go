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
