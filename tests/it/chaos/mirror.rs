//! A second group, which mirrors a topic of its own and creates its table and columns.

use std::collections::BTreeMap;

use serde_json::json;

use super::Dice;
use crate::support::{Database, Message, World};

/// The records that were sent, as the last value of each key. A tombstone leaves none.
#[derive(Default)]
pub struct Stock {
    rows: BTreeMap<usize, usize>,
    pub records: usize,
}

pub fn topic(world: &World) -> String {
    format!("{}-stock", world.name)
}

pub fn configure(world: &World) {
    let topic = topic(world);
    world.kafka.create_topic(&topic, 2);
    let settings = "mirror = 'stock', evolve = true, batch_size = 50";
    world.configure(&format!("groups.{topic} = {{ topics = ['{topic}'], {settings} }}"));
}

impl Stock {
    /// More records, for keys that get no later ones, so that nothing covers a wrong row up. Now and
    /// then they bring a new field.
    pub fn more(&mut self, dice: &mut Dice) -> Vec<Message> {
        let first = self.records;
        self.records += 200;
        let record = |n: usize| {
            let key = first + dice.below(40);
            if dice.below(5) == 0 {
                self.rows.remove(&key);
                return Message::default().key(key.to_string());
            }
            self.rows.insert(key, n);
            let body = json!({ "id": key, "n": n, format!("extra{}", n / 600 % 50): true });
            Message::body(body).key(key.to_string())
        };
        (first..self.records).map(record).collect()
    }

    pub fn is_in(&self, db: &Database) -> bool {
        let rows = self.rows.iter().map(|(id, n)| format!("{id}|{n}"));
        let applied = "semel.processed_event WHERE consumer_group LIKE '%-stock'";
        rows.eq(db.rows("SELECT id, n FROM stock ORDER BY id")) && db.count(applied) == self.records
    }
}
