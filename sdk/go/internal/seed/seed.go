//go:build !semel_seed_at_start && !go1.28

// Package seed lets the host take a snapshot after start-up, without freezing a random seed in it.
//
// Go's runtime asks for random bytes as it starts, which would tie its start-up to one event. With
// this package it starts from a fixed seed, and takes the real one when that is first needed.
// Start-up code that draws a number from math/rand needs it at once, and the host then sees that.
//
// This relies on the runtime's internals, so it is built only for versions of Go that were checked.
package seed

import (
	rand1 "math/rand"
	rand2 "math/rand/v2"
	"sync/atomic"
	"unsafe"
)

// The runtime starts from these bytes, as it would from those that a kernel gives a process.
//
//go:linkname startupRand runtime.startupRand
var startupRand = []byte("the same for every start")

//go:linkname globalRand runtime.globalRand
var globalRand struct {
	_      [344]byte
	seeded bool
}

//go:linkname mainThread runtime.m0
var mainThread byte

//go:linkname seedProcess runtime.randinit
func seedProcess()

//go:linkname seedThread runtime.mrandinit
func seedThread(thread unsafe.Pointer)

//go:linkname draw runtime.rand
func draw() uint64

//go:linkname generator1 math/rand.globalRandGenerator
var generator1 atomic.Pointer[rand1.Rand]

//go:linkname generator2 math/rand/v2.globalRand
var generator2 *rand2.Rand

var isSeeded bool

func init() {
	generator1.Store(rand1.New(source{}))
	generator2 = rand2.New(source{})
}

// Ensure seeds the runtime from the host's random bytes, unless that has been done.
func Ensure() {
	if !isSeeded {
		isSeeded, globalRand.seeded = true, false
		seedProcess()
		seedThread(unsafe.Pointer(&mainThread))
	}
}

// source is what the top-level functions of math/rand and math/rand/v2 draw from.
type source struct{}

func (source) Uint64() uint64 {
	Ensure()
	return draw()
}

func (s source) Int63() int64 { return int64(s.Uint64() >> 1) }

// Seed is never called, as rand.Seed replaces a source that is not its own.
func (source) Seed(int64) {}
