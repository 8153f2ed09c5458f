//! Tests what is particular to Rust's SDK.

use super::{event, location, reason};

#[test]
fn rust_panic_gives_its_message_and_line() {
    let reason = reason("rust", &event("Panic", "{}"));
    assert!(
        reason.contains("out of order") && reason.contains(&location("rust", "panic!")),
        "{reason}"
    );
}
