//! Tests what is particular to Python's SDK.
