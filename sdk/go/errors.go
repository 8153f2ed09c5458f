package semel

import (
	"errors"
	"fmt"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
)

// Errorf is like [fmt.Errorf], and also notes the line that calls it. If a handler returns the error,
// wrapped or not, the dead letter names that line.
func Errorf(format string, arguments ...any) error {
	return &locatedError{fmt.Errorf(format, arguments...), callers()}
}

// locatedError is an error with the stack on which it arose. The line is no part of its text, so
// that the text can be wrapped and compared as usual.
type locatedError struct {
	error
	origin stack
}

func (err *locatedError) Unwrap() error { return err.error }

// explain adds to an error the most exact line of the project that is known for it.
func (r *route) explain(err error) error {
	var located *locatedError
	if errors.As(err, &located) {
		if line := located.origin.projectLine(); line != "" {
			return fmt.Errorf("%w (%s)", err, line)
		}
	}
	entry := reflect.ValueOf(r.function).Pointer()
	// A method value or a library's function has no line in the project, but its registration has.
	line := append(stack{entry + 1}, r.registration...).projectLine()
	name := strings.TrimSuffix(path.Base(runtime.FuncForPC(entry).Name()), "-fm")
	_, name, _ = strings.Cut(name, ".")
	if name == "" || strings.Contains(name, ".func") {
		name = "the function"
	}
	return fmt.Errorf("%w (returned by %s at %s)", err, name, line)
}

// stack holds return addresses, from the innermost.
type stack []uintptr

func callers() stack {
	for size := 16; ; size *= 8 {
		addresses := make(stack, size)
		if count := runtime.Callers(2, addresses); count < size {
			return addresses[:count]
		}
	}
}

// projectLine is the innermost file and line of the project's own code, or else empty.
func (addresses stack) projectLine() string {
	root := projectRoot()
	for frames, more := runtime.CallersFrames(addresses), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if file, own := strings.CutPrefix(frame.File, root); own && !strings.HasPrefix(file, sdkFolder) {
			return fmt.Sprintf("%s:%d", file, frame.Line)
		}
	}
	return ""
}

const sdkFolder = ".semel/sdk/go/"

// projectRoot is how the paths of the project's files begin: with its folder in a unit test, and
// with its module's name in a plugin.
func projectRoot() string {
	_, file, _, _ := runtime.Caller(0)
	if folder, _, ok := strings.Cut(file, sdkFolder); ok {
		return folder
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		return build.Main.Path + "/"
	}
	return ""
}
