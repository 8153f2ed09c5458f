//! Remembers the schemas that were seen, as each record repeats its own.

use std::{
    hash::Hash,
    sync::{Arc, LazyLock, RwLock},
};

use foldhash::HashMap;

use super::{Rewriter, schema};
use crate::model::{Message, ValueType};

/// A cache that holds this many schemas, or this much of their text, starts again.
const MAX_SCHEMAS: usize = 4_096;
const MAX_BYTES: usize = 32 << 20;

struct Cache<K, V> {
    entries: HashMap<K, V>,
    bytes: usize,
}

type Shared<K, V> = LazyLock<RwLock<Cache<K, V>>>;

/// Returns how to make the values of a Connect schema plain, given its JSON.
pub(super) fn of_schema(text: &str) -> Result<Arc<Rewriter>, Message> {
    static BY_TEXT: Shared<String, Arc<Rewriter>> = LazyLock::new(Cache::new);
    if let Some(rewriter) = BY_TEXT.read().unwrap().entries.get(text) {
        return Ok(rewriter.clone());
    }
    let rewriter = Rewriter::of(&schema::parse(text)?);
    Ok(BY_TEXT.write().unwrap().insert(text.into(), rewriter, text.len()))
}

/// Returns how to make the values of a registry's type plain.
pub(super) fn of_type(raw: &Arc<ValueType>) -> Arc<Rewriter> {
    // An entry holds its type, so that no other type can get the address.
    type Entry = (Arc<ValueType>, Arc<Rewriter>);
    static BY_ADDRESS: Shared<usize, Entry> = LazyLock::new(Cache::new);
    let address = Arc::as_ptr(raw).addr();
    if let Some((_, rewriter)) = BY_ADDRESS.read().unwrap().entries.get(&address) {
        return rewriter.clone();
    }
    let entry = (raw.clone(), Rewriter::of(raw));
    BY_ADDRESS.write().unwrap().insert(address, entry, 0).1
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    fn new() -> RwLock<Self> {
        RwLock::new(Self { entries: HashMap::default(), bytes: 0 })
    }

    /// Returns the value that is kept, which another thread may have inserted first.
    fn insert(&mut self, key: K, value: V, bytes: usize) -> V {
        if self.entries.len() >= MAX_SCHEMAS || self.bytes + bytes > MAX_BYTES {
            self.entries.clear();
            self.bytes = 0;
        }
        self.bytes += bytes;
        self.entries.entry(key).or_insert(value).clone()
    }
}
