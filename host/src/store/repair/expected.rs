//! Works out what a row should hold, and whether that is proven. It does not call the database.
//!
//! A column should have the value of the write with the highest version that sets it. That is safe
//! to write if the row has the version of its last known write, and no unknown write can lie
//! between the two.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::{Applied, ProblemCause, RecordWrite, Scope, order::sort_keys, unversioned};
use crate::{
    model::{Position, Rule},
    store::{StoredClaim, catalogue::Table, values::Kind, writes::row_write::WriteKind},
};

/// What the selected events should have left in one row.
#[derive(Debug, Default)]
pub(super) struct ExpectedRow<'a> {
    pub columns: BTreeMap<usize, Expected<'a>>,
    /// The last value of each version column on which one of `columns` rests.
    pub versions: BTreeMap<usize, &'a str>,
    /// Whether the row's events explain that it is marked as deleted.
    pub may_be_marked: bool,
    /// Whether one of its events creates the row if there is none.
    pub should_exist: bool,
}

#[derive(Debug)]
pub(super) struct Expected<'a> {
    pub text: Option<String>,
    pub proof: Result<Proof<'a>, ProblemCause>,
}

/// The event whose write decides a column, provided that the row's version is as expected.
#[derive(Debug)]
pub(super) struct Proof<'a> {
    pub event_id: &'a str,
    pub version_column: usize,
}

/// The write that decides a column, and any reason not to trust it.
struct Decision<'h, 'a> {
    deciding: &'h Applied<'a>,
    version_column: usize,
    last_version: &'a str,
    problem: Option<ProblemCause>,
}

/// The writes that set one version column, each with its sort key, from the lowest to the highest.
type Ranked<'h, 'a> = Vec<(String, &'h Applied<'a>)>;

/// Returns the writes of the events that applied, in the order in which they did.
pub(super) fn applied<'a>(
    history: &'a [RecordWrite],
    claims: &'a HashMap<String, StoredClaim>,
    scope: &Scope,
) -> Vec<Applied<'a>> {
    let is_applied = |record: &&RecordWrite| {
        let is_same = |it: &StoredClaim| it.payload_hash.is_none_or(|it| it == record.payload_hash);
        claims.get(&record.event_id).map_or(record.may_be_pruned, |it| it.is_applied && is_same(it))
    };
    // Of an event's copies, the one that its claim names stands for it, or else the first.
    let mut chosen = HashMap::default();
    for RecordWrite { event_id, position, .. } in history.iter().filter(is_applied) {
        let named = claims.get(event_id).and_then(|claim| claim.position.as_ref());
        if !chosen.contains_key(event_id) || named.is_some_and(|named| named.is(position)) {
            chosen.insert(event_id, position);
        }
    }
    let applied = history.iter().filter_map(|record| {
        let claim = claims.get(&record.event_id);
        let is_the_record = chosen.get(&record.event_id) == Some(&&record.position);
        let is_selected = record.is_in_range && claim.is_none_or(|claim| scope.includes(claim));
        is_the_record.then_some(Applied { record, write: &record.write, claim, is_selected })
    });
    let mut applied = Vec::from_iter(applied);
    applied.sort_by_key(|it| it.claim.map(|claim| claim.processed_at));
    applied
}

impl Scope {
    pub fn includes(&self, claim: &StoredClaim) -> bool {
        self.plugin_version.is_none() || self.plugin_version == claim.plugin_version
    }
}

