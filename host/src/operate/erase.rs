//! Removes a record key, and the records that have it, from semel's own tables.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::{Progress, actions, dead::discard_page, status::amend_reports};
use crate::store::{Filter, IdRange, Item, OperatorAction, Store, StoredClaim};

/// The flags with which an erasure that drops ids is recorded.
pub(super) const DROPS_IDS: &str = "--drop-ids";
const PAGE: usize = 500;
/// The length from which a key counts as a part of an id. A shorter one could be there by chance.
const DISTINCTIVE_BYTES: usize = 8;
const EXAMPLES: usize = 5;

/// How far an erasure goes.
pub struct Options {
    pub drops_ids: bool,
    /// Whether to take the guard rows that show only the start of a long key, which others may share.
    pub takes_prefix: bool,
}

/// What erasing a key would do, or has done.
#[derive(Serialize)]
pub struct Erasure {
    pub groups: BTreeMap<String, GroupErasure>,
    /// The records that an interrupted forced replay had set aside.
    pub postponed: usize,
    /// The rows with this key that are marked as deleted. semel keeps their keys until it removes them.
    pub marked_rows: usize,
    /// The groups that have ids in Redis, which are not searched, and expire by themselves.
    pub groups_in_redis: Vec<String>,
    pub drops_ids: bool,
    #[serde(skip)]
    key: Vec<u8>,
}

/// What one group holds of the key.
#[derive(Default, Serialize)]
pub struct GroupErasure {
    /// The guard rows that show the key.
    pub guard_rows: usize,
    pub waiting: usize,
    pub dead: usize,
    /// The guard rows whose ids contain the key, and the first of those ids.
    pub ids_with_key: usize,
    pub example_ids: Vec<String>,
    /// The ids that contain it too, but may belong to records with another key. They always stay.
    pub ids_of_other_keys: usize,
    /// The guard rows that stay although they show the start of the key.
    pub guard_rows_with_prefix: usize,
    /// The id of each guard row that shows the key.
    #[serde(skip)]
    showing: Vec<String>,
    #[serde(skip)]
    containing: Vec<String>,
}

impl Erasure {
    /// Finds the key in every group. That goes through the whole guard.
    pub async fn plan(
        store: &Store,
        key: Vec<u8>,
        Options { drops_ids, takes_prefix }: Options,
        progress: impl Progress,
    ) -> Result<Self> {
        let (shown, mut groups) = (Item::aggregate_id_of(&key), BTreeMap::<_, GroupErasure>::new());
        let whole = str::from_utf8(&key).ok().filter(|text| !text.contains('\0'));
        let whole = whole.map_or_else(|| hex::encode(&key), String::from);
        let is_cut = !shown.ends_with(&whole);
        // An id holds a UUID in lower case, and the parts of a compound id as JSON strings.
        let json = serde_json::json!(whole).to_string();
        let plain = uuid::Uuid::try_parse(&whole).map_or(whole, String::from);
        let texts = [&*plain, &json[1..json.len() - 1]];
        let mut range = IdRange::default();
        while let Some(next) = store.next_id_range(&range).await? {
            range = next;
            for claim in store.claims_of_key(&range, &shown, texts).await? {
                let StoredClaim { id, group, aggregate_id, erased_key, .. } = claim;
                let is_in_id = texts.iter().any(|text| has_word(&id, text, ""));
                let shows_key = aggregate_id.as_deref() == Some(&*shown);
                if !is_in_id && !shows_key {
                    continue;
                }
                let found = groups.entry(group).or_default();
                match shows_key {
                    true if is_cut && !takes_prefix => found.guard_rows_with_prefix += 1,
                    true => found.showing.push(id.clone()),
                    false => {}
                }
                let is_own = match (aggregate_id, erased_key) {
                    (Some(_), _) => shows_key,
                    (None, Some(erased)) => erased == short_hash(&key),
                    (None, None) => texts.iter().any(|text| {
                        id == *text || key.len() >= DISTINCTIVE_BYTES && has_word(&id, text, ".-_+")
                    }),
                };
                match is_in_id {
                    true if is_own => found.containing.push(id),
                    true => found.ids_of_other_keys += 1,
                    false => {}
                }
            }
            progress(range.claims_so_far, 0);
        }
        for (group, status, count) in store.count_failed(&of_key(&key)).await? {
            let found = groups.entry(group).or_default();
            *if status == "dead" { &mut found.dead } else { &mut found.waiting } = count;
        }
        for found in groups.values_mut() {
            (found.guard_rows, found.ids_with_key) = (found.showing.len(), found.containing.len());
            found.example_ids = found.containing.iter().take(EXAMPLES).cloned().collect();
        }
        let postponed = store.count_postponed(&key).await?;
        let marked_rows = store.count_marked_rows(&json).await?;
        let mut groups_in_redis = Vec::new();
        for group in store.known_groups().await? {
            groups_in_redis.extend(store.has_reservations(&group).await?.then_some(group));
        }
        Ok(Self { groups, postponed, marked_rows, groups_in_redis, drops_ids, key })
    }

