//! `semel erase`.

use anyhow::{Result, ensure};

use super::{
    consent::Consent,
    output::{progress, table},
};
use crate::{
    model::text::one_line,
    operate::erase::{Erasure, GroupErasure, Options},
    settings::Settings,
    store::Store,
};

/// A record's key. Without this alias, clap would take the `Vec` for a flag that may be repeated.
pub type Key = Vec<u8>;

#[derive(clap::Args)]
pub struct Args {
    /// The record key, as text, or as \x and hex digits
    #[arg(long, value_parser = parse_key, allow_hyphen_values = true)]
    key: Key,
    /// Also delete the guard rows whose ids contain the key. Those events apply again if they come again
    #[arg(long)]
    drop_ids: bool,
    /// For a key over 256 bytes: also erase the guard rows that show only its start, which other keys may share
    #[arg(long)]
    by_prefix: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    Args { key, drop_ids, by_prefix, consent }: Args,
    settings: &Settings,
) -> Result<()> {
    let store = Store::open_used(settings).await?;
    let options = Options { drops_ids: drop_ids, takes_prefix: by_prefix };
    let erasure = Erasure::plan(&store, key, options, progress()).await?;
    consent.announce(&describe(&erasure))?;
    if consent.ask()? {
        erasure.run(&store).await?;
    }
    let mut lines = vec![match leftovers(&erasure) {
        left if left.is_empty() => "The key is erased from semel's tables.".into(),
        left => format!("The key is erased from semel's tables, except in {}.", left.join("; in ")),
    }];
    lines.push("Your own tables, the outbox, the source and the logs are as they were.".into());
    consent.conclude(&erasure, &lines.join("\n"))
}

/// Names each place where the key stays, or may.
fn leftovers(erasure: &Erasure) -> Vec<String> {
    let sum = |count: fn(&GroupErasure) -> usize| erasure.groups.values().map(count).sum();
    let ids = if erasure.drops_ids { 0 } else { sum(|it| it.ids_with_key) };
    let places = [
        (ids, "ids, which --drop-ids deletes"),
        (sum(|it| it.ids_of_other_keys), "ids that may be those of other keys"),
        (
            sum(|it| it.guard_rows_with_prefix),
            "guard rows that show its start, which --by-prefix erases",
        ),
        (erasure.marked_rows, "keys of rows that are marked as deleted, until those are removed"),
    ];
    let counted =
        places.iter().filter(|(count, _)| *count > 0).map(|(count, it)| format!("{count} {it}"));
    let in_redis = erasure.groups_in_redis.iter().map(|group| {
        format!("any ids that {} has in Redis, until `guard_ttl` has passed", one_line(group))
    });
    counted.chain(in_redis).collect()
}

fn describe(erasure: &Erasure) -> String {
    let Erasure { groups, postponed, drops_ids, .. } = erasure;
    let mut lines = Vec::new();
    if groups.is_empty() {
        lines.push("No guard row, waiting event or dead letter has this key.".into());
    } else {
        let rows = groups.iter().map(|(group, it)| {
            let counts =
                [it.guard_rows, it.waiting, it.dead, it.ids_with_key].map(|it| it.to_string());
            [group.clone()].into_iter().chain(counts).collect()
        });
        lines.push(table(&["group", "guard rows", "waiting", "dead", "ids with the key"], rows));
        lines.push(
            "The guard rows will lose the key, and their ids stay claimed. The waiting events and \
             dead letters will be discarded."
                .into(),
        );
    }
    if let Some(id) = groups.values().flat_map(|it| &it.example_ids).next() {
        let fate = match drops_ids {
            true => {
                "Their guard rows will be deleted, so those events apply again if they come again"
            }
            false => "They stay",
        };
        lines.push(format!("Some ids contain the key, such as {}. {fate}.", one_line(id)));
    }
    if *postponed > 0 {
        lines.push(format!("{postponed} records that a replay has postponed will be deleted."));
    }
    lines.extend(leftovers(erasure).iter().map(|place| format!("The key will stay in {place}.")));
    lines.join("\n")
}

/// Reads a key in the form in which `semel dead list --json` and the guard show it.
pub fn parse_key(text: &str) -> Result<Key> {
    let bytes = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
    let bytes = bytes.unwrap_or_else(|| text.into());
    ensure!(!bytes.is_empty(), "give a key that is not empty");
    Ok(bytes)
}
