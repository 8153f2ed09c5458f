//! Tests what is particular to C's SDK.

use super::{event, reason};

#[test]
fn failure_is_the_reason() {
    assert_eq!(reason("c", &event("Fail", "{}")), "out of stock");
    assert_eq!(reason("c", &event("Values", "{}")), "the JSON object has no `decimal`");
}
