package semel

import "runtime"

// maxTurns is how often the goroutines that outlive a handler may run. Some never end.
const maxTurns = 100

var (
	hasReturned bool
	lateWrite   error
)

// dispatchAndSettle is like dispatch, and then looks at the goroutines that were not waited for.
// Nothing runs between events, so their writes would be lost without a word.
func dispatchAndSettle(event Event) error {
	hasReturned, lateWrite = false, nil
	before := runtime.NumGoroutine()
	err := dispatch(event)
	hasReturned = true
	for turn := 0; runtime.NumGoroutine() > before; turn++ {
		if turn == maxTurns {
			log(Warn, "the handler returned before a goroutine that it started, which may never finish")
			break
		}
		runtime.Gosched()
	}
	if err == nil && lateWrite != nil {
		return routeFor(event).explain(lateWrite)
	}
	return err
}

func noteLateWrite() {
	if hasReturned && lateWrite == nil {
		lateWrite = Errorf("a goroutine wrote after the handler had returned: wait for it")
	}
}