    /// Carries the plan out. Each step can be repeated, so an interrupted erasure is simply run again.
    pub async fn run(&self, store: &Store) -> Result<()> {
        let flags = self.drops_ids.then_some(DROPS_IDS);
        let action = actions::begin(store, OperatorAction::ERASE, None, flags).await?;
        let mut discarded = 0;
        // The held events go first, as a dead letter's end would let a host apply them.
        for status in [Some("waiting"), None] {
            let filter = Filter { status, ..of_key(&self.key) };
            // An event that a host has just retried is not discarded, and so comes again.
            while let page @ [_, ..] = &store.failed_events(&filter, 0, PAGE).await?[..] {
                discarded += discard_page(store, page).await?;
            }
        }
        fail::fail_point!("while_erasing", |_| std::process::abort());
        store.erase_elsewhere(&self.key, &Item::aggregate_id_of(&self.key)).await?;
        amend_reports(store, |report| report.hide_errors_until(action.started_at)).await?;
        let (mut erased, mut dropped) = (0, 0);
        for (group, GroupErasure { showing, containing, .. }) in &self.groups {
            for ids in showing.chunks(PAGE) {
                let ids = ids.iter().map(String::as_str).collect();
                erased += store.erase_claims(group, ids, short_hash(&self.key)).await?;
            }
            for ids in containing.chunks(PAGE).filter(|_| self.drops_ids) {
                let ids = ids.iter().map(String::as_str).collect();
                dropped += store.drop_claims(group, ids).await?;
            }
        }
        let result = format!(
            "guard rows erased: {erased}, events discarded: {discarded}, ids dropped: {dropped}"
        );
        Ok(store.finish_action(&action.id, &result).await?)
    }
}

fn of_key(key: &[u8]) -> Filter {
    Filter { key: Some(key.into()), ..Filter::default() }
}

/// The value of [`StoredClaim::erased_key`]. It is stored, so this function can never change.
fn short_hash(key: &[u8]) -> i64 {
    Item::hash(key) & 0xffff
}

/// Whether the text stands in the id on its own, so that the key `17` is not found in `a170`. One of
/// the `joiners` before it makes it the end of a longer word.
fn has_word(id: &str, text: &str, joiners: &str) -> bool {
    let is_apart = |edge: Option<char>, next: Option<char>| {
        !(edge.is_some_and(char::is_alphanumeric) && next.is_some_and(char::is_alphanumeric))
    };
    // The groups of a UUID's digits are no words.
    let is_uuid = uuid::Uuid::try_parse(id).is_ok();
    id == text
        || !is_uuid
            && id.match_indices(text).any(|(at, _)| {
                !id[..at].ends_with(|it| joiners.contains(it))
                    && is_apart(text.chars().next(), id[..at].chars().next_back())
                    && is_apart(text.chars().next_back(), id[at + text.len()..].chars().next())
            })
}