/// Returns what the row should hold, or None if no selected event writes it.
pub(super) fn expect<'a>(
    table: &Table,
    history: &[Applied<'a>],
    scope: &Scope,
) -> Option<ExpectedRow<'a>> {
    let last_selected = history.iter().rposition(|it| it.is_selected)?;
    let mut row = ExpectedRow {
        may_be_marked: history.iter().any(|it| it.write.marks),
        should_exist: history.iter().any(|it| it.write.kind != WriteKind::Update),
        ..ExpectedRow::default()
    };
    // A person's data may have been blanked in the row, without a new version.
    let erased =
        history.iter().filter(|it| it.claim.is_some_and(|claim| claim.erased_key.is_some()));
    let erased = HashSet::from_iter(erased.flat_map(|it| &it.write.columns).map(|it| it.column));
    // A selected event may have written any column, whatever today's handler makes of it.
    let columns =
        history[..=last_selected].iter().flat_map(|it| &it.write.columns).map(|it| it.column);
    for column in BTreeSet::from_iter(columns.filter(|column| !erased.contains(column))) {
        let is_later =
            |write: &Applied| history[last_selected + 1..].iter().any(|it| std::ptr::eq(it, write));
        let mut expected = match by_version(table, history, column, scope) {
            Ok(Decision { deciding, problem: None, .. }) if is_later(deciding) => continue,
            Ok(Decision { deciding, version_column, last_version, problem }) => {
                row.versions.insert(version_column, last_version);
                let problem =
                    problem.or((!deciding.is_selected).then_some(ProblemCause::Unselected));
                let proof = Proof { event_id: &deciding.record.event_id, version_column };
                let text = deciding.text(column).map(String::from);
                Expected { text, proof: problem.map_or(Ok(proof), Err) }
            }
            Err(problem) => {
                match unversioned::estimate(history, column, &table.columns[column].kind) {
                    Some(text) => Expected { text, proof: Err(problem) },
                    None => continue,
                }
            }
        };
        if table.deletion.is_some_and(|it| it.column == column) {
            expected.proof = Err(ProblemCause::Mark);
        }
        row.columns.insert(column, expected);
    }
    (!row.columns.is_empty()).then_some(row)
}

/// Finds the write with the highest version among those that set the column.
fn by_version<'h, 'a>(
    table: &Table,
    history: &'h [Applied<'a>],
    column: usize,
    scope: &Scope,
) -> Result<Decision<'h, 'a>, ProblemCause> {
    let (version, insert) = version_column(history, column).ok_or(ProblemCause::NoVersion)?;
    let kind = &table.columns[version].kind;
    let ranked = rank(history, version, insert, kind)?;
    let sets =
        |it: &Applied| it.write.updates(column) || insert.is_some_and(|one| std::ptr::eq(one, it));
    let highest = ranked.iter().rfind(|(_, it)| sets(it)).ok_or(ProblemCause::NoVersion)?;
    // Of writes with one version, the first stays unless the condition lets the others through.
    let mut equals = ranked.iter().filter(|(key, it)| *key == highest.0 && sets(it));
    let is_strict = highest.1.write.version.is_none_or(|it| it.is_strict);
    let (key, deciding) =
        if is_strict { equals.clone().next().unwrap_or(highest) } else { highest };
    let (from_deciding, deciding) =
        (&ranked[ranked.partition_point(|it| it.0 < *key)..], *deciding);
    let (last_key, last) = &ranked[ranked.len() - 1];
    // Such a write may have done nothing, although its event applied.
    let may_be_idle = deciding.write.version.is_none_or(|it| it.may_be_stale)
        || deciding.claim.is_some_and(|claim| claim.is_without_writes);

    let differs = |it: &Applied| it.text(column) != deciding.text(column);
    let prevails =
        |it: &Applied| if is_strict { follows(it, deciding) } else { follows(deciding, it) };
    let is_lower = |it: &Applied| {
        let texts = it.text(version).zip(deciding.text(version));
        texts
            .and_then(|(one, other)| sort_keys(&[one, other], kind))
            .is_some_and(|it| it[0] < it[1])
    };
    let inserts_other =
        |it: &Applied| !sets(it) && it.write.column(column).is_some() && differs(it);
    let is_unordered = insert.is_some() && from_deciding.len() < ranked.len()
        || equals.any(|(_, it)| differs(it) && !prevails(it))
        || may_be_idle && history.iter().any(|it| inserts_other(it) && !is_lower(it));

    // A row is removed after its own mark, or with its parent. An upsert then creates it anew.
    let may_cascade = scope.has_removals && !table.foreign_keys.is_empty();
    let may_be_recreated = history
        .iter()
        .any(|it| it.write.marks && !(it.write.updates(version) && is_lower(it)))
        || may_cascade
            && from_deciding.iter().any(|(_, it)| it.write.kind == WriteKind::Upsert && !sets(it));
    let may_be_erased = scope.erased_at.is_some_and(|erased_at| {
        deciding.record.has_key
            && deciding
                .claim
                .is_none_or(|it| it.aggregate_id.is_none() && it.processed_at <= erased_at)
    });
    let is_after = |until| !may_be_idle && deciding.claim.is_some_and(|it| it.processed_at > until);
    let is_complete = !table.has_opaque_key() && scope.incomplete_until.is_none_or(is_after);
    let problems = [
        (is_unordered, ProblemCause::Unordered),
        (deciding.write.may_be_ignored, ProblemCause::NoVersion),
        (may_be_recreated, ProblemCause::Recreated),
        (may_be_erased, ProblemCause::MaybeErased),
        (
            deciding.claim.is_none() && (key != last_key || scope.plugin_version.is_some()),
            ProblemCause::Pruned,
        ),
        (!is_complete && !has_no_gap(from_deciding, version, kind), ProblemCause::Incomplete),
    ];
    let problem = problems.into_iter().find_map(|(holds, problem)| holds.then_some(problem));
    let last_version = last.text(version).ok_or(ProblemCause::NoVersion)?;
    Ok(Decision { deciding, version_column: version, last_version, problem })
}

