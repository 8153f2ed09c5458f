package native

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"sync"
)

// settingsFile holds the settings of all tests. Start-up code runs before any test can give it one.
const settingsFile = "testdata/settings.json"

var fromFile = sync.OnceValue(func() (settings map[string]string) {
	text, err := os.ReadFile(settingsFile)
	if err == nil {
		err = json.Unmarshal(text, &settings)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		panic(fmt.Sprintf("cannot read %s as a JSON object of strings: %v", settingsFile, err))
	}
	return settings
})

// readAtStart holds the names of the settings that start-up code asked for.
var readAtStart sync.Map

// Setting returns a setting of the current event, or else of the file.
func Setting(name string) (string, bool) {
	if call := current.Load(); call != nil {
		if value, ok := call.settings[name]; ok {
			return value, true
		}
	} else if !flag.Parsed() {
		// Package testing parses the flags once start-up is over.
		readAtStart.Store(name, true)
	}
	value, ok := fromFile()[name]
	return value, ok
}

// checkAgainstStart panics at a setting that comes too late to have its effect.
func checkAgainstStart(settings map[string]string) {
	for name, value := range settings {
		seen, wasSet := fromFile()[name]
		if _, wasRead := readAtStart.Load(name); wasRead && (!wasSet || seen != value) {
			panic(fmt.Sprintf("start-up code read the setting %q before this test could give it: put it "+
				"in %s, or read it inside the handler", name, settingsFile))
		}
	}
}
