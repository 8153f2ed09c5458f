//go:build semel_seed_at_start || go1.28

package seed

// Ensure has nothing to do, as the runtime has seeded itself from the host's random bytes.
func Ensure() {}
