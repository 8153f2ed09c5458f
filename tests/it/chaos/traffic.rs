//! The events of a chaos run. They overwrite without a version check, so that an event that is
//! applied twice or out of order always shows.

use serde_json::json;

use super::Dice;
use crate::support::Message;

const ACCOUNTS: usize = 2_000;
/// A duplicate repeats one of this many last events.
const ECHO: usize = 3_000;

pub const SCHEMA: &str = "
    CREATE TABLE accounts (id bigint PRIMARY KEY, last_event bigint NOT NULL CHECK (last_event >= 0));
    CREATE TABLE ledger (event bigint PRIMARY KEY, account bigint NOT NULL REFERENCES accounts);
    CREATE TABLE audit (place bigserial, account bigint, event bigint);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO audit (account, event) VALUES (NEW.id, NEW.last_event); RETURN NULL; END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION audit();";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Write,
    WriteWithLedger,
    /// Opens the account if there is none, and is skipped otherwise.
    Open,
    BreaksConstraint,
    FailsInHandler,
    WaitsForEver,
    HasNoId,
}

#[derive(Default)]
pub struct Traffic {
    /// The kind and the account of each event. Its place is its id.
    pub events: Vec<(Kind, usize)>,
    /// The event of each record, in the order sent.
    pub records: Vec<usize>,
}

impl Traffic {
    pub fn grow_to(&mut self, events: usize, dice: &mut Dice) -> Vec<Message> {
        let sent = self.records.len();
        for id in self.events.len()..events {
            let kind = match dice.below(2_000) {
                0..2 => Kind::BreaksConstraint,
                2..8 => Kind::FailsInHandler,
                8 => Kind::WaitsForEver,
                9..11 => Kind::HasNoId,
                11..200 => Kind::Open,
                200..400 => Kind::WriteWithLedger,
                _ => Kind::Write,
            };
            self.events.push((kind, dice.below(ACCOUNTS)));
            self.records.push(id);
            if dice.below(3) == 0 {
                self.records.push(id - dice.below(ECHO.min(id + 1)));
            }
        }
        self.records[sent..].iter().map(|&id| self.message(id)).collect()
    }

    fn message(&self, id: usize) -> Message {
        let (kind, account) = self.events[id];
        let mut write = json!({ "upsert": "accounts", "key": { "id": account }, "values": { "last_event": id } });
        let mut script = json!({});
        match kind {
            Kind::Open => write["keep"] = json!("skip-event"),
            Kind::BreaksConstraint => write["values"]["last_event"] = json!(-1),
            Kind::FailsInHandler => script["fail"] = json!("bad event"),
            Kind::WaitsForEver => {
                write = json!({ "update": "accounts", "key": { "id": ACCOUNTS + id }, "absent": "retry-event" })
            }
            Kind::Write | Kind::WriteWithLedger | Kind::HasNoId => {}
        }
        let entry =
            json!({ "upsert": "ledger", "key": { "event": id }, "values": { "account": account } });
        script["writes"] =
            if kind == Kind::WriteWithLedger { json!([write, entry]) } else { json!([write]) };
        let message = Message::body(script).key(account.to_string());
        if kind == Kind::HasNoId { message } else { message.header("event_id", id.to_string()) }
    }
}
