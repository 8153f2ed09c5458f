//! The events of a chaos run. One that is lost, applied twice or applied out of order always shows.
//!
//! In `accounts` they overwrite without a version check, and a trigger records each write. A trigger
//! keeps a table's writes from being folded, so `counters` has none. There each event is rejected
//! unless the row holds the id of the event before it. `profiles` takes the rules and removal at once,
//! and `carts` takes removal after a delay.
//!
//! A second topic has prices whose ids are their positions, so that equal records must all apply. The
//! values of both topics name a schema in a registry, and a new one in each round.

use serde_json::{Value, json};

use super::{Dice, mirror::Stock};
use crate::support::Message;

pub const PARTITIONS: usize = 6;
pub const ACCOUNTS: usize = 2_000;
/// So few that a batch has several events for each.
const COUNTERS: usize = 24;
/// The number of profiles, and of carts.
const PROFILES: usize = 60;
/// A duplicate repeats one of this many last events.
pub const ECHO: usize = 3_000;
/// The reason of the dead letters that a retry can mend.
pub const MENDABLE: &str = "needs mending";

pub const TABLES: &str = "prices,accounts,ledger,counters,profiles,carts,outbox_event";
pub const SCHEMA: &str = "
    CREATE TABLE accounts (id bigint PRIMARY KEY, last_event bigint NOT NULL CHECK (last_event >= 0));
    CREATE TABLE ledger (event bigint PRIMARY KEY, account bigint NOT NULL REFERENCES accounts);
    CREATE TABLE audit (place bigserial, account bigint, event bigint);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO audit (account, event) VALUES (NEW.id, NEW.last_event); RETURN NULL; END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION audit();

    CREATE TABLE counters (id bigint PRIMARY KEY, first_event bigint NOT NULL, last_event bigint NOT NULL);
    -- For the trigger that a migration puts on `counters` for a while.
    CREATE TABLE steps (previous bigint, event bigint);
    CREATE FUNCTION step() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO steps VALUES (OLD.last_event, NEW.last_event); RETURN NULL; END $$;

    CREATE TABLE profiles (id bigint PRIMARY KEY, low bigint, high bigint, seen bigint[], last jsonb, gone boolean);
    CREATE TABLE carts (id bigint PRIMARY KEY, last_event bigint, gone boolean);

    CREATE TABLE prices (id bigint PRIMARY KEY, price bigint);
    CREATE TABLE price_history (place bigserial, price bigint);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO price_history (price) VALUES (NEW.price); RETURN NULL; END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE ON prices FOR EACH ROW EXECUTE FUNCTION note();

    CREATE TABLE pruned (event_id text, outcome text, processed_at timestamptz);";

/// Keeps the outcomes of pruned guard rows for the checker. A retry deletes the row of a failed event.
pub const KEEP_PRUNED: &str = "
    CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO pruned SELECT event_id, outcome, processed_at FROM gone WHERE outcome <> 'failed';
        RETURN NULL;
    END $$;
    CREATE TRIGGER keep AFTER DELETE ON semel.claim REFERENCING OLD TABLE AS gone EXECUTE FUNCTION keep()";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Write,
    WriteWithLedger,
    WriteWithOutbox,
    /// Opens the account if there is none, and is skipped otherwise.
    Open,
    /// Moves a counter on from this event, or begins it.
    Step(Option<usize>),
    /// Writes a profile twice, with rules.
    Visit,
    EraseProfile,
    /// Marks a cart as deleted, or brings it back.
    Cart {
        gone: bool,
    },
    BreaksConstraint,
    FailsInHandler,
    FailsUntilMended,
    WaitsForEver,
    /// Waits for the next event, which is a [`Self::Cause`].
    ComesEarly,
    Cause,
    HasNoId,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub kind: Kind,
    /// The id of its account or counter, which is also its record's key.
    pub row: usize,
}

#[derive(Default)]
pub struct Traffic {
    /// All events. An event's index is its id.
    pub events: Vec<Event>,
    /// The event of each record.
    pub partitions: [Vec<usize>; PARTITIONS],
    /// The records of the second topic.
    pub prices: Vec<usize>,
    pub stock: Stock,
    schema: u32,
    last_steps: [Option<usize>; COUNTERS],
    /// Some events apply only when they are retried.
    has_retries: bool,
}

impl Traffic {
    pub fn new(has_retries: bool) -> Self {
        Self { has_retries, ..Self::default() }
    }

    pub fn grow_to(&mut self, events: usize, dice: &mut Dice) -> Vec<Message> {
        let mut messages = Vec::new();
        self.schema += 1;
        for id in self.events.len()..events {
            let event = self.draw(id, dice);
            self.events.push(event);
            let repeat = (dice.below(3) == 0).then(|| id - dice.below(ECHO.min(id + 1)));
            for id in [id].into_iter().chain(repeat) {
                let partition = self.events[id].row % PARTITIONS;
                self.partitions[partition].push(id);
                messages.push(self.message(id).framed(self.schema).partition(partition as i32));
            }
        }
        messages
    }