/// Returns the column by whose version all updates of this one are ordered. If only one insert
/// gives the column, that insert comes with it.
fn version_column<'h, 'a>(
    history: &'h [Applied<'a>],
    column: usize,
) -> Option<(usize, Option<&'h Applied<'a>>)> {
    let writes = Vec::from_iter(history.iter().filter(|it| it.write.column(column).is_some()));
    let is_set = |it: &Applied| {
        it.write.column(column).is_some_and(|it| it.rule.is_none_or(|rule| rule == Rule::Set))
    };
    if let [insert] = writes[..]
        && insert.write.kind == WriteKind::Insert
    {
        let mut versions = history.iter().filter_map(|it| Some(it.write.version?.column));
        let version = versions.find(|version| insert.text(*version).is_some())?;
        return is_set(insert).then_some((version, Some(insert)));
    }
    let updates = Vec::from_iter(writes.into_iter().filter(|it| it.write.updates(column)));
    let version = updates.first()?.write.version?.column;
    let is_versioned = |it: &&Applied| it.write.version.is_some_and(|it| it.column == version);
    updates.iter().all(|it| is_set(it) && is_versioned(it)).then_some((version, None))
}

/// Sorts the updates of a version column, together with an insert. Equal ones keep their order.
fn rank<'h, 'a>(
    history: &'h [Applied<'a>],
    version: usize,
    insert: Option<&'h Applied<'a>>,
    kind: &Kind,
) -> Result<Ranked<'h, 'a>, ProblemCause> {
    let updates = Vec::from_iter(history.iter().filter(|it| it.write.updates(version)));
    if updates.iter().any(|it| it.write.version.is_none_or(|it| it.column != version)) {
        return Err(ProblemCause::NoVersion);
    }
    let writes = Vec::from_iter(insert.into_iter().chain(updates));
    let texts = Vec::from_iter(writes.iter().map(|it| it.text(version).unwrap_or_default()));
    let keys = sort_keys(&texts, kind).ok_or(ProblemCause::Unordered)?;
    let mut ranked = Vec::from_iter(keys.into_iter().zip(writes));
    if has_gone_back(&ranked) {
        return Err(ProblemCause::Recreated);
    }
    ranked.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(ranked)
}

/// Whether an event applied although an earlier one of its partition had a higher version. Only a
/// row that was removed in between allows that.
fn has_gone_back(in_order: &Ranked) -> bool {
    let mut highest = HashMap::<_, &(String, &Applied)>::default();
    in_order.iter().any(|entry @ (key, write)| {
        let (Some(version), Some(position)) = (write.write.version, write.live_position()) else {
            return false;
        };
        let highest = highest.entry((&position.topic, position.partition)).or_insert(entry);
        let is_other_event = highest.1.record.event_id != write.record.event_id;
        let is_stale = *key < highest.0 || *key == highest.0 && version.is_strict;
        if !is_stale {
            *highest = entry;
        }
        is_other_event && is_stale && !version.may_be_stale
    })
}

/// Whether one write is known to have come after another.
fn follows(later: &Applied, earlier: &Applied) -> bool {
    let is_after = |(one, other): (&Position, &Position)| {
        (&one.topic, one.partition) == (&other.topic, other.partition) && one.cursor > other.cursor
    };
    later.live_position().zip(earlier.live_position()).is_some_and(is_after)
}

/// Whether no other version fits among these, so that no write to the row can be missing.
fn has_no_gap(ranked: &[(String, &Applied)], version: usize, kind: &Kind) -> bool {
    let number = |it: &Applied| it.text(version)?.parse::<i128>().ok();
    let is_next = |pair: &[(String, &Applied)]| {
        pair[0].0 == pair[1].0
            || matches!(kind, Kind::Integer { .. })
                && number(pair[0].1).map(|it| it + 1) == number(pair[1].1)
    };
    ranked.iter().all(|(_, it)| it.write.version.is_none_or(|it| it.is_strict))
        && ranked.windows(2).all(is_next)
}
