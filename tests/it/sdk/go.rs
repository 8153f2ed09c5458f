//! Tests what is particular to Go's SDK.

use super::{event, reason};

#[test]
fn returned_error_is_the_reason() {
    assert_eq!(reason("go", &event("Refuse", "{}")), "not today");
}
