package memory

import "unsafe"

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
