//! What an operator does to the database while the hosts are at work.

use std::fs;

use super::traffic::MENDABLE;
use crate::support::{Host, World, eventually};

/// A change of a table, and the one that takes it back. Neither changes what the checker expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Migration {
    ChangeType,
    AddTrigger,
    AddColumn,
}

impl Migration {
    /// The table, the change and its reversal.
    pub fn statements(self) -> [&'static str; 3] {
        match self {
            Self::ChangeType => [
                "counters",
                "ALTER TABLE counters ALTER last_event TYPE text",
                "ALTER TABLE counters ALTER last_event TYPE bigint USING last_event::bigint",
            ],
            Self::AddTrigger => [
                "counters",
                "CREATE TRIGGER step AFTER UPDATE ON counters FOR EACH ROW EXECUTE FUNCTION step()",
                "DROP TRIGGER step ON counters",
            ],
            Self::AddColumn => [
                "accounts",
                "ALTER TABLE accounts ADD token uuid NOT NULL DEFAULT gen_random_uuid()",
                "ALTER TABLE accounts DROP token",
            ],
        }
    }
}

/// Makes the guard rows of the events below this id old, and prunes them and the published outbox rows.
pub fn prune(world: &World, below: usize) {
    world.db.execute(&format!(
        "UPDATE semel.claim SET processed_at = now() - interval '9 days'
         WHERE CASE WHEN outcome <> 'failed' AND event_id NOT LIKE '[%' THEN event_id::bigint < {below} END"
    ));
    let ages = ["--set", "retention.guard_rows=3d", "--set", "retention.outbox_rows=1s"];
    // After a crash of the broker, it may be a while until it tells the group's offsets.
    eventually("`semel prune` to work", || {
        let ran = world.run(&[&["prune"], &ages[..]].concat());
        print!("{}", ran.stderr);
        ran.code == Some(0)
    });
}

/// Two operators retry the same dead letters at once, with a handler that has been mended.
pub fn retry_dead_letters(world: &World) {
    let mended = format!("groups.{}.settings.mended=yes", world.name);
    let retry = ["dead", "retry", "--all", "--reason", MENDABLE, "--set", &mended];
    for mut operator in [(); 2].map(|()| Host::spawn(&mut world.command(&retry))) {
        assert!(operator.wait().success(), "`dead retry` failed");
    }
}

/// Pauses the group, adds a setting for Kafka or takes it out again, and resumes the group.
pub fn pause_and_retune(world: &World, host: &Host) {
    let restarts = || host.log().matches("for its new settings").count();
    let (path, before) = (world.path("semel.toml"), restarts());
    world.run(&["pause", &world.name]).ok();
    let (text, line) = (fs::read_to_string(&path).unwrap(), "kafka.client.id = 'retuned'\n");
    fs::write(path, if text.contains(line) { text.replace(line, "") } else { text + line })
        .unwrap();
    eventually("a host to start the group again", || restarts() > before);
    world.run(&["resume", &world.name]).ok();
}
