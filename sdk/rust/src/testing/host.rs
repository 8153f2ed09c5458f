//! Stands in for the host. Each thread has its own, so tests can run in parallel.

use std::cell::RefCell;

use super::{TestEvent, Write};
use crate::{Level, write::Row};

struct Call {
    given: TestEvent,
    writes: Vec<Write>,
}

thread_local! {
    static CALL: RefCell<Option<Call>> = const { RefCell::new(None) };
}

/// Returns the result of `handle`, and the writes that it recorded.
pub fn recording<T>(given: &TestEvent, handle: impl FnOnce() -> T) -> (T, Vec<Write>) {
    let outer = CALL.replace(Some(Call { given: given.clone(), writes: Vec::new() }));
    let result = handle();
    (result, CALL.replace(outer).map_or_else(Vec::new, |call| call.writes))
}

fn with_call<T>(action: impl FnOnce(&mut Call) -> T) -> T {
    CALL.with_borrow_mut(|call| call.as_mut().map(action))
        .expect("this thread handles no event: call the code through `TestEvent::run`")
}

pub fn record(row: Row) {
    let write = Write::new(&row);
    with_call(|call| call.writes.push(write));
}

pub fn derive_id(name: &str) -> String {
    with_call(|call| super::derive_id(&call.given.event.id, name))
}

pub fn setting(name: &str) -> Option<String> {
    with_call(|call| call.given.settings.get(name).cloned())
}

pub fn log(level: Level, message: &str) {
    eprintln!("{level:?}: {message}");
}