    /// More records for the second topic. Each differs from the one before it.
    pub fn more_prices(&mut self, dice: &mut Dice) -> Vec<Message> {
        let mut next = |_| {
            let price = (self.prices.last().unwrap_or(&0) + 1 + dice.below(2)) % 3;
            self.prices.push(price);
            let write =
                json!({ "upsert": "prices", "key": { "id": 1 }, "values": { "price": price } });
            Message::body(json!({ "writes": [write] })).framed(self.schema)
        };
        (0..30).map(&mut next).collect()
    }

    /// The offset after the last record of each partition.
    pub fn ends(&self) -> [usize; PARTITIONS] {
        self.partitions.each_ref().map(Vec::len)
    }

    pub fn records(&self) -> usize {
        self.ends().iter().sum()
    }

    /// No event below this id has a record at or past these offsets, nor will one be sent again.
    pub fn oldest_from(&self, offsets: [usize; PARTITIONS]) -> usize {
        let unread = self.partitions.iter().zip(offsets).flat_map(|(ids, offset)| &ids[offset..]);
        unread.copied().fold(self.events.len().saturating_sub(ECHO), usize::min)
    }

    fn draw(&mut self, id: usize, dice: &mut Dice) -> Event {
        if let Some(&Event { kind: Kind::ComesEarly, row }) = self.events.last() {
            return Event { kind: Kind::Cause, row };
        }
        // An event that is applied out of order has an account to itself.
        let (account, own) = (dice.below(ACCOUNTS), ACCOUNTS + id);
        let (kind, row) = match dice.below(2_000) {
            0..2 => (Kind::BreaksConstraint, account),
            2..5 => (Kind::FailsInHandler, account),
            5..13 if self.has_retries => (Kind::FailsUntilMended, own),
            13 => (Kind::WaitsForEver, account),
            14..18 if self.has_retries => (Kind::ComesEarly, own),
            18..20 => (Kind::HasNoId, account),
            20..120 => (Kind::Open, account),
            120..240 => (Kind::WriteWithLedger, account),
            240..340 => (Kind::WriteWithOutbox, account),
            340..1_060 => (Kind::Write, account),
            1_060..1_130 => (Kind::Visit, account % PROFILES),
            1_130..1_136 => (Kind::EraseProfile, account % PROFILES),
            drawn @ 1_136..1_180 => (Kind::Cart { gone: drawn % 2 == 0 }, account % PROFILES),
            _ => {
                let counter = account % COUNTERS;
                (Kind::Step(self.last_steps[counter].replace(id)), counter)
            }
        };
        Event { kind, row }
    }

    fn message(&self, id: usize) -> Message {
        let Event { kind, row } = self.events[id];
        let set =
            |table, values| json!({ "upsert": table, "key": { "id": row }, "values": values });
        let put = |table| set(table, json!({ "last_event": id }));
        let update = |row: usize| json!({ "update": "accounts", "key": { "id": row }, "values": { "last_event": id }, "absent": "retry-event" });
        let (mut writes, mut fail) = (vec![put("accounts")], Value::Null);
        match kind {
            Kind::WriteWithLedger => writes.push(
                json!({ "upsert": "ledger", "key": { "event": id }, "values": { "account": row } }),
            ),
            Kind::WriteWithOutbox => writes.push(json!({
                "upsert": "outbox_event",
                "key": { "event_id": uuid::Uuid::from_u128(id as u128).to_string() },
                "values": { "aggregate_type": "Account", "aggregate_id": row, "event_type": "Written",
                            "payload": { "json": format!("{{\"n\": {id}}}") } },
                "keep": "reject-event",
            })),
            Kind::Open => writes[0]["keep"] = json!("skip-event"),
            Kind::Step(previous) => {
                writes[0] = put("counters");
                writes[0]["initial"] = json!({ "first_event": id });
                writes[0]["if"] = json!([["last_event", "equals", previous, "reject-event"]]);
            }
            Kind::Visit => {
                let json = |rule, json: Value| json!({ "rule": rule, "json": json.to_string() });
                let (low, high) = (json("least", json!(id)), json("greatest", json!(id)));
                let seen = json("union", json!([id % 7]));
                let last = json("merge", json!({ (id % 3).to_string(): id }));
                writes = vec![
                    set("profiles", json!({ "low": low, "high": high })),
                    set("profiles", json!({ "seen": seen, "last": last })),
                ];
            }
            Kind::EraseProfile => writes[0] = set("profiles", json!({ "gone": true })),
            Kind::Cart { gone } => writes[0] = set("carts", json!({ "last_event": id, "gone": gone })),
            Kind::BreaksConstraint => writes[0]["values"]["last_event"] = json!(-1),
            Kind::FailsInHandler => fail = json!("bad event"),
            Kind::FailsUntilMended => fail = json!(MENDABLE),
            Kind::WaitsForEver => writes[0] = update(ACCOUNTS + id),
            Kind::ComesEarly => writes[0] = update(row),
            Kind::Write | Kind::Cause | Kind::HasNoId => {}
        }
        let message = Message::body(json!({ "writes": writes, "fail": fail })).key(row.to_string());
        if kind == Kind::HasNoId { message } else { message.header("event_id", id.to_string()) }
    }
}
